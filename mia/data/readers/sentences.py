"""Captions without photos, to learn language from."""

import re

from mia.data.readers.captions import entries_of
from mia.data.readers.columns import PHOTO, Layout
from mia.data.readers.delimited import opening_lines
from mia.data.readers.documents import Document
from mia.data.readers.ids import PHOTO_SUFFIX
from mia.data.readers.rows import Row
from mia.data.readers.sources import open_sources
from mia.data.readers.tables import Reader
from mia.data.readers.texts import texts_of
from mia.data.records import Id
from mia.files import StrPath

_OF_PHOTOS = Layout("captions", (PHOTO, ("caption",)), ("rejected",), text="caption", option=None)
_ALONE = Layout("captions", (("caption",),), (*PHOTO, "rejected"), text="caption", option=None)
_NAME_FIRST = re.compile(rf"\s*(\S+{PHOTO_SUFFIX}(#[0-9]+)?[\t,;|]|[^\s0-9]*[0-9]\S*\t)", re.IGNORECASE)


def read_text_groups(path: StrPath) -> list[tuple[Id | None, list[str]]]:
    """The captions of each photo under its id, or of each record or line under None if the file names no photos."""
    [source] = open_sources(path)
    document = source.documents[0]
    layout = _layout(document)
    if layout:
        rows = Reader({"split": ""}).rows([source], layout)
        if all(row.values.keys() & PHOTO for row in rows):
            return [(entry.id, list(entry.captions)) for entry in entries_of(rows)]
    elif document.value is not None:
        rows = [Row(document.place, "record", at, {"caption": item}) for at, item in enumerate(document.value, 1)]
    else:
        rows = [Row(document.place, "line", number, {"caption": line}) for number, line in document.lines()]
    return [(None, [text.strip() for text in texts]) for texts in texts_of(rows, "caption")]


def _layout(document: Document) -> Layout | None:
    """None for bare texts: a list of them, or one on each line."""
    if isinstance(document.value, list):
        return _ALONE if any(isinstance(item, dict) for item in document.value) else None
    if document.value is not None:
        return _ALONE
    headers = [(number, _ALONE.find(cells, {}, document.place)) for _, (number, cells) in opening_lines(document)]
    if (
        document.is_named_texts
        or _NAME_FIRST.match(document.text)
        or any(not _OF_PHOTOS.lacking(found) for _, found in headers)
    ):
        return _OF_PHOTOS
    return _ALONE if any(number == 1 and "caption" in found for number, found in headers) else None
