"""Which photos a run or a concept source has learnt, so that no score on them is taken for a clean one.

A photo is known by its marks:

    photo:DIGEST   of its file, under any name
    text:DIGEST    of its name and its texts together, which finds it resized or saved again
    name:NAME      its bare name, where nothing else is known
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.files import content_digest, short_digest


@dataclass(frozen=True)
class Learnt:
    """The `marks` of each data set's training photos, under a digest of that data set's photos and splits."""

    marks: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, stored: Any, place: object) -> "Learnt":
        lists = stored.values() if isinstance(stored, dict) else [None]
        if not all(isinstance(marks, list) and all(isinstance(mark, str) for mark in marks) for marks in lists):
            raise InputError(f"{place}: its list of training photos is damaged")
        return cls(stored)

    def __or__(self, other: "Learnt") -> "Learnt":
        keys = sorted({*self.marks, *other.marks})
        return Learnt({key: sorted({*self.marks.get(key, ()), *other.marks.get(key, ())}) for key in keys})

    def __len__(self) -> int:
        return len({mark for marks in self.marks.values() for mark in marks if not mark.startswith("text:")})

    def including(self, data: PreparedData) -> "Learnt":
        """With `data`'s training photos, whose bare names are then not needed."""
        own = list(_marks(data, data.rows("train")))
        names = {name for _, _, name in own}
        others = {key: [mark for mark in marks if mark not in names] for key, marks in self.marks.items()}
        return Learnt(others) | Learnt({_splits_digest(data): [mark for marks in own for mark in marks[:2]]})

    def nameless(self) -> "Learnt":
        """To share: nothing is left against which a guessed name could be checked."""
        return Learnt({key: [mark for mark in marks if mark.startswith("photo:")] for key, marks in self.marks.items()})

    def has_file(self, path: Path) -> bool:
        own = {f"photo:{content_digest(path)}", f"name:{path.name}"}
        return any(not own.isdisjoint(marks) for marks in self.marks.values())

    def among(self, data: PreparedData, split: str, *, splits_may_share: bool = False) -> set[int]:
        """The rows of a split whose photos were learnt. Splits of questions may share photos by design."""
        rows, own = data.rows(split), _splits_digest(data)
        elsewhere = {mark for key, marks in self.marks.items() if key != own for mark in marks}
        found = {row for row, marks in zip(rows, _marks(data, rows), strict=True) if not elsewhere.isdisjoint(marks)}
        if own in self.marks and (split == "train" or not splits_may_share):
            trained = {data.pictures[row] for row in data.rows("train")}
            found |= {row for row in rows if data.pictures[row] in trained}
        return found


def _splits_digest(data: PreparedData) -> str:
    """The same under any backbone and any names."""
    return short_digest(sorted(zip(data.digests, (photo.split for photo in data.photos), strict=True)))


def _marks(data: PreparedData, rows: Sequence[int]) -> Iterator[tuple[str, str, str]]:
    texts = {row: list(data.captions[row]) for row in rows}
    if uncaptioned := {row for row in rows if not texts[row]}:
        for question in data.questions:
            if question.photo in uncaptioned:
                texts[question.photo].append(question.text)
    for row in rows:
        name = PurePosixPath(data.photos[row].file_name).name
        yield f"photo:{data.digests[row]}", f"text:{short_digest([name, sorted(texts[row])])}", f"name:{name}"
