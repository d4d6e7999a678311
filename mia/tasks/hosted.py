"""Captioning and VQA for a pretrained host: the same splits and scores, as requests and answers in its own words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mia.concepts import EncodedData
from mia.config.settings import part_of
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.models.hosts.batches import Batcher, HostBatch, Request, StoredSeen
from mia.models.hosts.model import HostAnswerer, HostModel
from mia.models.hosts.recipe import Asking, HostRecipe, HostVQARecipe
from mia.models.vqa.batches import questions_of
from mia.tasks.captioning import Captioning, PhotosToCaption
from mia.tasks.vqa import VQA, QuestionExamples


@dataclass(frozen=True)
class Lessons:
    """An item is a photo, with its requests and their answers. It takes `at_once` of them in turn, epoch by epoch."""

    texts: Mapping[int, Sequence[tuple[str, str]]]
    rows: Sequence[int]
    at_once: int
    seen: StoredSeen
    batcher: Batcher

    @classmethod
    def of(cls, model: HostModel, encoded: EncodedData, texts: Mapping[int, Sequence[tuple[str, str]]]) -> "Lessons":
        rows = list(texts)
        seen = model.seen_in(encoded, rows if model.recipe.trains else [])
        return cls(texts, rows, model.recipe.texts_per_photo, seen, model.batcher)

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, items: Sequence[int], epoch: int) -> HostBatch:
        rows = [self.rows[item] for item in items]
        return self.batcher.to_learn(
            [
                Request(seen, *own[(epoch * self.at_once + turn) % len(own)])
                for seen, own in zip(self.seen(rows), map(self.texts.__getitem__, rows), strict=True)
                for turn in range(min(self.at_once, len(own)))
            ]
        )


@dataclass(frozen=True)
class Requests:
    """An item is a photo's row with a question, which is empty for a caption. `scored` has their references."""

    items: Sequence[tuple[int, str]]
    scored: Any
    seen: StoredSeen
    batcher: Batcher
    keys: Asking

    @classmethod
    def of(cls, model: HostModel, encoded: EncodedData, items: Sequence[tuple[int, str]], scored: Any) -> "Requests":
        seen = model.seen_in(encoded, sorted({row for row, _ in items}))
        return cls(items, scored, seen, model.batcher, part_of(Asking, model.recipe))

    def __len__(self) -> int:
        return len(self.items)

    def batch(self, items: Sequence[int], epoch: int) -> list[HostBatch]:
        asked = [self.items[item] for item in items]
        seen = dict(zip(rows := list(dict(asked)), self.seen(rows), strict=True))
        requests = [Request(seen[row], self.batcher.request(self.keys, question)) for row, question in asked]
        return self.batcher.to_answer(requests, self.keys.prompt)

    def by_id(self, predictions: Sequence[str]) -> tuple[Any, dict[Id, str]]:
        return self.scored.by_id(predictions)

    def validate(self, predictions: Sequence[str]) -> Mapping[str, float]:
        return self.scored.validate(predictions)


def _no_images(rows: Sequence[int]) -> Any:
    raise NotImplementedError


class HostCaptioning(Captioning):
    recipe_type, model_type = HostRecipe, HostModel  # type: ignore[assignment]

    def training_examples(self, model: Any, encoded: EncodedData) -> Any:
        data, request = encoded.data, model.batcher.request(model.recipe)
        rows = self.rows_with_references(data, "train")
        return Lessons.of(model, encoded, {row: [(request, text) for text in data.captions[row]] for row in rows})

    def examples(self, model: Any, encoded: EncodedData, rows: Collection[int], *, scored: bool) -> Any:
        photos = PhotosToCaption(encoded.data, list(rows), _no_images)
        return Requests.of(model, encoded, [(row, "") for row in rows], photos)


class HostVQA(VQA):
    recipe_type, model_type = HostVQARecipe, HostAnswerer  # type: ignore[assignment]

    def training_examples(self, model: Any, encoded: EncodedData) -> Any:
        texts: dict[int, list[tuple[str, str]]] = {}
        for one in questions_of(encoded.data, "train"):
            answer = one.main_answer or max(one.answers, key=one.answers.count)
            texts.setdefault(one.photo, []).append((model.batcher.request(model.recipe, one.text), answer))
        return Lessons.of(model, encoded, texts)

    def examples(self, model: Any, encoded: EncodedData, rows: Collection[int], *, scored: bool) -> Any:
        asked = QuestionExamples(self.questions(encoded.data, rows, scored=scored), _no_images, model)
        return Requests.of(model, encoded, [(one.photo, one.text) for one in asked.questions], asked)


def has_only_questions(data: PreparedData) -> bool:
    return bool(data.questions) and not any(data.captions)
