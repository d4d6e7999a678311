"""`mia score`: captions or answers against references. Without --images it imports no torch."""

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mia.cli.scoring import (
    add_file_options,
    add_scoring_options,
    check_options_fit,
    open_photos,
    read_options,
    score_systems,
)
from mia.errors import InputError

if TYPE_CHECKING:
    from mia.metrics import Scores
    from mia.metrics.references import Options
    from mia.outputs import Output


def add_command(commands: Any) -> None:
    description = (
        "Score predicted captions or VQA answers against references, joined by id, or captions against their photos."
    )
    parser = commands.add_parser("score", help="score captions or answers", description=description)
    parser.add_argument("--references", action="append", metavar="FILE", help="captions or answers")
    parser.add_argument("--predictions", required=True, metavar="FILE", help="one caption or answer for each id")
    parser.add_argument("--subset", action="store_true", help="score only the ids that have a prediction")
    parser.add_argument("--each", action="store_true", help="also give each image's or question's own scores")
    add_scoring_options(parser)
    add_file_options(parser)
    parser.add_argument("--write-spice-input", metavar="FILE", help="write the input of the official SPICE")
    parser.add_argument("--force", action="store_true", help="let that replace a file that this command did not write")
    parser.add_argument("--spice-output", metavar="FILE", help="report SPICE from the official scorer's output")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    spice_input = _spice_input(arguments)
    options = read_options(arguments, bool(arguments.references))
    if (spice_input or arguments.spice_output) and not options.metrics:
        raise InputError(
            "the official SPICE goes with the scores against references; add one, such as cider, to --metrics"
        )
    with spice_input.writing() if spice_input else nullcontext() as aside:
        scores = _score(arguments, replace(options, spice_input=aside, spice_output=arguments.spice_output))
    if arguments.json:
        print(json.dumps(scores.to_json(each=arguments.each), indent=1))
    else:
        print(scores.report(breakdown=True, each=arguments.each))


def _spice_input(arguments: argparse.Namespace) -> "Output | None":
    from mia.outputs import Output

    if not arguments.write_spice_input:
        return None
    lists = [*(arguments.references or ()), *(arguments.boxes or ()), *(arguments.idf_references or ())]
    inputs = [*lists, arguments.predictions, arguments.lexicons, arguments.spice_output, arguments.images]
    return Output(arguments.write_spice_input, "score", inputs=inputs, force=arguments.force)


def _score(arguments: argparse.Namespace, options: "Options") -> "Scores":
    from mia.data.readers import open_sources, parse_columns, read_predictions
    from mia.metrics.references import read_references

    sources = open_sources(arguments.references)
    predictions = read_predictions(arguments.predictions, parse_columns(arguments.prediction_column), sources)
    check_options_fit(arguments, predictions.kind, predictions.path)
    references = read_references(sources, predictions.kind, options) if sources else None
    return score_systems([predictions], references, open_photos(arguments), options, arguments.subset).scores[0]
