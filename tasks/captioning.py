"""From photos and captions to a scored captioner, through the Python interface.

python tasks/captioning.py PHOTOS captions.json --out work size=small refiner=mia
"""

import argparse
import sys
from pathlib import Path

import mia
from mia.cli import parse, run_command
from mia.config import parse_overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("captions")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="visual-attention")
    parser.add_argument("--backbone")
    parser.add_argument("--splits")
    given = parse(parser)

    data = mia.prepare(
        images=given.images,
        captions=given.captions,
        splits=given.splits,
        backbone=given.backbone,
        out=given.out / "data",
    )
    mia.train(given.recipe, data, given.out / "run", **parse_overrides(given.overrides))
    model = mia.load(given.out / "run")
    print(model.evaluate(split="test"), end="\n\n")
    photos = [given.images / data.photos[row].file_name for row in data.rows("test")[:3]]
    for photo, caption in zip(photos, model.caption(photos), strict=True):
        print(f"{photo.name}\t{caption}")


if __name__ == "__main__":
    sys.exit(run_command(main))
