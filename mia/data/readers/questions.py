"""Questions about photos and their answers: VQA's official files, and tables."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mia.data.readers.columns import Columns
from mia.data.readers.documents import Paths, as_paths, open_document
from mia.data.readers.entries import Entries, Entry, photo_of
from mia.data.readers.ids import PhotoIndex, id_key
from mia.data.readers.rows import Row
from mia.data.readers.tables import Layout, read_rows
from mia.data.records import Id, Question
from mia.errors import InputError, a_few

_PHOTO = ("file_name", "image_id")
_ID = ("question_id", "id")
_ANSWER = ("answer", "main_answer")
_TYPES = ("question_type", "answer_type")
_QUESTIONS = Layout("questions", (("question",), _PHOTO), (*_ID, *_ANSWER, *_TYPES, "split"))
_ANSWERS = Layout("answers", (_ANSWER,), (*_ID, *_PHOTO, *_TYPES, "question"))


@dataclass(frozen=True)
class QuestionSet:
    """Each question's `photo` is a position in `photos`."""

    photos: list[Entry]
    questions: list[Question]


def read_questions(questions: Paths, answers: Paths | None = (), columns: Columns | None = None) -> QuestionSet:
    """Join questions to answers by id. A file of questions is answered wholly or, like a test set, not at all."""
    entries = Entries()
    files = [read_rows(open_document(path), _QUESTIONS, columns) for path in as_paths(questions)]
    asked = {}
    for key, (question_id, row) in _by_id(row for rows in files for row in rows).items():
        if not (text := (row.text("question") or "").strip()):
            raise row.error(f"question {question_id!r} is empty")
        asked[key] = _answered(Question(question_id, entries.add(row), text), row)
    photos = entries.finished()

    given = _by_id(_answer_rows(answers, columns, numbered=False))
    if strays := [(question_id, row) for key, (question_id, row) in given.items() if key not in asked]:
        ids = a_few(question_id for question_id, _ in strays)
        raise strays[0][1].error(f"{len(strays)} of {len(given)} answers belong to no question: {ids}")
    index = PhotoIndex(photos)
    for key, (_, row) in given.items():
        _check_same_photo(asked[key], row, photos, index)
        asked[key] = _answered(asked[key], row)

    result = list(asked.values())
    start = 0
    for rows in files:
        part, start = result[start : start + len(rows)], start + len(rows)
        missing = [question.id for question in part if not question.answers and id_key(question.id) not in given]
        if missing and any(id_key(question.id) in given for question in part):
            raise InputError(
                f"{rows[0].path}: {len(missing)} of {len(part)} questions are not in the answers: {a_few(missing)}; "
                "put questions that have no answers in a file of their own"
            )
    return QuestionSet(photos, result)


def read_answers(paths: Paths, columns: Columns | None = None) -> QuestionSet:
    """What scoring needs, from the answers alone. A question's text is empty unless the file has it."""
    entries = Entries()
    questions = []
    for question_id, row in _by_id(_answer_rows(paths, columns, numbered=True)).values():
        if not _names_photo(row):
            row.values["image_id"] = f"photo of question {question_id}"
        question = _answered(Question(question_id, entries.add(row), (row.text("question") or "").strip()), row)
        if not question.answers:
            raise row.error(f"question {question_id!r} has no answer to score against")
        questions.append(question)
    return QuestionSet(entries.finished(), questions)


def _answer_rows(paths: Paths | None, columns: Columns | None, *, numbered: bool) -> list[Row]:
    """`numbered` allows a table of questions with their answers to go without ids."""
    rows = [row for path in as_paths(paths) for row in read_rows(open_document(path), _ANSWERS, columns)]
    for row in rows:
        if "question_id" not in row.values and "id" not in row.values and not (numbered and "question" in row.values):
            raise row.error("an answer needs a 'question_id'; name the column with --column question_id=NAME")
    return rows


def _by_id(rows: Iterable[Row]) -> dict[str, tuple[Id, Row]]:
    """Questions with no column of ids are numbered from 0."""
    found: dict[str, tuple[Id, Row]] = {}
    repeats = []
    for position, row in enumerate(rows):
        role = "question_id" if "question_id" in row.values else "id"
        question_id = row.id(role) if role in row.values else position
        if question_id is None:
            raise row.error("the question_id is empty")
        if found.setdefault(id_key(question_id), (question_id, row))[1] is not row:
            repeats.append((question_id, row))
    if repeats:
        question_id, row = repeats[0]
        ids = a_few(dict.fromkeys(repeated for repeated, _ in repeats))
        first = found[id_key(question_id)][1].place
        raise row.error(f"question {question_id!r} is already at {first}; {len(repeats)} duplicate ids in all: {ids}")
    return found


def _answered(question: Question, row: Row) -> Question:
    answers = row.texts("answer") if row.values.get("answer") != "" else []
    main = row.text("main_answer") or (Counter(answers).most_common(1)[0][0] if answers else None)
    return replace(
        question,
        answers=tuple(answers) or ((main,) if main else question.answers),
        main_answer=question.main_answer if main is None else main,
        question_type=row.text("question_type") or question.question_type,
        answer_type=(row.text("answer_type") or "").strip().lower() or question.answer_type,
    )


def _names_photo(row: Row) -> bool:
    return any(row.id(role) is not None for role in _PHOTO)


def _check_same_photo(question: Question, row: Row, photos: list[Entry], index: PhotoIndex) -> None:
    """Two data sets can share question ids; the photo tells that the files do not belong together."""
    if _names_photo(row):
        name = photo_of(row)[0]
        if index.find_id(name) != question.photo and index.find_file(name) != question.photo:
            expected = photos[question.photo].id
            raise row.error(f"question {question.id!r} is about photo {expected!r}, but this answer is about {name!r}")
