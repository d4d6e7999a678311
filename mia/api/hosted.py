"""A loaded run of the recipe `pretrained`, or a vision-language model from the hub, untouched."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from mia.api.recipes import RECIPES_OF_HOSTS, resolve_recipe, task_of
from mia.api.vqa import VQAModel
from mia.concepts import EncodedData, OpenedPhotos, PhotoEncoder, opened_in_batches
from mia.config.settings import Key, part_of
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding.search import Limited
from mia.errors import InputError, unknown
from mia.files import short_digest
from mia.models.captioning.model import ScoredCaption
from mia.models.hosts.batches import Request, Seen, each_photos_concepts
from mia.models.hosts.model import HostModel, as_answers
from mia.models.hosts.recipe import PRETRAINED, Asking
from mia.runs.run import Run
from mia.structures import map_tensors
from mia.tasks.hosted import has_only_questions
from mia.training import predict

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike


class Untouched(Run):
    """Stands for a run in which nothing was trained. `folder` is the host's name."""

    @classmethod
    def of(cls, name: str) -> Self:
        task, recipe = resolve_recipe(PRETRAINED, {"host": name, "refiner": "none"})
        return cls(Path(name), task.name, recipe.keys(), {}, {}, 0, HostModel.word_lists(recipe, None))

    @property
    def finished(self) -> bool:
        return True

    def weights(self) -> dict[str, Tensor]:
        return {}

    @property
    def digest(self) -> str:
        return short_digest(self.vocabularies)


class HostedModel(VQAModel):
    """What `mia.load` gives for a pretrained host. An untouched one both captions and answers."""

    others = ()
    recipe: Any

    def using(self, data: PreparedData | None = None, *, task: str = "", **keys: Any) -> Self:
        """This model with other `keys`, such as `instruction`. If untouched, for a `task` or that of `data`."""
        if not isinstance(self.run, Untouched):
            super().using(task=task)
        elif task and task not in RECIPES_OF_HOSTS:
            raise unknown("task", task, RECIPES_OF_HOSTS)
        elif data and not task:
            task = "vqa" if has_only_questions(data) else self.run.task
        other = copy.copy(self)
        if task and task != self.run.task:
            recipe = resolve_recipe(RECIPES_OF_HOSTS[task], {"host": self.recipe.options["host"], "refiner": "none"})[1]
            other.run, other.task = dataclasses.replace(self.run, task=task), task_of(task, PRETRAINED)
            other.recipe = recipe
        other.recipe = dataclasses.replace(other.recipe, **vars(part_of(Asking, other.recipe, **keys)))
        return other

    def decoding(self, changes: dict[str, Any]) -> Asking:
        keys = part_of(Asking, self.recipe, **changes)
        if keys.min_length > keys.max_length:
            raise InputError(f"min_length={keys.min_length} is above max_length={keys.max_length}; raise max_length")
        return keys

    def caption(self, photos: "Iterable[PhotoLike]", **decoding: Any) -> list[str]:
        """A caption for each photo. `decoding` changes keys such as `instruction` and `beam`."""
        return [own[0].caption for own in self.best_captions(photos, 1, **decoding)]

    def best_captions(
        self, photos: "Iterable[PhotoLike] | OpenedPhotos", top: int = 5, **decoding: Any
    ) -> list[list[ScoredCaption]]:
        """Each photo's `top` captions, best first, with their log-probabilities."""
        keys, top = self.using(task="captioning").decoding(decoding), Key(Limited, 1).convert("top", top)
        batches = opened_in_batches(photos, "Captioning")
        found = (own for batch in batches for own in self._replies(batch, [[""]] * len(batch.images), keys, top))
        return [list(itertools.starmap(ScoredCaption, own)) for own in found]

    def best_captions_of_split(
        self, data: PreparedData, split: str, top: int, **decoding: Any
    ) -> dict[Id, list[ScoredCaption]]:
        found = self._written(examples := self.examples(data, split), decoding, Key(Limited, 1).convert("top", top))
        return examples.by_id([list(itertools.starmap(ScoredCaption, own)) for own in found])[1]

    def check_questions(self, texts: Sequence[str]) -> None:
        self.using(task="vqa")
        if not all(text.strip() for text in texts):
            raise InputError("a question is empty")

    def enough_to_judge(self, top: int) -> int:
        """A second answer would take a beam, which may change the first."""
        return top

    def answer_opened(
        self, batch: OpenedPhotos, questions: Sequence[Sequence[str]], top: int
    ) -> list[list[list[tuple[str, float]]]]:
        """A score is the chance that the host gives to the answer."""
        each = map(as_answers, self._replies(batch, questions, self.using(task="vqa").decoding({}), top))
        return [list(itertools.islice(each, len(own))) for own in questions]

    def _replies(
        self, batch: OpenedPhotos, questions: Sequence[Sequence[str]], keys: Asking, top: int
    ) -> list[list[tuple[str, float]]]:
        model, concepts = self.text_model, list[Any]([None] * len(batch.images))
        if self.recipe.reads_concepts:
            concepts = each_photos_concepts(super().read_photos(batch)[0].to("cpu"), self.recipe)
        tokens = (model.tokens_of(photo) if model.takes_tokens else None for photo in batch.images)
        pairs = zip(map(Seen, batch.images, tokens, concepts), questions, strict=True)
        requests = [Request(seen, model.batcher.request(keys, text)) for seen, own in pairs for text in own]
        pieces = model.batcher.to_answer(requests, keys.prompt)
        with self.predicting():
            return model.write(map_tensors(lambda tensor: tensor.to(self.hardware.device), pieces), keys, top)

    def _predict(self, examples: Any, data: PreparedData, decoding: dict[str, Any]) -> list[str]:
        found = self._written(examples, decoding, 1)
        return [own[0][0] for own in (map(as_answers, found) if self.run.task == "vqa" else found)]

    def _written(self, examples: Any, decoding: dict[str, Any], top: int) -> list[Any]:
        write = functools.partial(self.text_model.write, keys=(keys := self.decoding(decoding)), top=top)
        return predict(self.text_model, write, dataclasses.replace(examples, keys=keys), self.hardware)

    def represent(self, photos: Any) -> Any:
        return self.read_photos(photos)

    def encoded(self, data: PreparedData) -> EncodedData:
        return super().encoded(data) if self.recipe.reads_concepts else EncodedData(data)

    def read_photos(self, photos: OpenedPhotos) -> Any:
        raise InputError(f"{self.run.folder}: a pretrained host shows neither its attention nor its features")

    @property
    def encoder(self) -> PhotoEncoder:
        if isinstance(self.run, Untouched):
            raise InputError(f"{self.run.folder}: an untouched host finds no concepts and no places; use coco-captions")
        return super().encoder
