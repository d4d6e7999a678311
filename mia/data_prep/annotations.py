"""Reading the user's captions, boxes and questions into a catalogue of photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mia.data.readers import Entry, read_boxes, read_captions, read_questions
from mia.data.readers.entries import split_named
from mia.data.records import Id
from mia.data_prep.joining import Catalogue
from mia.data_prep.summary import Summary


@dataclass(frozen=True)
class Inputs:
    """The files to read, and how to split their photos: `prepare`'s arguments of the same names."""

    images: Path | None
    captions: Sequence[Path]
    questions: Sequence[Path]
    answers: Sequence[Path]
    boxes: Sequence[Path]
    splits: Path | Mapping[Id, str] | None
    columns: Mapping[str, str] | None
    hold_out: int | None
    seed: int
    skip_broken: bool


def add_annotations(catalogue: Catalogue, inputs: Inputs, summary: Summary) -> None:
    photos: dict[str, Sequence[Entry]] = {}
    if inputs.captions:
        captioned = photos["captions"] = _read_captions(inputs)
        summary.read(inputs.captions, photos=len(captioned), captions=sum(len(entry.captions) for entry in captioned))
    if inputs.boxes:
        labelled = read_boxes(inputs.boxes)
        photos["boxes"] = labelled.photos
        summary.read(inputs.boxes, photos=len(labelled.photos), boxes=sum(map(len, labelled.boxes)))
    if inputs.questions:
        asked = read_questions(inputs.questions, inputs.answers, inputs.columns)
        photos["questions"] = asked.photos
        summary.read([*inputs.questions, *inputs.answers], photos=len(asked.photos), questions=len(asked.questions))

    # Files that give file names come first, as they tell which photos the others' bare ids stand for.
    samples = {}
    for kind, entries in sorted(photos.items(), key=lambda item: not all(entry.file_name for entry in item[1])):
        if inputs.splits:
            entries = [replace(entry, split=None) for entry in entries]
        samples[kind] = catalogue.add(entries, ", ".join(map(str, getattr(inputs, kind))))

    if inputs.captions:
        for sample, entry in zip(samples["captions"], captioned, strict=True):
            sample.described = True
            sample.captions = tuple(filter(_has_words, entry.captions))
            dropped = len(entry.captions) - len(sample.captions)
            summary.leave_out("captions with no word in them, by photo", [sample.file_name] * dropped)
    if inputs.boxes:
        for sample, boxes in zip(samples["boxes"], labelled.boxes, strict=True):
            sample.boxes = boxes
    if inputs.questions:
        for question in asked.questions:
            sample = samples["questions"][question.photo]
            sample.described = True
            sample.questions.append(question)


def _has_words(caption: str) -> bool:
    return any(map(str.isalnum, caption))


def _read_captions(inputs: Inputs) -> list[Entry]:
    """Hugging Face's image folders keep a metadata file in each split's folder, whose names start from there."""
    folders = {path: folder for path in inputs.captions if (folder := _folder_of_metadata(path, inputs.images))}
    others = [path for path in inputs.captions if path not in folders]
    entries = read_captions(others, inputs.columns) if others else []
    for path, folder in folders.items():
        for entry in read_captions(path, inputs.columns):
            name = entry.file_name and (folder / entry.file_name).as_posix()
            id = name if name and entry.id == entry.file_name else entry.id
            entries.append(Entry(id, name, entry.split or split_named(folder.name), entry.captions))
    return entries


def _folder_of_metadata(path: Path, images: Path | None) -> Path | None:
    folder = path.parent.resolve()
    if images is None or path.stem.lower() != "metadata" or images.resolve() not in folder.parents:
        return None
    return folder.relative_to(images.resolve())
