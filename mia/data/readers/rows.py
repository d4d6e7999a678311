"""One record of a table, with the checks on its values."""

import ast
import json
import math
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mia.data.readers.ids import Entry, is_photo_name, split_named
from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.text.markers import markers_in, without_markers

_TEXT_KEYS = ("raw", "caption", "answer", "text")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
# NumPy prints no commas, and Python would read ['a dog' 'a cat'] as the one text 'a doga cat'.
_NUMPY_TEXTS = re.compile(rf"\[(?:(?:{_QUOTED.pattern})\s*)++\]")
_LIST = re.compile(r"""\[(?:[\[(]?["'{]|(?:[-+0-9.e]+(?:, ?[-+0-9.e]+)++)?\]\Z)""")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_ROUNDED_NUMBER = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+", re.IGNORECASE)


@dataclass(slots=True)
class Row:
    """`source`, `unit` and `number` say where the record is: a.csv, line 3.

    `values` are keyed by the file's own names at first, and by role once it is a table's row. `split` and `key` are
    the names that it stood under. `shares_key` tells one of a list under that key from the key's only record.
    `further_photos` follow the record's first photo; `guessed_id` and `other_names` are as in `Entry`.
    """

    source: str
    unit: str
    number: int
    values: dict[str, Any]
    split: str | None = None
    key: Id | None = None
    shares_key: bool = False
    further_photos: Sequence[Any] = ()
    is_reply: bool = False  # the text answers a question, as in a conversation
    guessed_id: bool = False
    other_names: tuple[tuple[str, str], ...] = ()

    @property
    def place(self) -> str:
        return f"{self.source}, {self.unit} {self.number}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def id(self, role: str) -> Id | None:
        value = self.values.get(role)
        if value is None or type(value) is int:
            return value
        if isinstance(value, str):
            return value if is_photo_name(value) else value.strip() or None  # A file's name may begin with a space.
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            return int(value)
        raise self.error(f"the {role} must be a whole number or text, not {reprlib.repr(value)}")

    @property
    def names_photo(self) -> bool:
        return self.id("image_id") is not None or self.id("file_name") is not None

    @property
    def photo(self) -> Entry:
        image_id, name, number = self.id("image_id"), self.id("file_name"), self.values.get("number")
        file_name = name.replace("\\", "/") if isinstance(name, str) else None
        if (image_id := (file_name or name) if image_id is None else image_id) is None:
            raise self.error("the row names no photo")
        number = None if number in (None, "") else str(number)
        return Entry(image_id, file_name, guessed_id=self.guessed_id, other_names=self.other_names, number=number)

    def given_split(self, advice: str = "; to ignore the column, add --column split=") -> str | None:
        if (name := self.values.get("split")) is None or not str(name).strip():
            return None
        if not (split := split_named(str(name))):
            raise self.error(f"the split is {name!r}, not train, val or test{advice}")
        return split

    def text(self, role: str) -> str | None:
        """The one text of a role, or None if it has none."""
        texts = self.texts(role)
        if len(texts) > 1:
            raise self.error(f"expected one {role}, found {len(texts)}")
        return texts[0] if texts else None

    def texts(self, role: str) -> list[str]:
        """From a text, a list of texts, or a list of records such as {"answer": ...}."""
        value = self.values.get(role)
        if isinstance(value, dict):  # Hugging Face keeps a list of records as a record of lists
            value = _text_inside(value)
        if isinstance(value, list | tuple):
            return [self._as_text(item, role) for item in value if item is not None]
        return [] if value is None else [self._as_text(value, role)]

    def _as_text(self, value: Any, role: str) -> str:
        if isinstance(value, dict):
            value = _text_inside(value)
        if isinstance(value, str):
            if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
                raise self.error(f"the {role} {reprlib.repr(value)} holds half of a Unicode character")
            return value
        if role in ("answer", "main_answer") and type(value) in (int, float) and -math.inf < value < math.inf:
            return str(value).removesuffix(".0")
        raise self.error(f"the {role} must be text, not {reprlib.repr(value)}")


def _text_inside(record: dict[str, Any]) -> Any:
    for key in _TEXT_KEYS:
        if key in record:
            return record[key]
    if len(alike := [value for key, value in record.items() if str(key).casefold() in _TEXT_KEYS]) == 1:
        return alike[0]
    tokens = record.get("tokens")
    return " ".join(tokens) if isinstance(tokens, list) and all(isinstance(t, str) for t in tokens) else record


def unpack_list(cell: Any, row: Row) -> Any:
    """A list that was written into one cell, as JSON or as Python or NumPy prints it; any other cell as it is."""
    if not isinstance(cell, str) or not _LIST.match(cell) or is_photo_name(cell):
        return cell
    spelt = f"[{','.join(_QUOTED.findall(cell))}]" if _NUMPY_TEXTS.fullmatch(cell) else cell
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(spelt)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    if cell.endswith("]") or "]" not in cell:
        raise row.error(f"the list {reprlib.repr(cell)} is cut short or damaged")
    return cell


def restore_numbers(rows: Sequence[Row]) -> None:
    """Cells and keys have no types, so a column of ids that are all written as plain whole numbers becomes numbers."""
    for role in ("image_id", "file_name", "question_id", "id"):
        filled = [row for row in rows if row.values.get(role)]
        if all(_WHOLE_NUMBER.fullmatch(str(row.values[role])) for row in filled):
            for row in filled:
                row.values[role] = int(str(row.values[role]).partition(".")[0])
        elif rounded := next((row for row in filled if _ROUNDED_NUMBER.fullmatch(str(row.values[role]))), None):
            raise rounded.error(f"a spreadsheet rounded the {role} to {rounded.values[role]}; save the column as text")


def adopt_plain_ids(rows: Sequence[Row]) -> None:
    """A column called just `id` may number the rows. It is the photos' id if it and the file names pair one to one."""
    plain = [row for row in rows if "id" in row.values and "image_id" not in row.values]
    pairs = {(str(row.id("id")), row.id("file_name")) for row in plain if "file_name" in row.values}
    one_to_one = len(pairs) == len({number for number, _ in pairs}) == len({name for _, name in pairs})
    # A number in the column of file names is the photo's own id.
    adopt = one_to_one and all(isinstance(name, str) for _, name in pairs)
    for row in plain:
        if adopt or "file_name" not in row.values:
            row.values["image_id"], row.guessed_id = row.values["id"], True


def texts_of(rows: Sequence[Row], role: str) -> list[list[str]]:
    """Each row's texts. A test split may have none."""
    texts = [row.texts(role) for row in rows]
    empty = [row for row, own in zip(rows, texts, strict=True) if not any(map(str.strip, own))]
    if empty := [row for row in empty if role in row.values and split_named(str(row.values.get("split"))) != "test"]:
        more = f", as it is in {len(empty) - 1:,} more records" if len(empty) > 1 else ""
        log.warning("%s: the %s is empty%s", empty[0].place, role, more)
    if markers := markers_in(text for own in texts for text in own):
        first = next(row for row, own in zip(rows, texts, strict=True) if markers_in(own))
        log.warning(
            "%s: the markers %s are not words, and are taken out of each %s", first.source, a_few(markers), role
        )
        return [list(map(without_markers, own)) for own in texts]
    return texts
