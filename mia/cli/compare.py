"""`mia compare`: how far two systems differ, whether that is noise, and where they differ most."""

import argparse
import json
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mia
from mia.cli.options import SPLITS
from mia.cli.score import add_file_options, add_scoring_options
from mia.errors import InputError, a_few, unknown
from mia.hub import find_run, is_other_model

if TYPE_CHECKING:
    from mia.cli.scoring import References, Texts
    from mia.data.readers.predictions import Kind
    from mia.data.records import Id
    from mia.metrics import Scores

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
    add("--by", metavar="SCORE", help="the score that ranks them (default: CIDEr, or else the first)")
    add_scoring_options(parser)
    add_file_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.cli.scoring import is_empty
    from mia.metrics.comparison import check_resampling, compare_scores
    from mia.metrics.scores import one_line

    check_resampling(arguments.resamples, arguments.seed)
    if arguments.show < 0:
        raise InputError(f"--show must not be negative, and is {arguments.show}")
    references, texts, scores = _score(arguments)
    comparison = compare_scores(*scores, resamples=arguments.resamples, seed=arguments.seed)
    key = _ranking_key(arguments.by, list(comparison.differences))
    before, after = (own.each(key) for own in scores)
    systems = dict(zip(_SYSTEMS, texts, strict=True))
    examples = [
        (id_, after[id_] - before[id_], _described(references, id_) | {name: own[id_] for name, own in systems.items()})
        for id_ in comparison.largest(key, arguments.show)
    ]
    empty = {name: [id_ for id_, text in own.items() if is_empty(text)] for name, own in systems.items()}
    if arguments.json:
        names = {"first": arguments.first, "second": arguments.second}
        largest = [{"id": id_, "difference": change} | said for id_, change, said in examples]
        more = {"systems": names, "empty": empty, "ranked_by": key, "largest": largest}
        print(json.dumps(comparison.to_json() | more, indent=1))
        return
    sentences = comparison.summary(key) + [
        f"Empty {references.kind} count against the {name}: {len(ids):,} of {len(before):,} ({a_few(ids, 3)})."
        for name, ids in empty.items()
        if ids
    ]
    summary = "\n".join(textwrap.fill(sentence, _WIDEST_SENTENCE, subsequent_indent="  ") for sentence in sentences)
    print(f"first:  {arguments.first}\nsecond: {arguments.second}\n\n{summary}\n\n{comparison}")
    if examples:
        print(f"\nLargest differences in {key}")
    for id_, change, said in examples:
        print(f"{one_line(id_)}  {change * comparison.first.measure(key).scale:+.2f}")
        for name, text in said.items():
            print(f"  {name:<9}  {one_line(text)[:_WIDEST_TEXT]}")


def _score(arguments: argparse.Namespace) -> "tuple[References, list[Texts], list[Scores]]":
    """Files come first, so that a fault in one shows before a run spends minutes predicting."""
    from mia.cli.scoring import References, Scoring
    from mia.data.readers import Predictions

    names = [arguments.first, arguments.second]
    hosts = {Path(name): name for name in names if is_other_model(name)}
    paths = [Path(name) if name in hosts.values() else find_run(name) for name in names]
    folders = [path for path in dict.fromkeys(paths) if path.is_dir() or path in hosts]
    scoring = Scoring(arguments, bool(arguments.references or folders))
    photos, systems = scoring.photos, {path: scoring.read_predictions(path) for path in paths if path not in folders}
    for name in [*(arguments.boxes or ()), *(arguments.idf_references or ())]:
        if not Path(name).exists():
            raise InputError(f"{name}: no such file")

    own: References | None = None
    learnt: set[Id] = set()
    models = {path: mia.load(hosts.get(path, path), device=arguments.device) for path in folders}
    # An untouched host takes its data and its task from what it is compared with.
    other = next((model for path, model in models.items() if path not in hosts), None)
    kinds = ["vqa" if file.kind == "answers" else "captioning" for file in systems.values()]
    for path, model in models.items():
        data = (other if other and path in hosts else model).open_data(arguments.data)
        if path in hosts:
            model = model.using(data, task=other.run.task if other else "".join(kinds))
        if photos:
            photos.warn_if_backbone(model.run.extractor, path)
        kind: Kind = "answers" if model.run.task == "vqa" else "captions"
        split = References.of_split(kind, data, arguments.split)
        if own and own.kind == kind and _contents(own) != _contents(split):
            cause = f"{folders[0]} and {path} have different {arguments.split} sets"
            raise InputError(f"{cause}; choose one with --data DATA")
        own = None if arguments.references else split
        systems[path] = Predictions(kind, model.predict_split(data, arguments.split)[1], path)
        skipped = (one for one in split.items if one.id not in systems[path].texts)
        learnt |= {one.photo if kind == "answers" else one.id for one in skipped}

    references, texts = scoring.match([systems[path] for path in paths], arguments.subset or bool(learnt), own)
    if learnt and not arguments.subset:
        wanted = set.intersection(*(set(systems[path].texts) for path in folders))
        if len(texts[0]) < len(wanted):
            cause = f"{paths[0]} and {paths[1]} share only {len(texts[0]):,} of the {len(wanted):,} items to score"
            raise InputError(f"{cause}; to score those, add --subset")
    scores = scoring.score(references, texts, **scoring.read_extras(references, texts[0]))
    left_out = {"learnt photos": len(learnt)} if learnt else {}
    unfinished = [path in models and models[path].unfinished for path in paths]
    marked = [replace(one, left_out=left_out, unfinished=mark) for one, mark in zip(scores, unfinished, strict=True)]
    return references, texts, marked


def _contents(references: "References") -> dict[str, object]:
    """A photo's captions or a whole question, by id."""
    return {str(one.id): getattr(one, "captions", one) for one in references.items}


def _described(references: "References", id_: "Id") -> dict[str, str]:
    """An item's reference or, without any, its photo's name."""
    item = references.by_id[id_]
    if references.kind == "answers":
        return {"reference": f"{item.text} {item.main_answer or max(item.answers, key=item.answers.count)}".strip()}
    return {"reference": item.captions[0]} if item.captions else {"photo": item.file_name}


def _ranking_key(chosen: str | None, keys: Sequence[str]) -> str:
    by_lower_case = {key.lower(): key for key in keys}
    if chosen and chosen.lower() not in by_lower_case:
        raise unknown("score for --by", chosen, keys)
    return by_lower_case.get((chosen or "cider").lower(), keys[0])
