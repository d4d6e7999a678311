"""Records from CSV and its relatives."""

import csv
import io
import re
import reprlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from mia.data.readers.columns import PREDICTION_OPTION, Columns, Found, Layout
from mia.data.readers.documents import Document
from mia.data.readers.ids import PHOTO_SUFFIX
from mia.data.readers.rows import Row
from mia.errors import InputError, a_few, log

DELIMITERS = "\t,;|"
MAX_TITLE_LINES = 30

# Flickr8k's token file numbers each photo's captions after a #.
_NAMES_A_PHOTO = re.compile(rf"[^\t]+{PHOTO_SUFFIX}(#[0-9]+)?|[^\s#]+#[0-9]+", re.IGNORECASE)
_ID, _ANY_ID = re.compile(r"[\w/.-]*[0-9][\w/.-]*"), re.compile(".+")
_SPREADSHEET_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!"}

Cells = tuple[int, list[str]]


class NoHeaderError(InputError):
    """The text holds no table of the kind that was asked for."""


def delimited_records(document: Document, layout: Layout, columns: Columns) -> Iterator[Row]:
    """The rows under the first line that names the layout's columns, or else a name and a value on each line."""
    if layout.text and document.is_named_texts:
        return _named_texts(document, layout)
    nearest: tuple[list[str], Found] = ([], {})
    for delimiter, (number, cells) in opening_lines(document):
        header = _distinct(cells)
        found = layout.find(header, columns, f"{document.place}, line {number}")
        if not layout.lacking(found):
            return _under_header(document, delimiter, number, found)
        is_row = len(cells) > 1 and (
            _NAMES_A_PHOTO.fullmatch(cells[0][:1000]) or (delimiter == "\t" and cells[1][:1] == "[")
        )
        if layout.text and not nearest[1] and is_row:
            return _without_header(
                document, delimiter, number, layout, _ANY_ID if delimiter == "\t" else _NAMES_A_PHOTO
            )
        if (len(found), len(cells) > 1) > (len(nearest[1]), len(nearest[0]) > 1) or not nearest[0]:
            nearest = (header, found)
    # As `mia ask` prints answers. With commas, only predictions may go without a header: other ids may count rows.
    for delimiter, (number, cells) in opening_lines(document) if layout.text else ():
        if _distinct(cells) == nearest[0] and any(cells[1:]) and not _ID.fullmatch(cells[0][:1000]):
            break  # a header, with a name that we do not know
        if cells[1:] and _ID.fullmatch(cells[0][:1000]) and (delimiter == "\t" or layout.option == PREDICTION_OPTION):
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
    for used, (number, cells) in opening_lines(document):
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
        if number < first_line or not key.fullmatch(cells[0][:1000]) or len(cells) < 2 or any(cells[2:]):
            expected = f"without a header, a row is an id or a photo's file name and its {layout.text}"
            raise row.error(f"{expected}, not {reprlib.repr(cells)}")
        row.key, row.shares_key, row.values = re.sub("#[0-9]+$", "", cells[0]), True, {"value": cells[1]}
        yield row


def opening_lines(document: Document) -> Iterator[tuple[str, Cells]]:
    """Each line that could be the header, split by each delimiter in turn."""
    for number, line in islice(enumerate(io.StringIO(document.text), 1), MAX_TITLE_LINES + 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            yield delimiter, (number, [cell.strip() for cell in cells])


def _cells(document: Document, delimiter: str, first_line: int) -> list[Cells]:
    """The rows from `first_line` on that hold something, each with the number of the line that it starts on."""
    try:
        return _split(document, delimiter, first_line, quoted=True)
    except InputError:
        # Files with tabs or bars are mostly written without quoting, so a caption may begin with a quotation mark.
        if delimiter in ",;":
            raise
        return _split(document, delimiter, first_line, quoted=False)


def _split(document: Document, delimiter: str, first_line: int, *, quoted: bool) -> list[Cells]:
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
        cause = 'a quotation mark is out of place; enclose the cell in quotation marks and write those inside it as ""'
        if "field limit" in str(error):
            cause = f"a cell may hold at most {csv.field_size_limit():,} characters; is a quotation mark left open?"
        raise InputError(f"{document.place}, line {number}: {cause}") from error
    return rows
