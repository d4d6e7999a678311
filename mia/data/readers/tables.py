"""Rows from CSV, TSV, JSON Lines or a JSON list, with their columns found by role."""

import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mia.data.readers.columns import Columns, check_roles, find_columns
from mia.data.readers.delimited import Cells, opening_lines, split_cells
from mia.data.readers.documents import Document
from mia.data.readers.ids import PHOTO_SUFFIX
from mia.data.readers.rows import Row, unpack_list
from mia.errors import InputError, a_few, log

PHOTO = ("file_name", "image_id", "id")

_ID_ROLES = ("image_id", "file_name", "question_id", "id")
_LIST_ROLES = ("caption", "answer", "concept")
_WRAPPERS = ("annotations", "questions", "data", "results", "predictions", "records", "rows", "items", "images")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_ROUNDED_NUMBER = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+", re.IGNORECASE)
# Flickr8k's token file numbers each photo's captions after a #.
_NUMBERED_NAME = re.compile(rf"(.+)#[0-9]+|(.+{PHOTO_SUFFIX})", re.IGNORECASE)

Positions = dict[str, list[int]]


@dataclass(frozen=True)
class Layout:
    """A kind of table. It has one role from each group of `needs`, and perhaps those of `extras`.

    Without a header, photos' names may be followed by a column of the role `second`.
    """

    what: str
    needs: tuple[tuple[str, ...], ...]
    extras: tuple[str, ...] = ()
    second: str | None = None

    @property
    def roles(self) -> list[str]:
        return [role for group in (*self.needs, self.extras) for role in group]

    def find(self, header: Sequence[str], columns: Columns, place: str) -> Positions:
        return find_columns(header, self.roles, columns, place)

    def lacking(self, found: Positions) -> list[tuple[str, ...]]:
        return [group for group in self.needs if not any(role in found for role in group)]

    def complaint(self, header: Sequence[str], found: Positions, columns: Columns) -> str:
        group = self.lacking(found)[0]
        wanted = " or ".join(repr(columns.get(role) or role) for role in group)
        names = a_few((name[:40] for name in header), most=12) or "nothing"
        advice = f"name it with --column {group[0]}=NAME" + ("" if found else ", or add a header if there is none")
        return f"expected {self.what}, but there is no {wanted} among {names}; {advice}"


def read_rows(document: Document, layout: Layout, columns: Columns | None) -> list[Row]:
    if document.json is None:
        check_roles(columns or {})
        rows = _delimited_rows(document, layout, columns or {})
    else:
        records = document.json if isinstance(document.json, list) else document.member(*_WRAPPERS)
        rows = record_rows(document, records if isinstance(records, list) else _records(document.json), layout, columns)
    if not rows:
        raise InputError(f"{document.path}: expected {layout.what}, but the file holds no records")
    # The option serves every file of a command, so a file that lacks the column is not always a mistake.
    for role, name in (columns or {}).items():
        if name and role in layout.roles and not any(role in row.values for row in rows):
            log.warning("%s: has no column %r, so --column %s=%s does nothing here", document.path, name, role, name)
    return rows


def _records(table: dict[str, Any]) -> list[Any]:
    """From a table kept column by column, as pandas saves one. Anything else is JSON Lines of one line."""
    columns = [dict(enumerate(column)) if isinstance(column, list) else column for column in table.values()]
    if columns and all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[key] for name, column in zip(table, columns, strict=True)} for key in columns[0]]
    return [table]


def record_rows(
    document: Document, records: list[Any], layout: Layout, columns: Columns | None, unit: str = "record"
) -> list[Row]:
    columns = columns or {}
    check_roles(columns)
    unit = "line" if document.line_numbers else unit
    known: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}
    rows = []
    for number, record in zip(document.line_numbers or range(1, len(records) + 1), records, strict=True):
        row = Row(document.path, unit, number, {})
        if not isinstance(record, dict):
            raise row.error(f"expected {layout.what} as objects with named fields, found {reprlib.repr(record)}")
        if (header := tuple(record)) not in known:
            found = layout.find(header, columns, row.place)
            if layout.lacking(found):
                raise row.error(layout.complaint(header, found, columns))
            known[header] = [(role, [header[position] for position in found[role]]) for role in found]
        for role, keys in known[header]:
            row.values[role] = record[keys[0]] if len(keys) == 1 else [record[key] for key in keys if record[key] != ""]
        rows.append(row)
    return rows


def keyed_rows(document: Document, key_role: str, value_role: str) -> list[Row]:
    """From a JSON object such as {"42": ["a dog", ...]}."""
    rows = [
        Row(document.path, "entry", number, {key_role: key, value_role: value})
        for number, (key, value) in enumerate(document.json.items(), 1)
    ]
    restore_numbers(rows)
    return rows


def is_keyed(document: Document, layout: Layout, columns: Columns | None) -> bool:
    """Whether the file is one JSON object whose keys are ids, not the names of fields."""
    if not isinstance(document.json, dict) or not document.json or isinstance(document.member(*_WRAPPERS), list):
        return False
    return not layout.find(list(document.json), columns or {}, str(document.path))


def restore_numbers(rows: Sequence[Row]) -> None:
    """Text has no types, so a column of ids that are all written as plain whole numbers becomes numbers."""
    for role in _ID_ROLES:
        filled = [row for row in rows if row.values.get(role)]
        if all(_WHOLE_NUMBER.fullmatch(row.values[role]) for row in filled):
            for row in filled:
                row.values[role] = int(row.values[role].partition(".")[0])
        elif rounded := next((row for row in filled if _ROUNDED_NUMBER.fullmatch(str(row.values[role]))), None):
            raise rounded.error(f"a spreadsheet rounded the {role} to {rounded.values[role]}; save the column as text")


def _delimited_rows(document: Document, layout: Layout, columns: Columns) -> list[Row]:
    nearest: tuple[list[str], Positions] = ([], {})
    for delimiter, (number, cells) in opening_lines(document):
        found = layout.find(cells, columns, f"{document.path}, line {number}")
        if not layout.lacking(found):
            (_, header), *body = split_cells(document, delimiter, number)
            rows = list(_under_header(document, header, body, found, delimiter))
            restore_numbers(rows)
            return rows
        if layout.second and not nearest[1] and len(cells) > 1 and _names_a_photo(cells[0]):
            return _without_header(document, split_cells(document, delimiter, 1), layout.second, number)
        if (len(found), len(cells) > 1) > (len(nearest[1]), len(nearest[0]) > 1) or not nearest[0]:
            nearest = (cells, found)
    raise InputError(f"{document.path}: {layout.complaint(*nearest, columns)}")


def _under_header(
    document: Document, header: list[str], body: list[Cells], found: Positions, delimiter: str
) -> Iterator[Row]:
    width = max(position for position, name in enumerate(header, 1) if name)
    for number, cells in body:
        if cells == header or (cells[0].startswith("#") and len(cells) == 1):
            continue
        row = Row(document.path, "line", number, {})
        if any(cells[width:]):
            advice = f"enclose a cell that holds {delimiter!r} in quotation marks"
            raise row.error(f"the row has {len(cells)} cells and the header has {width}; {advice}")
        if len(cells) == 1 < width:
            raise row.error(f"the row has one cell, {reprlib.repr(cells[0])}, and the header has {width}")
        cells += [""] * (width - len(cells))
        for role, positions in found.items():
            if len(positions) > 1:
                row.values[role] = [cells[position] for position in positions if cells[position]]
            else:
                cell = cells[positions[0]]
                row.values[role] = unpack_list(cell) if role in _LIST_ROLES else cell
        yield row


def _names_a_photo(cell: str) -> bool:
    return bool(re.fullmatch(rf"[^\t]+{PHOTO_SUFFIX}(#[0-9]+)?|[^\s#]+#[0-9]+", cell[:1000], re.IGNORECASE))


def _without_header(document: Document, body: list[Cells], role: str, first_line: int) -> list[Row]:
    rows = []
    for number, cells in body:
        if number < first_line and not any(cells[1:]):
            continue  # a title
        row = Row(document.path, "line", number, {})
        name = _NUMBERED_NAME.fullmatch(cells[0])
        if not name or len(cells) < 2 or any(cells[2:]):
            raise row.error(f"without a header, a row is a photo's file name and its {role}, not {reprlib.repr(cells)}")
        row.values = {"file_name": name[1] or name[2], role: unpack_list(cells[1])}
        rows.append(row)
    return rows
