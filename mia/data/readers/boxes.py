"""Labelled objects, from COCO's instance annotations."""

import contextlib
import io
import reprlib
import sys
from dataclasses import dataclass
from typing import Any

from mia.data.readers.documents import Document
from mia.data.readers.ids import id_key
from mia.data.readers.rows import Entry, Row
from mia.data.readers.sources import Sources, open_sources
from mia.data.records import TrueBox
from mia.errors import InputError

_SECTIONS = {
    "images": ("image", ("id", "width", "height")),
    "categories": ("category", ("id", "name")),
    "annotations": ("annotation", ("image_id", "category_id", "bbox")),
}


@dataclass(frozen=True)
class Boxes:
    """`boxes` holds the objects of each of `photos`; a photo may have none."""

    photos: list[Entry]
    boxes: list[tuple[TrueBox, ...]]
    label_names: list[str]


def read_boxes(sources: Sources) -> Boxes:
    """Crowds count as objects. Boxes become fractions of the size that the file gives, cut to the photo's edges."""
    photos: dict[str, Entry] = {}
    boxes = []
    label_names: dict[str | None, None] = {}
    for document in (document for source in open_sources(sources) for document in source.documents):
        coco = _indexed(document)
        labels = {key: category["row"].text("name") for key, category in coco.cats.items()}
        label_names |= dict.fromkeys(labels.values())
        for key, image in coco.imgs.items():
            row = image["row"]
            if key in photos:
                raise row.error(f"image {row.id('id')!r} is also in an earlier file")
            size = _numbers(row, "width and height", [row.values["width"], row.values["height"]], 2)
            if min(size) <= 0:
                raise row.error(f"the width and height must be above 0, not {size}")
            photos[key] = Entry(row.id("id"), row.text("file_name"))
            objects = coco.imgToAnns[key]
            boxes.append(tuple(TrueBox(labels[one["category_id"]], _corners(one["row"], *size)) for one in objects))
    return Boxes(list(photos.values()), boxes, [name for name in label_names if name])


def _indexed(document: Document) -> Any:
    """pycocotools' index of the file. It checks nothing and tells 42 from "42", so it is given checked keys."""
    from pycocotools.coco import COCO

    images, categories, annotations = (_section(document, name) for name in _SECTIONS)
    coco = COCO()
    coco.dataset = {"images": _with_keys(images), "categories": _with_keys(categories), "annotations": []}
    known = {name: {item["id"] for item in coco.dataset[name]} for name in ("images", "categories")}
    for row in annotations:
        annotation = {"id": row.number, "row": row}
        for field, section in ("image_id", "images"), ("category_id", "categories"):
            annotation[field] = _key(row, field)
            if annotation[field] not in known[section]:
                raise row.error(f"the {field} {row.id(field)!r} is not among the file's {section}")
        coco.dataset["annotations"].append(annotation)
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def _section(document: Document, name: str) -> list[Row]:
    records = document.member(name)
    if not isinstance(records, list):
        raise InputError(f"{document.path}: expected COCO instance annotations, but there is no list of {name!r}")
    unit, fields = _SECTIONS[name]
    rows = [Row(document.place, unit, number, record) for number, record in enumerate(records, 1)]
    for row in rows:
        for field in fields:
            if not isinstance(row.values, dict) or row.values.get(field) in (None, ""):
                raise row.error(f"it has no {field!r}")
    return rows


def _key(row: Row, field: str) -> str:
    if (value := row.id(field)) is None:
        raise row.error(f"it has no {field!r}")
    return id_key(value)


def _with_keys(rows: list[Row]) -> list[dict[str, Any]]:
    first: dict[str, Row] = {}
    for row in rows:
        if (earlier := first.setdefault(_key(row, "id"), row)) is not row:
            raise row.error(f"the id {row.id('id')!r} is also that of {earlier.unit} {earlier.number}")
    return [{"id": key, "row": row} for key, row in first.items()]


def _numbers(row: Row, what: str, values: Any, count: int) -> list[float]:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        numbers = [float(value) for value in values if not isinstance(value, bool)]
        if isinstance(values, list) and len(numbers) == count and all(abs(n) <= sys.float_info.max for n in numbers):
            return numbers
    raise row.error(f"the {what} must be {count} numbers, not {reprlib.repr(values)}")


def _corners(row: Row, photo_width: float, photo_height: float) -> tuple[float, float, float, float]:
    x, y, width, height = box = _numbers(row, "bbox", row.values["bbox"], 4)
    if width < 0 or height < 0 or x > photo_width or y > photo_height or x + width < 0 or y + height < 0:
        raise row.error(f"the bbox {box} is not x, y, width, height in a photo of {photo_width:g} x {photo_height:g}")
    return (
        max(x / photo_width, 0.0),
        max(y / photo_height, 0.0),
        min((x + width) / photo_width, 1.0),
        min((y + height) / photo_height, 1.0),
    )
