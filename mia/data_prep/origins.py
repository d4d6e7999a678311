"""Where a data set's features come from: an extractor, the user's own files, or another prepared data set."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from mia.data.dataset import PreparedData
from mia.data.journal import IMPORTED, Receipt
from mia.data.photos import open_photo, photo_id, photo_size
from mia.data.readers import Entry, FeatureSource, PhotoIndex
from mia.data.records import Id, Regions
from mia.data_prep.samples import Sample
from mia.errors import InputError, unknown
from mia.extractors import Extractor, load_extractor
from mia.files import content_digest

JOINS = ("id", "file_name")


class Origin(ABC):
    """`place` is the folder or file that it reads, and `photos` are those that it holds features of already."""

    place: Path
    spec: dict[str, Any]
    dim: int
    label_names: Sequence[str] = ()
    photos: Sequence[Entry] = ()
    threads = 1  # how many may call `read` at once

    @abstractmethod
    def has(self, sample: Sample) -> bool: ...

    @abstractmethod
    def read(self, sample: Sample) -> tuple[Receipt, Any]:
        """One photo's input, for `finish`. Raises InputError if it is broken."""

    def receipt(self, sample: Sample) -> Receipt:
        """Enough of what `read` gives to tell whether the input has changed."""
        return self.read(sample)[0]

    def finish(self, inputs: Sequence[Any]) -> Sequence[Regions]:
        return inputs

    def settle(self, samples: Sequence[Sample]) -> list[Id]:
        """Check that these samples can be served, and give the `photos` that none of them uses."""
        return []


class Extracted(Origin):
    threads = min(os.cpu_count() or 1, 8)

    def __init__(self, images: Path, extractor: Extractor) -> None:
        self.place, self._extractor = images, extractor
        self.spec, self.dim, self.label_names = extractor.spec, extractor.dim, extractor.label_names

    def has(self, sample: Sample) -> bool:
        return sample.found

    def read(self, sample: Sample) -> tuple[Receipt, Image.Image]:
        receipt, photo = self.receipt(sample), open_photo(self.place / sample.file_name)
        return receipt._replace(pixels=_digest(f"{photo.size}".encode() + photo.tobytes())), photo

    def receipt(self, sample: Sample) -> Receipt:
        return Receipt(sample.file_name, _file_digest(self.place / sample.file_name))

    def finish(self, inputs: Sequence[Image.Image]) -> Sequence[Regions]:
        return self._extractor(inputs)


class Imported(Origin):
    """The user's own features. Nothing says what made them, so `name` does, or else their first photo's digest."""

    def __init__(self, source: FeatureSource, images: Path | None, name: str | None, join: str | None) -> None:
        if join not in (None, *JOINS):
            raise unknown("--features-by", join, JOINS)
        self.place, self._source, self._images, self._join = source.path, source, images, join
        self.photos = [Entry(id_, str(own)) for id_, own in zip(_ids_of(source.names), source.names, strict=True)]
        self._index = PhotoIndex(self.photos)
        first = source.first_values()
        self.dim = first.shape[1]
        name = name or f"{self.place.resolve().name} {_digest(first.tobytes())}"
        self.spec = {"kind": IMPORTED, "name": name, "dim": self.dim}

    def has(self, sample: Sample) -> bool:
        return self._row(sample) is not None

    def read(self, sample: Sample) -> tuple[Receipt, Regions]:
        path = self._images / sample.file_name if self._images and sample.found else None
        row = self._row(sample)
        assert row is not None
        name = str(self.photos[row].file_name)
        regions = self._source.read(name, photo_size(path) if path else None)
        values, boxes = _digest(regions.values.tobytes()), _digest(regions.boxes.tobytes())
        photo, unsized = _file_digest(path) if path else "", name in self._source.unsized
        return Receipt(sample.file_name, values, boxes=boxes, photo=photo, unsized=unsized), regions

    def settle(self, samples: Sequence[Sample]) -> list[Id]:
        # Were some found only by id and others only by file name, one of the two would be chance.
        ways = {tuple(row is None for row in self._readings(sample)): sample.file_name for sample in samples}
        if (False, True) in ways and (True, False) in ways:
            raise self._ask(f"{ways[False, True]} has features under its id, but {ways[True, False]} under its name")
        return _unused(self.photos, samples, self._row, lambda sample: "")

    def _readings(self, sample: Sample) -> tuple[int | None, int | None]:
        """Features may be named after the photo's id or after its file."""
        by_id = None if self._join == "file_name" else self._index.find_id(sample.number or sample.id)
        return by_id, None if self._join == "id" else self._index.find_file(sample.file_name)

    def _row(self, sample: Sample) -> int | None:
        by_id, by_file = self._readings(sample)
        if by_id is not None and by_file not in (None, by_id):
            raise self._ask(f"{sample.file_name} has the id {sample.number or sample.id!r}, and both have features")
        return by_file if by_id is None else by_id

    def _ask(self, doubt: str) -> InputError:
        advice = "say what they are named after, with --features-by id or --features-by file_name"
        return InputError(f"{self.place}: {doubt}; {advice}")


class Copied(Origin):
    """Another data set's features, for the photos whose content it has seen. The others are extracted as its were."""

    def __init__(self, data: PreparedData, images: Path | None, device: str | None) -> None:
        self.place, self._data, self._images, self._device = data.folder, data, images, device
        self.spec, self.dim, self.label_names = data.extractor, data.features.dim, data.label_names
        self._rows = sorted(set(data.named_rows))
        self.photos = [Entry(data.photos[row].id, data.photos[row].file_name) for row in self._rows]
        self._index = PhotoIndex(self.photos)
        self._digests = [data.photo_digest(row) for row in self._rows]
        self._by_digest = {digest: at for at, digest in enumerate(self._digests) if digest}
        self._can_extract = self.spec.get("kind") != IMPORTED
        self._extracted: Extracted | None = None
        self._digest_of_file = cache(_file_digest)
        self.threads = Extracted.threads

    def has(self, sample: Sample) -> bool:
        return (sample.found and self._can_extract) or self._find(sample) is not None

    def settle(self, samples: Sequence[Sample]) -> list[Id]:
        progress = tqdm(samples, desc="Comparing photos", unit="photo", delay=2, leave=False, disable=None)
        if self._images and None in list(map(self._find, progress)):
            self._extracted = Extracted(self._images, load_extractor(self.spec, device=self._device))
        return _unused(self.photos, samples, self._find, self._content)

    def read(self, sample: Sample) -> tuple[Receipt, Regions | Image.Image]:
        if (at := self._find(sample)) is None:
            assert self._extracted
            return self._extracted.read(sample)
        receipt = self._data.receipts[self._rows[at]]._replace(name=sample.file_name)
        if not self._can_extract:
            receipt = receipt._replace(photo=receipt.photo or self._content(sample))
        return receipt, self._data.features[self._rows[at]]

    def finish(self, inputs: Sequence[Regions | Image.Image]) -> Sequence[Regions]:
        photos = [one for one in inputs if not isinstance(one, Regions)]
        new = iter(self._extracted.finish(photos) if self._extracted else ())
        found = [one if isinstance(one, Regions) else next(new) for one in inputs]
        stored = {"embedding": self._data.features.embeddings, "patches": self._data.features.patches}
        lacking: dict[str, Any] = {name: None for name, part in stored.items() if part is None}
        return [replace(one, **lacking) for one in found]

    def _content(self, sample: Sample) -> str:
        return self._digest_of_file(self._images / sample.file_name) if self._images and sample.found else ""

    def _find(self, sample: Sample) -> int | None:
        """Two data sets may number their photos differently, so ids do not count, and names only without a digest."""
        named, content = self._index.find_only_file(sample.file_name), self._content(sample)
        if content in self._by_digest:
            return named if named is not None and self._digests[named] == content else self._by_digest[content]
        if sample.found and self._can_extract:
            return None
        if (named := self._index.find_file(sample.file_name)) is None or not self._digests[named]:
            return named
        if not content and self._data.images_dir:
            content = self._digest_of_file(self._data.images_dir / str(self.photos[named].file_name))
        if content not in ("", self._digests[named]):
            advice = f"add --images {self._data.images_dir} to extract it again"
            raise InputError(
                f"{sample.file_name}: has changed since {self.place} was prepared; "
                + (advice if self._can_extract else "give --features a file of the new photo's features")
            )
        return named


def _unused(
    photos: Sequence[Entry],
    samples: Sequence[Sample],
    find: Callable[[Sample], int | None],
    content: Callable[[Sample], str],
) -> list[Id]:
    """Two samples may take the same features only if their `content` is known to be equal."""
    takers: dict[int, Sample] = {}
    for sample in samples:
        if (at := find(sample)) is None or (first := takers.setdefault(at, sample)) is sample:
            continue
        if not content(sample) or content(sample) != content(first):
            both = f"{first.file_name} and {sample.file_name}"
            raise InputError(f"the features named {photos[at].id!r} match both {both}")
    return [photo.id for at, photo in enumerate(photos) if at not in takers]


def _ids_of(names: Sequence[Id]) -> Sequence[Id]:
    """Files and TSV rows name photos with text. Numbers and COCO's names are ids, as COCO's tools want them."""
    ids = [int(name) if re.fullmatch("0|[1-9][0-9]{0,17}", str(name)) else photo_id(str(name)) for name in names]
    return ids if all(isinstance(id_, int) for id_ in ids) and len(set(ids)) == len(ids) else names


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _file_digest(path: Path) -> str:
    """Empty for a file that cannot be read, which is reported when it is opened as a photo."""
    with suppress(OSError):
        return content_digest(path)
    return ""
