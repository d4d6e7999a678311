"""Which photos are for training, validation and test. The user's splits are kept, and only missing ones are drawn."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import cast

from mia.data.photos import photo_id
from mia.data.readers import PhotoIndex, Reading, read_splits
from mia.data.readers.ids import split_in_folders, split_in_name
from mia.data.records import SPLITS, Id
from mia.data_prep.samples import Gathered, Inputs, Sample
from mia.data_prep.summary import Summary
from mia.errors import InputError, a_few, unknown

MOST_HELD_OUT = 5000
_MOST_NAMED_TWINS = 20
# More files than this, of unrelated names, are no splits.
_MOST_SPLIT_FILES = 4
_NUMBERING = re.compile("[0-9a-f]{8,}|[0-9]+")
_SPLIT_COLUMN = re.compile("split|fold(?!er)|^(is|in).?(train|val|test)", re.IGNORECASE)
_RENAME = "put train, val or test in the name of each"


def take_given_splits(samples: list[Sample], inputs: Inputs, gathered: Gathered, summary: Summary) -> None:
    """From --splits; or else those that the annotations gave as they were read, or else the photos' folders."""
    if inputs.splits is not None:
        _apply_lists(samples, inputs, summary)
    elif inputs.columns.get("split") != "":
        for readings in gathered.readings.values():
            files = _files(readings)
            named = {_split_of_file(file) is not None for file in files}
            if len(named) > 1 and not any("split" in reading.used for reading in readings):
                raise _ask(f"only some of {a_few(files)} are named as splits", _RENAME)
        if _split_by_folders([sample for sample in samples if sample.described]):
            summary.notes.append("the photos' folders are the splits; --column split= draws new ones")


def _apply_lists(samples: Sequence[Sample], inputs: Inputs, summary: Summary) -> None:
    """Give each sample the split that lists it. Those of the annotations were not read."""
    given = inputs.splits
    place = str(given) if isinstance(given, str | os.PathLike) else "the splits"
    by_photo = isinstance(given, Mapping) and all(isinstance(split, str) for split in given.values())
    listed = cast(Mapping[Id, str], given) if by_photo else read_splits(given, inputs.columns)
    if strange := set(listed.values()) - set(SPLITS):
        raise unknown("split", strange.pop(), SPLITS)
    summary.read([place], photos=len(listed))
    # A name that fits two files means the one that has annotations.
    unmatched = list(listed)
    for group in [sample for sample in samples if sample.described], samples:
        try:
            rows = dict(zip(unmatched, PhotoIndex(group).find_all(unmatched), strict=True))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        unmatched = [name for name, row in rows.items() if row is None]
        for name, match in ((name, group[row]) for name, row in rows.items() if row is not None):
            if match.split not in (None, listed[name]):
                raise InputError(f"{place}: the photo {name!r} is listed in both {match.split} and {listed[name]}")
            match.split = listed[name]
    if len(unmatched) == len(listed):
        raise InputError(f"{place}: none of its names ({a_few(listed, 3)}) is one of the photos")
    summary.leave_out("names in the split lists that match no photo and no annotation", unmatched)


def _split_by_folders(samples: Sequence[Sample]) -> bool:
    """Take the splits from folders such as train/ and test/, if nothing gave any and every photo is in one."""
    splits = [split_in_folders(PurePosixPath(sample.file_name).parts[:-1]) for sample in samples]
    found = {split for split, sample in zip(splits, samples, strict=True) if split or sample.found}
    if None in found or len(found) < 2 or any(sample.split for sample in samples):
        return False
    for sample, split in zip(samples, splits, strict=True):
        sample.split = split
    return True


def _files(readings: Sequence[Reading]) -> list[str]:
    """Each file's path from the folder that they share."""
    paths = sorted({path.absolute() for reading in readings for path in reading.files})
    shared = len(set.intersection(*(set(path.parents) for path in paths))) if paths else 0
    return ["/".join(path.parts[shared:]) for path in paths]


def _split_of_file(file: str) -> str | None:
    *folders, name = file.split("/")
    return split_in_name(name) or split_in_folders(folders)


def _signs_of_splits(samples: Sequence[Sample], gathered: Gathered) -> Iterator[InputError]:
    """Whatever may be the user's own split, in a spelling that was not read as one."""
    everything = [reading for readings in gathered.readings.values() for reading in readings]
    for readings in gathered.readings.values():
        files = _files(readings)
        unrelated = 1 < len({_NUMBERING.sub("", file) for file in files}) <= _MOST_SPLIT_FILES
        if unrelated and not any(map(_split_of_file, files)):
            yield _ask(f"the files {a_few(files)} may be splits", _RENAME)
    if len(set(map(_split_of_file, files := _files(everything))) - {None}) > 1:
        yield _ask(f"{a_few(files)} are named as splits, but hold different kinds of text", "give each kind for each")
    for reading in everything:
        for name in reading.passed_over:
            values = reading.unread[name]
            named = any(re.fullmatch(r"[\w-]{3,20}", value) and split_in_name(value) for value in values)
            if len(values) > 1 and (named or _SPLIT_COLUMN.search(name)):
                advice = f"add --column split={name}, with train, val or test as its values"
                yield _ask(f"{reading.path}: the column {name!r} may give splits", advice)
    paths = [PurePosixPath(sample.file_name) for sample in samples]
    by_folder = {next(filter(None, map(split_in_name, path.parts[:-1])), None): str(path.parent) for path in paths}
    if len(by_folder) > 1:
        advice = "put every photo below train/, val/ or test/"
        yield _ask(f"the photos' folders {a_few(by_folder.values())} may be splits", advice)
    # COCO's names say val2014 of photos that nearly everyone trains on.
    by_name = {split_in_name(str(photo_id(path.name))): path.name for path in paths}
    if len(by_name) > 1 and None not in by_name:
        yield _ask(f"the photos' names, such as {a_few(by_name.values())}, may give splits", "add a column 'split'")


def _ask(doubt: str, advice: str) -> InputError:
    return InputError(f"{doubt}. To keep them, {advice}, or give --splits; to draw new splits, add --column split=")


def rows_of(samples: Sequence[Sample]) -> list[Sample]:
    """A photo has a row for each split that it is in. One has its captions, so none is both learnt and scored."""
    rows = []
    for sample in samples:
        others = [replace(sample, split=split, captions=(), questions=own) for split, own in sample.elsewhere.items()]
        rows += sorted([sample, *others], key=lambda row: SPLITS.index(row.split or "test"))
    return rows


@dataclass(frozen=True)
class Draw:
    """Moves `count` of `rows` into each of `splits`, and the rest into train."""

    rows: Sequence[Sample] = ()
    splits: Sequence[str] = ()
    count: int = 0
    seed: int = 0

    def apply(self, pictures: Mapping[str, str]) -> None:
        """`pictures` is equal, by file name, for equal photos. They stay together, so a split may get a few more."""
        twins = defaultdict(list)
        for row in sorted(self.rows, key=self._rank):
            twins[pictures[row.file_name]].append(row)
        sizes: Counter[str] = Counter()
        for number, group in enumerate(twins.values(), 1):
            wanting = (split for split in self.splits if sizes[split] < self.count and number < len(twins))
            split = next(wanting, "train")
            sizes[split] += len(group)
            for row in group:
                row.split = split

    def _rank(self, row: Sample) -> bytes:
        """Neither the order of the files nor the version of a random generator changes a hash."""
        name = photo_id(PurePosixPath(row.file_name).name)
        return hashlib.sha256(f"{self.seed} {name}".encode(errors="surrogateescape")).digest()


def plan_draw(rows: Sequence[Sample], inputs: Inputs, gathered: Gathered, summary: Summary) -> Draw:
    """Which splits are still to be drawn. That has to wait until the photos are decoded, and then cannot fail."""
    given, count = {row.split for row in rows}, inputs.hold_out
    if given == {None}:
        pool = [row for row in rows if row.captions or any(question.answers for question in row.questions)]
        for row in rows:
            row.split = "test"
        if not pool:
            return Draw()
        if inputs.columns.get("split") != "" and (question := next(_signs_of_splits(pool, gathered), None)):
            raise question
        lacking = ["val", "test"] if len(pool) == len(rows) else ["val"]
        summary.notes.append(f"no splits were given, so they were drawn by photo with seed {inputs.seed}")
    elif count is not None:
        pool = [row for row in rows if row.split == "train"]
        if not (lacking := [split for split in ("val", "test") if split not in given]):
            raise InputError(
                "--hold-out draws the splits that the files lack, but they give both val and test; "
                "leave it out, or draw all anew with --column split= and no --splits"
            )
        summary.notes.append(f"{' and '.join(lacking)}: drawn from the training photos with seed {inputs.seed}")
    else:
        if "train" in given and "val" not in given:
            summary.notes.append(
                "training needs validation photos and there are none; --hold-out N draws some from train"
            )
        return Draw()
    if count is None:
        count = min(max(len(pool) // 10, 1), MOST_HELD_OUT) if len(pool) > len(lacking) else 0
    elif count * len(lacking) >= len(pool):
        raise InputError(f"--hold-out {count} for {' and '.join(lacking)} leaves none of {len(pool)} for training")
    return Draw(pool, lacking, count, inputs.seed)


def note_overlaps(rows: Sequence[Sample], pictures: Mapping[str, str], summary: Summary) -> None:
    """Say which photos are in several splits, under one name or under two."""
    if shared := sorted({row.file_name for row in rows if row.elsewhere}):
        note = f"the questions keep their own splits, so {len(shared):,} photos are shared between splits"
        summary.notes.append(f"{note}: {a_few(shared, 3)}")
    first: dict[str, Sample] = {}
    twins, copies = defaultdict(list), set()
    for row in sorted(rows, key=lambda row: SPLITS.index(str(row.split))):
        twin = first.setdefault(pictures[row.file_name], row)
        if twin.file_name != row.file_name and twin.split != row.split:
            twins[row.split, twin.split].append(f"{row.file_name} = {twin.file_name}")
        elif twin.file_name != row.file_name:
            copies.add(row.file_name)
    for (split, other), pairs in twins.items():
        note = f"{len(pairs):,} {split} photos have a twin in {other}, so they are shared"
        summary.notes.append(f"{note}: {a_few(pairs, _MOST_NAMED_TWINS)}")
    if copies:
        summary.notes.append(f"{len(copies):,} photos are copies of others in their split: {a_few(sorted(copies), 3)}")
