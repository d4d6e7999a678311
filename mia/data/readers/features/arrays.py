"""Features as named arrays, in NumPy's files or in HDF5."""

import math
from collections.abc import Container
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mia.data.readers.features.source import Arrays, FeatureSource
from mia.errors import InputError, a_few, import_extra

MAX_PHOTO_BYTES = 1 << 28

# The usual names of a photo's values, boxes, width and height.
_VALUE_KEYS = ("features", "feat", "feats", "x", "image_features", "att_feat", "grids", "arr_0")
_PARTS = (
    _VALUE_KEYS,
    ("boxes", "bbox", "box", "bboxes", "image_bb", "spatial_features"),
    ("image_w", "img_w", "image_width", "width"),
    ("image_h", "img_h", "image_height", "height"),
)
_ID_KEYS = ("image_ids", "ids", "image_id", "img_ids", "file_names", "filenames", "names")

# An HDF5 data set's name, and the part of it that is one photo's.
_Slice = tuple[str, Any]


class PerImageFiles(FeatureSource):
    """A .npz or .npy file for each photo, alone or in ImageCaptioning.pytorch's folders NAME_att and NAME_box."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        regional = [file for file in files if file.parent.name.endswith("_att")]
        for file in regional or files:
            name = file.relative_to(file.parent if regional else path).with_suffix("").as_posix()
            if (earlier := self._records.setdefault(name, file)) != file:
                raise InputError(f"{file}: photo {name!r} is also in {earlier}; give a folder with one file a photo")

    def _load(self, record: Path) -> Arrays:
        arrays = _read_file(record)
        if arrays.boxes is None and record.parent.name.endswith("_att"):
            folder = record.parent.with_name(record.parent.name.removesuffix("_att") + "_box")
            if folder.is_dir():
                return arrays._replace(boxes=_read_file(folder / f"{record.stem}.npy").values)
        return arrays


def _read_file(path: Path) -> Arrays:
    try:
        _check_size(path.stat().st_size, path)
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            if isinstance(found, np.ndarray):
                return Arrays(str(path), found)
            _check_size(sum(member.file_size for member in found.zip.infolist()), path)
            names = {name.lower(): name for name in found.files}
            values, *others = (_first_key(keys, names) for keys in _PARTS)
            if (values := next(iter(names)) if len(names) == 1 else values) is None:
                raise InputError(f"{path}: none of the arrays ({a_few(names)}) is named {', '.join(_VALUE_KEYS)}")
            boxes, width, height = (found[names[key]] if key else None for key in others)
            return Arrays(str(path), np.asarray(found[names[values]]), boxes, width, height)
    except InputError:
        raise
    except Exception as error:  # NumPy, zipfile and zlib each fail in ways of their own.
        if "allow_pickle" in str(error):
            cause = "it is no NumPy file, or holds pickled objects, which could run code; save plain arrays instead"
        else:
            cause = getattr(error, "strerror", None) or f"it is cut short or not a NumPy file ({error})"
        raise InputError(f"{path}: cannot be read: {cause}") from error


class _Record(NamedTuple):
    """Where a photo's values, boxes, width and height are. For a group, `parts` is looked up on reading."""

    file: Any
    name: str
    parts: list[_Slice | None] | None = None

    @property
    def place(self) -> str:
        return f"{self.file.filename}, image {self.name}"


class Hdf5Features(FeatureSource):
    """A data set or a group for each photo, or all photos stacked beside a data set of their ids."""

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
        except (OSError, RuntimeError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{record.place}: cannot be read: {error}") from error
        assert values is not None
        return Arrays(record.place, values, *others)


def _list_records(file: Any) -> list[_Record]:
    keys = dict.fromkeys(file)
    if _first_key(_VALUE_KEYS, keys):
        return _stacked_records(file)
    # Meshed-Memory Transformer's layout: 42_features, 42_boxes, 42_cls_prob.
    for suffix in _VALUE_KEYS:
        if names := [key.removesuffix(f"_{suffix}") for key in keys if key.endswith(f"_{suffix}")]:
            return [_Record(file, name, _parts_with_prefix(f"{name}_", keys)) for name in names]
    if not keys:
        raise InputError(f"{file.filename}: the file holds no features")
    return [_Record(file, key) for key in keys]


def _parts_with_prefix(prefix: str, keys: Any) -> list[_Slice | None]:
    found = (_first_key(tuple(prefix + name for name in names), keys) for names in _PARTS)
    return [(key, ()) if key else None for key in found]


def _parts_of_item(record: _Record) -> list[_Slice | None]:
    item = record.file[record.name]
    if hasattr(item, "shape"):
        return [(record.name, ())]
    parts = _parts_with_prefix(f"{record.name}/", record.file)
    if parts[0] is None:
        raise InputError(f"{record.place}: none of the arrays ({a_few(item)}) is named {', '.join(_VALUE_KEYS)}")
    return parts


def _stacked_records(file: Any) -> list[_Record]:
    keys = [_first_key(names, file) for names in _PARTS]
    ids = _first_key(_ID_KEYS, file)
    if ids is None or len(_shape(file, ids)) != 1:
        raise InputError(f"{file.filename}: {keys[0]!r} does not say which photo a row is; add a list named 'ids'")
    _check_size(file[ids].nbytes, file.filename)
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
    _check_size(math.prod(shape) * record.file[key].dtype.itemsize, record.place)
    return np.asarray(record.file[key][at])


def _first_key(keys: tuple[str, ...], among: Container[str]) -> str | None:
    return next((key for key in keys if key in among), None)


def _check_size(size: int, place: object) -> None:
    if size > MAX_PHOTO_BYTES:
        raise InputError(f"{place}: {size:,} bytes are over the limit of {MAX_PHOTO_BYTES >> 20} MiB a photo")
