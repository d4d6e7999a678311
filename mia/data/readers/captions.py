"""Captions: those of photos, to train on or score against, and those without photos, to learn language from."""

import re
from collections import Counter

from mia.data.readers.columns import PHOTO, Columns, Layout
from mia.data.readers.delimited import opening_lines
from mia.data.readers.documents import Document
from mia.data.readers.ids import PHOTO_SUFFIX
from mia.data.readers.rows import Entries, Entry, Row, adopt_plain_ids, texts_of
from mia.data.readers.sources import Sources, open_sources
from mia.data.readers.tables import Reader
from mia.data.records import Id
from mia.files import StrPath

_FURTHER_PHOTOS = "photos after the first of a record, which alone gets its text"
_OF_SEVERAL = "records of several photos whose texts may be about any of them"
_CAPTIONS = Layout("captions", (PHOTO, ("caption",)), ("split", "rejected"), text="caption", lists_photos=True)

_OF_PHOTOS = Layout("captions", (PHOTO, ("caption",)), ("rejected",), text="caption", option=None)
_ALONE = Layout("captions", (("caption",),), (*PHOTO, "rejected"), text="caption", option=None)
_NAME_FIRST = re.compile(rf"\s*(\S+{PHOTO_SUFFIX}(#[0-9]+)?[\t,;|]|[^\s0-9]*[0-9]\S*\t)", re.IGNORECASE)


def read_captions(sources: Sources, columns: Columns | Reader | None = None, *, to_score: bool = False) -> list[Entry]:
    """The photos of one or several sources, in the order of their first mention. Empty captions are kept.

    A record's first photo gets its text. Unless they are only `to_score` against, texts that may be another photo's
    are left out.
    """
    reader = Reader.of(columns)
    rows = reader.rows(sources, _CAPTIONS)
    of_several = [row for row in rows if "further_photos" in row.values]
    texts = Counter(row.place for row in of_several for _ in row.texts("caption"))
    unsure = (
        set() if to_score else {row.place for row in of_several if texts[row.place] > 1 or "is_reply" in row.values}
    )
    for row in of_several:
        if row.place not in unsure:
            further = [f"{row.place}: {name}" for name in row.values["further_photos"]]
            reader.readings[0].left_out[_FURTHER_PHOTOS] += further
    if unsure:
        reader.leave_out(_OF_SEVERAL, [row for row in of_several if row.place in unsure], among=rows)
    return entries_of([row for row in rows if "further_photos" not in row.values or row.place not in unsure])


def entries_of(rows: list[Row]) -> list[Entry]:
    adopt_plain_ids(rows)
    entries = Entries()
    for row, captions in zip(rows, texts_of(rows, "caption"), strict=True):
        entries.captions[entries.add(row)] += map(str.strip, captions)
    return entries.finished()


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
