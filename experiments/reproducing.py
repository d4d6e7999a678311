"""The command that mia_paper.py and ciic_paper.py share: check, prepare, train, and write tables and server files."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import downloads
import torch
from downloads import DataSet

import mia
from mia.api.recipes import resolve_recipe
from mia.cli import experiment, parse, run_command
from mia.cli.options import PartlyFailedError, is_main_process
from mia.config import parse_overrides
from mia.errors import log, unknown
from mia.experiments import Table
from mia.experiments.design import as_name
from mia.experiments.runner import Experiment
from mia.experiments.trials import runs_of
from mia.files import locked, write_json

FEATURE_WIDTH, RESNET_152_WEIGHTS = 2048, 58_000_000
LIST_SIZES = {"words": 10_000, "answers": 3129}  # any other list has 1,000 entries


@dataclass(frozen=True)
class Part:
    """A table on its data set. It also needs the data set `beside` that one, and the downloads in `needs`."""

    table: Table
    data: DataSet
    beside: DataSet | None = None
    needs: Sequence[str] = ()


def with_keys(table: Table, **keys: Any) -> Table:
    return replace(table, keys={**table.keys, **keys})


def folder_of(data: DataSet, arguments: argparse.Namespace) -> Path:
    return arguments.out / data.name / "data"


def main(parts_of: Callable[[argparse.Namespace], Sequence[Part]], description: str | None) -> int:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("downloads", type=Path, help="the folder in which the official archives were unzipped")
    add("--out", type=Path, required=True, metavar="DIR", help="for the data sets, the runs and the tables")
    add("--table", action="append", metavar="NAME", help="only this one; --dry-run names them")
    add("--dry-run", action="store_true", help="list the runs, with the disk and the memory that they need")
    add("--backbone", default="resnet152", metavar="NAME", help="of the grid and the concepts (default: resnet152)")
    experiment.add_work_options(parser)
    arguments = parse(parser)
    return run_command(lambda: reproduce(parts_of(arguments), arguments), resumable=True)


@experiment.each_warning_once()
def reproduce(parts: Sequence[Part], arguments: argparse.Namespace) -> None:
    experiment.work_alone()
    parts = _overridden(_chosen(parts, arguments.table), parse_overrides(arguments.overrides))
    data_sets = list(dict.fromkeys(data for part in parts for data in (part.beside, part.data) if data))
    if arguments.dry_run:
        print("\n".join(_plan(parts, data_sets, arguments.seeds)), flush=True)
    downloads.check(arguments.downloads, (name for each in (*data_sets, *parts) for name in each.needs))
    if arguments.dry_run:
        return
    for data in data_sets:
        with locked(arguments.out / data.name, wait=True):  # one process makes it, and the others find it made
            log.info("The data set %s", folder := folder_of(data, arguments))
            mia.prepare(out=folder, **data.inputs(arguments.downloads, arguments.backbone))
    work, failures = [], []
    for data in dict.fromkeys(part.data for part in parts):
        folder = folder_of(data, arguments)
        own = argparse.Namespace(
            **vars(arguments) | {"out": folder.parent}, data=folder, split=data.split, answers=None
        )
        work.append((experiment.checked([part.table for part in parts if part.data is data], {}, own), own))
    for experiments, own in work:
        try:
            experiment.carry_out(experiments, own)
        except PartlyFailedError as error:
            failures.append(str(error))
        for each in experiments:
            if each.task == "vqa" and is_main_process():
                _write_for_the_server(each)
    if failures:
        raise PartlyFailedError("\n".join(failures))


def _chosen(parts: Sequence[Part], names: Sequence[str] | None) -> Sequence[Part]:
    by_name = {part.table.name: part for part in parts}
    for name in names or ():
        if as_name(name) not in by_name:
            raise unknown("table", name, by_name)
    return [by_name[name] for name in dict.fromkeys(map(as_name, names or by_name))]


def _overridden(parts: Sequence[Part], overrides: Mapping[str, str]) -> list[Part]:
    """A key goes to each table whose rows all have it, since captioners and VQA models share few."""

    def known(table: Table) -> set[str]:
        recipes = (resolve_recipe(system.recipe, {**table.keys, **system.keys})[1] for system in table.systems)
        return set.intersection(*({*recipe.keys(), *recipe.idle_keys()} for recipe in recipes))

    each = [known(part.table) for part in parts]
    for key in sorted(overrides.keys() - set.union(*each)):
        raise unknown("key of a whole table", key, set.union(*each))
    own = ({key: value for key, value in overrides.items() if key in keys} for keys in each)
    return [replace(part, table=with_keys(part.table, **keys)) for part, keys in zip(parts, own, strict=True)]


def _plan(parts: Sequence[Part], data_sets: Sequence[DataSet], seeds: int) -> Iterator[str]:
    """At the downloads' full size. A weight takes 4 bytes to keep, and 16 with its gradient and Adam's moments."""
    disk, count, seen = sum(2 * FEATURE_WIDTH * data.regions for data in data_sets), 0, []
    yield "Disk  Data set"
    yield from (f"{2 * FEATURE_WIDTH * data.regions / 1e9:3.0f} GB  {data.name}" for data in data_sets)
    for part in parts:
        yield f"\n--table {part.table.name}: {part.table.title}, on {part.data.name}\n   Disk  Memory  Runs  Row"
        for system in part.table.systems:
            runs = runs_of(system, seeds, part.table.keys)
            new = [(task, recipe) for task, recipe in runs if (part.data, recipe.identity()) not in seen]
            seen += [(part.data, recipe.identity()) for _, recipe in new]
            weights = _weights(*runs[0])
            disk, count = disk + 4 * weights * len(new), count + len(new)
            yield f"{4 * weights * len(new) / 1e9:4.1f} GB {16 * weights / 1e9:4.1f} GB  {len(new):4}  {system.label}"
    yield (
        f"\n{count} runs, and about {disk / 1e9:.0f} GB with the data sets. A row with no runs shares another's.\n"
        "Memory is a run's weights, gradients and optimiser, which its checkpoint also needs on disk while it trains.\n"
        "A batch's activations come on top."
    )


def _weights(task: Any, recipe: Any) -> int:
    lists = {name: [f"w{at}" for at in range(size)] for name, size in LIST_SIZES.items()}
    with torch.device("meta"):
        model = task.model_type(recipe, FEATURE_WIDTH, defaultdict(lambda: lists["words"][:1000], lists))
    return sum(map(torch.numel, model.parameters())) + RESNET_152_WEIGHTS * getattr(recipe, "finetune", False)


def _write_for_the_server(finished: Experiment) -> None:
    """The server wants answers to all of test2015, and scores test-dev on a part of them."""
    for label, trials in finished.cells.items():
        for trial in trials:
            run, path = finished.out / "runs" / trial.run_name, finished.out / f"server/{trial.run_name}.json"
            if not path.exists() and (run / "result.json").exists():
                answers = mia.load(run, device=trial.keys.get("device", "auto")).predict_all(finished.data, "test")
                write_json(path, [{"question_id": id_, "answer": answer} for id_, answer in answers.items()])
            if path.exists():
                print(f"For the evaluation server, {label}: {path}")
