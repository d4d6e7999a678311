"""A system's captions or answers, and which reference each belongs to. Where that could be two, we ask."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from mia.data.readers.columns import NAMES_A_PHOTO, USUAL_NAMES, Columns, Layout, plain
from mia.data.readers.columns import PREDICTION_OPTION as OPTION
from mia.data.readers.ids import Entry, PhotoIndex, id_key, is_photo_name
from mia.data.readers.rows import Row, adopt_plain_ids, texts_of
from mia.data.readers.shapes import Unfolder, opening_lines
from mia.data.readers.sources import Source, Sources, names_of, open_sources
from mia.data.readers.tables import Reader, Reading
from mia.data.records import Id, Photo, Question
from mia.errors import InputError, a_few
from mia.files import StrPath

Kind = Literal["captions", "answers"]
Matches = list[int | None]

_PREDICTED = [
    "pred(icted|iction)?s?|(pred|predicted|generated|gen|model|system|candidate)(caption|answer|text|output|response|report)s?"
    "|(caption|answer)pred(icted|iction)?|generated|generations?|hyp|hypothes[ie]s|candidates?",
    "pred(?!icate)(?!.*(ids?|scores?|time|conf|confidence|probs?|probability|len|length|type|tokens|index)$).+",
]
# Beside one of these, a caption or an answer is as likely to be the truth.
_REPLY = "outputs?|responses?|completion"
_KEEP_ONE = "keep one for each (or are these the references?)"
_CAPTION_NAMES = [f"txt|captions?|{_REPLY}", "sentences?|raw", "texts?|description|comment", "report|value"]
_ANSWER_NAMES = [f"answer|{_REPLY}", "answers|txt", "texts?|value", "label"]
_CAPTIONS = Layout(
    "predicted captions",
    (("image_id", "file_name", "id"), ("caption",)),
    text="caption",
    wrappers=("predictions", "results", "annotations"),
    names={
        "caption": _PREDICTED + _CAPTION_NAMES,
        "answer": _PREDICTED + _ANSWER_NAMES,
        "question": ["question", "query", "prompt"],
    },
    option=OPTION,
)
_ASKED = ("question_id", "id", "question", "file_name", "image_id")
_ANSWERS = replace(_CAPTIONS, what="predicted answers", needs=(_ASKED, ("answer",)), text="answer")
_LAYOUTS = {"captions": _CAPTIONS, "answers": _ANSWERS}
_SIGNS: dict[Kind, str] = {
    "answers": "qas|qapairs|(gt|direct|multiplechoice|pred|predicted)?answers?[0-9]*",
    "captions": "(gt|groundtruth|pred|predicted|generated)?(caption|sentence)s?[0-9]*",
}
# Beside a caption, a question is only the prompt.
_WEAK_SIGNS_OF_ANSWERS = "question(ids?)?|qid|quesid"
_ANYTHING = Layout("records", (_ASKED,), ("caption", "answer"))


@dataclass(frozen=True)
class Predictions:
    """One text for each photo or question, under the file's own ids. `rows`, in their order, may say more."""

    kind: Kind
    texts: dict[Id, str]
    path: Path
    rows: Sequence[Row] = ()
    columns: Columns = field(default_factory=dict)
    reading: Reading | None = None

    def matched(
        self, references: Iterable[Entry | Photo | Question | Id], subset: bool = False, photos: Sequence[Entry] = ()
    ) -> dict[Id, str]:
        """The texts under the references' ids, in their order. Only `subset` lets references go unpredicted.

        `photos` are those that the questions are about.
        """
        items = [item if isinstance(item, Entry | Photo | Question) else Entry(item) for item in references]
        unit = "images" if self.kind == "captions" else "questions"
        try:
            rows = _match_photos(self, items) if self.kind == "captions" else _match_answers(self, items, photos)
        except InputError as error:
            raise error if str(error).startswith(str(self.path)) else InputError(f"{self.path}: {error}") from None
        _refuse_duplicates([items[row].id for row in rows if row is not None], self.path, _KEEP_ONE)
        texts = {row: text for row, text in zip(rows, self.texts.values(), strict=True) if row is not None}
        extra = [name for name, row in zip(self.texts, rows, strict=True) if row is None]
        missing = [item.id for row, item in enumerate(items) if row not in texts]
        faults = []
        if extra:
            faults.append(f"{len(extra)} of {len(rows)} predictions have no references: {a_few(extra)}")
        if missing and (not subset or not texts):
            advice = "" if extra else "; to score only those, add --subset"
            covered = f"the predictions cover {len(texts)} of {len(items)} {unit}"
            faults.append(f"{covered} ({len(missing)} missing: {a_few(missing)}){advice}")
        if faults:
            raise InputError(f"{self.path}: {'; '.join(faults)}")
        return {items[row].id: texts[row] for row in sorted(texts)}


def read_predictions(path: StrPath, columns: Columns | None = None, references: Sources = None) -> Predictions:
    """Captions or answers, whichever `columns` name, or else the `references` hold, or else the file's fields say."""
    [source], reader = open_sources(path), Reader(columns)
    if all(document.value in ([], {}) for document in source.documents):
        raise InputError(f"{path}: the file holds no predictions")
    truths = open_sources(references)
    named = [kind for kind in _SIGNS if _LAYOUTS[kind].text in reader.columns]
    expected, own = _kinds(truths), _kinds([source])
    fitting = named or [kind for kind in own if kind in expected][:1] or expected or own[:1]
    kind: Kind = fitting[0] if len(fitting) == 1 else "captions"
    try:
        rows = reader.rows([source], _LAYOUTS[kind])
    except InputError as error:
        if own and kind not in own and not named:
            raise InputError(f"{error} ({names_of(truths)} holds {kind})") from error
        raise
    if len(fitting) > 1 and not all("file_name" in row.values for row in rows):
        column = reader.readings[0].name_of("caption")
        raise InputError(
            f"{path}: could be captions or answers, as {names_of(truths)} holds both; "
            f"add {OPTION} caption={column} or {OPTION} answer={column}"
        )
    if kind == "captions":
        adopt_plain_ids([row for row in rows if "file_name" not in row.values])
    names = [row.photo.id if kind == "captions" else _question_of(row, reader) for row in rows]
    if len(set(map(id_key, names))) < len(names):
        _refuse_duplicates(names, source.path, _advice_on_repeats(kind, names, rows, reader.readings[0]))
    texts, role = {}, kind.removesuffix("s")
    for name, row, found in zip(names, rows, texts_of(rows, role), strict=True):
        if len(found) != 1:
            raise row.error(f"expected one {role}, found {len(found)}" if found else f"{name!r} has no {role}")
        texts[name] = found[0]
    return Predictions(kind, texts, source.path, rows, reader.columns, reader.readings[0])


def is_named_prediction(column: str) -> bool:
    return any(re.fullmatch(pattern, plain(column)) for pattern in _PREDICTED)


def _kinds(sources: Sequence[Source]) -> list[Kind]:
    """What the names of the first record's fields suggest. Answers come first: a VQA set may have captions too."""
    if not sources:
        return []
    document = sources[0].documents[0]
    if document.value is None:
        # Only a row of several known names is a header: a caption may well be the word "answer".
        known = "|".join(pattern for patterns in (*USUAL_NAMES.values(), _PREDICTED) for pattern in patterns)
        lines = ([plain(cell).rstrip("0123456789") for cell in cells] for _, _, cells in opening_lines(document))
        names = next((line for line in lines if sum(bool(re.fullmatch(known, name)) for name in line) > 1), [])
    else:
        try:
            first = next(Unfolder(document, _ANYTHING, {}).records(document.value), None)
        except InputError:  # the reader proper explains it, with the user's columns in hand
            return []
        names = [plain(name) for name in first.values] if first else []
    kinds = [kind for kind, sign in _SIGNS.items() if any(re.fullmatch(sign, name) for name in names)]
    return kinds or (["answers"] if any(re.fullmatch(_WEAK_SIGNS_OF_ANSWERS, name) for name in names) else [])


def _question_of(row: Row, reader: Reader) -> Id:
    if role := next((role for role in ("question_id", "id") if role in row.values), None):
        if (question_id := row.id(role)) is None:
            raise row.error("the question_id is empty")
        row.values["question_id"] = question_id
        return question_id
    if "question" not in row.values:
        photo = reader.readings[0].name_of("image_id", "file_name") or "NAME"
        raise row.error(
            f"an answer needs its question or the question's id; name that with {OPTION} question_id=NAME, "
            f"or, if each photo has one question, add {OPTION} question_id={photo}"
        )
    about = f" about {row.photo.id}" if row.names_photo else ""
    return f"{row.unit} {row.number}: {row.text('question')}{about}"


def _advice_on_repeats(kind: Kind, names: Sequence[Id], rows: Sequence[Row], reading: Reading) -> str:
    """An id that repeats may be that of something larger: a question's photo, or a photo's album."""
    if kind == "answers" and "question" not in rows[0].values:
        return (
            "if these are the photos' ids, write each answer's question, or the question's own id, into the file; "
            f"if a column has it, add {OPTION} question=NAME or {OPTION} question_id=NAME"
        )
    about = (str([row.values.get("file_name"), row.values.get("question")]) for row in rows)
    if len(set(zip(map(id_key, names), about, strict=True))) == len(set(map(id_key, names))):
        return _KEEP_ONE
    if kind == "captions":
        return f"to go by their file names, add {OPTION} image_id=" if "file_name" in rows[0].values else _KEEP_ONE
    as_photos = "" if rows[0].names_photo else f" {OPTION} image_id={reading.name_of('question_id', 'id')}"
    return f"to join by photo and question, add {OPTION} question_id={as_photos}"


def _refuse_duplicates(names: Sequence[Id], path: Path, advice: str) -> None:
    counts = Counter(map(id_key, names))
    if repeated := {id_key(name): name for name in names if counts[id_key(name)] > 1}:
        few = a_few(repeated.values())
        raise InputError(f"{path}: {len(repeated)} duplicate ids have more than one prediction: {few}; {advice}")


def _match_photos(predictions: Predictions, photos: Sequence[Any]) -> Matches:
    """All by id or all by file name, so that a stray id 7 is not taken for the photo 7.jpg."""
    index, rows, columns = PhotoIndex(photos), predictions.rows, predictions.columns
    ids = [row.photo.id for row in rows] or list(predictions.texts)
    by_id = list(map(index.find_id, ids))
    if not rows or not predictions.reading or (columns.get("image_id") and None not in by_id):
        return by_id if None not in by_id else _fuller(by_id, list(map(index.find_file, ids)))
    index.check_guessed_ids([row.photo for row in rows], OPTION)
    # The best that each row has for a file name, with its field if that is not the usual one.
    names = [row.other_names[0] if row.other_names and not row.guessed_id else (None, row.photo.name) for row in rows]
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
    for row, id_, (column, name), first, second in zip(rows, ids, names, by_id, by_file, strict=True):
        if first is None or second in (None, first) or not photos[second].file_name:
            continue
        if name == id_ and (None in by_id or None in by_file):
            continue
        file_field = id_field if name == id_ else column or predictions.reading.name_of("file_name")
        raise row.error(
            f"the photo could be {photos[first].file_name!r} by its id, or {photos[second].file_name!r} by its file "
            f"name; choose with {OPTION} image_id={id_field} or {OPTION} file_name={file_field}"
        )
    return _fuller(by_id, by_file)


def _fuller(by_id: Matches, by_file: Matches) -> Matches:
    return min(by_id, by_file, key=lambda rows: rows.count(None))


def _match_answers(predictions: Predictions, questions: Sequence[Any], photos: Sequence[Entry]) -> Matches:
    """By question id, checked against the photo and the question's text; without ids, by those."""
    positions = {id_key(question.id): position for position, question in enumerate(questions)}
    by_id = [positions.get(id_key(name)) for name in predictions.texts]
    rows, index = predictions.rows, PhotoIndex(photos)
    if not rows or not all(isinstance(question, Question) for question in questions):
        return by_id
    id_field = predictions.columns.get("question_id")
    names_photos = id_field and (NAMES_A_PHOTO.find([id_field], {}, "") or set(by_id) == {None})
    if names_photos and photos and not all(one.photo in index.candidates(one.id) for one in questions):
        for row in rows:
            row.values["file_name"] = row.values.pop("question_id")
    if not all("question_id" in row.values for row in rows):
        return _match_without_ids(predictions, questions, photos)
    texts = {plain(question.text) for question in questions} if any("question" in row.values for row in rows) else set()
    for row, position in zip(rows, by_id, strict=True):
        if position is not None and (clash := _contradiction(row, questions[position], index, texts)):
            photo = predictions.reading and predictions.reading.name_of("file_name", "image_id")
            raise row.error(
                f"{clash} than that of question {questions[position].id!r} in the references; if only the ids differ, "
                f"add {OPTION} question_id={'' if 'question' in row.values else photo} to join without them"
            )
    return by_id


def _contradiction(row: Row, question: Question, index: PhotoIndex, all_texts: set[str]) -> str | None:
    fits = row.names_photo and (index.candidates(row.photo.name) or index.candidates(row.photo.id))
    if fits and question.photo not in fits:
        return f"{row.photo.id!r} is another photo"
    # A prompt may hold more than the question, so only another question's very words count against it.
    text = row.text("question") or ""
    meant = next((wording for wording in _wordings(text) if wording in all_texts), None)
    return f"{text!r} is another question" if meant and meant != plain(question.text) else None


def _match_without_ids(predictions: Predictions, questions: Sequence[Question], photos: Sequence[Entry]) -> Matches:
    rows = predictions.rows
    by_photo, by_text = bool(photos) and all(row.names_photo for row in rows), "question" in rows[0].values
    waiting: dict[tuple[int | None, str], list[int]] = defaultdict(list)
    for position, question in enumerate(questions):
        waiting[question.photo if by_photo else None, plain(question.text) if by_text else ""].append(position)
    matches: Matches = []
    for row, photo in zip(rows, _match_photos(predictions, photos) if by_photo else [None] * len(rows), strict=True):
        wordings = _wordings(row.text("question") or "") if by_text else [""]
        fitting = next((waiting[photo, text] for text in wordings if (photo, text) in waiting), [])
        # The same words about the same photo are one question, asked twice.
        if len(fitting) > 1 and not (by_photo and by_text):
            raise row.error(f"it fits {len(fitting)} questions; give each answer its question_id")
        matches.append(fitting.pop(0) if len(fitting) > 1 else next(iter(fitting), None))
    return matches


def _wordings(prompt: str) -> list[str]:
    """What in a prompt may be the question: all of it, a line, or a line up to its question mark."""
    lines = prompt.replace("<image>", "").split("\n")
    return [plain(part) for part in (prompt, *lines, *(line.partition("?")[0] for line in lines)) if plain(part)]
