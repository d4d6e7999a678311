"""Telling which photo a file means, by its id or by its file name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from mia.data.photos import COCO_STEM, PHOTO_SUFFIXES
from mia.data.records import Id
from mia.errors import InputError, a_few

PHOTO_SUFFIX = f"(?:{'|'.join(map(re.escape, sorted(PHOTO_SUFFIXES)))})"
_SUFFIX = re.compile(PHOTO_SUFFIX + r"\Z", re.IGNORECASE)
# Label Studio puts eight hexadecimal digits before an uploaded file's name, and Roboflow a digest after it.
_UPLOADED = re.compile(r"[0-9a-f]{8}-(.+)|(.+)_(jpe?g|png|webp|bmp)\.rf\.\w+\.\w+", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "testdev", "teststd"], "test"),
}


def id_key(name: Id) -> str:
    """What ids are compared by: 42 is "42", and "007" is not "7"."""
    return str(name)


def is_photo_name(name: Id) -> bool:
    return bool(_SUFFIX.search(id_key(name)))


def without_address(name: str) -> str:
    """The path in a URL such as `https://host/a%20b.jpg?size=2` or `/data/local-files/?d=b.jpg`; else `name`."""
    if "://" not in name and "/?d=" not in name:
        return name
    path, _, query = name.partition("?")
    return unquote(query.removeprefix("d=") if path.endswith("/") else path)


def split_named(name: str) -> str | None:
    """`Validation`, `dev`, `valset` and `val2014` are all `val`."""
    letters = re.sub(r"[^a-z]", "", name.lower())
    return _SPLIT_NAMES.get(re.sub(r"(data|dataset|set|split|list|images|imgs|captions|questions)$", "", letters))


def split_in_name(name: str) -> str | None:
    """From names such as `val.txt`, `train-00000-of-00002.parquet` and `Flickr_8k.devImages.txt`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"(?i)test[-_]dev", "test", name))
    splits = {split for word in words if (split := split_named(word))}
    return splits.pop() if len(splits) == 1 else None


def split_in_folders(folders: Iterable[str]) -> str | None:
    return next(filter(None, map(split_named, folders)), None)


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

    @property
    def name(self) -> Id:
        return self.file_name or self.id


class Named(Protocol):
    @property
    def id(self) -> Id: ...

    @property
    def file_name(self) -> str | None: ...


def _as_printed(name: Id) -> str:
    """One spelling for a name, for what commands print for it, and for its form on Windows."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], id_key(name)).replace("\\", "/")


class _Path(NamedTuple):
    folders: tuple[str, ...]
    stem: str
    suffix: str

    @classmethod
    def of(cls, name: Id) -> "_Path":
        # macOS decomposes the accents of file names, and a table loses what is blank at the start of a cell.
        *folders, base = unicodedata.normalize("NFC", _as_printed(name)).replace("\ufeff", "").lstrip().split("/")
        stem = _SUFFIX.sub("", base)
        return cls(tuple(folder for folder in folders if folder not in ("", ".")), stem, base[len(stem) :])

    @property
    def core(self) -> str:
        coco = COCO_STEM.fullmatch(self.stem)
        return str(int(coco[1])) if coco else self.stem

    def agrees_with(self, other: "_Path") -> bool:
        """Either may leave out leading folders or the suffix. Letter case counts in ids but not in file names."""
        if any(a.casefold() != b.casefold() for a, b in zip(self.folders[::-1], other.folders[::-1], strict=False)):
            return False
        if self.suffix and other.suffix:
            return self.suffix.lower() == other.suffix.lower()
        return self.core == other.core


class PhotoIndex:
    """Finds a photo's position among `photos` from the way that another file names it."""

    def __init__(self, photos: Iterable[Named]) -> None:
        self._photos = list(photos)
        self._names = [photo.file_name or photo.id for photo in self._photos]
        numbers = [getattr(photo, "number", None) for photo in self._photos]
        self._by_id = {number: row for row, number in enumerate(numbers) if number is not None}
        if len(self._by_id) < len(numbers) - numbers.count(None):
            self._by_id = {}  # They start again on each page, or in each split.
        self._by_id |= {id_key(photo.id): row for row, photo in enumerate(self._photos)}

    def find(self, name: Id) -> int | None:
        """By id, or by file name. None if no photo fits; an error if several do."""
        return self.find_all([name])[0]

    def find_all(self, names: Sequence[Id]) -> list[int | None]:
        """The same for a file's names. Where ids and file names disagree, one of the two must alone fit them all."""
        by_id, by_file = list(map(self.find_id, names)), list(map(self._files, names))
        for name, row, fitting in zip(names, by_id, by_file, strict=True):
            files = [file for at in fitting if (file := self._photos[at].file_name)]
            if row is None or not files or (own := self._photos[row].file_name) in files:
                continue
            if all(by_file) != (None not in by_id):
                return list(map(self.find_file, names)) if all(by_file) else by_id
            if getattr(self._photos[row], "guessed_id", False):
                raise InputError(
                    f"{name!r} could be the photo {files[0]!r}, or {own!r}, which has that number in a column called "
                    "just 'id'; for the first, add --column id=, and for the second, rename that column image_id"
                )
            raise InputError(
                f"{name!r} is the id of the photo {own!r}, and also fits the file {files[0]!r}; "
                "name each photo by its file name, with the suffix"
            )
        return [self.find_file(name) if row is None else row for name, row in zip(names, by_id, strict=True)]

    def candidates(self, name: Id) -> set[int]:
        """Every photo that the name could mean, by id or by file name."""
        return {row for row in (self.find_id(name), *self._files(name)) if row is not None}

    def find_id(self, name: Id) -> int | None:
        return self._by_id.get(id_key(name))

    def find_file(self, name: Id) -> int | None:
        """By a path, a bare name, a name without its suffix, or the number in a COCO name."""
        if len(rows := self._files(name)) > 1:
            fits = a_few(self._names[row] for row in rows)
            raise InputError(f"{name!r} could be any of {fits}; name the photo with its folder and suffix")
        return rows[0] if rows else None

    def find_only_file(self, name: Id) -> int | None:
        """As `find_file`, for a name that is only evidence: None if several photos fit."""
        return rows[0] if len(rows := self._files(name)) == 1 else None

    def check_guessed_ids(self, entries: Sequence[Entry], option: str) -> None:
        """Refuse a plain `id` if another column, too, gives each record a photo of its own, and not the same one."""
        guessed = [entry for entry in entries if entry.guessed_id and entry.other_names]

        def photos(names: Iterable[Id]) -> list[int | None]:
            return [self._by_id.get(id_key(name), self.find_only_file(name)) for name in names]

        for column, _ in guessed[0].other_names if len(guessed) > 1 else ():
            rivals = photos(dict(entry.other_names).get(column, "") for entry in guessed)
            if len(set(rivals) - {None}) == len(guessed) and rivals != photos(entry.id for entry in guessed):
                raise InputError(f"the photo could be in any of 'id', {column!r}; choose with {option} image_id=NAME")

    def _files(self, name: Id) -> list[int]:
        rows = self._fitting(name) or self._fitting_before_upload(id_key(name))
        if len(rows) < 2:
            return rows
        rows = [row for row in rows if _as_printed(self._names[row]) == _as_printed(name)] or rows
        # A data set has a row for each split that asks about a photo, and the last has the photo's id.
        splits = {getattr(self._photos[row], "split", None) for row in rows}
        return rows[-1:] if len({self._names[row] for row in rows}) == 1 and len(splits) == len(rows) else rows

    def _fitting(self, name: Id) -> list[int]:
        wanted = _Path.of(name)
        near = self._by_core.get(wanted.core.casefold(), {})
        return near.get(wanted) or sorted(row for path in near if wanted.agrees_with(path) for row in near[path])

    def _fitting_before_upload(self, name: str) -> list[int]:
        """An address or an annotation tool's copy has folders of its own, and perhaps a longer name."""
        path = without_address(name)
        base = path.rpartition("/")[2]
        if (renamed := _UPLOADED.fullmatch(base)) and is_photo_name(base):
            return self._fitting(base) or self._fitting(renamed[1] or f"{renamed[2]}.{renamed[3]}")
        return (self._fitting(path) or self._fitting(base)) if "://" in name or path != name else []

    @cached_property
    def _by_core(self) -> dict[str, dict[_Path, list[int]]]:
        found: dict[str, dict[_Path, list[int]]] = {}
        for row, path in enumerate(map(_Path.of, self._names)):
            found.setdefault(path.core.casefold(), {}).setdefault(path, []).append(row)
        return found
