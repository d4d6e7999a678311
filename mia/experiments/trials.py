"""One cell of an experiment: a system under one seed, named by what it is, so that tables share it."""

import dataclasses
import itertools
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from mia.api import Model, load, train
from mia.api.recipes import resolve_recipe
from mia.concepts.embedding import ConceptSettings
from mia.config.settings import keys_of, part_of
from mia.data.dataset import PreparedData
from mia.decoding import Decoding
from mia.digests import short_digest
from mia.encoding import EncodedData
from mia.experiments.design import System
from mia.experiments.records import Record, Records
from mia.extractors.specs import describe
from mia.files import read_json, read_text
from mia.runs.run import RESULT_NAME
from mia.tasks.base import RecipeTask
from mia.tasks.captioning.ngrams import judge_of_data
from mia.training import Hardware
from mia.training.log import LOG_NAME
from mia.training.settings import MACHINE_KEYS
from mia.training.updates import Updater

_PATH_KEYS = ("init", "concepts", "word_vectors", "graphs", "text")
#: A cross-entropy run takes none of these from a self-critical run that starts from it.
_ONLY_SELF_CRITICAL = ("objective", "baseline", "samples")
_MEMBER_SEEDS_APART = 1000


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
        seeds = (seed + member * _MEMBER_SEEDS_APART for member in range(system.members))
        first, *others = (cls._run(system.recipe, keys | {"seed": own}, data, split, start) for own in seeds)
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
        _, recipe = resolve_recipe(name, keys)
        if not recipe.reads_concepts:
            keys = {key: value for key, value in keys.items() if key not in keys_of(ConceptSettings)}
            _, recipe = resolve_recipe(name, keys)
        identity = [recipe.identity(), data.fingerprint, *([start.run_name] if start else ())]
        if not (recipe.init or start) and (earlier := recipe.earlier_stage()):
            start = cls._run(
                name, {k: v for k, v in keys.items() if k not in _ONLY_SELF_CRITICAL} | earlier, data, split
            )
        readable = re.sub(r"[^\w.-]", "_", f"{recipe.model}-{recipe.refiner}-seed{recipe.seed}")
        return cls(f"{readable}-{short_digest(identity)[:8]}", name, keys, start, split=split)

    @property
    def name(self) -> str:
        """That of its record and its predictions."""
        return self.run_name if self.split == "test" else f"{self.run_name}-{self.split}"

    def check(self, data: PreparedData) -> None:
        """Refuse now whatever its training would refuse at its start."""
        if self.trains:
            kind, recipe = resolve_recipe(self.recipe, self.keys)
            kind.check(dataclasses.replace(recipe, init=self.start.run_name) if self.start else recipe, data)

    @property
    def trains(self) -> bool:
        return not self.others and not self.decoding

    def before(self) -> list["Trial"]:
        return [*([self.start] if self.start else []), *self.others]

    def folders(self, out: Path) -> list[Path]:
        """The runs that make this trial's predictions."""
        return [out / "runs" / trial.run_name for trial in ([self] if self.trains else self.before())]

    def carry_out(self, data: PreparedData, out: Path, metrics: Sequence[str], jobs: int = 1) -> None:
        """Train and predict unless that is done, and score. The trials `before` this one must be finished.

        `jobs` is how many runs share the machine.
        """
        records = Records(out)
        if records.has_predictions(self.name):
            return records.add_scores(self.name, data, metrics)
        folders = self.folders(out)
        if self.trains:
            start = {"init": str(self.start.folders(out)[0])} if self.start else {}
            # The other runs need the cores that this one's loaders would take.
            keys: dict[str, Any] = ({"workers": 0} if jobs > 1 else {}) | dict(self.keys) | start
            train(self.recipe, data, folders[0], **keys)
        model = load(*folders, device=self.keys.get("device", "auto"), precision=self.keys.get("precision", "auto"))
        _, predictions = model.predict_split(data, self.split, **self.decoding)
        return records.write(self.name, self._about(model, data, jobs), predictions, data, metrics)

    def _about(self, model: Model, data: PreparedData, jobs: int) -> Record:
        run, task = model.run, model.task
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
        kind, recipe = resolve_recipe(self.recipe, self.keys)
        encoded, hardware = EncodedData(data), Hardware.choose(recipe.device, recipe.precision)
        vocabularies = defaultdict(lambda: ["word"], _quick_vocabularies(kind, recipe, encoded))
        task: Any = kind(dataclasses.replace(recipe, concept_embedding="table"), data.features.dim, vocabularies)
        task.to(hardware.device).train()
        if recipe.earlier_stage():
            task.judge = judge_of_data(data, task.tokenizer)
        examples, update = task.training_examples(encoded), Updater(task, recipe, hardware)
        batch = examples.batch(range(min(recipe.batch_size, len(examples))), 0).to(hardware.device)
        times = []
        for _ in range(2):
            started = time.perf_counter()
            float(update([(batch, True)], 0, 0.0))
            times.append(time.perf_counter() - started)
        return min(times) * recipe.epochs * math.ceil(len(examples) / recipe.batch_size)


def without_paths(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that say what a run is, with nothing of the machine that it ran on."""
    return {k: Path(str(v)).name if k in _PATH_KEYS else v for k, v in keys.items() if k not in MACHINE_KEYS}


def _curves(run: Path, criterion: str, scale: float) -> dict[str, dict[str, float]]:
    """By epoch: the mean of the logged losses, and the criterion on the validation split."""
    lines = [json.loads(line) for line in read_text(run / LOG_NAME).splitlines()]

    def by_epoch(key: str, scale: float) -> dict[str, float]:
        epochs = itertools.groupby((line for line in lines if line.get(key) is not None), lambda line: line["epoch"])
        return {str(epoch): round(scale * fmean(line[key] for line in own), 3) for epoch, own in epochs}

    return {"loss": by_epoch("loss", 1), "validation": by_epoch(f"val/{criterion}", scale)}


def _quick_vocabularies(kind: type[RecipeTask], recipe: Any, encoded: EncodedData) -> dict[str, list[str]]:
    """The word lists that set a model's size, without those that take long to make, such as SGAE's labels."""
    plain = dataclasses.replace(recipe, model="up-down") if kind.name == "captioning" else recipe
    return kind.vocabularies(plain, encoded)
