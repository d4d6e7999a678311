"""`PhotoEncoder`: a backbone and a concept source. B photos, N regions, C concepts."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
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
from mia.concepts.locating import MOST_PHOTOS_DRAWN, Located
from mia.concepts.maps import FOLDS, Mapped, Mapper, held_out_mappers, mapper_of, moved, no_maps
from mia.concepts.photos import OpenedPhotos, mean_regions, opened_in_batches
from mia.concepts.sources import ConceptSource
from mia.concepts.table import ConceptTable, tables_named
from mia.concepts.texts import Texts
from mia.concepts.vectors import ConceptVectors, TextVectors, distinct_words, listed_words
from mia.data.collate import collate_regions, pad_tensors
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
_CANDIDATES, _ROUNDING = 3, 0.01


@dataclass(frozen=True)
class SeenPhotos(Batch):
    """What a `PhotoEncoder` gives, in float32 on the CPU; `to(device)` moves it. Masks are True where real.

    features [B, N, D], mask [B, N], boxes [B, N, 4]    each region, with x1, y1, x2, y2 as fractions of the photo
    words, scores [B, C]                                each photo's concepts, best first, with scores from 0 to 1
    concepts [B, C, E], concept_mask [B, C]             those words' vectors
    maps [B, C, N]                                      where each is, summing to 1; None if the source cannot tell
    """

    features: Tensor
    mask: Tensor
    boxes: Tensor
    words: list[list[str]]
    scores: Tensor
    concepts: Tensor
    concept_mask: Tensor
    maps: Tensor | None = None

    def maps_over(self, boxes: Tensor | np.ndarray) -> Tensor | None:
        """[B, C, M]: the maps over other regions, such as a host's tokens, whose `boxes` are [M, 4] or [B, M, 4]."""
        if self.maps is None:
            return None
        boxes = torch.as_tensor(boxes).to(self.boxes).expand(len(self.maps), -1, 4)
        return torch.stack([moved(*own) for own in zip(self.maps, self.boxes, boxes, strict=True)])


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
        self._last: dict[str, tuple[object, list[Regions]]] = {}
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
        """`photos` are paths of photos or of folders, PIL images, arrays or tensors."""
        regions: list[Regions] = []
        found: list[ScoredWords] = []
        maps: list[Tensor] = []
        for batch in opened_in_batches(photos, "Encoding"):
            own_regions, own = self.look(batch, maps=bool(self.source and self.mapper))
            regions += [replace(each, patches=None) for each in own_regions]
            found += own
            maps += () if own.maps is None else own.maps
        if not regions:
            raise InputError("there are no photos to encode")
        (features, boxes), concepts = collate_regions(regions), Concepts.of(found)
        vectors = self.vectors(concepts.words) if self.vectors else torch.zeros(len(regions), 0, 0)
        parts = features.values.float(), features.mask, boxes, concepts.words, concepts.scores, vectors, concepts.mask
        return SeenPhotos(*parts, pad_tensors(maps) if maps else None)

    def concepts(self, photos: "Iterable[PhotoLike] | OpenedPhotos", top: int = 10) -> list[dict[str, float]]:
        """Each photo's `top` words with their scores, best first. It is quicker than a call, which embeds them."""
        if self.source is None:
            raise InputError(
                "this has no concepts: it was made without words; name a run that reads some, as coco-captions does"
            )
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        batches = opened_in_batches(photos, "Finding concepts")
        return [dict(list(found.items())[:top]) for batch in batches for found in self.look(batch)[1]]

    def locate(self, photos: "Iterable[PhotoLike]", words: Iterable[str]) -> Located:
        """Where each of the `words` is in each photo. With SigLIP, any word or phrase will do."""
        listed = listed_words(words, "words")
        found: list[Mapped] = []
        shown: list[Image.Image] = []
        for batch in opened_in_batches(photos, "Locating"):
            found += self.mapped(batch, [listed] * len(batch.images))
            shown += batch.images[: MOST_PHOTOS_DRAWN - len(shown)]
        if not found:
            raise InputError("there are no photos to look in")
        return Located.of(found, listed, shown)

    def look(self, batch: OpenedPhotos, *, maps: bool = False) -> tuple[list[Regions], Concepts]:
        photos = _NewPhotos(batch, self)
        regions = photos.regions()
        concepts = self.source.find(photos) if self.source else Concepts.of({} for _ in regions)
        if known := self._training_photos:
            pairs = zip(known.rows_of(photos), concepts, strict=True)
            concepts = Concepts.of(found if row is None else known.table.scored(row) for row, found in pairs)
        if maps:
            mapped = zip(self.mapped(batch, concepts.words, keep=True), regions, strict=True)
            concepts = replace(concepts, maps=pad_tensors([own.over(each.boxes) for own, each in mapped]))
        return regions, concepts

    def mapped(self, batch: OpenedPhotos, words: Sequence[Sequence[str]], *, keep: bool = False) -> list[Mapped]:
        """The maps of each photo's own `words`. To `keep` their vectors saves time on later calls."""
        usual, photos, known = self.required_mapper(), _NewPhotos(batch, self), self._training_photos
        rows = known.rows_of(photos) if known else [None] * len(batch.images)
        mappers = (usual if row is None else self._held_out_mappers.get(row, usual) for row in rows)
        each = zip(mappers, photos.regions(usual.extractor), words, strict=True)
        return [mapper(regions, own, keep=keep) for mapper, regions, own in each]

    @cached_property
    def vectors(self) -> ConceptVectors | None:
        return ConceptVectors(self.source, self._text_vectors) if self.source else None

    @cached_property
    def mapper(self) -> Mapper | None:
        return mapper_of(self.source, self._text_vectors, self.device)

    def required_mapper(self) -> Mapper:
        if self.mapper is None:
            raise no_maps(self.source, self.spec)
        return self.mapper

    @cached_property
    def _text_vectors(self) -> TextVectors:
        return TextVectors(self.spec, self.device, source=self.source)

    @cached_property
    def _held_out_mappers(self) -> dict[int, Mapper]:
        assert self._training_photos and self.mapper
        return held_out_mappers(self._training_photos.data, self.mapper, self.device)

    def extractor(self, spec: Mapping[str, Any] | None = None) -> Extractor:
        """The backbone, or another extractor that the concept source reads."""
        if (name := spec_digest(spec := spec or self.spec)) not in self._opened:
            self._opened[name] = load_extractor(spec, device=self.device)
        return self._opened[name]

    def extract(self, spec: Mapping[str, Any], photos: Sequence[Image.Image]) -> list[Regions]:
        """The last lone photo is remembered by its pixels, since the next question is often about it too."""
        if len(photos) != 1:
            return self.extractor(spec)(photos)
        content = photos[0].size, hashlib.sha256(photos[0].tobytes()).digest()
        if (last := self._last.get(name := spec_digest(spec))) is None or last[0] != content:
            last = self._last[name] = content, self.extractor(spec)(photos)
        return last[1]


class _NewPhotos:
    """Opened photos as `encoder`'s concept source sees them."""

    def __init__(self, batch: OpenedPhotos, encoder: PhotoEncoder) -> None:
        self.images, self._extracted, self._encoder = batch.images, batch.extracted, encoder

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        if (name := spec_digest(spec := extractor or self._encoder.spec)) not in self._extracted:
            self._extracted[name] = self._encoder.extract(spec, self.images)
        return self._extracted[name]


class _TrainingPhotos:
    """Knows a data set's training photos again, under any name and in any form. `table` has their concepts."""

    def __init__(self, data: PreparedData, source: ConceptSource, device: str | None) -> None:
        self.data, self._rows, self._source, self._device = data, data.rows("train"), source, device

    def rows_of(self, photos: _NewPhotos) -> list[int | None]:
        return list(map(self._row_of, photos.images, photos.regions()))

    def _row_of(self, photo: Image.Image, regions: Regions) -> int | None:
        distances = np.abs(self._means - regions.values.mean(0, dtype=np.float32)).sum(1)
        nearest = (self._rows[at] for at in np.argsort(distances)[:_CANDIDATES])
        return next((row for row in nearest if self._is(row, photo, regions)), None)

    def _is(self, row: int, photo: Image.Image, regions: Regions) -> bool:
        try:
            return np.array_equal(np.asarray(self.data.open_photo(row)), np.asarray(photo))
        except InputError:  # its file is gone, and features depend a little on the machine
            stored = self.data.features[row].values.astype(np.float32)
            if stored.shape != regions.values.shape:
                return False
            errors = np.linalg.norm(stored - regions.values, axis=1)
            return bool(errors.max() <= _ROUNDING * np.linalg.norm(stored, axis=1).mean())

    @cached_property
    def _means(self) -> np.ndarray:
        def build(folder: Path) -> None:
            rows = tqdm(self._rows, "Listing training photos", delay=2, leave=False, disable=None)
            np.save(folder / "means.npy", mean_regions(self.data, rows))

        return np.load(self.data.derived("training-means", build) / "means.npy")

    @cached_property
    def table(self) -> ConceptTable:
        """With the folds that the data set has, or else new ones. Only a noisy-OR head needs any."""
        if kept := tables_named(self.data, f"concepts-*-folds-{self._source.digest}"):
            return ConceptTable.open(kept[-1])
        return concepts_for(self.data, min(FOLDS, len(Texts(self.data).rows("train"))), device=self._device)
