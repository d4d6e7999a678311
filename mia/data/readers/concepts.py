"""Concepts that were predicted elsewhere, and lists of words to look for."""

import contextlib
import math
import re
import reprlib
from typing import Any

from mia.data.readers.columns import PHOTO, Columns, Layout, plain
from mia.data.readers.delimited import opening_lines
from mia.data.readers.documents import Document, parse_json_line
from mia.data.readers.entries import adopt_plain_ids, photo_of
from mia.data.readers.ids import id_key, is_photo_name
from mia.data.readers.rows import Row, restore_numbers, unpack_list
from mia.data.readers.sources import Source, open_document
from mia.data.readers.tables import Reader
from mia.data.records import Id
from mia.errors import InputError
from mia.files import StrPath

_TABLE = Layout("photos with their concepts", (PHOTO, ("concept",)), ("score",), text="concept")
_TAG_LINE = re.compile(r'([^\t]+)\t+ *((?:" *)?\[.*)')
_TAGS_ALONE = re.compile(r'"?\[[{"]')
_WORD_KEYS = ("class", "word", "tag", "label", "name", "concept")
_SCORE_KEYS = ("conf", "score", "confidence", "probability", "prob")
_WORD_HEADERS = {"word", "words", "concept", "concepts", "tags", "labels"}

_Tag = tuple[str, float | None]


def read_concepts(path: StrPath, columns: Columns | None = None) -> dict[Id, list[str]]:
    """Each photo's concepts in lower case, once each: by falling score, or in the file's order if it has no scores."""
    return {name: list(scored) for name, scored in read_scored_concepts(path, columns).items()}


def read_scored_concepts(path: StrPath, columns: Columns | None = None) -> dict[Id, dict[str, float]]:
    """The same, each with its best score, or NaN where the file gives none."""
    photos: dict[str, tuple[Id, Row, list[_Tag]]] = {}
    for row in _rows(open_document(path), columns):
        name = photo_of(row)[0]
        _, first, tags = photos.setdefault(id_key(name), (name, row, []))
        if first is not row and isinstance(row.values["concept"], list | dict):
            raise row.error(f"photo {name!r} already has concepts, at {first.unit} {first.number}")
        tags += _tags(row)
    return {name: _ranked(tags, row) for name, row, tags in photos.values()}


def is_word_list(path: StrPath) -> bool:
    """Whether the file is for `read_word_list` and not for `read_concepts`."""
    return _is_word_list(open_document(path))


def read_word_list(path: StrPath) -> list[str]:
    """A word or phrase a line, in lower case, once each. What follows a comma, a semicolon or a tab is ignored."""
    document = open_document(path)
    if not _is_word_list(document):
        raise InputError(f"{path}: expected a word on each line, or a JSON list of words")
    words = document.value
    if words is None:
        lines = [line for _, line in document.lines() if not line.startswith("#")]
        words = [re.split(r"[\t,;]", line)[0].strip(' "') for line in lines]
        if len(lines) == 1:
            words = [word.strip(' "') for word in re.split(r"[\t,;]", lines[0])]
        elif words and plain(words[0]) in _WORD_HEADERS:
            words = words[1:]
    if not (words := list(dict.fromkeys(filter(None, map(_clean, words))))):
        raise InputError(f"{path}: the file holds no words")
    return words


def _is_word_list(document: Document) -> bool:
    if document.value is not None:
        return isinstance(document.value, list) and all(isinstance(item, str) for item in document.value)
    firsts = [re.split(r"[\t,;]", line)[0] for _, line in document.lines()]
    for _, (_, cells) in opening_lines(document):
        if len(cells) > 1 and (is_photo_name(cells[0]) or cells[1].startswith("[")):
            return False
        # "photo" is also a word: among others on a file's only line, or beside its count.
        may_be_header = len(cells) > 1 and len(firsts) > 1 and not any(map(str.isdigit, cells))
        if may_be_header and {"image_id", "file_name"} & _TABLE.find(cells, {}, document.place).keys():
            return False
        if not _TABLE.lacking(_TABLE.find(cells, {}, str(document.path))):
            return False
    return 2 * sum(first.isdigit() for first in firsts) <= len(firsts)


def _rows(document: Document, columns: Columns | None) -> list[Row]:
    if any(_TAG_LINE.fullmatch(line) and line.count("\t", 0, line.index("[")) == 1 for _, line in document.lines()):
        return _tag_lines(document)
    rows = Reader(columns).rows([Source(document.path, [document])], _TABLE)
    adopt_plain_ids(rows)
    return rows


def _tag_lines(document: Document) -> list[Row]:
    """From lines of an id, a tab and a JSON list, with perhaps a title and a header above them."""
    rows: list[Row] = []
    for number, line in document.lines():
        row = Row(document.place, "line", number, {})
        if match := _TAG_LINE.fullmatch(line):
            name, cell = match.groups()
            cell = cell[1:-1].replace('""', '"').strip() if cell.startswith('"') else cell
            tags = parse_json_line(cell, row.place) if cell[:3] == '[{"' else unpack_list(cell, row)
            tags = parse_json_line(cell, row.place) if tags is cell else tags
            row.values = {"image_id": name.strip(' "'), "concept": tags}
            rows.append(row)
        elif rows or _TAGS_ALONE.match(line) or (line[0].isdigit() and "\t" in line):
            raise row.error(f"expected an id, a tab and a JSON list of tags, not {reprlib.repr(line)}")
    restore_numbers(rows)
    return rows


def _tags(row: Row) -> list[_Tag]:
    value, score = row.values["concept"], row.values.get("score")
    if value is None or isinstance(value, str):
        items = [(value or "", score)] if score not in (None, "") else re.split(r"[,;|]", value or "")
    elif isinstance(value, dict):
        items = list(value.items())
    elif isinstance(value, list):
        scores = unpack_list(score, row)
        if isinstance(scores, str) and scores.startswith("["):
            scores = parse_json_line(scores, row.place)
        if isinstance(scores, list) and len(scores) != len(value):
            raise row.error(f"there are {len(value)} concepts and {len(scores)} scores")
        items = list(zip(value, scores, strict=True)) if isinstance(scores, list) else value
    else:
        raise row.error(f"expected a list of concepts, not {reprlib.repr(value)}")
    return [tag for item in items if (tag := _tag(item, row))[0]]


def _tag(item: Any, row: Row) -> _Tag:
    word, score = item, None
    if isinstance(item, dict):
        fields = {plain(str(key)): value for key, value in item.items()}
        word, score = (next((fields[key] for key in keys if key in fields), None) for keys in (_WORD_KEYS, _SCORE_KEYS))
    elif isinstance(item, list | tuple) and len(item) == 2:
        word, score = item
    if not isinstance(word, str):
        raise row.error(f"a concept is a word, or a word with its score, not {reprlib.repr(item)}")
    if score is None:
        return _clean(word), None
    with contextlib.suppress(ValueError, OverflowError):
        if math.isfinite(number := float(str(score).replace(",", "."))):
            return _clean(word), number
    raise row.error(f"the score of {word!r} must be a number, not {reprlib.repr(score)}")


def _ranked(tags: list[_Tag], row: Row) -> dict[str, float]:
    if len({score is None for _, score in tags}) > 1:
        raise row.error("some of this photo's concepts have a score and some have none")
    ranked: dict[str, float] = {}
    for word, score in sorted(tags, key=lambda tag: -(tag[1] or 0)):
        ranked.setdefault(word, math.nan if score is None else score)
    return ranked


def _clean(word: str) -> str:
    return " ".join(word.lower().split())
