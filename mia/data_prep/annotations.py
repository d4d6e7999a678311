"""Reading the user's captions, boxes and questions, and adding them to a catalogue of photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mia.data.readers import Entry, Reader, Sources, open_sources, read_boxes, read_captions, read_questions
from mia.data.readers.embedded import EmbeddedPhotos
from mia.data.readers.sources import names_of
from mia.data.records import Question, TrueBox
from mia.data_prep.joining import Catalogue
from mia.data_prep.summary import Summary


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
class Annotations:
    """`photos` holds those that the captions, the boxes and the questions mention, and `places` where each was read."""

    photos: dict[str, Sequence[Entry]] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    boxes: Sequence[tuple[TrueBox, ...]] = ()
    questions: Sequence[Question] = ()

    @property
    def has_text(self) -> bool:
        return "captions" in self.photos or "questions" in self.photos


def read_annotations(inputs: Inputs, images: Path | None, embedded: EmbeddedPhotos, summary: Summary) -> Annotations:
    found = Annotations()
    columns = {**inputs.columns, "split": ""} if inputs.splits is not None else inputs.columns
    if sources := open_sources(inputs.captions):
        reader = Reader(columns, images, embedded)
        photos = found.photos["captions"] = read_captions(sources, reader)
        found.places["captions"] = names_of(sources)
        summary.read_fields(reader.readings, photos=len(photos), captions=sum(len(entry.captions) for entry in photos))
    if sources := open_sources(inputs.boxes):
        labelled = read_boxes(sources)
        found.photos["boxes"], found.places["boxes"], found.boxes = labelled.photos, names_of(sources), labelled.boxes
        summary.read([one.path for one in sources], photos=len(labelled.photos), boxes=sum(map(len, labelled.boxes)))
    if sources := open_sources(inputs.questions):
        reader = Reader(columns, images, embedded)
        asked = read_questions(sources, inputs.answers, reader)
        found.photos["questions"], found.places["questions"] = asked.photos, names_of(sources)
        found.questions = asked.questions
        summary.read_fields(reader.readings, photos=len(asked.photos), questions=len(asked.questions))
        if not any(question.answers for question in asked.questions):
            advice = "; if a field that was not read holds them, add --column answer=NAME"
            unread = any(reading.passed_over for reading in reader.readings)
            summary.notes.append("no answers were read, so the questions cannot be trained on" + advice * unread)
    return found


def add_annotations(catalogue: Catalogue, annotations: Annotations, summary: Summary) -> None:
    # Files that give file names come first, as they tell which photos the others' bare ids stand for.
    in_order = sorted(annotations.photos.items(), key=lambda item: not all(entry.file_name for entry in item[1]))
    samples = {kind: catalogue.add(entries, annotations.places[kind]) for kind, entries in in_order}
    for sample, entry in zip(samples.get("captions", ()), annotations.photos.get("captions", ()), strict=True):
        sample.described = True
        sample.captions = tuple(filter(_has_words, entry.captions))
        dropped = len(entry.captions) - len(sample.captions)
        summary.leave_out("captions with no word in them, by photo", [sample.file_name] * dropped)
    for sample, boxes in zip(samples.get("boxes", ()), annotations.boxes, strict=True):
        sample.boxes = boxes
    for question in annotations.questions:
        sample = samples["questions"][question.photo]
        sample.described = True
        sample.questions.append(question)


def _has_words(caption: str) -> bool:
    return any(map(str.isalnum, caption))
