"""Opening a text file as JSON, JSON Lines or plain lines, whatever its name says."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mia.errors import InputError
from mia.files import StrPath, parse_json, read_text

Paths = StrPath | Iterable[StrPath]

MAX_LINE_CHARACTERS = 1 << 24

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it first",
    b"PAR1": "a Parquet file; save it as JSON Lines",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\xff\xd8\xff": "a photo",
    b"\x89PNG": "a photo",
    **{bytes([0x80, protocol]): "a pickle, which could run code; save it as JSON" for protocol in range(2, 6)},
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{\[\]0-9-])')
_TWO_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


@dataclass(frozen=True)
class Document:
    """`json` is the parsed value, or None for plain text. `line_numbers` places the records of JSON Lines."""

    path: Path
    text: str = ""
    json: Any = None
    line_numbers: list[int] | None = None

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that hold something, stripped, with their numbers."""
        return ((number, line.strip()) for number, line in enumerate(self.text.split("\n"), 1) if line.strip())

    def member(self, *names: str) -> Any:
        """The value under the first of `names` at the top of a JSON object, or None."""
        members = {key.casefold(): value for key, value in self.json.items()} if isinstance(self.json, dict) else {}
        return next((members[name] for name in names if name in members), None)


def as_paths(paths: Paths | None) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths or ()]


def open_document(path: StrPath) -> Document:
    path = Path(path)
    _refuse_other_formats(path)
    # Only CR and LF end a line: str.splitlines would also split a caption at U+2028 or a form feed.
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` keep their marks, and old Windows tools end a file with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    looks_like_json = _JSON_START.match(text) or path.suffix.lower() == ".json"
    is_json_lines = _TWO_JSON_LINES.match(text) or (path.suffix.lower() in (".jsonl", ".ndjson") and text[0] != "[")
    if looks_like_json and not is_json_lines:
        value = parse_json(text, path)
        if not isinstance(value, dict | list):
            raise InputError(f"{path}: the JSON holds a single value, not records")
        return Document(path, json=value)
    document = Document(path, text)
    for number, line in document.lines():
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number}: a line may hold at most {MAX_LINE_CHARACTERS:,} characters")
    if not is_json_lines:
        return document
    records = {number: parse_json_line(line, f"{path}, line {number}") for number, line in document.lines()}
    return Document(path, json=list(records.values()), line_numbers=list(records))


def parse_json_line(line: str, place: str) -> Any:
    """`place` names the line already, so a fault is not also said to be on line 1."""
    try:
        return parse_json(line, place)
    except InputError as error:
        message = str(error).replace("at line 1, column", "at column")
        raise InputError(message.replace("the file is empty or cut short", "the line is cut short")) from error


def _refuse_other_formats(path: Path) -> None:
    if not path.is_file():  # A pipe can be read only once; read_text explains the rest.
        return
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    for mark, what in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{path}: expected text, but this is {what}")
