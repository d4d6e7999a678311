"""Regions of many photos on disk: flat little-endian arrays, appended to while written and memory-mapped when read.

values.f16 [T, F], boxes.f32 [T, 4]     T regions in all, photo after photo
labels.i32 [T], scores.f32 [T]          empty unless a detector gave them
counts.i32                              how many regions each photo has
embeddings.f16 [photos, E]              only if the extractor gave them; embeddings.json holds E from the first photo on
patches.f16 [photos, P, E + 1]          only if it gave those too
store.json                              the sizes; written last
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from mia.data.records import PATCH_GRID, Regions
from mia.errors import InputError
from mia.files import StrPath, read_json, read_versioned, write_json

FORMAT = 1
HEADER = "store.json"
#: Waiting for the disk after every batch would take most of an import.
SECONDS_BETWEEN_SAVES = 2
_Note = TypeVar("_Note")
_DTYPES: dict[str, np.dtype] = {".f16": np.dtype("<f2"), ".f32": np.dtype("<f4"), ".i32": np.dtype("<i4")}
_VALUES, _BOXES, _LABELS, _SCORES = "values.f16", "boxes.f32", "labels.i32", "scores.f32"
_COUNTS, _EMBEDDINGS, _EMBEDDING_DIM = "counts.i32", "embeddings.f16", "embeddings.json"
_PATCHES = "patches.f16"


def _dtype(name: str) -> np.dtype:
    return _DTYPES[name[-4:]]


def _shapes(
    photos: int, regions: int, dim: int, labelled: bool, embedding_dim: int, patched: bool
) -> dict[str, tuple[int, ...]]:
    detected = regions if labelled else 0
    return {
        _VALUES: (regions, dim),
        _BOXES: (regions, 4),
        _LABELS: (detected,),
        _SCORES: (detected,),
        _COUNTS: (photos,),
        **({_EMBEDDINGS: (photos, embedding_dim)} if embedding_dim else {}),
        **({_PATCHES: (photos, PATCH_GRID**2, embedding_dim + 1)} if patched else {}),
    }


def _bytes(name: str, shape: tuple[int, ...]) -> int:
    return int(np.prod(shape, dtype=np.int64)) * _dtype(name).itemsize


def check_size(path: Path, expected: int) -> None:
    """Refuse a file of a data set that is not the size it was written at, as after a broken copy."""
    if not path.is_file():
        raise InputError(f"{path}: this file is missing; copy or prepare the data set again")
    if (found := path.stat().st_size) != expected:
        cause = "cut short" if found < expected else "changed"
        raise InputError(f"{path}: {cause}: {found:,} bytes, not {expected:,}; copy or prepare the data set again")


class FeatureStore:
    """`store[row]` gives read-only views of the files, so memory follows the batch and not the data set.

    `embeddings` is [photos, E] and `patches` [photos, P, E + 1]. Each is None if the store has none.
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        header = read_versioned(self.folder / HEADER, "feature store", FORMAT)
        try:
            self.dim: int = header["dim"]
            self.labelled: bool = header["labelled"]
            optional = header.get("embedding_dim", 0), header.get("patches", False)
            shapes = _shapes(header["photos"], header["regions"], self.dim, self.labelled, *optional)
        except KeyError as error:
            raise InputError(f"{self.folder / HEADER}: damaged: it has no {error}") from error
        self._arrays = {name: self._map(name, shape) for name, shape in shapes.items()}
        self.counts = self._arrays[_COUNTS]
        self.embeddings, self.patches = self._arrays.get(_EMBEDDINGS), self._arrays.get(_PATCHES)
        self.max_regions = int(self.counts.max(initial=0))
        self._starts = self.counts.cumsum(dtype=np.int64) - self.counts

    def _map(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        check_size(self.folder / name, _bytes(name, shape))
        if 0 in shape:
            return np.empty(shape, _dtype(name))
        return np.asarray(np.memmap(self.folder / name, _dtype(name), "r", shape=shape))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, row: int) -> Regions:
        span = slice(self._starts[row], self._starts[row] + self.counts[row])
        labels, scores = (self._arrays[name][span] if self.labelled else None for name in (_LABELS, _SCORES))
        embedding, patches = (None if part is None else part[row] for part in (self.embeddings, self.patches))
        return Regions(self._arrays[_VALUES][span], self._arrays[_BOXES][span], labels, scores, embedding, patches)

    def __iter__(self) -> Iterator[Regions]:
        return (self[row] for row in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker maps the files anew, and is not sent a copy of them."""
        return type(self), (self.folder,)


class FeatureWriter:
    """Writes a `FeatureStore`. `keep` photos of an earlier attempt stay, and whatever followed them is cut off.

    The store has embeddings and patches if its first photo has them.

    with FeatureWriter(folder, dim=2048) as writer:
        for regions in photos:
            writer.append(regions)
        writer.finish()
    """

    def __init__(self, folder: StrPath, *, dim: int, labelled: bool = False, keep: int = 0) -> None:
        self.folder, self.dim, self.labelled = Path(folder), dim, labelled
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / HEADER).unlink(missing_ok=True)
        if not keep:
            for name in _EMBEDDING_DIM, _EMBEDDINGS, _PATCHES:
                (self.folder / name).unlink(missing_ok=True)
        noted = self.folder / _EMBEDDING_DIM
        self._embedding_dim: int = read_json(noted) if noted.exists() else 0
        self._photos, self._patched = keep, (self.folder / _PATCHES).exists()
        self._regions = int(np.fromfile(self.folder / _COUNTS, _dtype(_COUNTS), keep).sum()) if keep else 0
        with ExitStack() as opened:
            self._files = {}
            for name, shape in self._shapes(keep, self._regions).items():
                file = self._files[name] = opened.enter_context((self.folder / name).open("ab"))
                if file.tell() < _bytes(name, shape):
                    raise InputError(f"{self.folder / name}: cut short since it was written; start in a new folder")
                file.truncate(_bytes(name, shape))
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def append(self, regions: Regions, place: object = "features") -> None:
        """Add one photo. `place` starts the message if its regions do not fit the store."""
        if not self._photos and regions.embedding is not None:
            self._begin_embeddings(np.size(regions.embedding), regions.patches is not None)
        for name, array in self._checked(regions, place).items():
            self._files[name].write(array.tobytes())
        self._photos += 1
        self._regions += len(regions.values)

    def _shapes(self, photos: int, regions: int) -> dict[str, tuple[int, ...]]:
        return _shapes(photos, regions, self.dim, self.labelled, self._embedding_dim, self._patched)

    def _begin_embeddings(self, dim: int, patched: bool) -> None:
        self._embedding_dim, self._patched = dim, patched
        for name in self._shapes(0, 0).keys() - self._files.keys():
            self._files[name] = self._opened.enter_context((self.folder / name).open("ab"))
        write_json(self.folder / _EMBEDDING_DIM, self._embedding_dim)

    def _checked(self, regions: Regions, place: object) -> dict[str, np.ndarray]:
        count = len(regions.values)
        if not count:
            raise InputError(f"{place}: has no regions")
        given: dict[str, Any] = {_VALUES: regions.values, _BOXES: regions.boxes}
        if self.labelled:
            given |= {_LABELS: regions.labels, _SCORES: regions.scores}
        if self._embedding_dim:
            given[_EMBEDDINGS] = [] if regions.embedding is None else [regions.embedding]
        if self._patched:
            given[_PATCHES] = [] if regions.patches is None else [regions.patches]
        shapes, arrays = self._shapes(1, count), {}
        for name, array in given.items():
            if np.shape(array) != shapes[name]:
                raise InputError(f"{place}: its {name[:-4]} have shape {np.shape(array)}, not {shapes[name]}")
            with np.errstate(over="ignore"):
                arrays[name] = np.asarray(array, _dtype(name))
            if not np.isfinite(arrays[name]).all():
                raise InputError(f"{place}: its {name[:-4]} hold NaN or a number too large for half precision")
        return {**arrays, _COUNTS: np.array([count], _dtype(_COUNTS))}

    def flush(self) -> None:
        """Put all that was appended on the disk itself, where it outlasts a power cut."""
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def saving(self, record: Callable[[list[_Note]], object]) -> Iterator[Callable[[_Note], None]]:
        """Takes a note for each batch appended. Now and then, and on leaving, it flushes and has the notes recorded."""
        unsaved: list[_Note] = []
        saved_at = time.monotonic()

        def save() -> None:
            nonlocal unsaved, saved_at
            notes, unsaved = unsaved, []
            self.flush()
            record(notes)
            saved_at = time.monotonic()

        def take(note: _Note) -> None:
            unsaved.append(note)
            if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                save()

        try:
            yield take
        finally:
            if unsaved:
                save()

    def finish(self) -> None:
        """Make the store readable."""
        self.flush()
        sizes = {"photos": self._photos, "regions": self._regions, "dim": self.dim, "labelled": self.labelled}
        if self._embedding_dim:
            sizes["embedding_dim"] = self._embedding_dim
        if self._patched:
            sizes["patches"] = True
        write_json(self.folder / HEADER, {"format": FORMAT, **sizes})
