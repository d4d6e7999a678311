"""From a document of any shape to flat records: delimited text, or JSON that is listed, keyed, by column or nested."""

import csv
import io
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any

from mia.data.readers.columns import PREDICTION_OPTION, Columns, Found, Layout
from mia.data.readers.documents import Document, Stream
from mia.data.readers.ids import PHOTO_SUFFIX, split_named
from mia.data.readers.rows import Row
from mia.errors import InputError, a_few, log

DELIMITERS = "\t,;|"
MAX_TITLE_LINES = 30
_LONGEST_HEADING = 1000

# Flickr8k's token file numbers each photo's captions after a #.
_NAMES_A_PHOTO = re.compile(rf"[^\t]+{PHOTO_SUFFIX}(#[0-9]+)?|[^\s#]+#[0-9]+", re.IGNORECASE)
_ID, _ANY_ID = re.compile(r"[\w/.-]*[0-9][\w/.-]*"), re.compile(".+")
_SPREADSHEET_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!"}


class NoHeaderError(InputError):
    """The text holds no table of the kind that was asked for."""


def delimited_records(document: Document, layout: Layout, columns: Columns) -> Iterator[Row]:
    """The rows under the first line that names the layout's columns, or else a name and a value on each line."""
    if layout.text and document.is_named_texts:
        return _named_texts(document, layout)
    nearest: tuple[list[str], Found] = ([], {})
    for delimiter, number, cells in opening_lines(document):
        header = _distinct(cells)
        found = layout.find(header, columns, f"{document.place}, line {number}")
        if not layout.lacking(found):
            return _under_header(document, delimiter, number, found)
        is_row = cells[1:] and (_NAMES_A_PHOTO.fullmatch(cells[0]) or (delimiter == "\t" and cells[1][:1] == "["))
        if layout.text and not nearest[1] and is_row:
            key = _ANY_ID if delimiter == "\t" else _NAMES_A_PHOTO
            return _without_header(document, delimiter, number, layout, key)
        if (len(found), len(cells) > 1) > (len(nearest[1]), len(nearest[0]) > 1) or not nearest[0]:
            nearest = (header, found)
    # As `mia ask` prints answers. With commas, only predictions may go without a header: other ids may count rows.
    for delimiter, number, cells in opening_lines(document) if layout.text else ():
        if _distinct(cells) == nearest[0] and any(cells[1:]) and not _ID.fullmatch(cells[0]):
            break  # a header, with a name that we do not know
        if cells[1:] and _ID.fullmatch(cells[0]) and (delimiter == "\t" or layout.option == PREDICTION_OPTION):
            return _without_header(document, delimiter, number, layout, _ANY_ID)
    raise NoHeaderError(f"{document.place}: {layout.complaint(*nearest, columns)}")


def _named_texts(document: Document, layout: Layout) -> Iterator[Row]:
    """Of a photo's scored predictions, as `mia caption --top` prints them, the first is the best."""
    previous = None
    for number, line in enumerate(document.text.split("\n"), 1):
        if line:
            name, text, *score = line.split("\t")
            quoted = re.fullmatch(r'"((?:[^"]|"")*+)"', text := text.strip())
            values = {"value": quoted[1].replace('""', '"') if quoted else text}
            row = Row(document.place, "line", number, values, key=re.sub("#[0-9]+$", "", name), shares_key=True)
            if score and layout.option != PREDICTION_OPTION:
                raise row.error("a table of three columns needs a header")
            if not (score and name == previous):
                yield row
            previous = name


def _distinct(header: list[str]) -> list[str]:
    """Columns of one name are numbered, so that each is read or can be named. One with no name takes its place's."""
    repeated = {name for name, count in Counter(header).items() if count > 1}
    names = (f"{name} {at}" if name in repeated else name for at, name in enumerate(header, 1))
    return [name if given else f"column {at}" for at, (name, given) in enumerate(zip(names, header, strict=True), 1)]


def _under_header(document: Document, delimiter: str, first_line: int, found: Found) -> Iterator[Row]:
    (_, written), *body = _cells(document, delimiter, first_line)
    width = max(position for position, name in enumerate(written, 1) if name)
    header = _distinct(written)[:width]
    for used, number, cells in opening_lines(document):
        if used == delimiter and number < first_line and len(cells) >= width and cells[0].isdigit() and all(cells):
            raise InputError(f"{document.place}, line {number}: a row stands above the header on line {first_line}")
    read = [names[0] for names in found.values()]
    short: list[int] = []
    for number, cells in body:
        if cells == written or (cells[0].startswith("#") and len(cells) == 1 < width):
            continue
        row = Row(document.place, "line", number, dict(zip_longest(header, cells[:width], fillvalue="")))
        if any(cells[width:]):
            advice = f"enclose a cell that holds {delimiter!r} in quotation marks"
            raise row.error(f"the row has {len(cells)} cells and the header has {width}; {advice}")
        if len(cells) < width:
            cut_off = number == body[-1][0] and not short and not document.text.endswith("\n")
            if cut_off or any(name in header[len(cells) :] for name in read):
                count = "one cell" if len(cells) == 1 else f"{len(cells)} cells"
                raise row.error(f"the row has {count}, {reprlib.repr(cells)}, and the header has {width}")
            short.append(number)
        if lost := next((name for name in read if row.values[name] in _SPREADSHEET_ERRORS), None):
            raise row.error(f"a spreadsheet replaced the {lost!r} with {row.values[lost]}; save the column as text")
        yield row
    if short:
        log.warning("%s: rows end before columns that they need not fill: line %s", document.place, a_few(short))


def _without_header(
    document: Document, delimiter: str, first_line: int, layout: Layout, key: re.Pattern[str]
) -> Iterator[Row]:
    for number, cells in _cells(document, delimiter, 1):
        if number < first_line and not any(cells[1:]):
            continue  # a title
        row = Row(document.place, "line", number, {})
        if number < first_line or not key.fullmatch(cells[0][:_LONGEST_HEADING]) or len(cells) < 2 or any(cells[2:]):
            expected = f"without a header, a row is an id or a photo's file name and its {layout.text}"
            raise row.error(f"{expected}, not {reprlib.repr(cells)}")
        row.key, row.shares_key, row.values = re.sub("#[0-9]+$", "", cells[0]), True, {"value": cells[1]}
        yield row


def opening_lines(document: Document) -> Iterator[tuple[str, int, list[str]]]:
    """Each line that could be the header, split by each delimiter in turn."""
    for number, line in islice(enumerate(io.StringIO(document.text), 1), MAX_TITLE_LINES + 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            yield delimiter, number, [cell.strip()[:_LONGEST_HEADING] for cell in cells]


def _cells(document: Document, delimiter: str, first_line: int, *, quoted: bool = True) -> list[tuple[int, list[str]]]:
    """The rows from `first_line` on that hold something, each with the number of the line that it starts on."""
    raw = islice(io.StringIO(document.text), first_line - 1, None)
    # Strict quoting would refuse the spaces after a closing quotation mark.
    lines = (re.sub(r'" +$', '"', line) if line.endswith((" \n", " ")) else line for line in raw)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    # Two stray quotation marks join the rows between them into one well-formed cell.
    swallowed_row = re.compile(rf"\t|\n(?:[0-9]+|\S+{PHOTO_SUFFIX}){re.escape(delimiter)}", re.IGNORECASE)
    rows = []
    number = first_line
    try:
        for cells in reader:
            following = first_line + reader.line_num
            if following > number + 1 and any("\n" in cell and swallowed_row.search(cell) for cell in cells):
                raise csv.Error
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((number, cells))
            number = following
    except csv.Error as error:
        # Files with tabs or bars are mostly written without quoting, so a caption may begin with a quotation mark.
        if quoted and delimiter in "\t|":
            return _cells(document, delimiter, first_line, quoted=False)
        cause = 'a quotation mark is out of place; enclose the cell in quotation marks and write those inside it as ""'
        if "field limit" in str(error):
            cause = f"a cell may hold at most {csv.field_size_limit():,} characters; is a quotation mark left open?"
        raise InputError(f"{document.place}, line {number}: {cause}") from error
    return rows


MAX_NESTING = 6
_WRAPPERS = ("annotations", "questions", "data", "results", "predictions", "records", "rows", "items", "images")
_ABOUT_THE_FILE = ("info", "license", "licenses", "categories", "schema", "features", "meta", "metadata", "images")
_MOST_FIELDS = 500
_MOST_SPLITS = 20
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant")


class Unfolder:
    """Yields a document's records. A bare value, such as a caption under its id, is a record with the field `value`."""

    def __init__(self, document: Document, layout: Layout, columns: Columns) -> None:
        self._document, self._place, self._layout, self._columns = document, document.place, layout, columns
        self._wrappers = list(dict.fromkeys([*layout.wrappers, *_WRAPPERS]))

    def records(self, value: Any, unit: str = "record", split: str | None = None, depth: int = 0) -> Iterator[Row]:
        """`split` is the name that `value` stands under, `depth` levels from the top."""
        if depth > MAX_NESTING:
            raise InputError(f"{self._place}: no records within {MAX_NESTING} levels of the top")
        if not isinstance(value, dict):
            yield from self._listed(value, unit, split)
        elif len(value) > _MOST_FIELDS:
            yield from self._keyed(value, split)
        elif parts := self._by_split(value):
            if others := self._others(value, parts):
                fault = f"{a_few(others)} beside {a_few(parts)} is not train, val or test"
                raise InputError(f"{self._place}: {fault}; rename it, or take it out")
            for name in parts:
                yield from self.records(value[name], f"{name} entry", split_named(name), depth + 1)
        elif all(isinstance(value.get(name), list) for name in ("columns", "data")):
            yield from self._under_columns(value, split)
        elif (wrapper := self._wrapper(value)) is not None:
            if others := self._others(value, [wrapper]):
                log.warning("%s: read %r, and not %s", self._place, wrapper, a_few(others))
            yield from self.records(value[wrapper], unit, split, depth + 1)
        elif not (found := self._find(value)) or (found.keys() == {"file_name"} and found["file_name"][1:]):
            yield from self._keyed(value, split)  # with no other field, photo1 and photo2 are ids
        elif all(isinstance(value[names[0]], list | dict) for names in found.values()):
            yield from self._by_column(value, [name for names in found.values() for name in names], split)
        else:
            yield from self._listed([value], unit, split)

    def records_beside_images(self) -> bool:
        """Whether the records are a list of their own, which refers to the document's `images`."""
        return (self._wrapper(self._document.value) or "images").casefold() != "images"

    def _find(self, names: Iterable[str]) -> dict[str, list[str]]:
        return self._layout.find(names, self._columns, self._place)

    def _is_whole(self, record: dict[str, Any]) -> bool:
        return not self._layout.lacking(self._find(record))

    def _holds_whole(self, member: Any) -> bool:
        return holds_records(member) and self._is_whole(member[0])

    def _by_split(self, value: dict[str, Any]) -> list[str]:
        # Keys such as train_0001 are ids.
        names = [name for name in value if split_named(name) and not re.search(r"\d", re.sub(r"20\d\d$", "", name))]
        if len(value) > _MOST_SPLITS:
            return []
        for name in names:
            if not isinstance(value[name], list | dict | Iterator) and len(names) == len(value):
                raise InputError(f"{self._place}: expected a list of photos under {name!r}")
        return [name for name in names if isinstance(value[name], list | dict | Iterator)]

    def _wrapper(self, value: dict[str, Any]) -> str | None:
        """The member that holds the records, where the others only describe them."""
        named = [name for wrapper in self._wrappers for name in value if name.casefold() == wrapper]
        lists = [name for name in named if holds_records(value[name])]
        if lists:
            return next((name for name in lists if self._is_whole(value[name][0])), lists[0])
        # {"answers": [...]} is one question's record only if something beside the list says which question.
        found = [name for names in self._find(value).values() for name in names]
        if len(found) == 1 and self._holds_whole(value[found[0]]):
            return found[0]
        if self._is_whole(value):
            return None
        if named and isinstance(member := value[named[0]], dict):
            is_column = any(
                isinstance(c, dict) and c is not member and c.keys() == member.keys() for c in value.values()
            )
            return None if is_column else named[0]
        if named and isinstance(member, list) and not all(isinstance(item, str | int) for item in member or [{}]):
            return named[0]
        fitting = [name for name in value if self._holds_whole(value[name])]
        is_keyed = all(isinstance(member, list) for member in value.values())
        return fitting[0] if len(fitting) == 1 and not is_keyed else None

    def _others(self, value: dict[str, Any], read: list[str]) -> list[str]:
        """The members that hold records too."""
        others = [name for name in value if name not in read and name.casefold() not in _ABOUT_THE_FILE]
        return [name for name in others if self._holds_whole(value[name])]

    def _listed(self, items: Any, unit: str, split: str | None) -> Iterator[Row]:
        if not isinstance(items, list | Iterator | Stream):
            raise InputError(f"{self._place}: expected {self._layout.what}, found {reprlib.repr(items)}")
        lines = self._document.line_numbers
        for number, item in enumerate(items, 1):
            row = Row(self._place, "line" if lines else unit, lines[number - 1] if lines else number, item, split)
            if isinstance(item, list) and len(item) == 2:
                row.values = {"image" if self._document.binary else "key": item[0], "value": item[1]}
                row.key, row.shares_key = row.values.pop("key", None), True
            elif split and isinstance(item, str | int):
                row.key, row.values = item, {}
            elif not isinstance(item, dict):
                raise row.error(f"expected {self._layout.what} with named fields, found {reprlib.repr(item)}")
            # JSON Lines may key each line's record: {"42": "a dog"}.
            elif lines and len(item) == 1 and not self._find(item) and not self._is_whole(_merged(item)):
                yield from (replace(one, unit="line", number=row.number) for one in self._keyed(item, split))
                continue
            yield row

    def _keyed(self, value: dict[str, Any], split: str | None) -> Iterator[Row]:
        for number, (key, item) in enumerate(value.items(), 1):
            # {"dog": 0.9} and [{"class": "dog"}] are a photo's concepts, not records about it.
            is_tags = self._layout.text == "concept" and not (
                isinstance(item, dict) and any(isinstance(v, list | str) for v in item.values())
            )
            many = holds_records(item) and not is_tags
            for record in item if many else [item if isinstance(item, dict) and not is_tags else {"value": item}]:
                yield Row(self._place, "entry", number, record, split, key, shares_key=many)

    def _by_column(self, table: dict[str, Any], read: list[str], split: str | None) -> Iterator[Row]:
        """From a list or an object for each column, as pandas saves a frame and an experiment its predictions."""
        columns = {name: dict(enumerate(c)) if isinstance(c, list) else c for name, c in table.items()}
        keys = columns[read[0]].keys()
        if uneven := next((name for name in read if columns[name].keys() != keys), None):
            counts = f"{len(keys)} in {read[0]!r}, and {len(columns[uneven])} in {uneven!r}"
            raise InputError(f"{self._place}: the columns do not have the same rows: {counts}")
        columns = {name: c for name, c in columns.items() if isinstance(c, dict) and c.keys() == keys}
        for number, key in enumerate(keys, 1):
            record = {name: column[key] for name, column in columns.items()}
            yield Row(self._place, "record", number, record, split, key if isinstance(key, str) else None)

    def _under_columns(self, table: dict[str, Any], split: str | None) -> Iterator[Row]:
        """From pandas' orient="split"."""
        header, index = list(map(str, table["columns"])), table.get("index")
        keys = index if isinstance(index, list) and len(index) == len(table["data"]) else [None] * len(table["data"])
        for number, (key, cells) in enumerate(zip(keys, table["data"], strict=True), 1):
            row = Row(self._place, "record", number, {}, split, key)
            if not isinstance(cells, list) or len(cells) != len(header):
                raise row.error(f"expected {len(header)} cells, found {reprlib.repr(cells)}")
            row.values = dict(zip(header, cells, strict=True))
            yield row

    def opened(self, row: Row, around: dict[str, Any] | None = None, depth: int = 0) -> list[Row]:
        """The records inside one that lacks a column, each with the fields around it; none if they lack it too."""
        own = _merged(row.values)
        record = (around or {}) | own
        if not self._layout.lacking(self._find(record), keyed=True):
            return [replace(row, values=record)]
        # Where a tool has a list of annotations, an empty one included, its other lists are a model's or drafts.
        lists = [name for name in own if name in self._layout.wrappers] or list(own)
        for name in lists if depth < MAX_NESTING else ():
            if holds_records(own[name]):
                outer = {other: value for other, value in record.items() if other not in (name, "id")}
                key = record.get("id") if row.key is None else row.key
                items = _exchanges(own[name], self._layout.text == "caption") or own[name]
                inner = [replace(row, values=item, key=key, shares_key=True) for item in items]
                if any(opened := [self.opened(one, outer, depth + 1) for one in inner]):
                    return [found for one, some in zip(inner, opened, strict=True) for found in some or [one]]
        return []


def holds_records(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(item, dict) for item in value) and "bytes" not in value[0]


def _merged(record: dict[str, Any]) -> dict[str, Any]:
    """With the fields of the objects inside it, as under `data` or `row`, among its own."""
    inner = {name: value for name, value in record.items() if isinstance(value, dict) and "bytes" not in value}
    fields = {str(name): value for item in inner.values() for name, value in item.items()}
    return fields | {name: value for name, value in record.items() if name not in inner}


def _exchanges(turns: list[Any], as_captions: bool) -> list[dict[str, Any]]:
    """A conversation's questions and answers, as instruction data such as LLaVA's has them."""
    exchanges: list[dict[str, Any]] = []
    for turn in turns:
        speaker, text = turn.get("from", turn.get("role")), turn.get("value", turn.get("content"))
        if holds_records(text):
            text = " ".join(str(part.get("text") or "") for part in text)
        if speaker in _ASKERS and isinstance(text, str):
            exchanges.append({"question": text.replace("<image>", "").strip()})
        elif speaker in _ANSWERERS and exchanges:
            exchanges[-1]["caption" if as_captions else "answer"] = text
    return exchanges
