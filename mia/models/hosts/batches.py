"""Photos with requests, as a host's batches. B photos, R rows: one for each request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mia.concepts import EncodedData
from mia.concepts.maps import shuffled
from mia.data.collate import pad_tensors
from mia.models.hosts.families import FAMILIES, maps_over_tokens, tiles_of
from mia.models.hosts.host import Chat
from mia.models.hosts.recipe import Asking, HostRecipe
from mia.runs.run import load_tensors
from mia.structures import Batch, Images
from mia.text.vocabulary import Vocabulary

ROWS_AT_ONCE = 32
_FOR_A_CAPTION, _AFTER_A_QUESTION = "Describe this image in one short sentence.", "Give a very brief answer."


class Seen(NamedTuple):
    """A photo, with the host's `tokens` [L, D] if those can be handed to it, and its `concepts` for an adapter."""

    photo: Image.Image
    tokens: Tensor | None = None
    concepts: dict[str, Tensor] | None = None


class Request(NamedTuple):
    seen: Seen
    text: str
    answer: str = ""


@dataclass(frozen=True)
class HostBatch(Batch):
    """The processor's `inputs`, less the pixels if there are `tokens`, and the adapter's keywords.

    To train, `answer_lengths` [R] says how many of each row's last tokens are its answer.
    """

    inputs: dict[str, Tensor]
    tokens: list[Tensor]
    concepts: dict[str, Tensor]
    answer_lengths: Tensor | None = None


def each_photos_concepts(images: Images, recipe: HostRecipe) -> list[dict[str, Tensor]]:
    maps, count = images.concept_maps, recipe.concepts_read
    if maps is not None and recipe.concept_maps == "shuffled":
        maps = shuffled(maps, images.regions.mask)
    assert images.concept_vectors is not None
    vectors = torch.nn.functional.pad(images.concept_vectors, (0, 0, 0, count))[:, : images.concepts.shape[1]]
    parts = {"concepts": vectors, "concept_mask": images.concepts != 0, "concept_scores": images.concept_scores}
    found = {name: part[:, :count] for name, part in (parts | {"concept_maps": maps}).items() if part is not None}
    return [{name: part[row] for name, part in found.items()} | {"boxes": own} for row, own in enumerate(images.boxes)]


@dataclass(frozen=True)
class Batcher:
    """Each of a loader's workers gets a copy, so this holds the host's `config`, and not the host."""

    chat: Chat
    config: Any

    def request(self, keys: Asking, question: str = "") -> str:
        usual = (_AFTER_A_QUESTION if question else _FOR_A_CAPTION) if self.chat.has_template else ""
        return "\n".join(filter(None, [question, keys.instruction or usual]))

    def to_answer(self, requests: Sequence[Request], beginning: str = "") -> list[HostBatch]:
        """In pieces, which bounds the memory."""
        pieces = (requests[start : start + ROWS_AT_ONCE] for start in range(0, len(requests), ROWS_AT_ONCE))
        return [self._batch(own, [self.chat.asking(each.text, beginning) for each in own]) for own in pieces]

    def to_learn(self, requests: Sequence[Request]) -> HostBatch:
        texts, lengths = zip(*(self.chat.answered(each.text, each.answer) for each in requests), strict=True)
        return self._batch(requests, texts, torch.tensor(lengths))

    def _batch(self, requests: Sequence[Request], texts: Sequence[str], lengths: Tensor | None = None) -> HostBatch:
        seen = [request.seen for request in requests]
        inputs = self.chat.inputs(texts, [each.photo for each in seen])
        concepts = self._concepts(seen, inputs)
        if tokens := [each.tokens for each in seen if each.tokens is not None]:
            inputs = {name: part for name, part in inputs.items() if not name.startswith("pixel_")}
        return HostBatch(inputs, tokens, concepts, lengths)

    def _concepts(self, seen: Sequence[Seen], inputs: dict[str, Any]) -> dict[str, Tensor]:
        if not (own := [each.concepts for each in seen if each.concepts]):
            return {}
        concepts = {name: pad_tensors([each[name] for each in own]) for name in own[0]}
        boxes, family = concepts.pop("boxes"), FAMILIES[self.config.model_type]
        if "concept_maps" in concepts and family.places:
            inputs = inputs | ({"tiles": tiles_of(inputs)} if family.has_tiles else {})
            aspects = (each.photo.width / each.photo.height for each in seen)
            places = [family.places(self.config, inputs, *pair) for pair in enumerate(aspects)]
            concepts["concept_maps"] = maps_over_tokens(concepts["concept_maps"], boxes, places)
        return concepts


def tokens_path(folder: Path, row: int) -> Path:
    return folder / f"{row}.safetensors"


@dataclass(frozen=True)
class StoredSeen:
    """From rows of a data set to what the host has seen in them. `tokens` is the folder that keeps those."""

    encoded: EncodedData
    recipe: HostRecipe
    tokens: Path | None

    def __call__(self, rows: Sequence[int]) -> list[Seen]:
        concepts: Sequence[Any] = [None] * len(rows)
        if self.encoded.table:
            images = self.encoded.images(self._lenders[list(rows)].tolist(), Vocabulary([]))
            concepts = each_photos_concepts(images, self.recipe)
        photos = map(self.encoded.data.open_photo, rows)
        return list(map(Seen, photos, map(self._tokens, rows), concepts))

    def _tokens(self, row: int) -> Tensor | None:
        advice = "; delete it to have it made again"
        return load_tensors(tokens_path(self.tokens, row), advice)[0]["tokens"] if self.tokens else None

    @cached_property
    def _lenders(self) -> np.ndarray:
        """Whose concepts each photo reads. The control `shuffle_concepts` gives it those of another in its split."""
        data = self.encoded.data
        return data.other_photos(self.recipe.seed) if self.recipe.shuffle_concepts else np.arange(len(data.photos))
