"""`mia evaluate`: a run's scores on a split of a prepared data set."""

import argparse
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mia.cli.options import SPLITS, add_overrides, add_run_options, is_main_process, load_run
from mia.cli.score import add_scoring_options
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
    add_overrides(parser, "beam=5; for an untouched host, task=vqa")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.cli.scoring import References, Scoring

    decoding, scoring = parse_overrides(arguments.overrides), Scoring(arguments)
    inputs = [arguments.folder, *(arguments.others or ()), arguments.data, arguments.images, arguments.scorer]
    inputs += [arguments.tokenizer, *decoding.values()]
    out = arguments.predictions and Output(arguments.predictions, "evaluate", inputs=inputs, force=arguments.force)
    model = load_run(arguments)
    model.join_other_processes()
    data = model.open_data(arguments.data)
    model = model.using(data, task=decoding.pop("task", ""))
    kind = "answers" if model.run.task == "vqa" else "captions"
    scoring.check_kind(kind, arguments.folder)
    if "chair" in scoring.metrics and data.true_boxes is None:
        raise InputError(f"{data.folder}: chair needs each photo's true objects; prepare it with --boxes FILE")
    references = References.of_split(kind, data, arguments.split)
    if scoring.photos:
        scoring.photos.find(references.items)  # a missing one shows before any predicting
        scoring.photos.warn_if_backbone(model.run.extractor, arguments.folder)

    _, predictions = model.predict_split(data, arguments.split, **decoding)
    if not is_main_process():
        return
    if out:
        out.write_json(result_records(kind, predictions))
    references = References(kind, [references.by_id[id_] for id_ in predictions])
    [scores] = scoring.score(references, [predictions], boxes=data.true_labels() if kind == "captions" else None)
    scores = model.with_counts(scores, data, arguments.split)
    print(json.dumps(scores.to_json(), indent=1) if arguments.json else scores.report(breakdown=kind == "captions"))


def result_records(kind: str, predictions: Mapping["Id", str]) -> list[dict[str, Any]]:
    """Predictions as COCO's and VQA's evaluation servers take them."""
    keys = ("question_id", "answer") if kind == "answers" else ("image_id", "caption")
    return [dict(zip(keys, pair, strict=True)) for pair in predictions.items()]
