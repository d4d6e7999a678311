"""Which photos are for training, validation and test. A photo's captions and questions all go where it goes."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from mia.data.photos import photo_id
from mia.data.readers import PhotoIndex
from mia.data.readers.ids import split_in_folders
from mia.data.records import Id
from mia.data_prep.joining import Sample
from mia.errors import InputError

MOST_HELD_OUT = 5000


def apply_lists(samples: Sequence[Sample], listed: Mapping[Id, str], place: str) -> list[Id]:
    """Give each sample the split that lists it, or none. Returns the listed names that match no sample."""
    # A name that fits two files means the one that has annotations.
    described = [sample for sample in samples if sample.described]
    groups = [(group, PhotoIndex(group)) for group in (described, samples)]
    unmatched = []
    for sample in samples:
        sample.split = None
    for name, split in listed.items():
        match = next((group[row] for group, index in groups if (row := index.find(name)) is not None), None)
        if match is None:
            unmatched.append(name)
        elif match.split not in (None, split):
            raise InputError(f"{place}: the photo {name!r} is listed in both {match.split} and {split}")
        else:
            match.split = split
    return unmatched


def split_by_folders(samples: Sequence[Sample]) -> bool:
    """Take the splits from folders such as train/ and test/, if nothing gave any and every photo is in one."""
    splits = [split_in_folders(PurePosixPath(sample.file_name).parts[:-1]) for sample in samples]
    found = {split for split, sample in zip(splits, samples, strict=True) if split or sample.found}
    if None in found or "train" not in found or len(found) < 2 or any(sample.split for sample in samples):
        return False
    for sample, split in zip(samples, splits, strict=True):
        sample.split = split
    return True


def draw_splits(samples: Sequence[Sample], splits: Sequence[str], hold_out: int | None, seed: int) -> None:
    """Move `hold_out` of the samples into each of `splits`, by default a tenth, and the rest into train.

    Photos are ranked by a hash of the seed and their name, so neither the order of the files nor the version of a
    random generator changes the split.
    """
    if hold_out is None:
        hold_out = min(max(len(samples) // 10, 1), MOST_HELD_OUT) if len(samples) > len(splits) else 0
    elif hold_out * len(splits) >= len(samples):
        raise InputError(f"--hold-out {hold_out} for {' and '.join(splits)} leaves none of {len(samples)} for training")

    def rank(sample: Sample) -> bytes:
        name = photo_id(PurePosixPath(sample.file_name).name)
        return hashlib.sha256(f"{seed} {name}".encode(errors="surrogateescape")).digest()

    drawn = [split for split in splits for _ in range(hold_out)]
    for position, sample in enumerate(sorted(samples, key=rank)):
        sample.split = drawn[position] if position < len(drawn) else "train"
