"""The TSV files of Anderson et al. 2018. They run to tens of gigabytes, so only the rows' offsets are kept."""

import binascii
import codecs
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mia.data.readers.features.source import Arrays, FeatureSource
from mia.errors import InputError

MAX_ROW_BYTES = 1 << 26
_MAX_TITLE_LINES = 30
_WHOLE = re.compile(rb"[0-9]{1,9}(?:\.0+)?")


class _Line(NamedTuple):
    path: Path
    number: int
    offset: int
    length: int
    name: str
    width: int = 0
    fault: str | None = None

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.number}, image {self.name}"


class _Fields(NamedTuple):
    image_width: float
    image_height: float
    regions: int
    boxes: bytes
    features: bytes


class BottomUpTsv(FeatureSource):
    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        total = sum(file.stat().st_size for file in files)
        with tqdm(desc="Checking features", total=total, unit="B", unit_scale=True, delay=2, disable=None) as progress:
            lines = [line for file in files for line in _scan(file, progress)]
        # A row cut at a multiple of its boxes looks whole but narrow, so the width is that of most rows.
        widths = Counter(line.width for line in lines if not line.fault)
        if not widths:
            fault = f"{lines[0].place}: {lines[0].fault}" if lines else f"{path}: the file is empty"
            raise InputError(f"{fault}; expected rows of id, width, height, count, base64 boxes and base64 features")
        width = max(widths, key=lambda width: (widths[width], width))
        for line in lines:
            if not line.fault and line.width != width:
                line = line._replace(fault=f"the features are {line.width} wide, not {width}; is the row cut short?")
            self._records.setdefault(line.name, []).append(line)
        for name, same_photo in self._records.items():
            intact = [line for line in same_photo if not line.fault]
            for line in same_photo:
                if line.fault or line is not intact[0]:
                    cause = line.fault or f"the photo is also on line {intact[0].number} of {intact[0].path}"
                    self.skipped.append(f"{line.place}: {cause}")
            self._records[name] = intact or same_photo

    def _load(self, record: list[_Line]) -> Arrays:
        rows, faults = [], []
        for line in record:
            try:
                rows.append(_decode(line))
            except InputError as error:
                faults.append(error)
        if not rows:
            raise faults[0]
        for other in rows[1:]:
            # Two runs of one detector differ in their last digits.
            if other.values.shape != rows[0].values.shape or not np.allclose(other.values, rows[0].values, atol=0.01):
                raise InputError(
                    f"{other.place}: its features are not those at {rows[0].place}; remove one of the rows"
                )
        return rows[0]


def _scan(path: Path, progress: tqdm) -> Iterator[_Line]:
    with path.open("rb", buffering=1 << 20) as file:
        offset, in_title = 0, True
        for number, raw in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), b""), 1):
            if len(raw) > MAX_ROW_BYTES:
                raise InputError(f"{path}, line {number}: a row may hold at most {MAX_ROW_BYTES >> 20} MiB")
            if number == 1 and (b"\0" in raw[:4] or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))):
                raise InputError(f"{path}: this is UTF-16 or not text; a bottom-up TSV must be saved as UTF-8")
            cells = _cells(raw)
            in_title = in_title and number <= _MAX_TITLE_LINES and not any(map(_WHOLE.fullmatch, cells[1:4]))
            if cells and not in_title:
                name = cells[0].partition(b".")[0] if _WHOLE.fullmatch(cells[0]) else cells[0][:255]
                yield _checked(_Line(path, number, offset, len(raw), name.decode(errors="replace")), cells)
            offset += len(raw)
            progress.update(len(raw))
    if in_title and offset:
        raise InputError(f"{path}: not a bottom-up TSV: no row begins with an id, a width and a height between tabs")


def _cells(raw: bytes) -> list[bytes]:
    # bytes.find is many times as fast as bytes.split on rows this long.
    cells, start = [], 3 if raw.startswith(codecs.BOM_UTF8) else 0
    while (end := raw.find(b"\t", start)) >= 0:
        cells.append(raw[start:end])
        start = end + 1
    cells = [cell.strip(b' "\r\n\x1a') for cell in (*cells, raw[start:])]
    while cells and not cells[-1]:
        cells.pop()
    # Python 3's csv writer prints bytes as b'...'.
    return [cell[2:].removesuffix(b"'") if cell.startswith(b"b'") else cell for cell in cells]


def _fields(cells: list[bytes]) -> _Fields:
    if len(cells) not in (6, 10):
        raise ValueError(f"the row has {len(cells)} fields, not 6")
    # LXMERT's files have ten fields, with the height first.
    width, height = cells[1:3] if len(cells) == 6 else cells[2:0:-1]
    if not cells[0]:
        raise ValueError("the row has no id")
    if not all(_WHOLE.fullmatch(cell) and float(cell) for cell in (width, height, cells[-3])):
        raise ValueError("the width, height and count must be whole numbers above 0")
    return _Fields(float(width), float(height), int(float(cells[-3])), cells[-2], cells[-1])


def _decoded_length(field: bytes) -> int:
    padding = len(field[-8:]) - len(field[-8:].rstrip(b"="))
    return (len(field) - padding) * 3 // 4


def _checked(line: _Line, cells: list[bytes]) -> _Line:
    try:
        fields = _fields(cells)
    except ValueError as error:
        return line._replace(fault=str(error))
    if (found := _decoded_length(fields.boxes)) != fields.regions * 4 * 4:
        return line._replace(fault=f"the boxes hold {found} bytes, not {fields.regions} boxes x 4 x 4")
    width, rest = divmod(found := _decoded_length(fields.features), fields.regions * 4)
    if rest or not width:
        fault = f"the features hold {found} bytes, not {fields.regions} boxes x width x 4; is the row cut short?"
        return line._replace(fault=fault)
    return line._replace(width=width)


def _decode(line: _Line) -> Arrays:
    if line.fault:
        raise InputError(f"{line.place}: {line.fault}")
    try:
        with line.path.open("rb") as file:
            file.seek(line.offset)
            fields = _fields(_cells(file.read(line.length)))
        values = _floats(fields.features).reshape(fields.regions, line.width)
        boxes = _floats(fields.boxes).reshape(fields.regions, 4)
    except (OSError, ValueError) as error:
        raise InputError(f"{line.place}: the row is damaged: {error}") from error
    return Arrays(line.place, values, boxes, fields.image_width, fields.image_height)


def _floats(field: bytes) -> np.ndarray:
    return np.frombuffer(binascii.a2b_base64(field + b"=" * (-len(field) % 4), strict_mode=True), dtype="<f4")
