"""Prepare COCO captions (Lin et al. 2014; Chen et al. 2015) on the split of Karpathy and Fei-Fei (2015).

Unpack the 2014 train and val images and annotations from cocodataset.org, and dataset_coco.json from Karpathy's
caption_datasets.zip, into one folder:

    coco/train2014/  coco/val2014/  coco/annotations/  coco/dataset_coco.json

    python data_prep/coco.py coco --out data/coco
"""

import sys

from mia.cli import run_command
from mia.cli.prepare import prepare_and_report, script_parser

PARTS = ("train2014", "val2014")


def main() -> None:
    arguments = script_parser(__doc__).parse_args()
    root = arguments.download
    prepare_and_report(
        arguments,
        images=root,
        captions=[root / f"annotations/captions_{part}.json" for part in PARTS],
        boxes=[root / f"annotations/instances_{part}.json" for part in PARTS],
        splits=root / "dataset_coco.json",
    )


if __name__ == "__main__":
    sys.exit(run_command(main))
