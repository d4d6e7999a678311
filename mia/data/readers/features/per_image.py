"""A .npz or .npy file for each photo, alone or in ImageCaptioning.pytorch's folders NAME_att, NAME_box and NAME_fc."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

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
from mia.errors import InputError, a_few

_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, SyntaxError, TypeError)
_DAMAGE += (tokenize.TokenError, zipfile.BadZipFile, zlib.error)  # type: ignore[assignment]


class PerImageFiles(FeatureSource):
    format = "per-image NumPy files"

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
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            return _read_archive(file, str(path)) if is_archive else Arrays(str(path), _read_array(file, str(path)))
    except InputError:
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is cut short or not a NumPy file ({error})"
        raise InputError(f"{path}: cannot be read: {cause}") from error


def _read_archive(file: IO[bytes], place: str) -> Arrays:
    with zipfile.ZipFile(file) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

        def read(key: str | None) -> np.ndarray | None:
            if key is None:
                return None
            with archive.open(members[key]) as member:
                return _read_array(member, f"{place}, array {key!r}")

        values = read(next(iter(members)) if len(members) == 1 else first_key(VALUE_KEYS, members))
        if values is None:
            raise InputError(f"{place}: none of the arrays ({a_few(members)}) is named {', '.join(VALUE_KEYS)}")
        return Arrays(place, values, *(read(first_key(keys, members)) for keys in (BOX_KEYS, WIDTH_KEYS, HEIGHT_KEYS)))


def _read_array(file: IO[bytes], place: str) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{place}: it holds pickled objects, which could run code; save plain arrays instead")
    if dtype.kind not in "fiu":
        raise InputError(f"{place}: it holds {dtype}, not numbers")
    check_size(shape, place)
    values = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
    return values.reshape(shape, order="F" if column_major else "C")
