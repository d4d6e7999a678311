"""HDF5: a data set or a group for each photo, or all photos stacked beside a data set of their ids."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mia.data.readers.features.source import (
    BOX_KEYS,
    HEIGHT_KEYS,
    VALUE_KEYS,
    WIDTH_KEYS,
    Arrays,
    FeatureSource,
    check_size,
    first_key,
)
from mia.errors import InputError, a_few, import_extra

_ID_KEYS = ("image_ids", "ids", "image_id", "img_ids", "file_names", "filenames", "names")
_PARTS = (VALUE_KEYS, BOX_KEYS, WIDTH_KEYS, HEIGHT_KEYS)

# A data set's name, and the part of it that is one photo's.
_Slice = tuple[str, Any]


class _Record(NamedTuple):
    """Where a photo's values, boxes, width and height are. For a group, `parts` is looked up on reading."""

    file: Any
    name: str
    parts: list[_Slice | None] | None = None

    @property
    def place(self) -> str:
        return f"{self.file.filename}, image {self.name}"


class Hdf5Features(FeatureSource):
    format = "HDF5"

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        h5py = import_extra("h5py", "hdf5", f"reading {path}")
        with ExitStack() as opened:
            for file in files:
                try:
                    records = _list_records(opened.enter_context(h5py.File(file, "r")))
                except (OSError, RuntimeError, KeyError) as error:
                    raise InputError(f"{file}: it is cut short or not an HDF5 file ({error})") from error
                for record in records:
                    if (earlier := self._records.setdefault(record.name, record)) is not record:
                        raise InputError(f"{record.place}: the photo is listed twice, first in {earlier.file.filename}")
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def _load(self, record: _Record) -> Arrays:
        try:
            values, *others = (part and _read(record, *part) for part in record.parts or _parts_of_item(record))
        except (OSError, RuntimeError, KeyError, IndexError, TypeError) as error:
            raise InputError(f"{record.place}: cannot be read: {error}") from error
        assert values is not None
        return Arrays(record.place, values, *others)


def _list_records(file: Any) -> list[_Record]:
    keys = dict.fromkeys(file)
    if first_key(VALUE_KEYS, keys):
        return _stacked_records(file)
    # Meshed-Memory Transformer's layout: 42_features, 42_boxes, 42_cls_prob.
    for suffix in VALUE_KEYS:
        if names := [key.removesuffix(f"_{suffix}") for key in keys if key.endswith(f"_{suffix}")]:
            return [_Record(file, name, _parts_with_prefix(f"{name}_", keys)) for name in names]
    if not keys:
        raise InputError(f"{file.filename}: the file holds no features")
    return [_Record(file, key) for key in keys]


def _parts_with_prefix(prefix: str, keys: Any) -> list[_Slice | None]:
    found = (first_key(tuple(prefix + name for name in names), keys) for names in _PARTS)
    return [(key, ()) if key else None for key in found]


def _parts_of_item(record: _Record) -> list[_Slice | None]:
    item = record.file[record.name]
    if hasattr(item, "shape"):
        return [(record.name, ())]
    parts = _parts_with_prefix(f"{record.name}/", record.file)
    if parts[0] is None:
        raise InputError(f"{record.place}: none of the arrays ({a_few(item)}) is named {', '.join(VALUE_KEYS)}")
    return parts


def _stacked_records(file: Any) -> list[_Record]:
    keys = [first_key(names, file) for names in _PARTS]
    ids = first_key(_ID_KEYS, file)
    if ids is None or len(_shape(file, ids)) != 1:
        raise InputError(f"{file.filename}: {keys[0]!r} does not say which photo a row is; add a list named 'ids'")
    check_size(file[ids].shape, file.filename)
    names = [_as_name(value) for value in file[ids][()].tolist()]
    # BAN's layout for 10 to 100 regions: all photos' rows end to end, and each photo's range in pos_boxes.
    ragged = "pos_boxes" in file
    for key in ["pos_boxes", *keys[2:]] if ragged else keys:
        if key and _shape(file, key)[:1] != (len(names),):
            raise InputError(f"{file.filename}: there are {len(names)} ids, but {key!r} has shape {_shape(file, key)}")
    spans: Any = _spans(file, str(keys[0])) if ragged else range(len(names))
    return [
        _Record(file, name, [(key, at) if key else None for key, at in zip(keys, (span, span, row, row), strict=True)])
        for row, (name, span) in enumerate(zip(names, spans, strict=True))
    ]


def _spans(file: Any, key: str) -> list[slice]:
    rows = (*_shape(file, key), 0)[0]
    if _shape(file, "pos_boxes")[1:] == (2,) and file["pos_boxes"].dtype.kind in "iu":
        spans = file["pos_boxes"][()].tolist()
        if all(0 <= start <= stop <= rows for start, stop in spans):
            return [slice(start, stop) for start, stop in spans]
    raise InputError(f"{file.filename}: 'pos_boxes' must hold a start and an end within the {rows} rows of {key!r}")


def _shape(file: Any, key: str) -> tuple[int, ...]:
    return getattr(file[key], "shape", None) or ()


def _as_name(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value).removesuffix(".0")


def _read(record: _Record, key: str, at: Any) -> Any:
    shape = _shape(record.file, key)
    if at != ():
        shape = (at.stop - at.start if isinstance(at, slice) else 1, *shape[1:])
    check_size(shape, record.place)
    return np.asarray(record.file[key][at])
