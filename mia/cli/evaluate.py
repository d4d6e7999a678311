"""`mia evaluate`: a run's scores on a split of a prepared data set."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.options import SPLITS, add_overrides, add_run_options, is_main_process, load_run
from mia.cli.score import DEFAULT_METRICS, add_scoring_options, check_options_fit, checked_tokenizer
from mia.config import parse_overrides
from mia.errors import InputError
from mia.files import write_json

if TYPE_CHECKING:
    from mia.data.records import Id


def add_command(commands: Any) -> None:
    description = "Predict a split of a prepared data set, and score the predictions."
    parser = commands.add_parser("evaluate", help="score a run", description=description)
    add_run_options(parser, ensemble=True)
    parser.add_argument("--data", metavar="DATA", help="a prepared data set (default: the one it was trained on)")
    parser.add_argument("--split", default="test", choices=SPLITS, help="default: test")
    parser.add_argument("--predictions", metavar="FILE", help="also write them, in the evaluation servers' format")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_scoring_options(parser)
    add_overrides(parser, "beam=5")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.metrics import check_metrics, score_answers, score_captions

    decoding, metrics = parse_overrides(arguments.overrides), check_metrics(arguments.metrics or DEFAULT_METRICS)
    if arguments.predictions and Path(arguments.predictions).is_dir():
        raise InputError(f"{arguments.predictions}: is a folder; --predictions names the file to write")
    tokenizer, model = checked_tokenizer(arguments), load_run(arguments)
    model.join_other_processes()
    kind = "answers" if model.run.task == "vqa" else "captions"
    check_options_fit(arguments, kind, arguments.folder)
    data = model.open_data(arguments.data)
    if "chair" in metrics and data.true_boxes is None:
        raise InputError(f"{data.folder}: chair needs each photo's true objects; prepare it with --boxes FILE")

    references, predictions = model.predict_split(data, arguments.split, **decoding)
    if not is_main_process():
        return
    if arguments.predictions:
        write_json(arguments.predictions, result_records(kind, predictions))
    if kind == "answers":
        scores = score_answers(references, predictions, arguments.rules or "current")
    else:
        scores = score_captions(references, predictions, metrics, tokenizer=tokenizer, boxes=data.true_labels())
    print(json.dumps(scores.to_json(), indent=1) if arguments.json else scores.report(breakdown=kind == "captions"))


def result_records(kind: str, predictions: Mapping["Id", str]) -> list[dict[str, Any]]:
    """Predictions as COCO's and VQA's evaluation servers take them."""
    keys = ("question_id", "answer") if kind == "answers" else ("image_id", "caption")
    return [dict(zip(keys, pair, strict=True)) for pair in predictions.items()]
