"""What gives a photo its concepts, and the folder that keeps it: predictor.json and, for a head, head.safetensors."""

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts.batch import CONCEPTS_KEPT, Concepts
from mia.concepts.photos import Photos
from mia.config.settings import call_with
from mia.data.collate import collate_regions
from mia.data.records import Regions, whole_photo_boxes
from mia.errors import InputError
from mia.extractors.weights import digest_of
from mia.files import digests_of_files, read_versioned, short_digest, write_json
from mia.hub import with_copy, without_copy
from mia.migrations import upgraded_source
from mia.registry import concept_sources
from mia.runs.learnt import Learnt
from mia.runs.run import load_tensors, load_weights, save_tensors
from mia.structures import Features

FORMAT = 2
RECORD_NAME, HEAD_NAME, VECTORS_NAME = "predictor.json", "head.safetensors", "vectors.safetensors"


@dataclass(frozen=True)
class ConceptSource:
    """`description` is for messages, and `learnt` holds the photos whose texts the source was trained on."""

    kind: ClassVar[str]

    description: str
    words: list[str]
    learnt: Learnt = field(default_factory=Learnt, kw_only=True)

    def find(self, photos: Photos) -> Concepts:
        raise NotImplementedError

    @property
    def digest(self) -> str:
        """Equal for sources that give the same concepts."""
        return short_digest([self.description, self.words])

    def save(self, folder: Path, **more: Any) -> None:
        record = {"kind": self.kind, "source": self.description, "words": self.words, "trained_on": self.learnt.marks}
        write_json(folder / RECORD_NAME, {"format": FORMAT, **record, **more})


class Listed(ConceptSource):
    """Stands for concepts that were read from a file."""

    kind = "listed"

    def find(self, photos: Photos) -> Concepts:
        raise InputError(
            f"the concepts came from {self.description}, so a new photo cannot be given any; to work on photos, "
            "train on a data set prepared with a model as --concepts, or with none"
        )


@dataclass(frozen=True)
class Head(ConceptSource):
    """`scorer` scores `words` from the regions that `extractor` gives or, if `embedded`, from its one embedding.

    `vectors` holds any of that extractor's text vectors that are at hand, so that maps need not wait for its tower.
    """

    scorer_type: ClassVar[type]

    scorer: Any
    extractor: dict[str, Any]
    embedded: bool
    vectors: Mapping[str, Tensor] = field(default_factory=dict, kw_only=True)

    @torch.no_grad()
    def find(self, photos: Photos) -> Concepts:
        features = read_by_head(photos, self.extractor, self.embedded)
        return self.best_of(self.scorer(features.to(self.scorer.linear.weight.device)).cpu())

    def best_of(self, outputs: Tensor) -> Concepts:
        """From the scorer's outputs [B, W], which rank as the scores do, and do not round to 0 or 1."""
        top, best = outputs.topk(min(CONCEPTS_KEPT + 1, outputs.shape[1]))
        if (tied := (top.diff() == 0).any(1)).any():  # only the slower sort gives a tie to the earlier word
            best[tied] = outputs[tied].argsort(dim=1, descending=True, stable=True)[:, : best.shape[1]]
        return Concepts.numbered(self.words, best[:, :CONCEPTS_KEPT], self.scorer.as_scores(top[:, :CONCEPTS_KEPT]))

    @cached_property
    def digest(self) -> str:
        return short_digest([self.words, digest_of(self.scorer.state_dict())])

    def save(self, folder: Path, **more: Any) -> None:
        save_tensors(folder / HEAD_NAME, self.scorer.state_dict(), {"words": short_digest(self.words)})
        if self.vectors:
            write_vectors(folder / VECTORS_NAME, self.vectors)
        super().save(folder, extractor=without_copy(self.extractor), embedded=self.embedded)


def read_by_head(photos: Photos, extractor: Mapping[str, Any], embedded: bool) -> Features:
    regions = photos.regions(extractor, embedded=embedded)
    if embedded:
        regions = [Regions(np.atleast_2d(np.asarray(each.embedding)), whole_photo_boxes()) for each in regions]
    return collate_regions(regions)[0]


@dataclass(frozen=True)
class Registered(ConceptSource):
    """A user's source, built with `options` when it is first needed. What it finds is checked."""

    kind = "registered"

    name: str
    options: Mapping[str, Any]
    device: str | None = None

    @cached_property
    def _built(self) -> Any:
        return call_with(concept_sources[self.name], {"device": self.device, **self.options})

    def find(self, photos: Photos) -> Concepts:
        found = list(self._built.find(photos))
        for own in found:
            if not isinstance(own, Mapping) or not all(isinstance(w, str) and 0 <= s <= 1 for w, s in own.items()):
                raise InputError(f"{self.description} must give each photo a dict from words to scores between 0 and 1")
        return Concepts.of({word: float(score) for word, score in own.items()} for own in found)

    @property
    def digest(self) -> str:
        """Follows its keys, the files that they name, its class's code, and any `digest` of its own."""
        code = None
        with contextlib.suppress(OSError, TypeError):  # a class from a prompt has no file
            code = inspect.getsource(concept_sources[self.name])
        files = digests_of_files(self.options)
        return short_digest([self.name, {**self.options, **files}, code, getattr(self._built, "digest", None)])

    def save(self, folder: Path, **more: Any) -> None:
        super().save(folder, registered={"name": self.name, "options": self.options})


def write_vectors(path: Path, vectors: Mapping[str, Tensor], *, in_bytes: bool = False) -> None:
    """Unit vectors. `in_bytes` keeps a byte of each number, and not its vector's length."""
    rows = torch.stack([*vectors.values()])
    rows = (127 * rows / rows.abs().amax(1, keepdim=True)).round().char() if in_bytes else rows
    save_tensors(path, {"vectors": rows}, {"words": [*vectors]})


def read_vectors(path: Path) -> dict[str, Tensor]:
    """A file of words' text vectors, if there is one."""
    if not path.is_file():
        return {}
    tensors, record = load_tensors(path, advice := "; delete it to have its words embedded again")
    if len(words := record.get("words", ())) != len(tensors.get("vectors", [None])):
        raise InputError(f"{path}: does not hold words with their vectors{advice}")
    rows = tensors["vectors"]
    return dict(zip(words, rows if rows.is_floating_point() else normalize(rows.float()).half(), strict=True))


def load_source(folder: Path, device: str | None = None) -> ConceptSource:
    path = folder / HEAD_NAME
    record = read_versioned(folder / RECORD_NAME, "concept source", FORMAT)
    weights, trained_with = load_tensors(path) if path.is_file() else ({}, {})
    match upgraded_source(record, weights):
        case {"kind": Listed.kind, "source": str(description), "words": list(words)}:
            return Listed(description, words)
        case {"source": str(description), "words": list(words), "registered": {"name": str(name), "options": options}}:
            return Registered(description, words, name, dict(options), device)
        case {"kind": str(kind), "source": str(description), "words": list(words), "extractor": dict(spec), **rest}:
            if "linear.weight" not in weights:
                raise InputError(f"{path}: this file is missing or damaged")
            if trained_with.get("words") != short_digest(words):
                raise InputError(f"{path}: these weights were not made for the words in {RECORD_NAME}")
            scorer = concept_sources[kind].scorer_type(weights["linear.weight"].shape[-1], len(words))
            load_weights(scorer, weights, path)
            learnt, spec = Learnt.read(rest.get("trained_on"), folder / RECORD_NAME), with_copy(spec, folder.parent)
            parts = description, words, scorer, spec, bool(rest.get("embedded"))
            return concept_sources[kind](*parts, learnt=learnt, vectors=read_vectors(folder / VECTORS_NAME))
    raise InputError(f"{folder / RECORD_NAME}: a part of it is missing or damaged")
