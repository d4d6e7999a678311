"""Finding validation and test photos' texts in a file of text without photos, whatever stands around them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import regex

from mia.data.dataset import PreparedData
from mia.data.readers import PhotoIndex
from mia.data.readers.ids import PHOTO_SUFFIX
from mia.data.records import Id
from mia.errors import InputError, log

Owner = TypeVar("Owner")

#: A text of so many bytes is found anywhere in a line. A shorter one is in too many others by chance.
_LONG = 10
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_FIELD = regex.compile(r"[^\s,;|]+")
_PLAIN_WORD = regex.compile(r"""["'(]*[\p{L}\p{M}'’-]+[\p{P}--:]*""", regex.V1)
_PHOTO_NAME = regex.compile(rf"""([^\s,;|"']+{PHOTO_SUFFIX})(?:#\d+)?\b[\s,;:|-]*""", regex.IGNORECASE)


class TextFinder(Generic[Owner]):
    """Finds known texts in a line. Capitals, spaces and punctuation do not count."""

    def __init__(self, texts: Iterable[tuple[str, Owner]]) -> None:
        self._long: dict[bytes, list[tuple[bytes, Owner]]] = defaultdict(list)
        self._short: dict[bytes, list[Owner]] = defaultdict(list)
        for text, owner in texts:
            if len(letters := _letters(text)) >= _LONG:
                self._long[letters[-_LONG:]].append((letters, owner))  # by its end, since many begin alike
            else:
                for key in {letters, _plain_letters(text)} - {b""}:
                    self._short[key].append(owner)

    def owners_in(self, line: str) -> set[Owner]:
        letters, long = _letters(line), self._long
        ends = [end for end in range(_LONG, len(letters) + 1) if letters[end - _LONG : end] in long]
        found = {
            owner for end in ends for text, owner in long[letters[end - _LONG : end]] if letters.endswith(text, 0, end)
        }
        if self._short:
            found.update(self._short.get(letters, ()), self._short.get(_plain_letters(line), ()))
        return found


class HeldOutPhotos:
    """The validation and test `rows` of a data set."""

    def __init__(self, data: PreparedData) -> None:
        self.rows, self._data, self._index = {*data.rows("val"), *data.rows("test")}, data, PhotoIndex(data.photos)

    def are_named(self, photo: Id | None, lines: Iterable[str]) -> bool:
        """Whether `photo`, or a file name in any of the lines, is one of them."""
        names = [name for line in lines if "." in line for name in _PHOTO_NAME.findall(line)]
        return any(self._index.candidates(name) & self.rows for name in [*names, photo] if name is not None)

    def report(self, path: str, what: str, total: int, kept: int) -> None:
        if not kept:
            raise InputError(f"{path}: has no {what} but those of validation and test photos of {self._data.folder}")
        if kept < total:
            message = "%s: %s of its %s %s match those of validation or test photos, and are left out"
            log.warning(message, path, f"{total - kept:,}", f"{total:,}", what)


def are_mostly_one_photos(rows_of_each: Sequence[set[int]]) -> bool:
    """Whether half of a group's texts are those of the same photo."""
    return 2 * max(Counter(row for rows in rows_of_each for row in rows).values(), default=0) >= len(rows_of_each)


def without_photo_names(line: str) -> str:
    return _PHOTO_NAME.sub("", line).strip() if "." in line else line


def _letters(text: str) -> bytes:
    return _NO_LETTER.sub("", unicodedata.normalize("NFKC", text).casefold()).encode(errors="replace")


def _plain_letters(text: str) -> bytes:
    """Without what is no word of a sentence: ids, file names, labels and markup."""
    return _letters("".join(filter(_PLAIN_WORD.fullmatch, _FIELD.findall(text))))
