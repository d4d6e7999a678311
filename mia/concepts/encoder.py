"""`PhotoEncoder`: a backbone and a concept source. B photos, N regions, C concepts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from mia.concepts.batch import Concepts, ScoredWords
from mia.concepts.choosing import concepts_for, source_in
from mia.concepts.heads import SimilarityHead
from mia.concepts.photos import OpenedPhotos, mean_regions, opened_in_batches
from mia.concepts.sources import ConceptSource
from mia.concepts.table import ConceptTable, tables_named
from mia.concepts.texts import Texts
from mia.concepts.vectors import ConceptVectors, distinct_words
from mia.data.collate import collate_regions
from mia.data.dataset import MANIFEST, PreparedData
from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors import Extractor, load_extractor, open_extractor
from mia.extractors.specs import describe, spec_digest
from mia.files import StrPath, check_destination, read_versioned, write_json
from mia.hub import find_run, no_such_run, without_copy
from mia.migrations import upgraded_spec
from mia.runs.run import CONCEPTS_NAME, CONFIG_NAME, Run
from mia.structures import Batch

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

FORMAT = 1
RECORD_NAME = "encoder.json"
FOLDS = 4
_CANDIDATES, _ROUNDING = 3, 0.01


@dataclass(frozen=True)
class SeenPhotos(Batch):
    """What a `PhotoEncoder` gives, in float32 on the CPU; `to(device)` moves it. Masks are True where real.

    features [B, N, D], mask [B, N], boxes [B, N, 4]    each region, with x1, y1, x2, y2 as fractions of the photo
    words, scores [B, C]                                each photo's concepts, best first, with scores from 0 to 1
    concepts [B, C, E], concept_mask [B, C]             those words' vectors
    """

    features: Tensor
    mask: Tensor
    boxes: Tensor
    words: list[list[str]]
    scores: Tensor
    concepts: Tensor
    concept_mask: Tensor


class PhotoEncoder:
    """Turns photos into features and concepts, running each network once a photo.

    Args:
        backbone: a grid's extractor, as `mia prepare --backbone` names it; by default ResNet-50.
        words: with SigLIP, the words to choose each photo's concepts from. Without them, there are no concepts.
        detector: in place of a backbone, a detector whose regions to use.
        device: by default the fastest.
        options: the extractor's own, such as `size`.
    """

    def __init__(
        self,
        backbone: StrPath | None = None,
        words: Iterable[str] | None = None,
        *,
        detector: StrPath | None = None,
        device: str | None = None,
        **options: Any,
    ) -> None:
        listed = None if words is None else distinct_words(words, "words")
        extractor = open_extractor(backbone, detector, device=device, **options)
        self._set(extractor, SimilarityHead.of_words(extractor.spec, listed, device) if listed else None, device)

    def _set(self, backbone: Extractor | dict[str, Any], source: ConceptSource | None, device: str | None) -> None:
        #: What the backbone is: its name, hub revision, weights' digest and preprocessing.
        self.spec = backbone.spec if isinstance(backbone, Extractor) else backbone
        self.source, self.device = source, device
        self._training_photos: _TrainingPhotos | None = None
        self._opened = {spec_digest(self.spec): backbone} if isinstance(backbone, Extractor) else {}

    @classmethod
    def of(cls, backbone: Extractor | dict[str, Any], source: ConceptSource | None, device: str | None = None) -> Self:
        """From its parts. A backbone that is given by its spec is not loaded until a photo needs it."""
        encoder = cls.__new__(cls)
        encoder._set(backbone, source, device)
        return encoder

    @classmethod
    def load(cls, folder: StrPath, *, device: str | None = None) -> Self:
        """The encoder of a run or a prepared data set, or one that `save` wrote; by folder, ready name or hub id.

        A data set's own training photos get the held-out concepts that it stores: the source has read their captions.
        """
        folder = find_run(folder)
        if (folder / RECORD_NAME).exists():
            if not isinstance(
                spec := read_versioned(folder / RECORD_NAME, "photo encoder", FORMAT).get("extractor"), dict
            ):
                raise InputError(f"{folder / RECORD_NAME}: 'extractor' is missing or damaged")
            return cls.of(upgraded_spec(spec), source_in(folder, device), device)
        if (folder / CONFIG_NAME).exists():
            return cls.of(Run.open(folder).extractor, source_in(folder, device), device)
        if (folder / MANIFEST).exists():
            data = PreparedData(folder)
            encoder = cls.of(data.extractor, source := concepts_for(data, device=device).source, device)
            if source.learnt and data.rows("train"):
                encoder._training_photos = _TrainingPhotos(data, source, device)
            return encoder
        if folder.is_dir():
            raise InputError(f"{folder}: not a run, a prepared data set or a saved encoder")
        raise no_such_run(folder)

    def save(self, folder: StrPath) -> None:
        """Write the concept source and the backbone's name, without its weights, into a new folder."""
        check_destination(folder := Path(folder), "a photo encoder")
        if self.source:
            replace(self.source, learnt=self.source.learnt.nameless()).save(folder / CONCEPTS_NAME)
        write_json(folder / RECORD_NAME, {"format": FORMAT, "extractor": without_copy(self.spec)}, indent=2)

    def __repr__(self) -> str:
        concepts = f"concepts from {self.source.description}" if self.source else "no concepts"
        return f"PhotoEncoder({describe(self.spec)}; {concepts})"

    def __call__(self, photos: "Iterable[PhotoLike]") -> SeenPhotos:
        """`photos` are paths, PIL images, arrays or tensors."""
        regions: list[Regions] = []
        found: list[ScoredWords] = []
        for batch in opened_in_batches(photos, "Encoding"):
            own_regions, own_concepts = self.look(batch)
            regions += own_regions
            found += own_concepts
        if not regions:
            raise InputError("there are no photos to encode")
        (features, boxes), concepts = collate_regions(regions), Concepts.of(found)
        vectors = self.vectors(concepts.words) if self.vectors else torch.zeros(len(regions), 0, 0)
        return SeenPhotos(
            features.values.float(), features.mask, boxes, concepts.words, concepts.scores, vectors, concepts.mask
        )

    def look(self, batch: OpenedPhotos) -> tuple[list[Regions], Concepts]:
        photos = _NewPhotos(batch, self)
        regions = photos.regions()
        concepts = self.source.find(photos) if self.source else Concepts.of({} for _ in regions)
        if self._training_photos:
            stored = map(self._training_photos.concepts_of, batch.images, regions)
            concepts = Concepts.of(kept or found for kept, found in zip(stored, concepts, strict=True))
        return regions, concepts

    @cached_property
    def vectors(self) -> ConceptVectors | None:
        return ConceptVectors(self.source, self.spec, self.device) if self.source else None

    def extractor(self, spec: Mapping[str, Any] | None = None) -> Extractor:
        """The backbone, or another extractor that the concept source reads."""
        if (name := spec_digest(spec := spec or self.spec)) not in self._opened:
            self._opened[name] = load_extractor(spec, device=self.device)
        return self._opened[name]


class _NewPhotos:
    """Opened photos as `encoder`'s concept source sees them."""

    def __init__(self, batch: OpenedPhotos, encoder: PhotoEncoder) -> None:
        self.images, self._extracted, self._encoder = batch.images, batch.extracted, encoder

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        if (name := spec_digest(spec := extractor or self._encoder.spec)) not in self._extracted:
            self._extracted[name] = self._encoder.extractor(spec)(self.images)
        return self._extracted[name]


class _TrainingPhotos:
    """Knows a data set's training photos again, under any name and in any form, and gives their stored concepts."""

    def __init__(self, data: PreparedData, source: ConceptSource, device: str | None) -> None:
        self._data, self._rows, self._source, self._device = data, data.rows("train"), source, device

    def concepts_of(self, photo: Image.Image, regions: Regions) -> ScoredWords | None:
        distances = np.abs(self._means - regions.values.mean(0, dtype=np.float32)).sum(1)
        nearest = (self._rows[at] for at in np.argsort(distances)[:_CANDIDATES])
        row = next((row for row in nearest if self._is(row, photo, regions)), None)
        return None if row is None else self._table.scored(row)

    def _is(self, row: int, photo: Image.Image, regions: Regions) -> bool:
        try:
            return np.array_equal(np.asarray(self._data.open_photo(row)), np.asarray(photo))
        except InputError:  # its file is gone, and features depend a little on the machine
            stored = self._data.features[row].values.astype(np.float32)
            if stored.shape != regions.values.shape:
                return False
            errors = np.linalg.norm(stored - regions.values, axis=1)
            return bool(errors.max() <= _ROUNDING * np.linalg.norm(stored, axis=1).mean())

    @cached_property
    def _means(self) -> np.ndarray:
        def build(folder: Path) -> None:
            rows = tqdm(self._rows, "Listing training photos", delay=2, leave=False, disable=None)
            np.save(folder / "means.npy", mean_regions(self._data, rows))

        return np.load(self._data.derived("training-means", build) / "means.npy")

    @cached_property
    def _table(self) -> ConceptTable:
        """With the folds that the data set has, or else new ones. Only a noisy-OR head needs any."""
        if kept := tables_named(self._data, f"concepts-*-folds-{self._source.digest}"):
            return ConceptTable.open(kept[-1])
        return concepts_for(self._data, min(FOLDS, len(Texts(self._data).rows("train"))), device=self._device)
