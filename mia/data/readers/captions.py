"""Reference captions: COCO's and Karpathy's JSON, Flickr8k's token file, tables, and a file beside each photo."""

from mia.data.readers.columns import PHOTO, Columns, Layout
from mia.data.readers.entries import Entries, Entry, adopt_plain_ids
from mia.data.readers.rows import Row
from mia.data.readers.sources import Sources
from mia.data.readers.tables import Reader
from mia.data.readers.texts import texts_of

_CAPTIONS = Layout("captions", (PHOTO, ("caption",)), ("split", "rejected"), text="caption", lists_photos=True)


def read_captions(sources: Sources, columns: Columns | Reader | None = None) -> list[Entry]:
    """The photos of one or several sources, in the order of their first mention. Empty captions are kept."""
    return entries_of(Reader.of(columns).rows(sources, _CAPTIONS))


def entries_of(rows: list[Row]) -> list[Entry]:
    adopt_plain_ids(rows)
    entries = Entries()
    for row, captions in zip(rows, texts_of(rows, "caption"), strict=True):
        entries.captions[entries.add(row)] += map(str.strip, captions)
    return entries.finished()
