"""`mia score`: captions or answers against references. Without --images it imports no torch."""

import argparse
import json
from contextlib import nullcontext
from typing import Any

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


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        metavar="NAMES",
        help="for captions, any of bleu,rouge,cider,meteor,spice,bias,chair,endings and, with --images, clipscore "
        "(default: bleu,rouge,cider,endings)",
    )
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="for captions: ptb, words, characters, mixed or a Hugging Face one (default: what fits the references)",
    )
    parser.add_argument(
        "--rules",
        choices=("current", "legacy", "replies"),
        help="for ten answers a question: the official scorer as it is (current, the default) or was until March 2021 "
        "(legacy), or replies, which reads the answer out of a sentence",
    )
    parser.add_argument("--images", metavar="DIR", help="the photos, or a prepared data set of them: adds clipscore")
    parser.add_argument("--scorer", metavar="MODEL", help="for clipscore: clip, siglip, or one by hub name or folder")


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", help="for networks, such as cpu or cuda:1 (default: the fastest)")
    add("--boxes", action="append", metavar="FILE", help="true objects (COCO instances), for chair and bias")
    add("--idf-references", action="append", metavar="FILE", help="captions that give CIDEr-D its word weights")
    add("--lexicons", metavar="FILE", help="JSON word lists that replace those of bias")
    add("--column", action="append", metavar="ROLE=NAME", help="name a column of the references: caption=text_en")
    add("--prediction-column", action="append", metavar="ROLE=NAME", help="the same, for predictions")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    from mia.cli.scoring import Scoring

    lists = [*(arguments.references or ()), *(arguments.boxes or ()), *(arguments.idf_references or ())]
    inputs = [*lists, arguments.predictions, arguments.lexicons, arguments.spice_output, arguments.images]
    path = arguments.write_spice_input
    out = path and Output(path, "score", inputs=inputs, force=arguments.force)
    scoring = Scoring(arguments, bool(arguments.references))
    references, texts = scoring.match([scoring.read_predictions(arguments.predictions)], arguments.subset)
    extras = scoring.read_extras(references, texts[0])
    with out.writing() if out else nullcontext() as aside:
        [scores] = scoring.score(references, texts, spice_input=aside, spice_output=arguments.spice_output, **extras)
    if arguments.json:
        print(json.dumps(scores.to_json(each=arguments.each), indent=1))
    else:
        print(scores.report(breakdown=True, each=arguments.each))
