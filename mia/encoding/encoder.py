"""`PhotoEncoder`: a backbone and a concept source. B photos, N regions, C concepts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from mia.concepts.choosing import source_in
from mia.concepts.similarity import ConceptVectors, distinct_words, similarity_head
from mia.concepts.sources import ConceptSource, ScoredWords
from mia.data.collate import collate_regions, pad_rows
from mia.data.dataset import MANIFEST, PreparedData
from mia.data.photos import open_photo
from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors import Extractor, load_extractor, open_extractor
from mia.extractors.specs import describe, spec_digest
from mia.files import StrPath, check_destination, read_versioned, write_json
from mia.hub import find_run, no_such_run, without_copy
from mia.runs.run import CONCEPTS_NAME, CONFIG_NAME, Run
from mia.structures import Batch

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

FORMAT = 1
RECORD_NAME = "encoder.json"
PHOTOS_AT_ONCE = 8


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
        self._set(extractor, similarity_head(extractor.spec, listed, device) if listed else None, device)

    def _set(self, backbone: Extractor | dict[str, Any], source: ConceptSource | None, device: str | None) -> None:
        #: What the backbone is: its name, hub revision, weights' digest and preprocessing.
        self.spec = backbone.spec if isinstance(backbone, Extractor) else backbone
        self.source, self.device = source, device
        self._opened = {spec_digest(self.spec): backbone} if isinstance(backbone, Extractor) else {}

    @classmethod
    def of(cls, backbone: Extractor | dict[str, Any], source: ConceptSource | None, device: str | None = None) -> Self:
        """From its parts. A backbone that is given by its spec is not loaded until a photo needs it."""
        encoder = cls.__new__(cls)
        encoder._set(backbone, source, device)
        return encoder

    @classmethod
    def load(cls, folder: StrPath, *, device: str | None = None) -> Self:
        """The encoder of a run or a prepared data set, or one that `save` wrote; by folder, ready name or hub id."""
        folder = find_run(folder)
        if (folder / RECORD_NAME).exists():
            spec = read_versioned(folder / RECORD_NAME, "photo encoder", FORMAT).get("extractor")
        elif (folder / CONFIG_NAME).exists():
            spec = Run.open(folder).extractor
        elif (folder / MANIFEST).exists():
            spec = PreparedData(folder).extractor
        elif folder.is_dir():
            raise InputError(f"{folder}: not a run, a prepared data set or a saved encoder")
        else:
            raise no_such_run(folder)
        if not isinstance(spec, dict):
            raise InputError(f"{folder / RECORD_NAME}: 'extractor' is missing or damaged")
        return cls.of(spec, source_in(folder, device), device)

    def save(self, folder: StrPath) -> None:
        """Write the concept source and the backbone's name, without its weights, into a new folder."""
        check_destination(folder := Path(folder), "a photo encoder")
        if self.source:
            self.source.save(folder / CONCEPTS_NAME)
        write_json(folder / RECORD_NAME, {"format": FORMAT, "extractor": without_copy(self.spec)}, indent=2)

    def __repr__(self) -> str:
        concepts = f"concepts from {self.source.description}" if self.source else "no concepts"
        return f"PhotoEncoder({describe(self.spec)}; {concepts})"

    def __call__(self, photos: "Iterable[PhotoLike]") -> SeenPhotos:
        """`photos` are paths, PIL images, arrays or tensors."""
        regions: list[Regions] = []
        concepts: list[ScoredWords] = []
        for batch in opened_in_batches(photos, "Encoding"):
            own_regions, own_concepts = self.look(batch)
            regions, concepts = regions + own_regions, concepts + own_concepts
        if not regions:
            raise InputError("there are no photos to encode")
        features, boxes = collate_regions(regions)
        scores = pad_rows([[*own.values()] for own in concepts], dtype=np.float32, least=0)
        mask = torch.arange(scores.shape[1]) < torch.tensor([[len(own)] for own in concepts])
        vectors = self.vectors(concepts) if self.vectors else torch.zeros(len(regions), 0, 0)
        return SeenPhotos(features.values.float(), features.mask, boxes, [*map(list, concepts)], scores, vectors, mask)

    def look(self, batch: "OpenedPhotos") -> tuple[list[Regions], list[ScoredWords]]:
        """Each photo's regions and scored words, before they are padded into a batch."""
        photos = _NewPhotos(batch, self)
        return photos.regions(), self.source.find(photos) if self.source else [{} for _ in batch.images]

    @cached_property
    def vectors(self) -> ConceptVectors | None:
        return ConceptVectors(self.source, self.spec, self.device) if self.source else None

    def extractor(self, spec: Mapping[str, Any] | None = None) -> Extractor:
        """The backbone, or another extractor that the concept source reads."""
        if (name := spec_digest(spec := spec or self.spec)) not in self._opened:
            self._opened[name] = load_extractor(spec, device=self.device)
        return self._opened[name]


class OpenedPhotos:
    """A few photos, with whatever features any encoder has extracted from them so far."""

    def __init__(self, photos: "Sequence[PhotoLike]") -> None:
        self.images = [open_photo(photo) for photo in photos]
        self.extracted: dict[str, list[Regions]] = {}


class _NewPhotos:
    """Opened photos as `encoder`'s concept source sees them."""

    def __init__(self, batch: OpenedPhotos, encoder: PhotoEncoder) -> None:
        self.images, self._extracted, self._encoder = batch.images, batch.extracted, encoder

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        if (name := spec_digest(spec := extractor or self._encoder.spec)) not in self._extracted:
            self._extracted[name] = self._encoder.extractor(spec)(self.images)
        return self._extracted[name]


def opened_in_batches(photos: "Iterable[PhotoLike]", doing: str) -> Iterator[OpenedPhotos]:
    """A few photos at a time, so that memory does not grow with their number. One photo counts as a list of one."""
    alone = isinstance(photos, str | bytes | os.PathLike | Image.Image) or getattr(photos, "ndim", 0) in (2, 3)
    listed: list[Any] = [photos] if alone else list(photos)
    with tqdm(desc=doing, total=len(listed), unit="photo", delay=2, leave=False, disable=None) as bar:
        for start in range(0, len(listed), PHOTOS_AT_ONCE):
            yield (batch := OpenedPhotos(listed[start : start + PHOTOS_AT_ONCE]))
            bar.update(len(batch.images))
