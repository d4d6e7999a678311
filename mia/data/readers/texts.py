"""The captions or answers of rows, with a warning for what would spoil a score unseen."""

from collections.abc import Sequence

from mia.data.readers.ids import split_named
from mia.data.readers.rows import Row
from mia.errors import a_few, log
from mia.text.markers import markers_in, without_markers


def texts_of(rows: Sequence[Row], role: str) -> list[list[str]]:
    """Each row's texts. A test split may have none."""
    texts = [row.texts(role) for row in rows]
    empty = [row for row, own in zip(rows, texts, strict=True) if not any(map(str.strip, own))]
    if empty := [row for row in empty if role in row.values and split_named(str(row.values.get("split"))) != "test"]:
        more = f", as it is in {len(empty) - 1:,} more records" if len(empty) > 1 else ""
        log.warning("%s: the %s is empty%s", empty[0].place, role, more)
    if markers := markers_in(text for own in texts for text in own):
        first = next(row for row, own in zip(rows, texts, strict=True) if markers_in(own))
        log.warning(
            "%s: the markers %s are not words, and are taken out of each %s", first.source, a_few(markers), role
        )
        return [list(map(without_markers, own)) for own in texts]
    return texts
