"""From what the user gave to a sample for each photo: reading captions, boxes and questions, and joining them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mia.data import readers
from mia.data.photos import list_folder, photo_id
from mia.data.readers import Boxes, Entry, PhotoIndex, QuestionSet, Reader, Reading, Sources, id_key
from mia.data.readers.columns import Layout
from mia.data.readers.sources import SHARD_SUFFIXES, EmbeddedPhotos, is_embedded, names_of
from mia.data.records import SPLITS, Id, Question, TrueBox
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
        if not (sources := readers.open_sources(getattr(inputs, kind))):
            continue
        reader = Reader(columns, images, embedded)
        if kind == "captions":
            photos = readers.read_captions(sources, reader)
            summary.read_fields(reader.readings, photos=len(photos), captions=sum(len(one.captions) for one in photos))
        elif kind == "boxes":
            found.boxes = readers.read_boxes(sources)
            photos = found.boxes.photos
            summary.read([one.path for one in sources], photos=len(photos), boxes=sum(map(len, found.boxes.boxes)))
        else:
            found.questions = readers.read_questions(sources, inputs.answers, reader)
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


@dataclass(slots=True, eq=False)
class Sample:
    """All that is known of one photo. `file_name` is its name in the folder if it was `found` there.

    `split` is that of the photo, its captions and its `questions`. Where a published split of questions shares the
    photo, `elsewhere` holds the questions of the other splits.
    """

    id: Id
    file_name: str
    found: bool
    split: str | None = None
    described: bool = False  # the captions or the questions mention it
    captions: tuple[str, ...] = ()
    questions: list[Question] = field(default_factory=list)
    elsewhere: dict[str, list[Question]] = field(default_factory=dict)
    boxes: tuple[TrueBox, ...] = ()
    guessed_id: bool = False  # these two are as in `Entry`
    number: str | None = None

    @property
    def has_text(self) -> bool:
        return bool(self.captions or self.questions or self.elsewhere)


def join(gathered: Gathered, otherwise: Sequence[Entry], summary: Summary) -> list[Sample]:
    """Every photo of the annotations and of the folder, by name. With no text and no folder, those of `otherwise`."""
    catalogue, photos = _Catalogue(gathered.names), gathered.photos
    # Files that give file names come first, as they tell which photos the others' bare ids stand for.
    in_order = sorted(photos, key=lambda kind: not all(entry.file_name for entry in photos[kind]))
    samples = {kind: catalogue.add(photos[kind], gathered.places[kind]) for kind in in_order}
    has_photos = gathered.names or photos.keys() & {"captions", "questions"}
    catalogue.add(catalogue.unmentioned() if has_photos else otherwise, str(gathered.folder or "the features"))

    for sample, entry in zip(samples.get("captions", ()), photos.get("captions", ()), strict=True):
        if entry.two_splits:
            advice = "remove it from one of them, or give --splits"
            raise InputError(f"{entry.two_splits}. A captioner would be scored on a photo that it learnt: {advice}")
        sample.described = True
        sample.captions = tuple(caption for caption in entry.captions if any(map(str.isalnum, caption)))
        dropped = len(entry.captions) - len(sample.captions)
        summary.leave_out("captions with no word in them, by photo", [sample.file_name] * dropped)
    if gathered.boxes:
        for sample, boxes in zip(samples["boxes"], gathered.boxes.boxes, strict=True):
            sample.boxes = boxes
    if gathered.questions:
        _add_questions(samples["questions"], gathered.questions.questions, gathered.questions.splits)
    return sorted(catalogue.samples, key=lambda sample: sample.file_name)


def _add_questions(samples: Sequence[Sample], questions: Sequence[Question], splits: Sequence[str | None]) -> None:
    # A shared photo's captions, if nothing gives them a split, go with its first one.
    for first in SPLITS:
        for question, split in zip(questions, splits, strict=True):
            if split == first and not samples[question.photo].split:
                samples[question.photo].split = split
    for question, split in zip(questions, splits, strict=True):
        sample = samples[question.photo]
        sample.described = True
        own = sample.questions if not split or split == sample.split else sample.elsewhere.setdefault(split, [])
        own.append(question)


class _Catalogue:
    """The photos that the annotations mention, each once, however each file spells its name."""

    def __init__(self, file_names: Sequence[str]) -> None:
        self.samples: list[Sample] = []
        self._files = [Entry(photo_id(name), name) for name in file_names]
        self._file_index = PhotoIndex(self._files)
        self._by_file: dict[int, Sample] = {}

    def add(self, entries: Sequence[Entry], place: str) -> list[Sample]:
        """The sample of each entry of one kind of annotation, made if this is its first mention."""
        earlier = PhotoIndex(list(self.samples))
        joined: dict[Sample, Entry] = {}
        try:
            self._file_index.check_guessed_ids(entries, "--column")
            # A bare id means what an earlier file said it means, before it means a file of that name.
            bare = [entry.id for entry in entries if not entry.file_name]
            known = dict(zip(bare, earlier.find_all(bare), strict=True))
            samples = [self._sample_of(one, earlier, None if one.file_name else known[one.id]) for one in entries]
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        for entry, sample in zip(entries, samples, strict=True):
            if sample in joined:
                both = f"{joined[sample].id!r} and {entry.id!r}"
                raise InputError(f"{place}: {both} are both the photo {sample.file_name}")
            _take_id_and_split(sample, entry, place)
            joined[sample] = entry
        return list(joined)

    def unmentioned(self) -> list[Entry]:
        """The folder's photos that no entry has named."""
        return [file for number, file in enumerate(self._files) if number not in self._by_file]

    def _sample_of(self, entry: Entry, earlier: PhotoIndex, known: int | None) -> Sample:
        name = entry.name
        if known is not None:
            self._file_by_other_names(entry, self._file_index.find_only_file(self.samples[known].file_name))
            return self.samples[known]
        file = self._file_by_other_names(entry, self._file_index.find_file(name))
        if file is None and (known := earlier.find_file(name)) is not None:
            return self.samples[known]
        if file in self._by_file:
            return self._by_file[file]
        sample = Sample(entry.id, str(name), file is not None, guessed_id=entry.guessed_id, number=entry.number)
        if file is not None:
            sample.file_name, self._by_file[file] = str(self._files[file].file_name), sample
        self.samples.append(sample)
        return sample

    def _file_by_other_names(self, entry: Entry, by_id: int | None) -> int | None:
        """A field that went unread may name the photo where the id does not, or contradict the id."""
        for column, name in () if entry.guessed_id else entry.other_names:
            file = self._file_index.find_only_file(name)
            if by_id is not None and file not in (None, by_id):
                raise InputError(
                    f"the id {entry.id!r} fits {self._files[by_id].file_name}, but its {column!r} is {name!r}; "
                    f"add --column file_name={column} to go by that, or --column file_name= to go by ids"
                )
            by_id = by_id if file is None else file
        return by_id


def _take_id_and_split(sample: Sample, entry: Entry, place: str) -> None:
    if _is_number(entry.id) and not _is_number(sample.id) and sample.file_name.endswith(str(sample.id)):
        sample.id = entry.id  # the earlier file gave only the photo's name
    elif not entry.file_name and _is_number(entry.id) and _is_number(sample.id) and int(entry.id) != int(sample.id):
        raise InputError(
            f"{place}: no photo has the id {entry.id!r}: {sample.file_name} has the id {sample.id!r} in another file"
        )
    if entry.two_splits:
        return
    if sample.split and entry.split and sample.split != entry.split:
        raise InputError(
            f"{place}: the photo {entry.id!r} is in {entry.split} here and in {sample.split} in another file; "
            "correct one of them, or give --splits"
        )
    sample.split = sample.split or entry.split


def _is_number(id: Id) -> bool:
    return id_key(id).isdecimal()
