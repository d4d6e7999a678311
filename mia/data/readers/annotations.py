"""What `prepare` joins to photos: captions, questions with their answers, and splits. Also texts without photos."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mia.data.readers.columns import PHOTO, Columns, Layout
from mia.data.readers.documents import Document
from mia.data.readers.ids import PHOTO_SUFFIX, Entry, PhotoIndex, id_key, split_in_name, split_named
from mia.data.readers.rows import Row, adopt_plain_ids, restore_numbers, texts_of
from mia.data.readers.shapes import holds_records, opening_lines
from mia.data.readers.sources import Source, Sources, open_sources
from mia.data.readers.tables import Reader
from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log
from mia.files import StrPath

_FURTHER_PHOTOS = "photos after the first of a record, which alone gets its text"
_OF_SEVERAL = "records of several photos whose texts may be about any of them"
_CAPTIONS = Layout("captions", (PHOTO, ("caption",)), ("split", "rejected"), text="caption", lists_photos=True)
_OF_PHOTOS = Layout("captions", (PHOTO, ("caption",)), ("rejected",), text="caption", option=None)
_ALONE = Layout("captions", (("caption",),), (*PHOTO, "rejected"), text="caption", option=None)
_NAME_FIRST = re.compile(rf"\s*(\S+{PHOTO_SUFFIX}(#[0-9]+)?[\t,;|]|[^\s0-9]*[0-9]\S*\t)", re.IGNORECASE)

_PHOTO = ("file_name", "image_id")
_ID = ("question_id", "id")
_ANSWER = ("answer", "main_answer")
_TYPES = ("question_type", "answer_type")
_NEEDS_ID = "an answer needs a 'question_id'; name the column with --column question_id=NAME"
_QUESTIONS = Layout(
    "questions", (("question",), _PHOTO), (*_ID, *_ANSWER, *_TYPES, "split", "rejected"), wrappers=("questions",)
)
_ANSWERS = Layout("answers", (_ANSWER,), (*_ID, *_PHOTO, *_TYPES, "question", "split", "rejected"), text="answer")
_BARE = replace(_QUESTIONS, needs=(("question",), _ANSWER), extras=(*_PHOTO, "question_id", "rejected"), option=None)
_ABOUT_SEVERAL = "questions about several photos"

_SPLIT_HEADINGS = {"split": ["split", "subset|set|partition|value"]}
_SPLIT_LIST = Layout("photos with their splits", (PHOTO,), ("split",), "split", ("images",), _SPLIT_HEADINGS)
_SPLIT_TABLE = replace(_SPLIT_LIST, needs=(PHOTO, ("split",)), extras=())
_LIST_SUFFIXES = ("", ".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".gz", ".parquet")


def read_captions(sources: Sources, columns: Columns | Reader | None = None, *, to_score: bool = False) -> list[Entry]:
    """The photos of one or several sources, in the order of their first mention. Empty captions are kept.

    A record's first photo gets its text. Unless they are only `to_score` against, texts that may be another photo's
    are left out.
    """
    reader = Reader.of(columns)
    rows = reader.rows(sources, _CAPTIONS)
    texts = Counter(row.place for row in rows if row.further_photos for _ in row.texts("caption"))
    if not to_score:
        unsure = {row.place for row in rows if row.further_photos and (texts[row.place] > 1 or row.is_reply)}
        rows = reader.leave_out(_OF_SEVERAL, rows, lambda row: row.further_photos and row.place in unsure)
    if further := [f"{row.place}: {name}" for row in rows for name in row.further_photos]:
        reader.readings[0].left_out[_FURTHER_PHOTOS] += further
    return _captioned(rows)


def _captioned(rows: list[Row]) -> list[Entry]:
    adopt_plain_ids(rows)
    photos, positions = _photos_of(rows)
    captions: list[list[str]] = [[] for _ in photos]
    for position, own in zip(positions, texts_of(rows, "caption"), strict=True):
        captions[position] += map(str.strip, own)
    return [replace(photo, captions=tuple(own)) for photo, own in zip(photos, captions, strict=True)]


def _photos_of(rows: Sequence[Row]) -> tuple[list[Entry], list[int]]:
    """The photos in the order of their first mention, and each row's among them. Rows may not contradict each other."""
    photos: list[Entry] = []
    positions: dict[str, int] = {}
    gave_split: dict[int, Row] = {}
    found = []
    for row in rows:
        photo, split = row.photo, row.given_split()
        found.append(at := positions.setdefault(id_key(photo.id), len(photos)))
        if at == len(photos):
            photos.append(photo)
        known = photos[at]
        if photo.file_name and known.file_name != photo.file_name:
            if known.file_name:
                raise row.error(f"photo {photo.id!r} has the file {photo.name!r} here, but {known.name!r} earlier")
            known = replace(known, file_name=photo.file_name)
        if split and gave_split.setdefault(at, row) is row:
            known = replace(known, split=split)
        elif split not in (None, known.split) and not known.two_splits:
            clash = f"photo {photo.id!r} is in {split} here, but in {known.split} at {gave_split[at].place}"
            known = replace(known, two_splits=f"{row.place}: {clash}")
        photos[at] = known
    return photos, found


def read_text_groups(path: StrPath) -> list[tuple[Id | None, list[str]]]:
    """The captions of each photo under its id, or of each record or line under None if the file names no photos."""
    [source] = open_sources(path)
    document = source.documents[0]
    if layout := _layout_of_texts(document):
        rows = Reader({"split": ""}).rows([source], layout)
        if all(row.values.keys() & PHOTO for row in rows):
            return [(entry.id, list(entry.captions)) for entry in _captioned(rows)]
    elif document.value is not None:
        rows = [Row(document.place, "record", at, {"caption": item}) for at, item in enumerate(document.value, 1)]
    else:
        rows = [Row(document.place, "line", number, {"caption": line}) for number, line in document.lines()]
    return [(None, [text.strip() for text in texts]) for texts in texts_of(rows, "caption")]


def _layout_of_texts(document: Document) -> Layout | None:
    """None for bare texts: a list of them, or one on each line."""
    if isinstance(document.value, list):
        return _ALONE if any(isinstance(item, dict) for item in document.value) else None
    if document.value is not None:
        return _ALONE
    headers = [(number, _ALONE.find(cells, {}, document.place)) for _, number, cells in opening_lines(document)]
    has_header = any(not _OF_PHOTOS.lacking(found) for _, found in headers)
    if has_header or document.is_named_texts or _NAME_FIRST.match(document.text):
        return _OF_PHOTOS
    return _ALONE if any(number == 1 and "caption" in found for number, found in headers) else None


@dataclass(frozen=True)
class QuestionSet:
    """Each question's `photo` is a position in `photos`. `splits` are the questions' own, as they may share photos."""

    photos: list[Entry]
    questions: list[Question]
    splits: Sequence[str | None] = ()


def read_questions(questions: Sources, answers: Sources = (), columns: Columns | Reader | None = None) -> QuestionSet:
    """Join questions to answers by id. A file of questions is answered wholly or, like a test set, not at all."""
    reader, answers = Reader.of(columns), open_sources(answers)
    rows = _with_answers(reader.rows(questions, _QUESTIONS))
    numbered = _by_id(rows, renumber=not answers)
    rows = reader.leave_out(_ABOUT_SEVERAL, rows, lambda row: row.further_photos)
    photos, asked = _asked([(id_, row) for id_, row in numbered.values() if not row.further_photos])
    if empty := next((key for key, question in asked.items() if not question.text), None):
        raise numbered[empty][1].error(f"question {asked[empty].id!r} is empty")

    rows_of_answers = _with_answers(reader.rows(answers, _ANSWERS))
    if unnumbered := next((row for row in rows_of_answers if row.values.keys().isdisjoint(_ID)), None):
        raise unnumbered.error(_NEEDS_ID)
    given = _by_id(rows_of_answers, renumber=False)
    if strays := [(question_id, row) for key, (question_id, row) in given.items() if key not in numbered]:
        ids = a_few(question_id for question_id, _ in strays)
        raise strays[0][1].error(f"{len(strays)} of {len(given)} answers belong to no question: {ids}")
    index = PhotoIndex(photos)
    for key, (_, row) in given.items():
        if question := asked.get(key):
            # Two data sets can share question ids; the photo tells that the files do not belong together.
            if row.names_photo and index.find_id(name := row.photo.id) != question.photo != index.find_file(name):
                own = photos[question.photo].id
                raise row.error(f"question {question.id!r} is about photo {own!r}, but this answer is about {name!r}")
            asked[key] = _answered(question, row)

    result = list(asked.values())
    files = defaultdict(list)
    for row, question in zip(rows, result, strict=True):
        files[row.source, row.split].append(question)
    for (source, _), part in files.items():
        missing = [question.id for question in part if not question.answers and id_key(question.id) not in given]
        if missing and any(id_key(question.id) in given for question in part):
            raise InputError(
                f"{source}: {len(missing)} of {len(part)} questions are not in the answers: {a_few(missing)}; "
                "put questions that have no answers in a file of their own"
            )
    return QuestionSet(photos, result, [row.given_split() for row in rows])


def read_answers(paths: Sources, columns: Columns | Reader | None = None) -> QuestionSet:
    """What scoring needs, from the answers alone. A question's text is empty unless the file has it."""
    numbered = _by_id(_with_answers(Reader.of(columns).rows(paths, _ANSWERS)), renumber=True)
    for question_id, row in numbered.values():
        if row.values.keys().isdisjoint((*_ID, *_PHOTO, "question")):
            raise row.error(_NEEDS_ID)
        if not row.values["answer"] and not row.text("main_answer"):
            raise row.error(f"question {question_id!r} has no answer to score against")
        row.values.pop("split", None)
        if not row.names_photo:
            row.values["image_id"] = f"photo of question {question_id}"
    photos, asked = _asked(list(numbered.values()))
    return QuestionSet(photos, list(asked.values()))


def _asked(numbered: Sequence[tuple[Id, Row]]) -> tuple[list[Entry], dict[str, Question]]:
    photos, positions = _photos_of([row for _, row in numbered])
    return photos, {
        id_key(id_): _answered(Question(id_, at, (row.text("question") or "").strip()), row)
        for (id_, row), at in zip(numbered, positions, strict=True)
    }


def _with_answers(rows: list[Row]) -> list[Row]:
    """Blanks that only pad a list are no answers. In the official records they are what someone typed."""
    answered = {row.source for row in rows if "answer" in row.values}
    for row in rows:
        if row.source in answered and "main_answer" not in row.values:
            row.values.setdefault("answer", None)
    for row, texts in zip(rows, texts_of(rows, "answer"), strict=True):
        row.values["answer"] = texts if holds_records(row.values.get("answer")) else list(filter(str.strip, texts))
    return rows


def _by_id(rows: Sequence[Row], *, renumber: bool) -> dict[str, tuple[Id, Row]]:
    """Questions with no column of ids are numbered from 0.

    With `renumber`, ids may start again in each split: the test split keeps its own, and the others become `train/7`.
    """
    ids = [
        row.id("question_id" if "question_id" in row.values else "id") if row.values.keys() & _ID else at
        for at, row in enumerate(rows)
    ]
    if renumber and len(set(map(str, ids))) < len(ids):
        splits = [split_named(str(row.values.get("split"))) for row in rows]
        if len(set(zip(splits, map(str, ids), strict=True))) == len(ids):
            ids = [
                id_ if split in (None, "test") or id_ is None else f"{split}/{id_}"
                for split, id_ in zip(splits, ids, strict=True)
            ]
    found: dict[str, tuple[Id, Row]] = {}
    for question_id, row in zip(ids, rows, strict=True):
        if question_id is None:
            raise row.error("the question_id is empty")
        if (first := found.setdefault(id_key(question_id), (question_id, row))[1]) is not row:
            repeats = len(ids) - len(set(map(str, ids)))
            fault = f"question {question_id!r} is already at {first.place}; {repeats} duplicate ids in all"
            if renumber and "question" in row.values:
                column = "question_id" if "question_id" in row.values else "id"
                as_photos = "" if row.names_photo else f" --column image_id={column}"
                fault += f"; if they are the photos' ids, add --column question_id={as_photos}"
            raise row.error(fault)
    return found


def _answered(question: Question, row: Row) -> Question:
    answers = row.values["answer"]
    main = row.text("main_answer") or (Counter(answers).most_common(1)[0][0] if answers else None)
    return replace(
        question,
        answers=tuple(answers) or ((main,) if main else question.answers),
        main_answer=question.main_answer if main is None else main,
        question_type=row.text("question_type") or question.question_type,
        answer_type=(row.text("answer_type") or "").strip().lower() or question.answer_type,
    )


class BareQuestion(NamedTuple):
    """`photo` is the name of the photo that it was asked of, if the file says."""

    photo: Id | None
    text: str
    answers: tuple[str, ...]


def read_bare_questions(path: StrPath) -> list[BareQuestion]:
    reader, found = Reader({"split": ""}), []
    rows = reader.leave_out(_ABOUT_SEVERAL, reader.rows(path, _BARE), lambda row: row.further_photos)
    for row, given in zip(rows, texts_of(rows, "answer"), strict=True):
        text = (row.text("question") or "").strip()
        answers = tuple(filter(None, map(str.strip, given or row.texts("main_answer"))))
        if not (text and answers):
            raise row.error(f"the {'answer' if text else 'question'} is empty")
        found.append(BareQuestion(row.photo.id if row.names_photo else None, text, answers))
    return found


def read_splits(given: Sources, columns: Columns | None = None) -> dict[Id, str]:
    """Each photo's split, under its file name or else its id, from a file, a folder of lists, or records."""
    is_folder = isinstance(given, str | os.PathLike) and Path(given).is_dir()
    splits: dict[str, tuple[Id, str, Row]] = {}
    for source in open_sources(_lists_in(Path(str(given))) if is_folder else given):
        for row in _split_rows(source, columns or {}):
            row.values.setdefault("image_id", row.values.get("id"))
            name, split = row.photo.name, row.given_split(advice="")
            if split is None:
                advice = "" if "split" in row.values else "; name it with --column split=NAME"
                raise row.error(f"{name!r} has no split{advice}")
            _, earlier, first = splits.setdefault(id_key(name), (name, split, row))
            if earlier != split:
                raise row.error(f"{name!r} is in {split} here, but in {earlier} at {first.place}")
    if not splits:
        raise InputError(f"{given}: no photos are listed")
    return {name: split for name, split, _ in splits.values()}


def _lists_in(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and not file.name.startswith(".")]
    lists = [file for file in files if split_in_name(file.stem) and file.suffix.lower() in _LIST_SUFFIXES]
    if any(split_in_name(file.stem) == "val" for file in lists):
        lists = [file for file in lists if "trainval" not in file.stem.lower()]  # the two others joined
    if not lists:
        raise InputError(f"{folder}: no split lists; expected files with train, val (or dev) and test in their names")
    if others := [file.name for file in files if file not in lists]:
        log.warning("%s: not read as split lists: %s", folder, a_few(others))
    # An empty file is a split with no photos.
    return [file for file in lists if file.stat().st_size]


def _split_rows(source: Source, columns: Columns) -> list[Row]:
    document, split = source.documents[0], split_in_name(source.path.name)
    if isinstance(document.value, dict) and all(names == [] for names in document.value.values()):
        return []
    if split and not document.sheet and (rows := _bare_names(document, columns)) is not None:
        restore_numbers(rows if document.value is None else [])
    else:
        needs_column = document.text and not (split or document.sheet)
        rows = Reader(columns).rows([source], _SPLIT_TABLE if needs_column else _SPLIT_LIST)
    for row in rows:
        if split:
            row.values.setdefault("split", split)
    return rows


def _bare_names(document: Document, columns: Columns) -> list[Row] | None:
    """From a photo a line, or a JSON list of them. None for a table."""
    if isinstance(document.value, list) and not any(isinstance(item, dict) for item in document.value):
        return [Row(document.place, "entry", at, {"image_id": name}) for at, name in enumerate(document.value, 1)]
    # A spreadsheet pads a single column with delimiters.
    lines = [(number, name) for number, line in document.lines() if (name := line.rstrip(",; ")) and line[:2] != "# "]
    heads = (_SPLIT_LIST.find(re.split(r"[\t,;|]", line), columns, document.place) for _, line in lines[:3])
    if document.value is not None or any(not _SPLIT_LIST.lacking(found) for found in heads):
        return None
    return [Row(document.place, "line", number, {"image_id": line.strip('"')}) for number, line in lines]
