"""One cell of an experiment: a system under one seed, named by what it is, so that tables share it."""

import dataclasses
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mia.api import load, train
from mia.api.recipes import resolve_recipe
from mia.concepts.embedding import ConceptSettings
from mia.config.settings import keys_of, part_of
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding import Decoding
from mia.digests import short_digest
from mia.encoding import EncodedData
from mia.experiments.design import System
from mia.extractors.specs import describe
from mia.files import read_json, write_json
from mia.metrics import Scores, score_answers, score_captions
from mia.metrics.scores import json_number
from mia.tasks.base import RecipeTask
from mia.tasks.captioning.ngrams import judge_of_data
from mia.training import Hardware
from mia.training.run import Run
from mia.training.settings import MACHINE_KEYS
from mia.training.trainer import RESULT_NAME
from mia.training.updates import Updater
from mia.version import __version__

RECORD_FORMAT = 1
_PATH_KEYS = ("init", "concepts", "word_vectors", "graphs", "text")
#: A cross-entropy run takes none of these from a self-critical run that starts from it.
_ONLY_SELF_CRITICAL = ("objective", "baseline", "samples")
_MEMBER_SEEDS_APART = 1000


@dataclass(frozen=True)
class Trial:
    """`start` is the trial whose weights this one starts from; `others` are the further members of its ensemble.

    A trial with `others` or `decoding` trains nothing: it scores the runs before it.
    """

    name: str
    recipe: str
    keys: Mapping[str, Any]
    start: "Trial | None" = None
    others: Sequence["Trial"] = ()
    decoding: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, system: System, seed: int, overrides: Mapping[str, Any], data: PreparedData, start: "Trial | None" = None
    ) -> "Trial":
        keys = {**overrides, **system.keys}
        seeds = (seed + member * _MEMBER_SEEDS_APART for member in range(system.members))
        first, *others = (cls._run(system.recipe, keys | {"seed": own}, data, start) for own in seeds)
        if not others and not system.decoding:
            return first
        name = first.name + (f"-x{system.members}" if others else "")
        if system.decoding:
            part_of(Decoding, resolve_recipe(system.recipe, keys)[1], **system.decoding)
            name += f"-{short_digest(dict(system.decoding))[:8]}"
        return dataclasses.replace(first, name=name, start=first, others=others, decoding=system.decoding)

    @classmethod
    def _run(cls, name: str, keys: dict[str, Any], data: PreparedData, start: "Trial | None" = None) -> Self:
        _, recipe = resolve_recipe(name, keys)
        if not recipe.reads_concepts:
            keys = {key: value for key, value in keys.items() if key not in keys_of(ConceptSettings)}
            _, recipe = resolve_recipe(name, keys)
        identity = [recipe.identity(), data.fingerprint, *([start.name] if start else ())]
        if not (recipe.init or start) and (earlier := recipe.earlier_stage()):
            start = cls._run(name, {k: v for k, v in keys.items() if k not in _ONLY_SELF_CRITICAL} | earlier, data)
        readable = re.sub(r"[^\w.-]", "_", f"{recipe.model}-{recipe.refiner}-seed{recipe.seed}")
        return cls(f"{readable}-{short_digest(identity)[:8]}", name, keys, start)

    @property
    def trains(self) -> bool:
        return not self.others and not self.decoding

    def before(self) -> list["Trial"]:
        return [*([self.start] if self.start else []), *self.others]

    def folders(self, out: Path) -> list[Path]:
        """The runs that make this trial's predictions."""
        return [out / "runs" / trial.name for trial in ([self] if self.trains else self.before())]

    def record_path(self, out: Path) -> Path:
        return out / "records" / f"{self.name}.json"

    def items_path(self, out: Path) -> Path:
        """The test predictions, with each one's own scores."""
        return out / "predictions" / f"{self.name}.json"

    def is_done(self, out: Path, metrics: Sequence[str]) -> bool:
        found = self.record_path(out).exists() and self.items_path(out).exists()
        return found and set(metrics) <= set(read_json(self.record_path(out))["metrics"])

    def carry_out(self, data: PreparedData, out: Path, metrics: Sequence[str]) -> None:
        """Train unless that is done, and score. The trials `before` this one must be finished."""
        folders = self.folders(out)
        if self.trains:
            start = {"init": str(self.start.folders(out)[0])} if self.start else {}
            train(self.recipe, data, folders[0], **self.keys, **start)
        model = load(*folders, device=self.keys.get("device", "auto"), precision=self.keys.get("precision", "auto"))
        if self.record_path(out).exists():
            metrics = list(dict.fromkeys([*read_json(self.record_path(out))["metrics"], *metrics]))
        references, predictions = model.predict_split(data, "test", **self.decoding)
        scores, criterion = _score(model.run.task, references, predictions, metrics, data), model.task.criterion
        each = {criterion: list(scores.each(criterion).values())}
        write_json(self.items_path(out), {"ids": list(predictions), "texts": list(predictions.values()), **each})
        write_json(self.record_path(out), self._record(model.run, data, scores, metrics, folders), indent=1)

    def scores(self, data: PreparedData, out: Path, metrics: Sequence[str]) -> Scores:
        """The scores of a finished trial's stored predictions."""
        items, (kind, _) = read_json(self.items_path(out)), resolve_recipe(self.recipe, self.keys)
        predictions = dict(zip(items["ids"], items["texts"], strict=True))
        references: Any = [question for question in data.questions if question.id in predictions]
        if kind.name != "vqa":
            references = {
                photo.id: data.captions[row] for row, photo in enumerate(data.photos) if photo.id in predictions
            }
        return _score(kind.name, references, predictions, metrics, data)

    def _record(
        self, run: Run, data: PreparedData, scores: Scores, metrics: Sequence[str], folders: Sequence[Path]
    ) -> dict[str, Any]:
        """Small, and with no path in it, so that it can be kept with the code."""
        keys = {k: Path(str(v)).name if k in _PATH_KEYS else v for k, v in self.keys.items() if k not in MACHINE_KEYS}
        figures = {measure.key: json_number(measure.value * measure.scale) for measure in scores.measures}
        return {
            "format": RECORD_FORMAT,
            "mia": __version__,
            "recipe": Path(self.recipe).name,
            "keys": keys,
            "decoding": dict(self.decoding),
            "members": len(folders),
            "features": Path(describe(run.extractor)).name,
            "data": data.fingerprint,
            "concept_precision_at_10": run.data.get("concept_precision_at_10"),
            "training": read_json(folders[0] / RESULT_NAME),
            "metrics": list(metrics),
            scores.unit: len(scores.ids),
            "test": {key: value and round(value, 3) for key, value in figures.items()},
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


def _score(
    task: str, references: Any, predictions: Mapping[Id, str], metrics: Sequence[str], data: PreparedData
) -> Scores:
    if task == "vqa":
        return score_answers(references, predictions)
    return score_captions(references, predictions, metrics, boxes=data.true_labels())


def _quick_vocabularies(kind: type[RecipeTask], recipe: Any, encoded: EncodedData) -> dict[str, list[str]]:
    """The word lists that set a model's size, without those that take long to make, such as SGAE's labels."""
    plain = dataclasses.replace(recipe, model="up-down") if kind.name == "captioning" else recipe
    return kind.vocabularies(plain, encoded)
