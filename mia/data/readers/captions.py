"""Reference captions: COCO's and Karpathy's JSON, Flickr8k's token file, tables, and a file beside each photo."""

from collections import Counter

from mia.data.readers.columns import PHOTO, Columns, Layout
from mia.data.readers.entries import Entries, Entry, adopt_plain_ids
from mia.data.readers.rows import Row
from mia.data.readers.sources import Sources
from mia.data.readers.tables import Reader
from mia.data.readers.texts import texts_of

_FURTHER_PHOTOS = "photos after the first of a record, which alone gets its text"
_OF_SEVERAL = "records of several photos whose texts may be about any of them"
_CAPTIONS = Layout("captions", (PHOTO, ("caption",)), ("split", "rejected"), text="caption", lists_photos=True)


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
