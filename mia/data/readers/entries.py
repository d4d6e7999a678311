"""The photos that a file speaks of, gathered from its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from mia.data.readers.ids import PhotoIndex, id_key, split_named
from mia.data.readers.rows import Row
from mia.data.records import Id
from mia.errors import InputError


@dataclass(frozen=True, slots=True)
class Entry:
    """A photo as a file describes it. Where the file gives no id, `id` is the file name.

    A `guessed_id` comes from a column called just `id`. `other_names` are unread fields, with their values, that may
    name the photo: those that look like a photo's name or, beside a guessed id, all. `split` is the first that it
    was given, and `two_splits` says where it was given another. `number` is a second id beside a file name, such as
    Karpathy's `imgid`.
    """

    id: Id
    file_name: str | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()
    guessed_id: bool = field(default=False, compare=False)
    other_names: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    two_splits: str | None = field(default=None, compare=False)
    number: str | None = field(default=None, compare=False)


def split_of(row: Row, advice: str = "; to ignore the column, add --column split=") -> str | None:
    name = row.values.get("split")
    if name is None or not str(name).strip():
        return None
    if not (split := split_named(name) if isinstance(name, str) else None):
        raise row.error(f"the split is {name!r}, not train, val or test{advice}")
    return split


def names_photo(row: Row) -> bool:
    return row.id("image_id") is not None or row.id("file_name") is not None


def photo_of(row: Row) -> tuple[Id, str | None]:
    """A row's photo: its id, and its file name if the row has one."""
    image_id, name = row.id("image_id"), row.id("file_name")
    file_name = name.replace("\\", "/") if isinstance(name, str) else None
    if image_id is None:
        image_id = file_name or name
    if image_id is None:
        raise row.error("the row names no photo")
    return image_id, file_name


def entry_of(row: Row, split: str | None = None) -> Entry:
    values = row.values
    number = None if values.get("number") in (None, "") else str(values["number"])
    return Entry(*photo_of(row), split, (), "guessed_id" in values, values.get("other_names", ()), number=number)


def adopt_plain_ids(rows: Sequence[Row]) -> None:
    """A column called just `id` may number the rows. It is the photos' id if it and the file names pair one to one."""
    plain = [row for row in rows if "id" in row.values and "image_id" not in row.values]
    pairs = {(str(row.id("id")), row.id("file_name")) for row in plain if "file_name" in row.values}
    one_to_one = len(pairs) == len({number for number, _ in pairs}) == len({name for _, name in pairs})
    # A number in the column of file names is the photo's own id.
    adopt = one_to_one and all(isinstance(name, str) for _, name in pairs)
    for row in plain:
        if adopt or "file_name" not in row.values:
            row.values |= {"image_id": row.values["id"], "guessed_id": True}


def check_guessed_ids(entries: Sequence[Entry], index: PhotoIndex, option: str) -> None:
    """Refuse a plain `id` if another column, too, gives each record a photo of its own, and not the same one."""
    guessed = [entry for entry in entries if entry.guessed_id and entry.other_names]

    def photos(names: Iterable[Id]) -> list[int | None]:
        return [row if (row := index.find_id(name)) is not None else index.find_only_file(name) for name in names]

    for column, _ in guessed[0].other_names if len(guessed) > 1 else ():
        rivals = photos(dict(entry.other_names).get(column, "") for entry in guessed)
        if len(set(rivals) - {None}) == len(guessed) and rivals != photos(entry.id for entry in guessed):
            raise InputError(f"the photo could be in any of 'id', {column!r}; choose with {option} image_id=NAME")


class Entries:
    """Collects photos in the order of their first mention, refusing rows that contradict each other."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._entries: list[Entry] = []
        self._gave_split: dict[int, Row] = {}
        self.captions: list[list[str]] = []

    def add(self, row: Row) -> int:
        """The position of the row's photo."""
        (image_id, file_name), split = photo_of(row), split_of(row)
        position = self._positions.setdefault(id_key(image_id), len(self._entries))
        if position == len(self._entries):
            self._entries.append(entry_of(row, split))
            self.captions.append([])
        known = self._entries[position]
        if file_name and known.file_name not in (None, file_name):
            raise row.error(f"photo {image_id!r} has the file {file_name!r} here, but {known.file_name!r} earlier")
        first = self._gave_split.setdefault(position, row) if split else row
        if split and known.split not in (None, split) and not known.two_splits:
            clash = f"{row.place}: photo {image_id!r} is in {split} here, but in {known.split} at {first.place}"
            known = self._entries[position] = replace(known, two_splits=clash)
        if (file_name and not known.file_name) or (split and not known.split):
            self._entries[position] = replace(known, file_name=file_name or known.file_name, split=known.split or split)
        return position

    def finished(self) -> list[Entry]:
        return [replace(entry, captions=tuple(own)) for entry, own in zip(self._entries, self.captions, strict=True)]
