"""What photos show: concepts that were predicted elsewhere, lists of words to look for, and COCO's labelled boxes."""

import contextlib
import io
import math
import re
import reprlib
from typing import Any, NamedTuple

from mia.data.readers.columns import PHOTO, Layout, plain
from mia.data.readers.documents import Document
from mia.data.readers.ids import Entry, id_key, is_photo_name
from mia.data.readers.rows import Row, adopt_plain_ids, unpack_list
from mia.data.readers.shapes import opening_lines
from mia.data.readers.sources import Sources, open_sources
from mia.data.readers.tables import Reader
from mia.data.records import Id, TrueBox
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
        name = row.photo.id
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
    for _, _, cells in opening_lines(document):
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


_SECTIONS = {
    "images": ("image", ("id", "width", "height")),
    "categories": ("category", ("id", "name")),
    "annotations": ("annotation", ("image_id", "category_id", "bbox")),
}


class Boxes(NamedTuple):
    """`boxes` holds the objects of each of `photos`; a photo may have none."""

    photos: list[Entry]
    boxes: list[tuple[TrueBox, ...]]


def read_boxes(sources: Sources) -> Boxes:
    """From COCO's instances, crowds included. Boxes become fractions of the file's size, cut to the photo's edges."""
    from pycocotools.coco import COCO

    photos: dict[str, Entry] = {}
    boxes = []
    for document in (document for source in open_sources(sources) for document in source.documents):
        coco = COCO()
        coco.dataset = _checked(document)
        with contextlib.redirect_stdout(io.StringIO()):
            coco.createIndex()
        labels = {key: category["row"].text("name") for key, category in coco.cats.items()}
        for key, image in coco.imgs.items():
            row = image["row"]
            if key in photos:
                raise row.error(f"image {row.id('id')!r} is also in an earlier file")
            if min(size := _numbers(row, "width and height", [row.values["width"], row.values["height"]], 2)) <= 0:
                raise row.error(f"the width and height must be above 0, not {size}")
            photos[key] = Entry(row.id("id"), row.text("file_name"))
            objects = coco.imgToAnns[key]
            boxes.append(tuple(TrueBox(labels[one["category_id"]], _corners(one["row"], *size)) for one in objects))
    return Boxes(list(photos.values()), boxes)


def _checked(document: Document) -> dict[str, list[dict[str, Any]]]:
    """pycocotools checks nothing and tells 42 from "42", so it is given checked keys, each with its row."""
    sections: dict[str, dict[str, dict[str, Any]]] = {}
    for name, (unit, fields) in _SECTIONS.items():
        if not isinstance(records := document.member(name), list):
            raise InputError(f"{document.path}: expected COCO instance annotations, but there is no list of {name!r}")
        sections[name] = {}
        for number, record in enumerate(records, 1):
            row = Row(document.place, unit, number, record if isinstance(record, dict) else {})
            if lacking := [field for field in fields if row.values.get(field) in (None, "")]:
                raise row.error(f"it has no {lacking[0]!r}")
            keys = {"id": str(number)} | {field: str(row.id(field)) for field in fields if field.endswith("id")}
            for field, section in (("image_id", "images"), ("category_id", "categories")):
                if field in keys and keys[field] not in sections[section]:
                    raise row.error(f"the {field} {row.id(field)!r} is not among the file's {section}")
            if (first := sections[name].setdefault(keys["id"], keys | {"row": row})["row"]) is not row:
                raise row.error(f"the id {row.id('id')!r} is also that of {unit} {first.number}")
    return {name: list(records.values()) for name, records in sections.items()}


def _numbers(row: Row, what: str, values: Any, count: int) -> list[float]:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        numbers = [float(value) for value in values if not isinstance(value, bool)]
        if isinstance(values, list) and len(numbers) == count and all(map(math.isfinite, numbers)):
            return numbers
    raise row.error(f"the {what} must be {count} numbers, not {reprlib.repr(values)}")


def _corners(row: Row, photo_width: float, photo_height: float) -> tuple[float, float, float, float]:
    x, y, width, height = box = _numbers(row, "bbox", row.values["bbox"], 4)
    if width < 0 or height < 0 or x > photo_width or y > photo_height or x + width < 0 or y + height < 0:
        raise row.error(f"the bbox {box} is not x, y, width, height in a photo of {photo_width:g} x {photo_height:g}")
    right, bottom = min(x + width, photo_width), min(y + height, photo_height)
    return max(x, 0) / photo_width, max(y, 0) / photo_height, right / photo_width, bottom / photo_height
