"""Splitting CSV and its relatives into cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mia.data.readers.documents import Document
from mia.data.readers.ids import PHOTO_SUFFIX
from mia.errors import InputError

DELIMITERS = "\t,;|"
MAX_TITLE_LINES = 30

Cells = tuple[int, list[str]]


def opening_lines(document: Document) -> Iterator[tuple[str, Cells]]:
    """Each line that could be the header, split by each delimiter in turn."""
    for number, line in islice(enumerate(io.StringIO(document.text), 1), MAX_TITLE_LINES + 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            yield delimiter, (number, [cell.strip() for cell in cells])


def split_cells(document: Document, delimiter: str, first_line: int) -> list[Cells]:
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
        raise InputError(f"{document.path}, line {number}: {cause}") from error
    return rows
