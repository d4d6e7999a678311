"""Prepare Flickr8k (Hodosh, Young and Hockenmaier 2013) on its official split of 6,000, 1,000 and 1,000 photos.

Unpack Flickr8k_Dataset.zip and Flickr8k_text.zip anywhere below one folder:

    python data_prep/flickr8k.py flickr8k --out data/flickr8k
"""

import sys
from pathlib import Path

from mia.cli import run_command
from mia.cli.prepare import prepare_and_report, script_parser
from mia.errors import InputError


def find(root: Path, name: str) -> Path:
    if path := min(root.rglob(name), default=None):
        return path
    raise InputError(f"{root}: there is no {name} in or below it; unpack Flickr8k_text.zip here")


def main() -> None:
    arguments = script_parser(__doc__).parse_args()
    root = arguments.download
    prepare_and_report(
        arguments,
        images=root,
        captions=find(root, "Flickr8k.token.txt"),
        splits=find(root, "Flickr_8k.trainImages.txt").parent,
    )


if __name__ == "__main__":
    sys.exit(run_command(main))
