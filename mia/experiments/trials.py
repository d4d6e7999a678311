"""One cell of an experiment: a system under one seed, named by what it is, so that tables share it."""

import dataclasses
import itertools
import json
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from mia.api import Model, load, train
from mia.api.recipes import input_digests, parent_of, resolve_recipe
from mia.api.training import check_trainable
from mia.concepts import EncodedData
from mia.concepts.choosing import without_kind
from mia.concepts.inputs import ConceptSettings
from mia.config.settings import keys_of, part_of
from mia.data.dataset import PreparedData
from mia.decoding import Decoding
from mia.errors import InputError
from mia.experiments.design import System
from mia.experiments.records import Record, Records
from mia.extractors.specs import describe
from mia.files import read_json, read_text, short_digest
from mia.models.captioning.statistics import cider_scorer_of_data
from mia.models.recipe import Recipe
from mia.runs.run import RESULT_NAME
from mia.tasks.base import Task
from mia.training import Hardware
from mia.training.log import LOG_NAME
from mia.training.trainable import MACHINE_KEYS
from mia.training.updates import Updater

#: A cross-entropy run takes none of these from a self-critical run that starts from it.
_ONLY_SELF_CRITICAL = ("objective", "baseline", "samples")
_MEMBER_SEEDS_APART = 1000
_texts_checked: set[tuple[str, str, str]] = set()  # by content, since many trials share one large file


@dataclass(frozen=True)
class Trial:
    """`start` is the trial whose weights this one starts from; `others` are the further members of its ensemble.

    A trial with `others` or `decoding` trains nothing: it scores the runs before it.
    """

    run_name: str
    recipe: str
    keys: Mapping[str, Any]
    start: "Trial | None" = None
    others: Sequence["Trial"] = ()
    decoding: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    split: str = "test"
    #: The digests of the files and concepts that its name stands for.
    inputs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    metrics: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        system: System,
        seed: int,
        overrides: Mapping[str, Any],
        data: PreparedData,
        start: "Trial | None" = None,
        split: str = "test",
    ) -> "Trial":
        keys = {**overrides, **system.keys}
        first, *others = (cls._run(system.recipe, own, data, split, start) for own in _members(system, keys, seed))
        if not others and not system.decoding:
            return first
        name = first.run_name + (f"-x{system.members}" if others else "")
        if system.decoding:
            part_of(Decoding, resolve_recipe(system.recipe, keys)[1], **system.decoding)
            name += f"-{short_digest(dict(system.decoding))[:8]}"
        return dataclasses.replace(first, run_name=name, start=first, others=others, decoding=system.decoding)

    @classmethod
    def _run(
        cls, name: str, keys: dict[str, Any], data: PreparedData, split: str, start: "Trial | None" = None
    ) -> Self:
        keys = _in_use(name, keys)
        _, recipe = resolve_recipe(name, keys)
        inputs = _inputs(recipe, keys, data)
        by_content = recipe.identity() | {key: digest for key, digest in inputs.items() if digest}
        identity = [by_content, data.fingerprint, *([start.run_name] if start else ())]
        if not start and (earlier := _earlier(recipe, keys)):
            start = cls._run(name, earlier, data, split)
        readable = re.sub(r"[^\w.-]", "_", f"{recipe.model}-{recipe.refiner}-seed{recipe.seed}")
        return cls(f"{readable}-{short_digest(identity)[:8]}", name, keys, start, split=split, inputs=inputs)

    @property
    def name(self) -> str:
        """That of its record and its predictions."""
        return self.run_name if self.split == "test" else f"{self.run_name}-{self.split}"

    def check(self, data: PreparedData) -> None:
        """Refuse now whatever its training would refuse at its start."""
        if self.trains:
            task, recipe = resolve_recipe(self.recipe, self.keys)
            hardware = Hardware.choose(recipe.device, recipe.precision)
            if self.start:  # its network is that run's, which is checked by itself
                task.check(dataclasses.replace(recipe, init=self.start.run_name), data)
            else:
                check_trainable(task, recipe, data, hardware)
            if (text := self.inputs.get("text")) and (text, task.name, data.fingerprint) not in _texts_checked:
                task.bare_text(recipe, data)
                _texts_checked.add((text, task.name, data.fingerprint))

    @property
    def trains(self) -> bool:
        return not self.others and not self.decoding

    def before(self) -> list["Trial"]:
        return [*([self.start] if self.start else []), *self.others]

    def carry_out(self, data_folder: Path, out: Path, jobs: int) -> None:
        """Train and predict unless that is done, and score. The trials `before` this one must be finished.

        `jobs` is how many runs share the machine.
        """
        data, records = PreparedData(data_folder), Records(out)
        if records.has_predictions(self.name):
            return records.add_scores(self.name, data, self.metrics)
        folders = [out / "runs" / trial.run_name for trial in ([self] if self.trains else self.before())]
        if self.trains:
            now = _inputs(resolve_recipe(self.recipe, self.keys)[1], self.keys, data)
            if changed := [key for key in now | dict(self.inputs) if now.get(key) != self.inputs.get(key)]:
                raise InputError(f"{changed[0]} has changed since the experiment began; give its command again")
            start = {"init": str(out / "runs" / self.start.run_name)} if self.start else {}
            # The other runs need the cores that this one's loaders would take.
            keys: dict[str, Any] = ({"workers": 0} if jobs > 1 else {}) | dict(self.keys) | start
            train(self.recipe, data, folders[0], **keys)
        model = load(*folders, device=self.keys.get("device", "auto"), precision=self.keys.get("precision", "auto"))
        _, predictions = model.predict_split(data, self.split, **self.decoding)
        return records.write(self.name, self._about(model, data, jobs), predictions, data, self.metrics)

    def _about(self, model: Model, data: PreparedData, jobs: int) -> Record:
        run, task = model.run, model.text_model
        return {
            "recipe": Path(self.recipe).name,
            "keys": without_paths(self.keys),
            "decoding": dict(self.decoding),
            "members": 1 + len(self.others),
            "features": Path(describe(run.extractor)).name,
            "data": data.fingerprint,
            "split": self.split,
            "left_out": model.left_out(data, self.split),
            "concept_precision_at_10": run.data.get("concept_precision_at_10"),
            "task": run.task,
            "criterion": task.criterion,
            "training": read_json(run.folder / RESULT_NAME),
            "jobs": jobs,
            "curves": _curves(run.folder, task.criterion, task.criterion_scale),
        }

    def estimate_seconds(self, data: PreparedData) -> float:
        """The main training's time, from two updates of a model with fresh weights."""
        if not self.trains:
            return 0.0
        task, recipe = resolve_recipe(self.recipe, self.keys)
        if task.model_type.starts_trained:  # a host's tokens would have to be made first
            return math.nan
        encoded, hardware = EncodedData(data), Hardware.choose(recipe.device, recipe.precision)
        # Only the word lists that set a model's size, and not those that take long to make, such as SGAE's labels.
        plain = dataclasses.replace(recipe, model="up-down") if task.name == "captioning" else recipe
        lists = defaultdict(lambda: ["word"], task.model_type.word_lists(plain, encoded))
        model: Any = task.model_type(dataclasses.replace(recipe, concept_embedding="table"), data.features.dim, lists)
        model.to(hardware.device).train()
        if recipe.earlier_stage():
            model.cider_scorer = cider_scorer_of_data(data, model.tokenizer)
        examples, update = task.training_examples(model, encoded), Updater(model, recipe, hardware)
        batch = examples.batch(range(min(recipe.batch_size, len(examples))), 0).to(hardware.device)
        times = []
        for _ in range(2):
            started = time.perf_counter()
            float(update([(batch, True)], 0, 0.0))
            times.append(time.perf_counter() - started)
        return min(times) * recipe.epochs * math.ceil(len(examples) / recipe.batch_size)


def runs_of(system: System, seeds: int, overrides: Mapping[str, Any]) -> list[tuple[Task, Recipe]]:
    """All that a row trains, as far as that can be told without its data."""
    given, runs = {**overrides, **system.keys}, []
    first = resolve_recipe(system.recipe, given)[1].seed
    for keys in (own for seed in range(first, first + seeds) for own in _members(system, given, seed)):
        while keys:
            runs.append(resolve_recipe(system.recipe, keys := _in_use(system.recipe, keys)))
            keys = _earlier(runs[-1][1], keys)
    return runs


def _members(system: System, keys: Mapping[str, Any], seed: int) -> list[dict[str, Any]]:
    return [{**keys, "seed": seed + member * _MEMBER_SEEDS_APART} for member in range(system.members)]


def _in_use(name: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that would only tell equal runs apart."""
    _, recipe = resolve_recipe(name, keys)
    idle = {*(() if recipe.reads_concepts else keys_of(ConceptSettings)), *(() if recipe.uses_seed else ["seed"])}
    return {key: value for key, value in keys.items() if key not in idle}


def _earlier(recipe: Recipe, keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of the run that this one must start from; none if there is no such run."""
    if recipe.init or not (earlier := recipe.earlier_stage()):
        return {}
    return {key: value for key, value in keys.items() if key not in _ONLY_SELF_CRITICAL} | earlier


def without_paths(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that say what a run is, with nothing of the machine that it ran on."""
    local = (key for key, value in keys.items() if isinstance(value, str | Path) and _is_local(str(value)))
    names = {key: Path(without_kind(str(keys[key]))).name for key in local}
    return {key: names.get(key, value) for key, value in keys.items() if key not in MACHINE_KEYS}


def _is_local(value: str) -> bool:
    return os.path.exists(os.path.expanduser(without_kind(value))) or Path(value).is_absolute()  # noqa: PTH110, PTH111


def _inputs(recipe: Recipe, keys: Mapping[str, Any], data: PreparedData) -> dict[str, str]:
    return input_digests(recipe, keys, data, parent_of(recipe.init) if recipe.init else None)


def _curves(run: Path, criterion: str, scale: float) -> dict[str, dict[str, float]]:
    """By epoch: the mean of the logged losses, and the criterion on the validation split."""
    lines = [json.loads(line) for line in read_text(run / LOG_NAME).splitlines()]

    def by_epoch(key: str, scale: float) -> dict[str, float]:
        epochs = itertools.groupby((line for line in lines if line.get(key) is not None), lambda line: line["epoch"])
        return {str(epoch): round(scale * fmean(line[key] for line in own), 3) for epoch, own in epochs}

    return {"loss": by_epoch("loss", 1), "validation": by_epoch(f"val/{criterion}", scale)}
