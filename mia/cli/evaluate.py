"""`mia evaluate`: a run's scores on a split of a prepared data set."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mia.cli.options import SPLITS, add_overrides, add_run_options, is_main_process, load_run
from mia.cli.scoring import (
    add_scoring_options,
    captioned_photos,
    check_options_fit,
    checked_metrics,
    checked_tokenizer,
    open_photos,
)
from mia.config import parse_overrides
from mia.errors import InputError
from mia.outputs import Output

if TYPE_CHECKING:
    from mia.data.records import Id


def add_command(commands: Any) -> None:
    description = "Predict a split of a prepared data set, and score the predictions."
    parser = commands.add_parser("evaluate", help="score a run", description=description)
    add_run_options(parser, ensemble=True)
    parser.add_argument("--data", metavar="DATA", help="a prepared data set (default: the one it was trained on)")
    parser.add_argument("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    parser.add_argument("--predictions", metavar="FILE", help="also write them, in the evaluation servers' format")
    parser.add_argument("--force", action="store_true", help="replace that file even if this command did not write it")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_scoring_options(parser)
    add_overrides(parser, "beam=5")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.metrics import score_answers, score_captions

    decoding, metrics = parse_overrides(arguments.overrides), checked_metrics(arguments)
    inputs = [arguments.folder, *(arguments.others or ()), arguments.data, arguments.images, arguments.scorer]
    inputs += [arguments.tokenizer, *decoding.values()]
    out = arguments.predictions and Output(arguments.predictions, "evaluate", inputs=inputs, force=arguments.force)
    tokenizer, model = checked_tokenizer(arguments), load_run(arguments)
    model.join_other_processes()
    kind = "answers" if model.run.task == "vqa" else "captions"
    check_options_fit(arguments, kind, arguments.folder)
    data = model.open_data(arguments.data)
    if "chair" in metrics and data.true_boxes is None:
        raise InputError(f"{data.folder}: chair needs each photo's true objects; prepare it with --boxes FILE")
    if photos := open_photos(arguments):
        photos.find(captioned_photos(data, arguments.split))  # a missing one shows before any predicting
        photos.warn_if_backbone(model.run.extractor, arguments.folder)

    references, predictions = model.predict_split(data, arguments.split, **decoding)
    if not is_main_process():
        return
    if out:
        out.write_json(result_records(kind, predictions))
    if kind == "answers":
        scores = score_answers(references, predictions, arguments.rules or "current")
    else:
        entries = [entry for entry in captioned_photos(data, arguments.split) if entry.id in predictions]
        each = photos.score(entries, [predictions]) if photos else []
        if metrics:
            each.insert(
                0, score_captions(references, predictions, metrics, tokenizer=tokenizer, boxes=data.true_labels())
            )
        scores = replace(each[0], measures=[measure for own in each for measure in own.measures])
    scores = model.with_counts(scores, data, arguments.split)
    print(json.dumps(scores.to_json(), indent=1) if arguments.json else scores.report(breakdown=kind == "captions"))


def result_records(kind: str, predictions: Mapping["Id", str]) -> list[dict[str, Any]]:
    """Predictions as COCO's and VQA's evaluation servers take them."""
    keys = ("question_id", "answer") if kind == "answers" else ("image_id", "caption")
    return [dict(zip(keys, pair, strict=True)) for pair in predictions.items()]
