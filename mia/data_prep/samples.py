"""Joining captions, boxes and questions to the photos that they are about."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mia.data.photos import photo_id
from mia.data.readers import Entry, PhotoIndex, id_key
from mia.data.readers.rows import check_guessed_ids
from mia.data.records import SPLITS, Id, Question, TrueBox
from mia.data_prep.inputs import Gathered
from mia.data_prep.summary import Summary
from mia.errors import InputError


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
        self._files = [Entry(photo_id(name), name, None, ()) for name in file_names]
        self._file_index = PhotoIndex(self._files)
        self._by_file: dict[int, Sample] = {}

    def add(self, entries: Sequence[Entry], place: str) -> list[Sample]:
        """The sample of each entry of one kind of annotation, made if this is its first mention."""
        earlier = PhotoIndex(list(self.samples))
        joined: dict[Sample, Entry] = {}
        try:
            check_guessed_ids(entries, self._file_index, "--column")
            # A bare id means what an earlier file said it means, before it means a file of that name.
            bare = [entry.id for entry in entries if not entry.file_name]
            known = dict(zip(bare, earlier.find_all(bare), strict=True))
            samples = [self._sample_of(one, earlier, None if one.file_name else known[one.id]) for one in entries]
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        for entry, sample in zip(entries, samples, strict=True):
            if sample in joined:
                raise InputError(
                    f"{place}: {joined[sample].id!r} and {entry.id!r} are both the photo {sample.file_name}"
                )
            _take_id_and_split(sample, entry, place)
            joined[sample] = entry
        return list(joined)

    def unmentioned(self) -> list[Entry]:
        """The folder's photos that no entry has named."""
        return [file for number, file in enumerate(self._files) if number not in self._by_file]

    def _sample_of(self, entry: Entry, earlier: PhotoIndex, known: int | None) -> Sample:
        name = entry.file_name or entry.id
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
