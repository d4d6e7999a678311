"""Reading what the user gave: captions, boxes and questions, and photos in a folder or inside those records."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mia.data.photos import list_folder
from mia.data.readers import (
    Boxes,
    Entry,
    QuestionSet,
    Reader,
    Reading,
    Sources,
    open_sources,
    read_boxes,
    read_captions,
    read_questions,
)
from mia.data.readers.columns import Layout
from mia.data.readers.roles import EmbeddedPhotos, is_embedded
from mia.data.readers.sources import SHARD_SUFFIXES, names_of
from mia.data_prep.summary import Summary
from mia.errors import InputError, a_few

_PHOTOS = Layout("photos", (("file_name",),))


@dataclass(frozen=True)
class Inputs:
    """What to read, and how to split its photos: `prepare`'s arguments of the same names, or None."""

    images: Sources
    captions: Sources
    questions: Sources
    answers: Sources
    boxes: Sources
    splits: Sources
    columns: Mapping[str, str]
    hold_out: int | None
    seed: int
    skip_broken: bool


@dataclass
class Gathered:
    """The annotations, and the `names` of the photos in `folder`, which is None if there are no photos.

    `photos` holds those that each kind of annotation mentions, and `places` where it was read. `readings` are those of
    the captions and of the questions, without the files that each describe one photo.
    """

    folder: Path | None = None
    names: Sequence[str] = ()
    photos: dict[str, Sequence[Entry]] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    readings: dict[str, list[Reading]] = field(default_factory=dict)
    boxes: Boxes | None = None
    questions: QuestionSet | None = None


def gather(inputs: Inputs, unpacked: Path, keep: Callable[[str, bytes], None], summary: Summary) -> Gathered:
    """`keep` writes a photo that came inside the records into the folder `unpacked`."""
    embedded = EmbeddedPhotos(keep)
    folder = _folder_of(inputs)
    names, others = list_folder(folder) if folder else ([], [])
    if names:
        summary.read([str(folder)], photos=len(names))
    found = _read_annotations(inputs, folder if names else None, embedded, summary)
    is_packed = not folder or any(name.lower().endswith(SHARD_SUFFIXES) for name in others)
    if inputs.images is not None and not names and not embedded.digests and is_packed:
        _unpack(inputs.images, Reader(embedded=embedded), summary)

    if embedded.digests:
        summary.notes.append(f"the photos came inside the records, and were written to {unpacked}")
        summary.leave_out("photos of the folder, as the records hold their own", names)
        found.folder, found.names = unpacked, sorted(embedded.digests)
    elif names:
        unread = (name for name in others if Path(str(folder), name).absolute() not in summary.files)
        summary.leave_out("files that are not photos", unread)
        found.folder, found.names = folder, names
    return found


def find_at_whole_paths(inputs: Inputs, found: Gathered) -> Path:
    """Where photos are needed and no folder has any, the records may give whole paths."""
    if inputs.images is not None:
        folder = _folder_of(inputs)
        others = list_folder(folder)[1] if folder else []
        raise InputError(f"{folder or 'images'}: holds no photos" + (f", only {a_few(others, 3)}" if others else ""))
    names = {entry.file_name for entries in found.photos.values() for entry in entries if entry.file_name}
    paths = [path for name in names if (path := Path(name)).is_absolute() and path.is_file()]
    if not paths:
        raise InputError("give --images, or --features if you have the features already")
    found.folder = Path(os.path.commonpath([path.parent for path in paths]))
    found.names = sorted({path.relative_to(found.folder).as_posix() for path in paths})
    return found.folder


def _folder_of(inputs: Inputs) -> Path | None:
    """`images`, or else a folder of annotations, which may hold the photos too."""
    if inputs.images is not None:
        is_folder = isinstance(inputs.images, str | os.PathLike) and not Path(inputs.images).is_file()
        return Path(str(inputs.images)) if is_folder else None
    for given in inputs.captions, inputs.questions:
        first = given[0] if isinstance(given, list) and len(given) == 1 else given
        if isinstance(first, str | os.PathLike) and Path(first).is_dir():
            return Path(first)
    return None


def _read_annotations(inputs: Inputs, images: Path | None, embedded: EmbeddedPhotos, summary: Summary) -> Gathered:
    found = Gathered()
    columns = {**inputs.columns, "split": ""} if inputs.splits is not None else inputs.columns
    for kind in "captions", "boxes", "questions":
        if not (sources := open_sources(getattr(inputs, kind))):
            continue
        reader = Reader(columns, images, embedded)
        if kind == "captions":
            photos = read_captions(sources, reader)
            summary.read_fields(reader.readings, photos=len(photos), captions=sum(len(one.captions) for one in photos))
        elif kind == "boxes":
            found.boxes = read_boxes(sources)
            photos = found.boxes.photos
            summary.read([one.path for one in sources], photos=len(photos), boxes=sum(map(len, found.boxes.boxes)))
        else:
            found.questions = read_questions(sources, inputs.answers, reader)
            photos, questions = found.questions.photos, found.questions.questions
            summary.read_fields(reader.readings, photos=len(photos), questions=len(questions))
            if not any(question.answers for question in questions):
                advice = "; if a field that was not read holds them, add --column answer=NAME"
                unread = any(reading.passed_over for reading in reader.readings)
                summary.notes.append("no answers were read, so the questions cannot be trained on" + advice * unread)
        found.photos[kind], found.places[kind] = photos, names_of(sources)
        found.readings[kind] = [
            own for source, own in zip(sources, reader.readings, strict=False) if not source.sidecars
        ]
    return found


def _unpack(images: Sources, reader: Reader, summary: Summary) -> None:
    """Photos with no annotations of their own: in shards, or in memory by name or by position."""
    if (isinstance(images, list | tuple) and is_embedded(images[0])) or getattr(images, "ndim", 0) > 2:
        images = dict(enumerate(images))  # type: ignore[arg-type]
    if isinstance(images, Mapping) and all(map(is_embedded, images.values())):
        images = ({"file_name": str(name), "image": photo} for name, photo in images.items())
    rows = reader.rows(images, _PHOTOS)
    summary.read_fields(reader.readings, photos=len(rows))
