"""A system's captions or answers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mia.data.readers.columns import PREDICTION_OPTION as OPTION
from mia.data.readers.columns import USUAL_NAMES, Columns, Layout, plain
from mia.data.readers.delimited import opening_lines
from mia.data.readers.entries import Entry, adopt_plain_ids, names_photo, photo_of
from mia.data.readers.ids import id_key
from mia.data.readers.matching import match_answers, match_photos
from mia.data.readers.roles import Reading
from mia.data.readers.rows import Row
from mia.data.readers.shapes import Unfolder
from mia.data.readers.sources import Source, Sources, names_of, open_sources
from mia.data.readers.tables import Reader
from mia.data.readers.texts import texts_of
from mia.data.records import Id, Photo, Question
from mia.errors import InputError, a_few
from mia.files import StrPath

Kind = Literal["captions", "answers"]

_PREDICTED = [
    "pred(icted|iction)?s?|(pred|predicted|generated|gen|model|system|candidate)(caption|answer|text|output|response|report)s?"
    "|(caption|answer)pred(icted|iction)?|generated|generations?|hyp|hypothes[ie]s|candidates?",
    "pred(?!icate)(?!.*(ids?|scores?|time|conf|confidence|probs?|probability|len|length|type|tokens|index)$).+",
]
# Beside one of these, a caption or an answer is as likely to be the truth.
_REPLY = "outputs?|responses?|completion"
_KEEP_ONE = "keep one for each (or are these the references?)"
_WRAPPERS = ("predictions", "results", "annotations")
_LAYOUTS = {
    "captions": Layout(
        "predicted captions",
        (("image_id", "file_name", "id"), ("caption",)),
        text="caption",
        wrappers=_WRAPPERS,
        names={
            "caption": [
                *_PREDICTED,
                f"txt|captions?|{_REPLY}",
                "sentences?|raw",
                "texts?|description|comment",
                "report|value",
            ]
        },
        option=OPTION,
    ),
    "answers": Layout(
        "predicted answers",
        (("question_id", "id", "question", "file_name", "image_id"), ("answer",)),
        text="answer",
        wrappers=_WRAPPERS,
        names={
            "answer": [*_PREDICTED, f"answer|{_REPLY}", "answers|txt", "texts?|value", "label"],
            "question": ["question", "query", "prompt"],
        },
        option=OPTION,
    ),
}
_SIGNS: dict[Kind, str] = {
    "answers": "qas|qapairs|(gt|direct|multiplechoice|pred|predicted)?answers?[0-9]*",
    "captions": "(gt|groundtruth|pred|predicted|generated)?(caption|sentence)s?[0-9]*",
}
# Beside a caption, a question is only the prompt.
_WEAK_SIGNS_OF_ANSWERS = "question(ids?)?|qid|quesid"
_ANYTHING = Layout("records", (("image_id", "file_name", "question_id", "id", "question"),), ("caption", "answer"))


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
            rows = match_photos(self, items) if self.kind == "captions" else match_answers(self, items, photos)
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
    layout = _LAYOUTS[kind]
    try:
        rows = reader.rows([source], layout)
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
    names = [photo_of(row)[0] if kind == "captions" else _question_of(row, reader) for row in rows]
    if len(set(map(id_key, names))) < len(names):
        _refuse_duplicates(names, source.path, _advice_on_repeats(kind, names, rows, reader.readings[0]))
    texts = {}
    for name, row, found in zip(names, rows, texts_of(rows, str(layout.text)), strict=True):
        if len(found) != 1:
            raise row.error(
                f"expected one {layout.text}, found {len(found)}" if found else f"{name!r} has no {layout.text}"
            )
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
        lines = ([plain(cell).rstrip("0123456789") for cell in cells] for _, (_, cells) in opening_lines(document))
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
    about = f" about {photo_of(row)[0]}" if names_photo(row) else ""
    return f"{row.unit} {row.number}: {row.text('question')}{about}"


def _advice_on_repeats(kind: Kind, names: Sequence[Id], rows: Sequence[Row], reading: Reading) -> str:
    """An id that repeats may be that of something larger: a question's photo, or a photo's album."""
    said = [
        (id_key(name), str(row.values.get("file_name")), str(row.values.get("question")))
        for name, row in zip(names, rows, strict=True)
    ]
    differ = len(set(said)) > len(set(map(id_key, names)))
    if kind == "captions":
        return f"to go by their file names, add {OPTION} image_id=" if differ else _KEEP_ONE
    field, photo = reading.name_of("question_id", "id"), reading.name_of("image_id", "file_name")
    if "question" not in rows[0].values and not differ:
        return (
            "if these are the photos' ids, write each answer's question, or the question's own id, into the file; "
            f"if a column has it, add {OPTION} question=NAME or {OPTION} question_id=NAME"
        )
    if not differ:
        return _KEEP_ONE
    if "question" not in rows[0].values:
        return f"to join by photo, add {OPTION} question_id={photo}"
    return f"to join by photo and question, add {OPTION} question_id=" + (
        "" if photo else f" {OPTION} image_id={field}"
    )


def _refuse_duplicates(names: Sequence[Id], path: Path, advice: str) -> None:
    counts = Counter(map(id_key, names))
    if repeated := {id_key(name): name for name in names if counts[id_key(name)] > 1}:
        few = a_few(repeated.values())
        raise InputError(f"{path}: {len(repeated)} duplicate ids have more than one prediction: {few}; {advice}")
