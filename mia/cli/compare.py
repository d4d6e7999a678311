"""`mia compare`: how far two systems differ, whether that is noise, and where they differ most."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.options import SPLITS
from mia.cli.score import add_file_options, add_scoring_options, check_options_fit, read_options
from mia.errors import InputError, unknown

if TYPE_CHECKING:
    from mia.data.readers import Predictions
    from mia.metrics import Comparison
    from mia.metrics.references import Options, References

_WIDEST_TEXT = 200


def add_command(commands: Any) -> None:
    description = "Compare two runs or files of predictions by a paired bootstrap over images or questions."
    parser = commands.add_parser("compare", help="test whether two systems differ", description=description)
    add = parser.add_argument
    add("first", metavar="RUN_OR_PREDICTIONS", help="the baseline")
    add("second", metavar="RUN_OR_PREDICTIONS", help="the system to set against it")
    add("--references", action="append", metavar="FILE", help="captions or answers (default: those of a run's data)")
    add("--data", metavar="DATA", help="for runs, a prepared data set (default: the one each was trained on)")
    add("--split", default="test", choices=SPLITS, help="for runs (default: test)")
    add("--subset", action="store_true", help="score only the ids that both systems have")
    add("--resamples", type=int, default=2000, metavar="N", help="default: 2000")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--show", type=int, default=3, metavar="N", help="list the N largest gains and losses (default: 3)")
    add("--by", metavar="SCORE", help="the score that ranks them (default: CIDEr, or else the first)")
    add_scoring_options(parser)
    add_file_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.metrics.comparison import check_resampling, compare_scores
    from mia.metrics.references import match_systems

    check_resampling(arguments.resamples, arguments.seed)
    if arguments.show < 0:
        raise InputError(f"--show must not be negative, and is {arguments.show}")
    systems, references = _read(arguments, read_options(arguments))
    texts = match_systems(systems, references, arguments.subset)
    comparison = compare_scores(*references.score(texts), resamples=arguments.resamples, seed=arguments.seed)
    key = _ranking_key(arguments.by, list(comparison.differences))
    examples = _examples(comparison, key, arguments.show, texts, references)
    if arguments.json:
        names = {"first": arguments.first, "second": arguments.second}
        print(json.dumps(comparison.to_json() | {"systems": names, "ranked_by": key, "largest": examples}, indent=1))
    else:
        print(f"first:  {arguments.first}\nsecond: {arguments.second}\n\n{comparison}")
        _print_examples(examples, key, comparison.first.measure(key).scale)


def _read(arguments: argparse.Namespace, options: "Options") -> tuple[list["Predictions"], "References"]:
    """Files come first, so that a fault in one shows before a run spends minutes predicting."""
    from mia.data.readers import Predictions, parse_columns, read_predictions
    from mia.metrics.references import read_references, references_of_run

    paths = [Path(arguments.first), Path(arguments.second)]
    runs = [path for path in dict.fromkeys(paths) if path.is_dir()]
    columns = parse_columns(arguments.prediction_column)
    systems = {path: read_predictions(path, columns) for path in paths if path not in runs}
    if not runs and not arguments.references:
        raise InputError("two files of predictions need --references FILE to be scored against")
    for path in [*(arguments.references or ()), *options.boxes, *options.idf_references]:
        if not Path(path).exists():
            raise InputError(f"{path}: no such file")

    own = []
    if runs:
        from mia.api import load

        for path, model in [(path, load(path)) for path in runs]:
            given, texts = model.predict_split(data=arguments.data, split=arguments.split)
            own.append(given)
            systems[path] = Predictions("captions" if isinstance(given, Mapping) else "answers", dict(texts), path)
    first, second = (systems[path] for path in paths)
    if first.kind != second.kind:
        raise InputError(f"{first.path} holds {first.kind}, but {second.path} holds {second.kind}")
    check_options_fit(arguments, first.kind, first.path)
    if arguments.references:
        return [first, second], read_references(arguments.references, first.kind, options)
    if own[0] != own[-1]:
        raise InputError(f"{runs[0]} and {runs[1]} have different {arguments.split} sets; choose one with --data DATA")
    return [first, second], references_of_run(own[0], options)


def _ranking_key(chosen: str | None, keys: Sequence[str]) -> str:
    by_lower_case = {key.lower(): key for key in keys}
    if chosen and chosen.lower() not in by_lower_case:
        raise unknown("score for --by", chosen, keys)
    return by_lower_case.get((chosen or "cider").lower(), keys[0])


def _examples(
    comparison: "Comparison", key: str, count: int, texts: Sequence[Mapping[Any, str]], references: "References"
) -> list[dict[str, Any]]:
    first, second = comparison.first.each(key), comparison.second.each(key)
    return [
        {
            "id": id_,
            "difference": second[id_] - first[id_],
            "reference": references.describe(id_),
            "first": texts[0][id_],
            "second": texts[1][id_],
        }
        for id_ in comparison.largest(key, count)
    ]


def _print_examples(examples: Sequence[Mapping[str, Any]], key: str, scale: float) -> None:
    from mia.metrics.scores import one_line

    if examples:
        print(f"\nLargest differences in {key}")
    for example in examples:
        print(f"{one_line(example['id'])}  {example['difference'] * scale:+.2f}")
        for name in ("reference", "first", "second"):
            print(f"  {name:<9}  {one_line(example[name])[:_WIDEST_TEXT]}")
