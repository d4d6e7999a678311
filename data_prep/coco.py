"""Prepare COCO captions (Lin et al. 2014; Chen et al. 2015) on the split of Karpathy and Fei-Fei (2015).

Unpack the 2014 train and val images and annotations from cocodataset.org, and dataset_coco.json from Karpathy's
caption_datasets.zip, into one folder:

    coco/train2014/  coco/val2014/  coco/annotations/  coco/dataset_coco.json

    python data_prep/coco.py coco --out data/coco
"""

import argparse
import sys
from pathlib import Path

from mia.cli import run_command
from mia.cli.prepare import add_feature_options, prepare_and_report

PARTS = ("train2014", "val2014")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("download", type=Path, help="the folder described above")
    parser.add_argument("--out", required=True, metavar="DATA", help="the folder to make")
    add_feature_options(parser)
    arguments = parser.parse_args()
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
