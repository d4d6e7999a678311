"""What a concept source looks at: some photos, new or of a data set, and any extractor's features of them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from mia.data.dataset import PreparedData
from mia.data.photos import find_photos, open_photo
from mia.data.records import Regions
from mia.data.store import HEADER, FeatureStore, FeatureWriter
from mia.errors import InputError
from mia.extractors import load_extractor
from mia.extractors.specs import describe, same_extractor, spec_digest
from mia.files import locked, read_json, write_json

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

PHOTOS_AT_ONCE = 8
_In = TypeVar("_In")
_Out = TypeVar("_Out")


class Photos(Protocol):
    @property
    def images(self) -> list[Image.Image]:
        """The photos themselves, in RGB."""

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        """Their features from the extractor of this spec, by default the model's own. Nothing is extracted twice.

        With `embedded`, each has its `embedding` if that extractor gives one.
        """


class StoredPhotos:
    """These `rows` of a data set."""

    def __init__(self, data: PreparedData, rows: Sequence[int], device: str | None = None) -> None:
        self.data, self.rows, self.device = data, rows, device

    @property
    def images(self) -> list[Image.Image]:
        return list(map(self.data.open_photo, self.rows))

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        store = features_of(self.data, extractor or self.data.extractor, self.device, embedded=embedded)
        return [store[row] for row in self.rows]


def features_of(
    data: PreparedData, spec: Mapping[str, Any], device: str | None, *, embedded: bool = False
) -> FeatureStore:
    """Every photo's features from the extractor `spec`. An interrupted extraction goes on where it stopped."""
    if same_extractor(spec, data.extractor) and not (embedded and data.features.embeddings is None):
        return data.features
    return _extracted(data, spec, device, f"{'embedded-' * embedded}features")


def with_patches(data: PreparedData, spec: Mapping[str, Any], device: str | None) -> FeatureStore:
    """Every photo's features from the SigLIP `spec`. If those at hand lack its patches, the photos are read again."""
    if (store := features_of(data, spec, device)).patches is not None:
        return store
    if (store := _extracted(data, spec, device, "patched-features")).patches is None:
        raise InputError(f"{describe(spec)} has no pooling head, so it gives no maps; add concept_maps=none")
    return store


def _extracted(data: PreparedData, spec: Mapping[str, Any], device: str | None, name: str) -> FeatureStore:
    folder = data.derived_path(f"{name}-{spec_digest(spec)}")
    if (folder / HEADER).exists():
        return FeatureStore(folder)
    data.open_photo(0)  # so that missing photos leave no folder behind
    with locked(folder, wait=True):
        if not (folder / HEADER).exists():
            extractor, progress = load_extractor(spec, device=device), folder / "progress.json"
            done, total = read_json(progress) if progress.exists() else 0, len(data.photos)
            with (
                FeatureWriter(folder, dim=extractor.dim, keep=done) as writer,
                writer.saving(lambda ends: write_json(progress, ends[-1])) as note,
            ):
                for start in tqdm(range(done, total, PHOTOS_AT_ONCE), "Features for concepts", delay=1, disable=None):
                    rows = range(start, min(start + PHOTOS_AT_ONCE, total))
                    for row, regions in zip(rows, extractor([*map(data.open_photo, rows)]), strict=True):
                        writer.append(regions, data.photos[row].file_name)
                    note(rows.stop)
                writer.finish()
    return FeatureStore(folder)


def mean_regions(data: PreparedData, rows: Iterable[int]) -> np.ndarray:
    """[rows, F]."""
    return np.stack([torch.tensor(data.features[row].values).mean(0, dtype=torch.float).numpy() for row in rows])


class OpenedPhotos:
    """A few photos, with whatever features any encoder has extracted from them so far."""

    def __init__(self, photos: "Sequence[PhotoLike]") -> None:
        self.images = [open_photo(photo) for photo in photos]
        self.extracted: dict[str, list[Regions]] = {}


def listed_photos(photos: Any) -> "list[PhotoLike]":
    alone = isinstance(photos, str | bytes | os.PathLike | Image.Image) or getattr(photos, "ndim", 0) in (2, 3)
    listed: list[PhotoLike] = []
    for each in [photos] if alone else photos:
        listed += find_photos(each) if isinstance(each, str | os.PathLike) and os.path.isdir(each) else [each]  # noqa: PTH112
    return listed


def opened_in_batches(photos: "Iterable[PhotoLike] | OpenedPhotos", doing: str) -> Iterator[OpenedPhotos]:
    """A few photos at a time, so that memory does not grow with their number.

    One photo counts as a list of one, and a folder as its photos, in the order of `find_photos`.
    """
    if isinstance(photos, OpenedPhotos):
        yield photos
        return
    listed = listed_photos(photos)
    with tqdm(desc=doing, total=len(listed), unit="photo", delay=2, leave=False, disable=None) as bar:
        pieces = (listed[start : start + PHOTOS_AT_ONCE] for start in range(0, len(listed), PHOTOS_AT_ONCE))
        for batch in one_ahead(OpenedPhotos, pieces):
            yield batch
            bar.update(len(batch.images))


def one_ahead(work: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """`map`, but a thread works on the next item while the caller uses this one. Decoding a photo frees the GIL."""
    with ThreadPoolExecutor(1) as pool:
        started = (pool.submit(work, item) for item in items)
        ahead = next(started, None)
        while ahead:
            result, ahead = ahead.result(), next(started, None)
            yield result
