"""Concepts that were predicted elsewhere, and lists of words to look for."""

import contextlib
import math
import re
import reprlib
from typing import Any

from mia.data.readers.columns import PHOTO, Layout, plain
from mia.data.readers.delimited import opening_lines
from mia.data.readers.documents import Document
from mia.data.readers.ids import id_key, is_photo_name
from mia.data.readers.rows import Row, adopt_plain_ids, photo_of, unpack_list
from mia.data.readers.sources import open_sources
from mia.data.readers.tables import Reader
from mia.data.records import Id
from mia.errors import InputError
from mia.files import StrPath

_TABLE = Layout("photos with their concepts", (PHOTO, ("concept",)), ("score",), text="concept", option=None)
_WORD_KEYS = ("class", "word", "tag", "label", "name", "concept")
_SCORE_KEYS = ("conf", "score", "confidence", "probability", "prob")
_WORD_HEADERS = {"word", "words", "concept", "concepts", "tags", "labels"}

_Tag = tuple[str, float | None]


def read_scored_concepts(path: StrPath) -> dict[Id, dict[str, float]]:
    """Each photo's concepts in lower case, once each, by falling score; or in the file's order, with NaN for scores."""
    rows = Reader().rows(path, _TABLE)
    adopt_plain_ids(rows)
    photos: dict[str, tuple[Id, Row, list[_Tag]]] = {}
    for row in rows:
        name = photo_of(row)[0]
        _, first, tags = photos.setdefault(id_key(name), (name, row, []))
        if first is not row and isinstance(row.values["concept"], list | dict):
            raise row.error(f"photo {name!r} already has concepts, at {first.unit} {first.number}")
        tags += _tags(row)
    return {name: _ranked(tags, row) for name, row, tags in photos.values()}


def is_word_list(path: StrPath) -> bool:
    """Whether the file is for `read_word_list` and not for `read_scored_concepts`."""
    return _is_word_list(open_sources(path)[0].documents[0])


def read_word_list(path: StrPath) -> list[str]:
    """A word or phrase a line, in lower case, once each. What follows a comma, a semicolon or a tab is ignored."""
    document, *others = open_sources(path)[0].documents
    if others or not _is_word_list(document):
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


def _tags(row: Row) -> list[_Tag]:
    value, score = row.values["concept"], row.values.get("score")
    if value is None or (isinstance(value, str) and not value.startswith(("[{", '["', "['"))):
        items = [(value or "", score)] if score not in (None, "") else re.split(r"[,;|]", value or "")
    elif isinstance(value, dict):
        items = list(value.items())
    elif isinstance(value, list):
        scores = unpack_list(score, row)
        if isinstance(scores, str) and scores.startswith("["):  # a list of one
            scores = [scores.strip("[]")]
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
