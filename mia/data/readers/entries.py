"""The photos that a file speaks of, gathered from its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mia.data.readers.ids import id_key
from mia.data.readers.rows import Row
from mia.data.records import Id

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "testdev", "teststd"], "test"),
}


@dataclass(frozen=True, slots=True)
class Entry:
    """A photo as a file describes it. Where the file gives no id, `id` is the file name."""

    id: Id
    file_name: str | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()


def split_named(name: str) -> str | None:
    """`Validation`, `dev` and `val2014` are all `val`."""
    return _SPLIT_NAMES.get(re.sub(r"[^a-z]", "", name.lower()))


def split_of(row: Row) -> str | None:
    name = row.text("split")
    if name and not split_named(name):
        raise row.error(f"the split is {name!r}, not train, val or test; to ignore the column, add --column split=")
    return split_named(name) if name else None


def photo_of(row: Row) -> tuple[Id, str | None]:
    """A row's photo: its id, and its file name if the row has one."""
    image_id, name = row.id("image_id"), row.id("file_name")
    file_name = name.replace("\\", "/") if isinstance(name, str) else None
    if image_id is None:
        image_id = file_name or name
    if image_id is None:
        raise row.error("the row names no photo")
    return image_id, file_name


def adopt_plain_ids(rows: Sequence[Row]) -> None:
    """A column called just `id` may number the rows. It is the photos' id if it and the file names pair one to one."""
    plain = [row for row in rows if "id" in row.values and "image_id" not in row.values]
    pairs = {(str(row.id("id")), row.id("file_name")) for row in plain if "file_name" in row.values}
    if len(pairs) == len({number for number, _ in pairs}) == len({name for _, name in pairs}):
        for row in plain:
            row.values["image_id"] = row.values["id"]


class Entries:
    """Collects photos in the order of their first mention, refusing rows that contradict each other."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._ids: list[Id] = []
        self._file_names: list[str | None] = []
        self._splits: list[str | None] = []
        self.captions: list[list[str]] = []

    def __contains__(self, image_id: Id) -> bool:
        return id_key(image_id) in self._positions

    def add(self, row: Row) -> int:
        """The position of the row's photo."""
        image_id, file_name = photo_of(row)
        position = self._positions.setdefault(id_key(image_id), len(self._ids))
        if position == len(self._ids):
            self._ids.append(image_id)
            self._file_names.append(None)
            self._splits.append(None)
            self.captions.append([])
        for what, known, value in ("file", self._file_names, file_name), ("split", self._splits, split_of(row)):
            if value and known[position] not in (None, value):
                raise row.error(f"photo {image_id!r} has the {what} {value!r} here, but {known[position]!r} earlier")
            known[position] = value or known[position]
        return position

    def finished(self) -> list[Entry]:
        return list(map(Entry, self._ids, self._file_names, self._splits, map(tuple, self.captions)))
