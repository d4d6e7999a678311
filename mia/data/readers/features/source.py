"""What every format of features shares: the checks on a photo's arrays, and their way to `Regions`."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mia.data.readers.ids import id_key
from mia.data.records import Id, Regions, whole_photo_boxes
from mia.errors import InputError, log

# Detectors' boxes may overshoot the photo a little.
_OVERSHOOT = 1.05

Size = tuple[float, float]


class Arrays(NamedTuple):
    """One photo's arrays as they were stored, and where."""

    place: str
    values: np.ndarray
    boxes: np.ndarray | None = None
    width: Any = None
    height: Any = None


class FeatureSource(ABC):
    """Reads one photo at a time, in any order. `skipped` describes the records that cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.skipped: list[str] = []
        self._records: dict[str, Any] = {}
        self._first: tuple[int, str] | None = None
        self._warnings: set[str] = set()

    @property
    def names(self) -> list[Id]:
        """The ids or file names that the photos have here."""
        return list(self._records)

    def read(self, name: Id, size: Size | None = None) -> Regions:
        """`size` is the photo's width and height, for boxes in pixels whose file does not give them."""
        if id_key(name) not in self._records:
            raise InputError(f"{self.path}: no features for photo {name!r}")
        arrays = self._load(self._records[id_key(name)])
        values, grid_side = _as_rows(arrays)
        self._first = self._first or (values.shape[1], arrays.place)
        if values.shape[1] != self._first[0]:
            width, place = self._first
            raise InputError(f"{arrays.place}: the features are {values.shape[1]} wide, but {width} wide in {place}")
        if arrays.boxes is not None:
            return Regions(values, self._fractions(arrays, len(values), size))
        if grid_side:
            return Regions(values, _cell_boxes(grid_side))
        self._warn_once("the features come without boxes, so each region is given the whole photo as its box")
        return Regions(values, whole_photo_boxes(len(values)))

    def first_values(self) -> np.ndarray:
        """The features of the first photo that can be read."""
        faults = []
        for record in self._records.values():
            try:
                return _as_rows(self._load(record))[0]
            except InputError as error:
                faults.append(error)
        raise faults[0] if faults else InputError(f"{self.path}: holds no features")

    def close(self) -> None:  # noqa: B027 - most formats keep nothing open
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _load(self, record: Any) -> Arrays: ...

    def _fractions(self, arrays: Arrays, count: int, size: Size | None) -> np.ndarray:
        boxes = np.asarray(arrays.boxes)
        if boxes.dtype.kind not in "fiu" or boxes.shape[-2:] not in ((count, 4), (count, 6)) or boxes.size > count * 6:
            found = f"{boxes.dtype} of shape {boxes.shape}"
            raise InputError(f"{arrays.place}: {count} regions need {count} x 4 numbers as boxes, not {found}")
        boxes = boxes.reshape(count, -1)[:, :4].astype(np.float32)
        if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
            raise InputError(f"{arrays.place}: the boxes are not all x1, y1, x2, y2 with x1 <= x2 and y1 <= y2")
        extent = boxes[:, 2:].max(0)
        if extent.max() <= _OVERSHOOT:
            return boxes.clip(0, 1)
        frame = _stored_size(arrays) or size
        if frame is None:
            self._warn_once(
                "the boxes are in pixels of photos of unknown size, so each photo is taken to end with them"
            )
            frame = extent.clip(min=1)
        elif (extent > np.array(frame, np.float32) * _OVERSHOOT).any():
            raise InputError(
                f"{arrays.place}: the boxes reach {extent[0]:g} x {extent[1]:g}, but the photo is {frame[0]:g} x "
                f"{frame[1]:g}; give the size that they were found at as image_w and image_h, or the photo at that size"
            )
        return (boxes / np.tile(np.array(frame, np.float32), 2)).clip(0, 1)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s: %s", self.path, message)


def _as_rows(arrays: Arrays) -> tuple[np.ndarray, int | None]:
    """Half-precision values [N, F], and the side of the grid that they came as, if they did."""
    values, side = arrays.values, None
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim == 3 and values.shape[0] != values.shape[1] == values.shape[2]:
        values = values.transpose(1, 2, 0)  # [F, S, S] -> [S, S, F]
    if values.ndim == 3 and values.shape[0] == values.shape[1]:
        side = len(values)
    if values.dtype.kind not in "fiu" or not values.size or not (side or values.ndim in (1, 2)):
        found = f"{values.dtype} of shape {arrays.values.shape}"
        raise InputError(f"{arrays.place}: expected numbers as regions x width, or a square grid, not {found}")
    with np.errstate(over="ignore"):
        half = np.ascontiguousarray(values.reshape(-1, values.shape[-1]), dtype=np.float16)
    if not np.isfinite(half).all():
        cause = "are too large for half precision (65,504)" if np.isfinite(values).all() else "hold NaN or infinity"
        raise InputError(f"{arrays.place}: the features {cause}")
    return half, side


def _stored_size(arrays: Arrays) -> Size | None:
    if arrays.width is None or arrays.height is None:
        return None
    sides = [np.asarray(side) for side in (arrays.width, arrays.height)]
    if not all(side.size == 1 and side.dtype.kind in "fiu" and 0 < side.item() < 1e9 for side in sides):
        raise InputError(f"{arrays.place}: {arrays.width} x {arrays.height} is not a photo's size")
    return sides[0].item(), sides[1].item()


def _cell_boxes(side: int) -> np.ndarray:
    y, x = np.divmod(np.arange(side * side), side)
    return (np.stack([x, y, x + 1, y + 1], axis=1) / side).astype(np.float32)
