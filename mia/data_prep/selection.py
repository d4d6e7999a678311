"""Choosing the photos of the data set and their splits. Every fault here is found before any photo is extracted."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from mia.data.readers import Entry, Sources, read_splits
from mia.data.records import SPLITS, Id, Photo
from mia.data_prep.annotations import Inputs, add_annotations
from mia.data_prep.gathering import Gathered
from mia.data_prep.joining import Catalogue, Sample, check_distinct_ids
from mia.data_prep.splitting import apply_lists, draw_splits, split_by_folders
from mia.data_prep.summary import Summary
from mia.errors import InputError, a_few, unknown


@dataclass(frozen=True)
class PhotoSupply:
    """Where features will come from: the folder of photos, or a file of features that has `photos`."""

    place: Path
    has: Callable[[Sample], bool]
    photos: Sequence[Entry | Photo] = ()


def select_photos(inputs: Inputs, gathered: Gathered, supply: PhotoSupply, summary: Summary) -> list[Sample]:
    """The data set's photos, sorted by name, each with its split and annotations."""
    catalogue = Catalogue(gathered.names)
    add_annotations(catalogue, gathered.annotations, summary)
    annotated = gathered.annotations.has_text
    others = catalogue.unmentioned()
    if not annotated and not gathered.names:
        others = [Entry(photo.id, photo.file_name, None, ()) for photo in supply.photos]
    catalogue.add(others, str(supply.place))
    samples = sorted(catalogue.samples, key=lambda sample: sample.file_name)

    if inputs.splits is not None:
        _apply_splits(samples, inputs.splits, inputs.columns, summary)
    elif inputs.columns.get("split") != "" and split_by_folders([sample for sample in samples if sample.described]):
        summary.notes.append("the photos' folders are the splits; --column split= draws new ones")
    if annotated:
        samples = _with_text(samples, summary)
    else:
        samples = [sample for sample in samples if sample.split or supply.has(sample)]
    if inputs.splits is not None or any(sample.split for sample in samples):
        samples = _keep(samples, lambda sample: sample.split, "photos in no split", summary)
    samples = _supplied(samples, supply, inputs.skip_broken, summary)
    check_distinct_ids(samples)
    _complete_splits(samples, inputs, summary)
    return samples


def _apply_splits(samples: list[Sample], splits: Sources, columns: Mapping[str, str], summary: Summary) -> None:
    place = str(splits) if isinstance(splits, str | os.PathLike) else "the splits"
    by_photo = isinstance(splits, Mapping) and all(isinstance(split, str) for split in splits.values())
    listed = cast(Mapping[Id, str], splits) if by_photo else read_splits(splits, columns)
    if strange := set(listed.values()) - set(SPLITS):
        raise unknown("split", strange.pop(), SPLITS)
    summary.read([place], photos=len(listed))
    unmatched = apply_lists(samples, listed, place)
    if len(unmatched) == len(listed):
        raise InputError(f"{place}: none of its names ({a_few(listed, 3)}) is one of the photos")
    summary.leave_out("names in the split lists that match no photo and no annotation", unmatched)


def _with_text(samples: list[Sample], summary: Summary) -> list[Sample]:
    """A photo with no caption or question is of use only where the annotations ask for it as a test photo."""
    unlabelled = not any(sample.captions or sample.questions for sample in samples)

    def is_of_use(sample: Sample) -> object:
        return sample.captions or sample.questions or (sample.described and (unlabelled or sample.split == "test"))

    return _keep(samples, is_of_use, "photos with no caption or question", summary)


def _supplied(samples: list[Sample], supply: PhotoSupply, skip_broken: bool, summary: Summary) -> list[Sample]:
    """A split names its photos, so one that lacks some would no longer be the split that results are quoted on."""
    missing = [sample for sample in samples if not supply.has(sample)]
    names = [sample.file_name for sample in missing]
    if len(missing) == len(samples):
        cause = f"has none of the photos that are asked for ({a_few(names, 3)})" if samples else "no photo is left"
        advice = "; if another column names them, add --column file_name=NAME" if samples else ""
        raise InputError(f"{supply.place}: {cause}{advice}")
    if any(sample.split for sample in missing) and not skip_broken:
        raise InputError(
            f"{supply.place}: lacks {len(missing):,} of the {len(samples):,} photos of the splits: {a_few(names, 3)}; "
            "add them, or give --skip-broken to go on without them"
        )
    return _keep(samples, supply.has, f"photos that {supply.place} lacks", summary)


def _complete_splits(samples: list[Sample], inputs: Inputs, summary: Summary) -> None:
    given = {sample.split for sample in samples}
    if given == {None}:
        learnable = [sample for sample in samples if sample.captions or any(q.answers for q in sample.questions)]
        for sample in samples:
            sample.split = "test"
        if learnable:
            held_out = ("val", "test") if len(learnable) == len(samples) else ("val",)
            draw_splits(learnable, held_out, inputs.hold_out, inputs.seed)
            summary.notes.append(f"no splits were given, so they were drawn by photo with seed {inputs.seed}")
    elif inputs.hold_out is not None:
        if not (lacking := [split for split in ("val", "test") if split not in given]):
            raise InputError(
                "--hold-out draws the splits that the files lack, but they give both val and test; "
                "leave it out, or draw all anew with --column split= and no --splits"
            )
        draw_splits([sample for sample in samples if sample.split == "train"], lacking, inputs.hold_out, inputs.seed)
        summary.notes.append(f"{' and '.join(lacking)}: drawn from the training photos with seed {inputs.seed}")
    elif "train" in given and "val" not in given:
        summary.notes.append("training needs validation photos and there are none; --hold-out N draws some from train")


def _keep(samples: list[Sample], wanted: Callable[[Sample], object], reason: str, summary: Summary) -> list[Sample]:
    summary.leave_out(reason, (sample.file_name for sample in samples if not wanted(sample)))
    return [sample for sample in samples if wanted(sample)]
