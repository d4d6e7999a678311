"""A text file as JSON, JSON Lines or plain lines, whatever its name says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mia.data.readers.ids import PHOTO_SUFFIX
from mia.errors import InputError
from mia.files import decode_text, parse_json

MAX_LINE_CHARACTERS = 1 << 24

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as .xlsx or CSV",
    **dict.fromkeys([b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"], "compressed; unpack it first"),
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\xff\xd8\xff": "a photo",
    b"\x89PNG": "a photo",
    **{bytes([0x80, protocol]): "a pickle, which could run code; save it as JSON" for protocol in range(2, 6)},
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{\[\]0-9-])')
_ONE_LIST = re.compile(r'\[(?![^\n]*\][ \t]*\n\s*[\["])')
# As `mia caption` prints them. Nothing is quoted there, so a name may begin as JSON or a quoted cell does.
_NAMED_TEXT = rf"[^\t\n]+{PHOTO_SUFFIX}\t[^\t\n]*+"
_NAMED_TEXTS = re.compile(rf'{_NAMED_TEXT}(?:\n+(?:{_NAMED_TEXT}|[^"\t\n]+\t[^\t\n]*+))*+\n*', re.IGNORECASE)
_TWO_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


@dataclass(frozen=True)
class Document:
    """What one file or sheet holds: `text` to split into cells, or else `value`, which is shaped as JSON is.

    `line_numbers` places the records of JSON Lines. Only a `binary` value can hold photos.
    """

    path: Path
    text: str = ""
    value: Any = None
    line_numbers: list[int] | None = None
    sheet: str | None = None
    binary: bool = False

    @property
    def place(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)

    @property
    def is_named_texts(self) -> bool:
        """Whether each line is a photo's name, a tab and a text."""
        return bool(_NAMED_TEXTS.fullmatch(self.text))

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that hold something, stripped, with their numbers."""
        return ((number, line.strip()) for number, line in enumerate(self.text.split("\n"), 1) if line.strip())

    def member(self, name: str) -> Any:
        """The value under `name` at the top of a JSON object, or None."""
        members = self.value.items() if isinstance(self.value, dict) else ()
        return next((value for key, value in members if str(key).casefold() == name), None)


def clean_text(raw: bytes, place: Path | str) -> str:
    for mark, what in _OTHER_FORMATS.items():
        if raw.startswith(mark):
            raise InputError(f"{place}: expected text, but this is {what}")
    # Only CR and LF end a line: str.splitlines would also split a caption at U+2028 or a form feed.
    text = decode_text(raw, place).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{place}, line {line}: holds a zero byte, so it is damaged or is not text")
    # Files joined with `cat` keep their marks, and old Windows tools end a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")


def parse_document(raw: bytes, path: Path) -> Document:
    text = clean_text(raw, path)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    document, suffix = Document(path, text), Path(path.name.lower().removesuffix(".gz")).suffix
    is_json_lines = _TWO_JSON_LINES.match(text) or (suffix in (".jsonl", ".ndjson") and not _ONE_LIST.match(text))
    if document.is_named_texts:
        is_json_lines = False
    elif (_JSON_START.match(text) or suffix == ".json") and not is_json_lines:
        value = parse_json(text, path)
        if not isinstance(value, dict | list):
            raise InputError(f"{path}: the JSON holds a single value, not records")
        return Document(path, value=value)
    for number, line in document.lines():
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number}: a line may hold at most {MAX_LINE_CHARACTERS:,} characters")
    if not is_json_lines:
        return document
    records = {number: parse_json(line, f"{path}, line {number}", "line") for number, line in document.lines()}
    return Document(path, value=list(records.values()), line_numbers=list(records))
