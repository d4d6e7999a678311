"""Questions about photos and their answers: VQA's official files, and tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mia.data.readers.columns import Columns, Layout
from mia.data.readers.ids import PhotoIndex, id_key, split_named
from mia.data.readers.rows import Entries, Entry, Row, names_photo, photo_of, split_of, texts_of
from mia.data.readers.shapes import holds_records
from mia.data.readers.sources import Sources, open_sources
from mia.data.readers.tables import Reader
from mia.data.records import Id, Question
from mia.errors import InputError, a_few
from mia.files import StrPath

_PHOTO = ("file_name", "image_id")
_ID = ("question_id", "id")
_ANSWER = ("answer", "main_answer")
_TYPES = ("question_type", "answer_type")
_NEEDS_ID = "an answer needs a 'question_id'; name the column with --column question_id=NAME"
_QUESTIONS = Layout(
    "questions", (("question",), _PHOTO), (*_ID, *_ANSWER, *_TYPES, "split", "rejected"), wrappers=("questions",)
)
_ANSWERS = Layout("answers", (_ANSWER,), (*_ID, *_PHOTO, *_TYPES, "question", "split", "rejected"), text="answer")


@dataclass(frozen=True)
class QuestionSet:
    """Each question's `photo` is a position in `photos`. `splits` are the questions' own, as they may share photos."""

    photos: list[Entry]
    questions: list[Question]
    splits: Sequence[str | None] = ()


def read_questions(questions: Sources, answers: Sources = (), columns: Columns | Reader | None = None) -> QuestionSet:
    """Join questions to answers by id. A file of questions is answered wholly or, like a test set, not at all."""
    reader, entries, answers = Reader.of(columns), Entries(), open_sources(answers)
    rows = _with_answers(reader.rows(questions, _QUESTIONS))
    numbered = _by_id(rows, renumber=not answers)
    rows = about_one_photo(rows, reader)
    asked = {}
    for key, (question_id, row) in numbered.items():
        if "further_photos" in row.values:
            continue
        if not (text := (row.text("question") or "").strip()):
            raise row.error(f"question {question_id!r} is empty")
        asked[key] = _answered(Question(question_id, entries.add(row), text), row)
    photos = entries.finished()

    rows_of_answers = _with_answers(reader.rows(answers, _ANSWERS))
    if unnumbered := next((row for row in rows_of_answers if row.values.keys().isdisjoint(_ID)), None):
        raise unnumbered.error(_NEEDS_ID)
    given = _by_id(rows_of_answers, renumber=False)
    if strays := [(question_id, row) for key, (question_id, row) in given.items() if key not in numbered]:
        ids = a_few(question_id for question_id, _ in strays)
        raise strays[0][1].error(f"{len(strays)} of {len(given)} answers belong to no question: {ids}")
    index = PhotoIndex(photos)
    for key, (_, row) in given.items():
        if key in asked:
            _check_same_photo(asked[key], row, photos, index)
            asked[key] = _answered(asked[key], row)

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
    return QuestionSet(photos, result, [split_of(row) for row in rows])


def read_answers(paths: Sources, columns: Columns | Reader | None = None) -> QuestionSet:
    """What scoring needs, from the answers alone. A question's text is empty unless the file has it."""
    entries = Entries()
    questions = []
    for question_id, row in _by_id(_with_answers(Reader.of(columns).rows(paths, _ANSWERS)), renumber=True).values():
        if row.values.keys().isdisjoint((*_ID, *_PHOTO, "question")):
            raise row.error(_NEEDS_ID)
        row.values.pop("split", None)
        if not names_photo(row):
            row.values["image_id"] = f"photo of question {question_id}"
        question = _answered(Question(question_id, entries.add(row), (row.text("question") or "").strip()), row)
        if not question.answers:
            raise row.error(f"question {question_id!r} has no answer to score against")
        questions.append(question)
    return QuestionSet(entries.finished(), questions)


def about_one_photo(rows: list[Row], reader: Reader) -> list[Row]:
    if several := [row for row in rows if "further_photos" in row.values]:
        reader.leave_out("questions about several photos", several, among=rows)
    return [row for row in rows if "further_photos" not in row.values]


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
    repeats = []
    for question_id, row in zip(ids, rows, strict=True):
        if question_id is None:
            raise row.error("the question_id is empty")
        if found.setdefault(id_key(question_id), (question_id, row))[1] is not row:
            repeats.append((question_id, row))
    if repeats:
        question_id, row = repeats[0]
        few = a_few(dict.fromkeys(repeated for repeated, _ in repeats))
        first = found[id_key(question_id)][1].place
        fault = f"question {question_id!r} is already at {first}; {len(repeats)} duplicate ids in all: {few}"
        if renumber and "question" in row.values:
            column = "question_id" if "question_id" in row.values else "id"
            as_photos = "" if names_photo(row) else f" --column image_id={column}"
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


def _check_same_photo(question: Question, row: Row, photos: list[Entry], index: PhotoIndex) -> None:
    """Two data sets can share question ids; the photo tells that the files do not belong together."""
    if names_photo(row):
        name = photo_of(row)[0]
        if index.find_id(name) != question.photo and index.find_file(name) != question.photo:
            expected = photos[question.photo].id
            raise row.error(f"question {question.id!r} is about photo {expected!r}, but this answer is about {name!r}")


_BARE = Layout(
    "questions with their answers",
    (("question",), ("answer", "main_answer")),
    ("file_name", "image_id", "question_id", "rejected"),
    wrappers=("questions",),
    option=None,
)


class BareQuestion(NamedTuple):
    """`photo` is the name of the photo that it was asked of, if the file says."""

    photo: Id | None
    text: str
    answers: tuple[str, ...]


def read_bare_questions(path: StrPath) -> list[BareQuestion]:
    reader, found = Reader({"split": ""}), []
    rows = about_one_photo(reader.rows(path, _BARE), reader)
    for row, given in zip(rows, texts_of(rows, "answer"), strict=True):
        text = (row.text("question") or "").strip()
        answers = tuple(filter(None, map(str.strip, given or row.texts("main_answer"))))
        if not (text and answers):
            raise row.error(f"the {'answer' if text else 'question'} is empty")
        found.append(BareQuestion(photo_of(row)[0] if names_photo(row) else None, text, answers))
    return found
