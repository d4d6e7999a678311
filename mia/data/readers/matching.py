"""Which reference each prediction belongs to, by all that its record says. Where that is two things, we ask."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mia.data.readers.columns import NAMES_A_PHOTO, plain
from mia.data.readers.columns import PREDICTION_OPTION as OPTION
from mia.data.readers.entries import Entry, check_guessed_ids, entry_of, names_photo, photo_of
from mia.data.readers.ids import PhotoIndex, id_key, is_photo_name
from mia.data.readers.rows import Row
from mia.data.records import Id, Question
from mia.errors import InputError

if TYPE_CHECKING:
    from mia.data.readers.predictions import Predictions

Matches = list[int | None]


def match_photos(predictions: "Predictions", photos: Sequence[Any]) -> Matches:
    """All by id or all by file name, so that a stray id 7 is not taken for the photo 7.jpg."""
    index, rows, columns = PhotoIndex(photos), predictions.rows, predictions.columns
    ids = [photo_of(row)[0] for row in rows] or list(predictions.texts)
    by_id = list(map(index.find_id, ids))
    if not rows or not predictions.reading or (columns.get("image_id") and None not in by_id):
        return by_id if None not in by_id else _fuller(by_id, list(map(index.find_file, ids)))
    check_guessed_ids(list(map(entry_of, rows)), index, OPTION)
    names = [_file_name(row) for row in rows]
    try:
        by_file = [index.find_file(name) for _, name in names]
    except InputError:
        if None in by_id or columns.get("file_name"):
            raise
        return by_id
    # An id that only repeats the number in the file name, as `mia caption` prints it, is no second opinion.
    repeats = (
        is_photo_name(name) and index.find_only_file(id_) == at
        for id_, (_, name), at in zip(ids, names, by_file, strict=True)
    )
    if None not in by_file and (columns.get("file_name") or all(repeats)):
        return by_file
    id_field = predictions.reading.name_of("image_id", "id", "file_name", "question_id")
    for row, id_, (field, name), first, second in zip(rows, ids, names, by_id, by_file, strict=True):
        if first is None or second in (None, first) or not photos[second].file_name:
            continue
        if name == id_ and (None in by_id or None in by_file):
            continue
        file_field = id_field if name == id_ else field or predictions.reading.name_of("file_name")
        raise row.error(
            f"the photo could be {photos[first].file_name!r} by its id, or {photos[second].file_name!r} by its file "
            f"name; choose with {OPTION} image_id={id_field} or {OPTION} file_name={file_field}"
        )
    return _fuller(by_id, by_file)


def _file_name(row: Row) -> tuple[str | None, Id]:
    """The best that a row has for a file name, with its field if that is not the usual one."""
    image_id, file_name = photo_of(row)
    others = () if "guessed_id" in row.values else row.values.get("other_names", ())
    return next(iter(others), (None, file_name or image_id))


def _fuller(by_id: Matches, by_file: Matches) -> Matches:
    return min(by_id, by_file, key=lambda rows: rows.count(None))


def match_answers(predictions: "Predictions", questions: Sequence[Any], photos: Sequence[Entry]) -> Matches:
    """By question id, checked against the photo and the question's text; without ids, by those."""
    positions = {id_key(question.id): position for position, question in enumerate(questions)}
    by_id = [positions.get(id_key(name)) for name in predictions.texts]
    rows = predictions.rows
    if not rows or not all(isinstance(question, Question) for question in questions):
        return by_id
    evidence = _Evidence(questions, photos)
    id_field = predictions.columns.get("question_id")
    names_photos = id_field and (NAMES_A_PHOTO.find([id_field], {}, "") or set(by_id) == {None})
    if names_photos and photos and not evidence.ids_are_photos():
        for row in rows:
            row.values["file_name"] = row.values["question_id"]
        return evidence.match(predictions)
    if not all("question_id" in row.values for row in rows):
        return evidence.match(predictions)
    for row, position in zip(rows, by_id, strict=True):
        if position is not None and (clash := evidence.contradiction(row, questions[position])):
            photo = predictions.reading and predictions.reading.name_of("file_name", "image_id")
            raise row.error(
                f"{clash} than that of question {questions[position].id!r} in the references; if only the ids differ, "
                f"add {OPTION} question_id={'' if 'question' in row.values else photo} to join without them"
            )
    return by_id


class _Evidence:
    """What the references say of each question besides its id."""

    def __init__(self, questions: Sequence[Question], photos: Sequence[Entry]) -> None:
        self._questions, self._photos, self._index = questions, photos, PhotoIndex(photos)

    @cached_property
    def _texts(self) -> set[str]:
        return {plain(question.text) for question in self._questions} - {""}

    def ids_are_photos(self) -> bool:
        return all(question.photo in self._index.candidates(question.id) for question in self._questions)

    def contradiction(self, row: Row, question: Question) -> str | None:
        if names_photo(row) and (fits := self._photos_of(row)) and question.photo not in fits:
            return f"{photo_of(row)[0]!r} is another photo"
        # A prompt may hold more than the question, so only another question's very words count against it.
        if (text := row.text("question")) and plain(text) != plain(question.text):
            meant = next(filter(self._texts.__contains__, _wordings(text)), None)
            return f"{text!r} is another question" if meant not in (None, plain(question.text)) else None
        return None

    def match(self, predictions: "Predictions") -> Matches:
        rows = predictions.rows
        by_photo, by_text = all(map(names_photo, rows)) and bool(self._photos), "question" in rows[0].values
        waiting: dict[tuple[int | None, str], list[int]] = defaultdict(list)
        for position, question in enumerate(self._questions):
            waiting[question.photo if by_photo else None, plain(question.text) if by_text else ""].append(position)
        photos = match_photos(predictions, self._photos) if by_photo else [None] * len(rows)
        matches: Matches = []
        for row, photo in zip(rows, photos, strict=True):
            wordings = _wordings(row.text("question") or "") if by_text else [""]
            fitting = next((waiting[photo, text] for text in wordings if (photo, text) in waiting), [])
            # The same words about the same photo are one question, asked twice.
            if len(fitting) > 1 and not (by_photo and by_text):
                raise row.error(f"it fits {len(fitting)} questions; give each answer its question_id")
            matches.append(fitting.pop(0) if len(fitting) > 1 else next(iter(fitting), None))
        return matches

    def _photos_of(self, row: Row) -> set[int]:
        image_id, file_name = photo_of(row)
        return self._index.candidates(file_name or image_id) or self._index.candidates(image_id)


def _wordings(prompt: str) -> list[str]:
    """What in a prompt may be the question: all of it, a line, or a line up to its question mark."""
    lines = prompt.replace("<image>", "").split("\n")
    return [plain(part) for part in (prompt, *lines, *(line.partition("?")[0] for line in lines)) if plain(part)]
