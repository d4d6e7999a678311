"""Features that were extracted elsewhere, read a photo at a time.

Each format lists its photos with a function that loads their `Arrays`, and `FeatureSource` checks what those give.
"""

import binascii
import codecs
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mia.data.photos import is_hidden
from mia.data.records import Id, Regions, whole_photo_boxes
from mia.errors import InputError, a_few, import_extra, log
from mia.files import StrPath

MAX_PHOTO_BYTES = 1 << 28
MAX_ROW_BYTES = 1 << 26

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_NUMPY_SUFFIXES = (".npz", ".npy")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
# The usual names of a photo's values, boxes, width and height.
_VALUE_KEYS = ("features", "feat", "feats", "x", "image_features", "att_feat", "grids", "arr_0")
_PARTS = (
    _VALUE_KEYS,
    ("boxes", "bbox", "box", "bboxes", "image_bb", "spatial_features"),
    ("image_w", "img_w", "image_width", "width"),
    ("image_h", "img_h", "image_height", "height"),
)
_ID_KEYS = ("image_ids", "ids", "image_id", "img_ids", "file_names", "filenames", "names")
_OVERSHOOT = 1.05  # of detectors' boxes past the photo's edge
_MAX_TITLE_LINES = 30
_WHOLE = re.compile(rb"[0-9]{1,9}(?:\.0+)?")

Size = tuple[float, float]


class Arrays(NamedTuple):
    """One photo's arrays as they were stored, and where."""

    place: str
    values: Any
    boxes: Any = None
    width: Any = None
    height: Any = None


Loaders = dict[str, Callable[[], Arrays]]


class FeatureSource(ExitStack):
    """Bottom-up TSV or HDF5 files, or a .npz or .npy file for each photo. Each of the `paths` may be a folder of them.

    `names` are the photos' ids or file names, and `skipped` describes the records that cannot be used. `unsized` holds
    the names of those read so far whose boxes are in pixels of a photo of unknown size.
    """

    def __init__(self, *paths: StrPath) -> None:
        super().__init__()
        self.path = path = Path(os.path.commonpath(map(os.path.abspath, paths)) if paths[1:] else paths[0])
        self.skipped: list[str] = []
        self.unsized: set[str] = set()
        self._first: tuple[int, str] | None = None
        self._warnings: set[str] = set()
        with ExitStack() as opened:
            try:
                kind, files = _files_of(list(map(Path, paths)))
                if kind == "tsv":
                    self._loaders = _tsv_photos(files, self.skipped)
                else:
                    self._loaders = _hdf5_photos(files, opened) if kind == "hdf5" else _numpy_photos(self.path, files)
            except OSError as error:
                raise InputError(f"{error.filename or path}: cannot be read: {error.strerror or error}") from error
            self.push(opened.pop_all())
        self.names = list(self._loaders)

    def read(self, name: Id, size: Size | None = None) -> Regions:
        """`size` is the photo's width and height, for boxes in pixels whose file does not give them."""
        arrays = self._loaders[str(name)]()
        values, side = _as_rows(arrays)
        width, place = self._first = self._first or (values.shape[1], arrays.place)
        if values.shape[1] != width:
            raise InputError(f"{arrays.place}: the features are {values.shape[1]} wide, but {width} wide in {place}")
        if arrays.boxes is not None:
            return Regions(values, self._fractions(str(name), arrays, len(values), size))
        if side:
            y, x = np.divmod(np.arange(side * side), side)
            return Regions(values, (np.stack([x, y, x + 1, y + 1], axis=1) / side).astype(np.float32))
        self._warn_once("the features come without boxes, so each region is given the whole photo as its box")
        return Regions(values, whole_photo_boxes(len(values)))

    def first_values(self) -> np.ndarray:
        """The features of the first photo that can be read."""
        faults = []
        for load in self._loaders.values():
            try:
                return _as_rows(load())[0]
            except InputError as error:
                faults.append(error)
        raise faults[0] if faults else InputError(f"{self.path}: holds no features")

    def _fractions(self, name: str, arrays: Arrays, count: int, size: Size | None) -> np.ndarray:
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
        if (frame := _stored_size(arrays) or size) is None:
            self._warn_once("the boxes are in pixels of photos of unknown size, so each is taken to end with them")
            self.unsized.add(name)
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


def _files_of(paths: list[Path]) -> tuple[str, list[Path]]:
    found = {path: _files_in(path) if path.is_dir() else (_kind_of(path), [path]) for path in paths}
    kinds = {kind: path for path, (kind, _) in found.items()}
    if len(kinds) > 1:
        raise InputError(f"{' and '.join(map(str, kinds.values()))}: these hold features in different formats")
    if "numpy" in kinds and len(found) > 1:
        raise InputError(f"{kinds['numpy']}: files for single photos must all be in one folder, or below it")
    return next(iter(kinds)), list({file.resolve(): file for _, files in found.values() for file in files}.values())


def _kind_of(file: Path) -> str:
    with file.open("rb") as opened:
        start, suffix = opened.read(8), file.suffix.lower()
    if start.startswith(b"\x89HDF") or suffix in _HDF5_SUFFIXES:
        return "hdf5"
    if suffix in _PICKLE_SUFFIXES or start.startswith(b"\x80"):
        raise InputError(f"{file}: a pickle could run code, so it is not read; save each photo's with numpy.save")
    if suffix in _NUMPY_SUFFIXES:
        raise InputError(f"{file}: give the folder that holds one such file for each photo")
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise InputError(f"{file}: this is compressed; unpack it first")
    return "tsv"


def _files_in(folder: Path) -> tuple[str, list[Path]]:
    visible = (file for file in folder.rglob("*") if not any(map(is_hidden, file.relative_to(folder).parts)))
    files = sorted(filter(Path.is_file, visible))
    kinds = {
        "numpy": [file for file in files if file.suffix.lower() in _NUMPY_SUFFIXES],
        "hdf5": [file for file in files if file.suffix.lower() in _HDF5_SUFFIXES],
        # The official archive has names such as karpathy_train_resnet101_faster_rcnn_genome.tsv.0.
        "tsv": [file for file in files if ".tsv" in map(str.lower, file.suffixes) and file.suffix != ".zip"],
    }
    if len(present := [(kind, found) for kind, found in kinds.items() if found]) > 1:
        examples = ", ".join(found[0].name for _, found in present)
        raise InputError(f"{folder}: holds features in several formats ({examples}); give a file or folder of one")
    if not present:
        cause = "a pickle could run code" if any(f.suffix in _PICKLE_SUFFIXES for f in files) else "no features here"
        raise InputError(f"{folder}: {cause}; expected .npz, .npy, .tsv or .h5 files")
    return present[0]


def _as_rows(arrays: Arrays) -> tuple[np.ndarray, int | None]:
    """Half-precision values [N, F], and the side of the grid that they came as, if they did."""
    values = arrays.values
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim == 3 and values.shape[0] != values.shape[1] == values.shape[2]:
        values = values.transpose(1, 2, 0)  # [F, S, S] -> [S, S, F]
    side = len(values) if values.ndim == 3 and values.shape[0] == values.shape[1] else None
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


def _keys(among: Container[str], prefix: str = "") -> list[str]:
    """The names of the values, the boxes, the width and the height, each empty if there is none."""
    return [next((prefix + name for name in names if prefix + name in among), "") for names in _PARTS]


def _check_size(size: int, place: object) -> None:
    if size > MAX_PHOTO_BYTES:
        raise InputError(f"{place}: {size:,} bytes are over the limit of {MAX_PHOTO_BYTES >> 20} MiB a photo")


def _numpy_photos(folder: Path, files: list[Path]) -> Loaders:
    """A file for each photo, alone or in ImageCaptioning.pytorch's folders NAME_att and NAME_box."""
    regional = [file for file in files if file.parent.name.endswith("_att")]
    found: dict[str, Path] = {}
    for file in regional or files:
        name = file.relative_to(file.parent if regional else folder).with_suffix("").as_posix()
        if found.setdefault(name, file) != file:
            raise InputError(f"{file}: photo {name!r} is also in {found[name]}; give a folder with one file a photo")
    return {name: partial(_load_numpy, file) for name, file in found.items()}


def _load_numpy(path: Path) -> Arrays:
    try:
        _check_size(path.stat().st_size, path)
        with path.open("rb") as file:
            if isinstance(found := np.load(file, allow_pickle=False), np.ndarray):
                arrays = Arrays(str(path), found)
            else:
                _check_size(sum(member.file_size for member in found.zip.infolist()), path)
                names = {name.lower(): name for name in found.files}
                if not (keys := list(names) if len(names) == 1 else _keys(names))[0]:
                    raise InputError(f"{path}: none of the arrays ({a_few(names)}) is named {', '.join(_VALUE_KEYS)}")
                arrays = Arrays(str(path), *(np.asarray(found[names[key]]) if key else None for key in keys))
    except InputError:
        raise
    except Exception as error:  # NumPy, zipfile and zlib each fail in ways of their own.
        if "allow_pickle" in str(error):
            cause = "it is no NumPy file, or holds pickled objects, which could run code; save plain arrays instead"
        else:
            cause = getattr(error, "strerror", None) or f"it is cut short or not a NumPy file ({error})"
        raise InputError(f"{path}: cannot be read: {cause}") from error
    boxes = path.parent.parent / f"{path.parent.name.removesuffix('_att')}_box"
    if arrays.boxes is None and path.parent.name.endswith("_att") and boxes.is_dir():
        return arrays._replace(boxes=_load_numpy(boxes / f"{path.stem}.npy").values)
    return arrays


def _hdf5_photos(files: list[Path], opened: ExitStack) -> Loaders:
    h5py = import_extra("h5py", "hdf5", f"reading {files[0]}")
    loaders: Loaders = {}
    for path in files:
        try:
            file = opened.enter_context(h5py.File(path, "r"))
            photos = list(_stacked(file) if _keys(file)[0] else _one_by_one(file))
        except (OSError, RuntimeError, KeyError) as error:
            raise InputError(f"{path}: it is cut short or not an HDF5 file ({error})") from error
        if not photos:
            raise InputError(f"{path}: the file holds no features")
        for name, keys, rows in photos:
            if name in loaders:
                raise InputError(f"{path}, image {name}: the photo is listed twice, in this file or an earlier one")
            loaders[name] = partial(_load_hdf5, file, f"{path}, image {name}", keys, rows)
    return loaders


# A photo's name; its arrays' names, or their prefix; and the photo's row or rows in each, if they are stacked.
_Located = tuple[str, list[str] | str, tuple[Any, ...]]


def _one_by_one(file: Any) -> Iterator[_Located]:
    """An array or a group for each photo, or Meshed-Memory Transformer's 42_features and 42_boxes."""
    keys = list(file)
    for ending in (f"_{key}" for key in _VALUE_KEYS):
        if names := [key.removesuffix(ending) for key in keys if key.endswith(ending)]:
            return ((name, f"{name}_", ()) for name in names)
    return ((key, [key] if hasattr(file[key], "shape") else f"{key}/", ()) for key in keys)


def _stacked(file: Any) -> Iterator[_Located]:
    def shape(key: str) -> tuple[int, ...]:
        return getattr(file[key], "shape", None) or ()

    keys, ids = _keys(file), next((key for key in _ID_KEYS if key in file and len(shape(key)) == 1), None)
    if ids is None:
        raise InputError(f"{file.filename}: {keys[0]!r} does not say which photo a row is; add a list named 'ids'")
    _check_size(file[ids].nbytes, file.filename)
    # BAN's layout for 10 to 100 regions: all photos' rows end to end, and each photo's range in pos_boxes.
    ragged = "pos_boxes" in file
    for key in filter(None, ["pos_boxes", *keys[2:]] if ragged else keys):
        if shape(key)[:1] != shape(ids):
            raise InputError(f"{file.filename}: there are {len(file[ids])} ids, but {key!r} has shape {shape(key)}")
    if ragged:
        spans, rows = file["pos_boxes"][()], (*shape(keys[0]), 0)[0]
        if spans.shape[1:] != (2,) or spans.dtype.kind not in "iu" or not all(0 <= a <= b <= rows for a, b in spans):
            raise InputError(f"{file.filename}: 'pos_boxes' must hold starts and ends within the {rows} rows")
    for at, id_ in enumerate(file[ids][()].tolist()):
        name = id_.decode(errors="replace") if isinstance(id_, bytes) else str(id_).removesuffix(".0")
        regions = slice(*spans[at]) if ragged else at
        yield name, keys, (regions, regions, at, at)


def _load_hdf5(file: Any, place: str, keys: list[str] | str, rows: tuple[Any, ...]) -> Arrays:
    def read(at: int, key: str) -> np.ndarray:
        array, own = file[key], rows[at] if rows else ()
        _check_size(np.broadcast_to(0, array.shape)[own].size * array.dtype.itemsize, place)
        return np.asarray(array[own])

    try:
        if not (keys := _keys(file, keys) if isinstance(keys, str) else keys)[0]:
            raise InputError(f"{place}: none of its arrays is named {', '.join(_VALUE_KEYS)}")
        return Arrays(place, *(read(at, key) if key else None for at, key in enumerate(keys)))
    except (OSError, RuntimeError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{place}: cannot be read: {error}") from error


class _Line(NamedTuple):
    """A row of Anderson et al.'s TSV files. They run to tens of gigabytes, so only the rows' offsets are kept."""

    place: str
    path: Path
    offset: int
    width: int
    fault: str


def _tsv_photos(files: list[Path], skipped: list[str]) -> Loaders:
    total = sum(file.stat().st_size for file in files)
    with tqdm(desc="Checking features", total=total, unit="B", unit_scale=True, delay=2, disable=None) as progress:
        lines = [named for file in files for named in _scan(file, progress)]
    # A row cut at a multiple of its boxes looks whole but narrow, so the width is that of most rows.
    if not (widths := Counter(line.width for _, line in lines if not line.fault)):
        fault = f"{lines[0][1].place}: {lines[0][1].fault}"
        raise InputError(f"{fault}; expected an id, width, height, count, base64 boxes and features, between tabs")
    width = max(widths, key=lambda width: (widths[width], width))
    photos = defaultdict[str, list[_Line]](list)
    for name, line in lines:
        if not line.fault and line.width != width:
            line = line._replace(fault=f"the features are {line.width} wide, not {width}; is the row cut short?")
        if cause := line.fault or next((f"it is also at {one.place}" for one in photos[name] if not one.fault), ""):
            skipped.append(f"{line.place}: {cause}")
        photos[name].append(line)
    return {name: partial(_load_tsv, own) for name, own in photos.items()}


def _scan(path: Path, progress: tqdm) -> Iterator[tuple[str, _Line]]:
    with path.open("rb", buffering=1 << 20) as file:
        in_title = True
        for number, raw in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), b""), 1):
            if len(raw) > MAX_ROW_BYTES:
                raise InputError(f"{path}, line {number}: a row may hold at most {MAX_ROW_BYTES >> 20} MiB")
            if number == 1 and (b"\0" in raw[:4] or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))):
                raise InputError(f"{path}: this is UTF-16 or not text; a bottom-up TSV must be saved as UTF-8")
            progress.update(len(raw))
            if not (cells := _cells(raw)):
                continue
            in_title = in_title and number <= _MAX_TITLE_LINES and not any(map(_WHOLE.fullmatch, cells[1:4]))
            if not in_title:
                id_ = cells[0].partition(b".")[0] if _WHOLE.fullmatch(cells[0]) else cells[0][:255]
                name, offset = id_.decode(errors="replace"), file.tell() - len(raw)
                yield name, _Line(f"{path}, line {number}, image {name}", path, offset, *_width_or_fault(cells))
        if not file.tell():
            raise InputError(f"{path}: the file is empty; copy it again, or remove it")
        if in_title:
            raise InputError(f"{path}: not a bottom-up TSV: no row begins with an id, a width and a height")


def _cells(raw: bytes) -> list[bytes]:
    # bytes.find is many times as fast as bytes.split on rows this long.
    cells, start = [], 3 if raw.startswith(codecs.BOM_UTF8) else 0
    while (end := raw.find(b"\t", start)) >= 0:
        cells.append(raw[start:end])
        start = end + 1
    cells = [cell.strip(b' "\r\n\x1a') for cell in (*cells, raw[start:])]
    while cells and not cells[-1]:
        cells.pop()
    if len(cells) == 10:  # LXMERT's, with the height first and the objects' classes in between
        cells = [cells[0], cells[2], cells[1], *cells[-3:]]
    # Python 3's csv writer prints bytes as b'...'.
    return [cell[2:].removesuffix(b"'") if cell.startswith(b"b'") else cell for cell in cells]


def _width_or_fault(cells: list[bytes]) -> tuple[int, str]:
    """Judged by the fields' lengths, without decoding them."""
    if len(cells) != 6:
        return 0, f"the row has {len(cells)} fields, not 6"
    if not cells[0]:
        return 0, "the row has no id"
    if not all(_WHOLE.fullmatch(cell) and float(cell) for cell in cells[1:4]):
        return 0, "the width, height and count must be whole numbers above 0"
    count = int(float(cells[3]))
    boxes, values = (len(cell.rstrip(b"=")) * 3 // 4 for cell in cells[4:])
    if boxes != count * 4 * 4:
        return 0, f"the boxes hold {boxes} bytes, not {count} boxes x 4 x 4"
    if not values or values % (count * 4):
        return 0, f"the features hold {values} bytes, not {count} boxes x width x 4; is the row cut short?"
    return values // (count * 4), ""


def _load_tsv(lines: list[_Line]) -> Arrays:
    rows = []
    for line in (line for line in lines if not line.fault):
        with suppress(OSError, ValueError), line.path.open("rb") as file:
            file.seek(line.offset)
            _, width, height, _, boxes, values = _cells(file.readline(MAX_ROW_BYTES))
            rows.append(Arrays(line.place, _floats(values, line.width), _floats(boxes, 4), float(width), float(height)))
    if not rows:
        raise InputError(f"{lines[0].place}: {lines[0].fault or 'the row is damaged: it is not base64'}")
    for other in rows[1:]:
        # Two runs of one detector differ in their last digits.
        if other.values.shape != rows[0].values.shape or not np.allclose(other.values, rows[0].values, atol=0.01):
            raise InputError(f"{other.place}: its features are not those at {rows[0].place}; remove one of the rows")
    return rows[0]


def _floats(field: bytes, width: int) -> np.ndarray:
    content = binascii.a2b_base64(field + b"=" * (-len(field) % 4), strict_mode=True)
    return np.frombuffer(content, dtype="<f4").reshape(-1, width)
