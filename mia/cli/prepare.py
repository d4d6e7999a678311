"""`mia prepare`: photos and annotations to a data set."""

import argparse
import json
from pathlib import Path
from typing import Any

from mia.cli.options import is_main_process
from mia.errors import InputError


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "prepare",
        help="make a data set from photos and their annotations",
        description="Make a data set from photos and their annotations. The same command goes on where it stopped.",
    )
    parser.add_argument(
        "--images", metavar="DIR", help="the photos, in this folder or below it, unless the records hold them"
    )
    parser.add_argument("--out", metavar="DATA", required=True, help="the folder to make")

    files = parser.add_argument_group(
        "annotations",
        "Each takes files or folders. A table is CSV, TSV, JSON, JSON Lines, Parquet or .xlsx, gzipped or not.",
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "FILE"}
    files.add_argument(
        "--captions", **several, help="a table, COCO or Karpathy JSON, tar shards, text files beside photos"
    )
    files.add_argument("--questions", **several, help="a table, or VQA JSON")
    files.add_argument("--answers", **several, help="their answers, if these are kept apart")
    files.add_argument("--boxes", **several, help="COCO instances: true objects, for CHAIR and for training")
    files.add_argument("--column", action="append", metavar="ROLE=NAME", help="name a column, as in caption=text_en")

    splits = parser.add_argument_group("splits", "By default, those that the annotations give; or else they are drawn.")
    splits.add_argument("--splits", metavar="FILE_OR_DIR", help="which photos are in train, val and test")
    splits.add_argument("--hold-out", type=int, metavar="N", help="photos to draw for val, and for test, if not given")
    splits.add_argument("--seed", type=int, default=0, help="of the draw (default: 0)")

    _add_feature_options(parser)
    parser.set_defaults(run=run)


def script_parser(description: str | None) -> argparse.ArgumentParser:
    """For the scripts in data_prep/: a folder of downloads, --out, and the command's options for features."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("download", type=Path, help="the folder described above")
    parser.add_argument("--out", required=True, metavar="DATA", help="the folder to make")
    _add_feature_options(parser)
    return parser


def _add_feature_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("features")
    group.add_argument(
        "--backbone", metavar="NAME", help="a grid from this hub name, folder or file (default: resnet50)"
    )
    group.add_argument("--detector", metavar="NAME", help="regions from this detector")
    group.add_argument("--option", action="append", metavar="KEY=VALUE", help="of the extractor, as in regions=10-100")
    yours = "your own files or folders (TSV, .npz, .npy, HDF5), or another data set's"
    group.add_argument("--features", nargs="+", action="extend", metavar="PATH", help=yours)
    group.add_argument("--features-name", metavar="NAME", help="declare that files of this name share an extractor")
    group.add_argument("--features-by", choices=("id", "file_name"), help="what they are named after, if both fit")
    group.add_argument("--concepts", metavar="FILE_OR_NAME", help="from a file, a model or a run (default: learnt)")
    group.add_argument("--concept-words", metavar="FILE", help="the words that SigLIP chooses concepts from")
    group.add_argument("--skip-broken", action="store_true", help="leave out damaged and missing photos, and list them")
    group.add_argument("--batch-size", type=int, default=8, metavar="N", help="photos at a time (default: 8)")
    group.add_argument("--device", help="such as cpu or cuda:1 (default: the fastest)")


def run(arguments: argparse.Namespace) -> None:
    from mia.data.readers import parse_columns

    names = ("images", "captions", "questions", "answers", "boxes", "splits", "hold_out", "seed")
    inputs = {name: getattr(arguments, name) for name in names}
    prepare_and_report(arguments, columns=parse_columns(arguments.column or []), **inputs)


def prepare_and_report(arguments: argparse.Namespace, **inputs: Any) -> None:
    """Prepare `inputs` into `arguments.out` with the options for features, and print the summary."""
    from mia.data_prep import prepare
    from mia.data_prep.summary import format_summary

    names = ("backbone", "detector", "features", "features_name", "features_by", "concepts", "concept_words")
    settings = {name: getattr(arguments, name) for name in (*names, "skip_broken", "batch_size", "device")}
    options = dict(map(_parse_option, arguments.option or ()))
    data = prepare(out=arguments.out, extractor_options=options, distributed=True, **settings, **inputs)
    if is_main_process():
        print(format_summary(data))


def _parse_option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise InputError(f"--option takes KEY=VALUE, not {text!r}")
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        return key, value
