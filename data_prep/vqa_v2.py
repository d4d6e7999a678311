"""Prepare VQA v2 (Goyal et al. 2017): train2014 for training, val2014 for validation and test2015 for the server.

Unpack the photos, questions and annotations from visualqa.org into one folder. The test files are optional, and
so are the photos with --features.

    vqa/train2014/  vqa/v2_OpenEnded_mscoco_train2014_questions.json  vqa/v2_mscoco_train2014_annotations.json
    vqa/val2014/    vqa/v2_OpenEnded_mscoco_val2014_questions.json    vqa/v2_mscoco_val2014_annotations.json
    vqa/test2015/   vqa/v2_OpenEnded_mscoco_test2015_questions.json

    python data_prep/vqa_v2.py vqa --out data/vqa
"""

import sys

from mia.cli import run_command
from mia.cli.prepare import prepare_and_report, script_parser
from mia.data.readers import read_questions

PARTS = {"train": "train2014", "val": "val2014", "test": "test2015"}
HELD_OUT = 1000


def main() -> None:
    parser = script_parser(__doc__)
    parser.add_argument("--captions", nargs="+", metavar="FILE", help="COCO's, to learn concepts from")
    parser.add_argument("--train-on-val", action="store_true", help="train on train + val, as for the test server")
    parser.add_argument("--hold-out", type=int, default=HELD_OUT, metavar="N", help="photos then kept for validation")
    arguments = parser.parse_args()
    root = arguments.download

    questions = {split: root / f"v2_OpenEnded_mscoco_{part}_questions.json" for split, part in PARTS.items()}
    if not questions["test"].is_file() or not (arguments.features or (root / PARTS["test"]).is_dir()):
        del questions["test"]
    splits = None
    if arguments.train_on_val:
        splits = {photo.id: split for split, path in questions.items() for photo in read_questions(path).photos}
        validation = sorted(id_ for id_, split in splits.items() if split == "val")
        splits |= dict.fromkeys(validation[arguments.hold_out :], "train")
    prepare_and_report(
        arguments,
        images=root,
        captions=arguments.captions,
        questions=list(questions.values()),
        answers=[root / f"v2_mscoco_{part}_annotations.json" for part in ("train2014", "val2014")],
        splits=splits,
    )


if __name__ == "__main__":
    sys.exit(run_command(main))
