"""Features that exist already: in the user's own files, or in another prepared data set."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mia.data.dataset import PreparedData
from mia.data.photos import photo_id, photo_size
from mia.data.readers import Entry, FeatureSource, PhotoIndex
from mia.data.readers.ids import two_readings
from mia.data.records import Id, Photo, Regions
from mia.data_prep.extraction_log import ExtractionLog
from mia.data_prep.joining import Sample
from mia.data_prep.origins import DIGEST_LENGTH, FeatureOrigin
from mia.errors import InputError, log


class ExistingFeatures(FeatureOrigin):
    """`photos` are those that the source has features for."""

    def __init__(self, photos: Sequence[Entry | Photo]) -> None:
        self.photos = photos
        self._index = PhotoIndex(photos)
        self._warned = False

    def has(self, sample: Sample) -> bool:
        return self._find(sample) is not None

    def unused(self, samples: Sequence[Sample]) -> list[Id]:
        """The photos that no sample takes its features from. No two samples may take them from the same."""
        takers: dict[int, Sample] = {}
        for sample in samples:
            if (first := takers.setdefault(self._row(sample), sample)) is not sample:
                name = self.photos[self._row(sample)].id
                raise InputError(f"the features named {name!r} match both {first.file_name} and {sample.file_name}")
        return [photo.id for row, photo in enumerate(self.photos) if row not in takers]

    def digest(self, sample: Sample) -> str:
        return self._digest(self._row(sample))

    @abstractmethod
    def _digest(self, row: int) -> str: ...

    def _find(self, sample: Sample) -> int | None:
        """Features may be named after the photo's id or after its file; where both fit, nothing can tell which."""
        by_id, by_file = self._index.find_id(sample.id), self._index.find_file(sample.file_name)
        if by_id is not None and by_file not in (None, by_id) and not self._warned:
            if sample.guessed_id:
                raise two_readings(sample.id, sample.file_name, f"{sample.id}{Path(sample.file_name).suffix}")
            self._warned = True
            log.warning("%s has the id %r, and features exist under both; going by ids", sample.file_name, sample.id)
        return by_file if by_id is None else by_id

    def _row(self, sample: Sample) -> int:
        row = self._find(sample)
        assert row is not None
        return row


class ImportedFeatures(ExistingFeatures):
    """The user's own features. Nothing says what made them, so `name` does, or else their first photo's digest."""

    def __init__(self, source: FeatureSource, path: Path, images: Path | None, name: str | None) -> None:
        super().__init__([Entry(id_, str(name)) for id_, name in zip(_ids_of(source.names), source.names, strict=True)])
        self._source, self._images = source, images
        first = _first_readable(source)
        self.dim = first.shape[1]
        self.spec = {"kind": "imported", "name": name or f"{path.resolve().name} {_digest_of(first)}", "dim": self.dim}

    def _digest(self, row: int) -> str:
        try:
            return _digest_of(self._source.values(str(self.photos[row].file_name)))
        except InputError:
            return ""

    def load(self, sample: Sample) -> Regions:
        size = photo_size(self._images / sample.file_name) if self._images and sample.found else None
        return self._source.read(str(self.photos[self._row(sample)].file_name), size)


class CopiedFeatures(ExistingFeatures):
    """Another data set's features, so that new annotations or splits need no new extraction."""

    def __init__(self, data: PreparedData) -> None:
        super().__init__(data.photos)
        self._data = data
        self._digests = [photo.digest for photo in ExtractionLog(data.folder).photos() if not photo.fault]
        if len(self._digests) != len(data.photos):
            raise InputError(f"{data.folder}: its journal is missing or cut short; copy or prepare the data set again")
        self.spec, self.dim, self.label_names = data.extractor, data.features.dim, data.label_names

    def _find(self, sample: Sample) -> int | None:
        """Two data sets may number their photos differently, so only the file name counts."""
        return self._index.find_file(sample.file_name)

    def _digest(self, row: int) -> str:
        return self._digests[row]

    def load(self, sample: Sample) -> Regions:
        return self._data.features[self._row(sample)]


def _ids_of(names: Sequence[Id]) -> Sequence[Id]:
    """Files and TSV rows name photos with text. Numbers and COCO's names are ids, as COCO's tools want them."""
    ids = [int(name) if re.fullmatch("0|[1-9][0-9]{0,17}", str(name)) else photo_id(str(name)) for name in names]
    return ids if all(isinstance(id_, int) for id_ in ids) and len(set(ids)) == len(ids) else names


def _first_readable(source: FeatureSource) -> np.ndarray:
    faults = []
    for name in source.names:
        try:
            return source.values(name)
        except InputError as error:
            faults.append(error)
    raise faults[0] if faults else InputError(f"{source.path}: holds no features")


def _digest_of(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:DIGEST_LENGTH]
