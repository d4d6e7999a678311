"""`mia score`: captions or answers against references. Without --images it imports no torch."""

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mia.cli.photo_scores import add_photo_options, open_photos, score_systems
from mia.errors import InputError

if TYPE_CHECKING:
    from mia.metrics import Scores
    from mia.metrics.references import Options
    from mia.outputs import Output

DEFAULT_METRICS = "bleu,rouge,cider,endings"
_ONLY_FOR = {
    "captions": (
        *("metrics", "tokenizer", "images", "boxes", "idf_references", "lexicons"),
        *("write_spice_input", "spice_output"),
    ),
    "answers": ("rules",),
}
_NEED_REFERENCES = ("tokenizer", "idf_references", "column", "write_spice_input", "spice_output")
_READ_BY = {"images": ("clipscore",), "boxes": ("chair", "bias"), "idf_references": ("cider",), "lexicons": ("bias",)}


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
        f"(default: {DEFAULT_METRICS})",
    )
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="for captions: ptb, words, characters, or a Hugging Face tokenizer (default: what fits the references)",
    )
    parser.add_argument(
        "--rules",
        choices=("current", "legacy", "replies"),
        help="for ten answers a question: the official scorer as it is (current, the default) or was until March 2021 "
        "(legacy), or replies, which reads the answer out of a sentence",
    )


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_photo_options(parser)
    add("--boxes", action="append", metavar="FILE", help="true objects (COCO instances), for chair and bias")
    add("--idf-references", action="append", metavar="FILE", help="captions that give CIDEr-D its word weights")
    add("--lexicons", metavar="FILE", help="JSON word lists that replace those of bias")
    add("--column", action="append", metavar="ROLE=NAME", help="name a column of the references: caption=text_en")
    add("--prediction-column", action="append", metavar="ROLE=NAME", help="the same, for predictions")
    add("--json", action="store_true", help="print JSON")


def read_options(arguments: argparse.Namespace, has_references: bool) -> "Options":
    """Check the options, and that what they need is installed, before any file is read."""
    from mia.data.readers import parse_columns
    from mia.metrics import check_metrics
    from mia.metrics.references import Options

    names = _metric_names(arguments, has_references)
    if "spice" in names:
        from mia.text.tagging import import_spacy_without_torch

        import_spacy_without_torch()
    of_texts = [name for name in names if name != "clipscore"]
    metrics = check_metrics(of_texts) if of_texts or not names else ()
    if ("clipscore" in names or arguments.scorer) and not arguments.images:
        raise InputError("clipscore needs the photos: add --images DIR")
    if "chair" in metrics and not arguments.boxes:
        raise InputError("chair needs each photo's true objects: add --boxes FILE, such as COCO's instances file")
    for option, readers in _READ_BY.items():
        if getattr(arguments, option) and not set(readers) & set(names):
            raise InputError(f"{_flag(option)} is read only by {' and '.join(readers)}, which --metrics leaves out")
    return Options(
        metrics,
        arguments.rules or "current",
        arguments.boxes or (),
        arguments.idf_references or (),
        arguments.lexicons,
        parse_columns(arguments.column),
        tokenizer=checked_tokenizer(arguments),
    )


def checked_tokenizer(arguments: argparse.Namespace) -> str:
    from mia.text.languages import check_tokenizer

    return check_tokenizer("auto" if arguments.tokenizer is None else arguments.tokenizer)


def _metric_names(arguments: argparse.Namespace, has_references: bool) -> list[str]:
    from mia.metrics.caption_metrics import listed

    if arguments.metrics is None:
        brought = {"chair": arguments.boxes, "bias": arguments.lexicons, "clipscore": arguments.images}
        names = listed(DEFAULT_METRICS if has_references else []) + [name for name in brought if brought[name]]
    else:
        names = listed(arguments.metrics)
    if not has_references:
        needy = [name for name in names if name != "clipscore"]
        needy += [_flag(option) for option in _NEED_REFERENCES if getattr(arguments, option, None)]
        if needy and arguments.images:
            raise InputError(f"only clipscore runs without references; for {', '.join(needy)}, add --references FILE")
        if not arguments.images:
            raise InputError("predictions need --references FILE to be scored against, or for clipscore --images DIR")
    return names


def check_options_fit(arguments: argparse.Namespace, kind: str, place: object) -> None:
    for other, options in _ONLY_FOR.items():
        for option in options:
            if other != kind and getattr(arguments, option, None):
                raise InputError(f"{place}: holds {kind}, and {_flag(option)} is only for {other}")


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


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
