"""`mia compare`: how far two systems differ, whether that is noise, and where they differ most."""

import argparse
import json
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mia.cli.options import SPLITS
from mia.cli.scoring import (
    Scored,
    add_file_options,
    add_scoring_options,
    captioned_photos,
    check_options_fit,
    open_photos,
    read_options,
    score_systems,
)
from mia.errors import InputError, a_few, unknown
from mia.hub import find_run

if TYPE_CHECKING:
    from mia.api import Model
    from mia.data.readers import Predictions
    from mia.metrics import Comparison

_WIDEST_TEXT, _WIDEST_SENTENCE = 200, 100
_SYSTEMS = ("first", "second")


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
    add("--resamples", type=int, default=2000, metavar="N", help="how often to redraw the test set (default: 2000)")
    add("--seed", type=int, default=0, metavar="N", help="of those draws (default: 0)")
    add("--show", type=int, default=3, metavar="N", help="list the N largest gains and losses (default: 3)")
    add(
        "--by",
        metavar="SCORE",
        help="the score that matters most, which ranks them (default: CIDEr, or else the first)",
    )
    add_scoring_options(parser)
    add_file_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.metrics.captions import empty_ids
    from mia.metrics.comparison import check_resampling, compare_scores

    check_resampling(arguments.resamples, arguments.seed)
    if arguments.show < 0:
        raise InputError(f"--show must not be negative, and is {arguments.show}")
    scored, kind = _score([find_run(arguments.first), find_run(arguments.second)], arguments)
    comparison = compare_scores(*scored.scores, resamples=arguments.resamples, seed=arguments.seed)
    key = _ranking_key(arguments.by, list(comparison.differences))
    examples = _examples(comparison, key, arguments.show, scored)
    empty = dict(zip(_SYSTEMS, map(empty_ids, scored.texts), strict=True))
    if arguments.json:
        names = {"first": arguments.first, "second": arguments.second}
        more = {"systems": names, "empty": empty, "ranked_by": key, "largest": examples}
        print(json.dumps(comparison.to_json() | more, indent=1))
        return
    sentences = comparison.summary(key) + [
        f"Empty {kind} count against the {name}: {len(ids):,} of {len(scored.texts[0]):,} ({a_few(ids, 3)})."
        for name, ids in empty.items()
        if ids
    ]
    summary = "\n".join(textwrap.fill(sentence, _WIDEST_SENTENCE, subsequent_indent="  ") for sentence in sentences)
    print(f"first:  {arguments.first}\nsecond: {arguments.second}\n\n{summary}\n\n{comparison}")
    _print_examples(examples, key, comparison.first.measure(key).scale)


class _Run(NamedTuple):
    """A run's predictions for a split, all of that split's references, and the photos that it kept and left out."""

    predictions: "Predictions"
    truth: list[Any]
    photos: set[object]
    left_out: Mapping[str, int]


def _predict(path: Path, model: "Model", arguments: argparse.Namespace) -> _Run:
    from mia.data.readers import Predictions

    data = model.open_data(arguments.data)
    given, texts = model.predict_split(data, arguments.split)
    left_out = model.left_out(data, arguments.split)
    if isinstance(given, Mapping):
        truth = captioned_photos(data, arguments.split)
        return _Run(Predictions("captions", dict(texts), path), truth, set(given), left_out)
    rows = set(data.rows(arguments.split))
    questions = [one for one in data.questions if one.photo in rows and one.answers]
    return _Run(Predictions("answers", dict(texts), path), questions, {one.photo for one in given}, left_out)


def _score(paths: Sequence[Path], arguments: argparse.Namespace) -> tuple[Scored, str]:
    """Also the systems' kind. Files come first, so that a fault in one shows before a run spends minutes predicting."""
    from mia.data.readers import open_sources, parse_columns, read_predictions
    from mia.metrics.references import AnswerReferences, CaptionReferences, read_references

    folders = [path for path in dict.fromkeys(paths) if path.is_dir()]
    options, photos = read_options(arguments, bool(arguments.references or folders)), open_photos(arguments)
    columns = parse_columns(arguments.prediction_column)
    sources = open_sources(arguments.references)
    systems = {path: read_predictions(path, columns, sources) for path in paths if path not in folders}
    for path in [*options.boxes, *options.idf_references]:
        if not Path(path).exists():
            raise InputError(f"{path}: no such file")

    runs = []
    if folders:
        from mia.api import load

        for path, model in [(path, load(path, device=arguments.device)) for path in folders]:
            if photos:
                photos.warn_if_backbone(model.run.extractor, path)
            runs.append(_predict(path, model, arguments))
            systems[path] = runs[-1].predictions
    first, second = (systems[path] for path in paths)
    if first.kind != second.kind:
        raise InputError(f"{first.path} holds {first.kind}, but {second.path} holds {second.kind}")
    check_options_fit(arguments, first.kind, first.path)
    references = read_references(sources, first.kind, options) if sources else None
    if runs and not sources:
        if _described(runs[0].truth) != _described(runs[-1].truth):
            cause = f"{folders[0]} and {folders[1]} have different {arguments.split} sets"
            raise InputError(f"{cause}; choose one with --data DATA")
        references = (CaptionReferences if first.kind == "captions" else AnswerReferences)(runs[-1].truth, options)

    left_out = _left_out(runs)
    scored = score_systems([first, second], references, photos, options, arguments.subset or bool(left_out))
    if left_out and not arguments.subset:
        wanted = set.intersection(*(set(one.predictions.texts) for one in runs))
        if (covered := len(scored.texts[0])) < len(wanted):
            cause = f"{first.path} and {second.path} share only {covered:,} of the {len(wanted):,} items to score"
            raise InputError(f"{cause}; to score those, add --subset")
    return scored._replace(scores=[replace(one, left_out=left_out) for one in scored.scores]), first.kind


def _described(truth: Sequence[Any]) -> dict[str, object]:
    """A photo's captions or a whole question, by id."""
    return {str(one.id): getattr(one, "captions", one) for one in truth}


def _left_out(runs: Sequence[_Run]) -> dict[str, int]:
    """The photos that either run leaves out."""
    if not runs:
        return {}
    counts = Counter(runs[0].left_out)
    counts[" or ".join(runs[-1].left_out)] += len(runs[0].photos - runs[-1].photos) if runs[-1].left_out else 0
    return dict(+counts)


def _ranking_key(chosen: str | None, keys: Sequence[str]) -> str:
    by_lower_case = {key.lower(): key for key in keys}
    if chosen and chosen.lower() not in by_lower_case:
        raise unknown("score for --by", chosen, keys)
    return by_lower_case.get((chosen or "cider").lower(), keys[0])


def _examples(comparison: "Comparison", key: str, count: int, scored: Scored) -> list[dict[str, Any]]:
    first, second = comparison.first.each(key), comparison.second.each(key)
    return [
        {
            "id": id_,
            "difference": second[id_] - first[id_],
            scored.described_by: scored.describe(id_),
            "first": scored.texts[0][id_],
            "second": scored.texts[1][id_],
        }
        for id_ in comparison.largest(key, count)
    ]


def _print_examples(examples: Sequence[Mapping[str, Any]], key: str, scale: float) -> None:
    from mia.metrics.scores import one_line

    if examples:
        print(f"\nLargest differences in {key}")
    for example in examples:
        print(f"{one_line(example['id'])}  {example['difference'] * scale:+.2f}")
        for name in filter(example.__contains__, ("reference", "photo", *_SYSTEMS)):
            print(f"  {name:<9}  {one_line(example[name])[:_WIDEST_TEXT]}")
