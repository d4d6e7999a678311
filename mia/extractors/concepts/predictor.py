"""What gives a new photo its concepts, and the folder that keeps it: predictor.json and head.safetensors."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from mia.data.collate import collate_images
from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors import Extractor, check_same_extractor, load_extractor
from mia.extractors.concepts import siglip
from mia.extractors.concepts.noisy_or import NoisyOr, probability
from mia.extractors.weights import digest_of, find_again
from mia.files import StrPath, read_versioned, write_json
from mia.training.checkpoints import load_tensors, load_weights, save_tensors

FORMAT = 1
RECORD_NAME, HEAD_NAME = "predictor.json", "head.safetensors"
CONCEPTS_KEPT = 100  # one for each region of the largest usual set
_FIELDS = {"source": str, "words": list, "extractor": dict, "own_extractor": bool, "trained_on": list}


@dataclass(frozen=True)
class ConceptPredictor:
    """`predictor(photos, regions)` gives each photo's concepts, by falling score.

    source         where the concepts come from, for messages
    head           scores `words`; None if the concepts were read from a file, so that a new photo can have none
    extractor      the spec of the features that the head reads
    own_extractor  whether those differ from the model's `regions`, and so must be made from the photos
    trained_on     the names of the photos whose text the head has learnt
    """

    source: str
    words: list[str]
    head: NoisyOr | None
    extractor: dict[str, Any]
    own_extractor: bool = False
    trained_on: Sequence[str] = ()

    def __call__(self, photos: Sequence[Image.Image], regions: Sequence[Regions]) -> list[list[str]]:
        if not regions:
            return []
        best, _ = self.rank(self._own_extractor(photos) if self.own_extractor else regions)
        return [[self.words[index] for index in row] for row in best.tolist()]

    @torch.no_grad()
    def rank(self, regions: Sequence[Regions]) -> tuple[Tensor, Tensor]:
        """The indices of each photo's best words and their probabilities, both [B, min(W, 100)]. Ties go by index."""
        if self.head is None:
            raise InputError(
                f"the concepts came from {self.source}, so a new photo cannot be given any; to work on photos, "
                "train on a data set prepared with a model as --concepts, or with none"
            )
        batch = collate_images(regions, [()] * len(regions)).regions.to(self.head.centre.device)
        # The evidence ranks as the probability does, and does not round to 1.
        evidence, best = self.head(batch).cpu().sort(dim=1, descending=True, stable=True)
        return best[:, :CONCEPTS_KEPT], probability(evidence[:, :CONCEPTS_KEPT])

    @cached_property
    def _own_extractor(self) -> Extractor:
        return load_concept_extractor(self.extractor)

    @cached_property
    def digest(self) -> str:
        """Equal for predictors that give the same concepts."""
        return short_digest([self.words, self.head and digest_of(self.head.state_dict())])

    def save(self, folder: Path) -> None:
        if self.head is not None:
            save_tensors(folder / HEAD_NAME, self.head.state_dict(), {"words": short_digest(self.words)})
        record = {"format": FORMAT, "has_head": self.head is not None}
        write_json(folder / RECORD_NAME, record | {name: getattr(self, name) for name in _FIELDS})

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        folder = Path(folder)
        record = read_versioned(folder / RECORD_NAME, "concept predictor", FORMAT)
        for name, kind in (_FIELDS | {"has_head": bool}).items():
            if not isinstance(record.get(name), kind):
                raise InputError(f"{folder / RECORD_NAME}: {name!r} is missing or damaged")
        head = _load_head(folder / HEAD_NAME, record["words"]) if record["has_head"] else None
        return cls(head=head, **{name: record[name] for name in _FIELDS})


def _load_head(path: Path, words: list[str]) -> NoisyOr:
    if not path.is_file():
        raise InputError(f"{path}: this file is missing")
    weights, stamp = load_tensors(path)
    if stamp.get("words") != short_digest(words):
        raise InputError(f"{path}: these weights were not made for the words in {RECORD_NAME}")
    head = NoisyOr(len(weights.get("centre", ())), len(words))
    load_weights(head, weights, path)
    return head


def load_concept_extractor(spec: Mapping[str, Any], device: str | None = None) -> Extractor:
    if spec.get("kind") != siglip.KIND:
        return load_extractor(spec, device=device)
    extractor = siglip.SiglipEmbedding(find_again(spec["name"]), device=device)
    check_same_extractor(spec, extractor.spec, spec["name"])
    return extractor


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
