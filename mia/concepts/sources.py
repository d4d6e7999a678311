"""What gives a photo its concepts, and the folder that keeps it: predictor.json and, for a head, head.safetensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mia.concepts.logistic import Logistic
from mia.concepts.noisy_or import NoisyOr
from mia.concepts.photos import Photos
from mia.concepts.ridge import Ridge
from mia.config.settings import call_with
from mia.data.collate import collate_regions
from mia.data.records import Regions, whole_photo_boxes
from mia.digests import short_digest
from mia.errors import InputError
from mia.extractors.weights import digest_of
from mia.files import read_versioned, write_json
from mia.hub import with_copy, without_copy
from mia.migrations import upgraded_spec
from mia.registry import concept_sources
from mia.runs.checkpoints import load_tensors, load_weights, save_tensors
from mia.structures import Features

FORMAT = 1
RECORD_NAME, HEAD_NAME = "predictor.json", "head.safetensors"
CONCEPTS_KEPT = 100  # one for each region of the largest usual set
_FIELDS = {"source": str, "words": list, "extractor": dict, "trained_on": list, "has_head": bool}

#: A photo's concepts with their scores, best first. A score is from 0 to 1, or NaN where a file gave none.
ScoredWords = dict[str, float]


@dataclass(frozen=True)
class ConceptSource:
    """`description` is for messages. `trained_on` names the photos whose text the source has learnt.

    This base stands for concepts that were read from a file, so that a new photo can have none.
    """

    description: str
    words: list[str]
    trained_on: Sequence[str] = field(default=(), kw_only=True)

    def find(self, photos: Photos) -> list[ScoredWords]:
        raise InputError(
            f"the concepts came from {self.description}, so a new photo cannot be given any; to work on photos, "
            "train on a data set prepared with a model as --concepts, or with none"
        )

    @property
    def from_file(self) -> bool:
        return type(self) is ConceptSource

    @property
    def digest(self) -> str:
        """Equal for sources that give the same concepts."""
        return short_digest([self.words, None])

    def save(self, folder: Path, **more: Any) -> None:
        record = {"source": self.description, "words": self.words, "trained_on": self.trained_on}
        write_json(folder / RECORD_NAME, {"format": FORMAT, "has_head": False, "extractor": {}, **record, **more})


@dataclass(frozen=True)
class Head(ConceptSource):
    """`scorer` scores `words` from the regions that `extractor` gives or, if `embedded`, from its one embedding."""

    scorer: NoisyOr | Ridge | Logistic
    extractor: dict[str, Any]
    embedded: bool = False

    def find(self, photos: Photos) -> list[ScoredWords]:
        return spell(self.words, *self.rank(read_by_head(photos, self.extractor, self.embedded)))

    @torch.no_grad()
    def rank(self, regions: Features) -> tuple[Tensor, Tensor]:
        return self.best_of(self.scorer(regions.to(self.scorer.linear.weight.device)).cpu())

    def best_of(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The indices of each photo's best words and their scores, both [B, min(W, 100)]. Ties go by index."""
        # The scorer's outputs rank as the scores do, and do not round to 0 or 1.
        outputs, best = outputs.sort(dim=1, descending=True, stable=True)
        return best[:, :CONCEPTS_KEPT], self.scorer.as_scores(outputs[:, :CONCEPTS_KEPT])

    @cached_property
    def digest(self) -> str:
        return short_digest([self.words, digest_of(self.scorer.state_dict())])

    def save(self, folder: Path, **more: Any) -> None:
        save_tensors(folder / HEAD_NAME, self.scorer.state_dict(), {"words": short_digest(self.words)})
        super().save(folder, has_head=True, extractor=without_copy(self.extractor), embedded=self.embedded)


def spell(words: Sequence[str], best: Tensor, scores: Tensor) -> list[ScoredWords]:
    """From each photo's indices into `words`, and their scores, both [B, C]."""
    rows = zip(best.tolist(), scores.tolist(), strict=True)
    return [dict(zip((words[index] for index in indices), own, strict=True)) for indices, own in rows]


def read_by_head(photos: Photos, extractor: Mapping[str, Any], embedded: bool) -> Features:
    regions = photos.regions(extractor, embedded=embedded)
    if embedded:
        regions = [Regions(np.atleast_2d(np.asarray(each.embedding)), whole_photo_boxes()) for each in regions]
    return collate_regions(regions)[0]


@dataclass(frozen=True)
class Registered(ConceptSource):
    """A user's source, built with `options` from its entry in `mia.registry.concept_sources` when first needed."""

    name: str
    options: Mapping[str, Any]
    device: str | None = None

    @cached_property
    def _built(self) -> Any:
        return call_with(concept_sources[self.name], {"device": self.device, **self.options})

    def find(self, photos: Photos) -> list[ScoredWords]:
        return [self._checked(found) for found in self._built.find(photos)]

    def _checked(self, found: Any) -> ScoredWords:
        if not isinstance(found, Mapping) or not all(isinstance(w, str) and 0 <= s <= 1 for w, s in found.items()):
            raise InputError(f"{self.description} must give each photo a dict from words to scores between 0 and 1")
        return {word: float(score) for word, score in sorted(found.items(), key=lambda pair: -pair[1])[:CONCEPTS_KEPT]}

    @property
    def digest(self) -> str:
        return short_digest([self.name, self.options, getattr(self._built, "digest", None)])

    def save(self, folder: Path, **more: Any) -> None:
        super().save(folder, registered={"name": self.name, "options": self.options})


def load_source(folder: Path, device: str | None = None) -> ConceptSource:
    record = read_versioned(folder / RECORD_NAME, "concept source", FORMAT)
    for name, kind in _FIELDS.items():
        if not isinstance(record.get(name), kind):
            raise InputError(f"{folder / RECORD_NAME}: {name!r} is missing or damaged")
    description, words, trained_on = record["source"], record["words"], record["trained_on"]
    if record["has_head"]:
        scorer, embedded = _load_scorer(folder / HEAD_NAME, words), bool(record.get("embedded"))
        extractor = with_copy(upgraded_spec(record["extractor"]), folder.parent)
        return Head(description, words, scorer, extractor, embedded, trained_on=trained_on)
    match record.get("registered"):
        case {"name": str(name), "options": dict(options)}:
            return Registered(description, words, name, options, device)
    return ConceptSource(description, words)


def _load_scorer(path: Path, words: list[str]) -> NoisyOr | Ridge | Logistic:
    if not path.is_file():
        raise InputError(f"{path}: this file is missing")
    weights, stamp = load_tensors(path)
    if stamp.get("words") != short_digest(words):
        raise InputError(f"{path}: these weights were not made for the words in {RECORD_NAME}")
    width = weights["linear.weight"].shape[-1] if "linear.weight" in weights else 0
    kind = NoisyOr if "centre" in weights else Logistic if "mean" in weights else Ridge
    scorer = kind(width, len(words))
    load_weights(scorer, weights, path)
    return scorer


def known_scores(concepts: ScoredWords) -> list[float]:
    """A concept that a file lists with no score counts as sure."""
    return [1.0 if math.isnan(score) else score for score in concepts.values()]
