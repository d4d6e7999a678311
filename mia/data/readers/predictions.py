"""A system's captions or answers, and joining them to the references."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mia.data.readers.columns import Columns, plain
from mia.data.readers.delimited import opening_lines
from mia.data.readers.documents import Document, open_document
from mia.data.readers.entries import Entry, adopt_plain_ids, photo_of
from mia.data.readers.ids import PhotoIndex, id_key
from mia.data.readers.rows import Row
from mia.data.readers.tables import PHOTO, Layout, is_keyed, keyed_rows, read_rows
from mia.data.records import Id, Photo, Question
from mia.errors import InputError, a_few
from mia.files import StrPath

Kind = Literal["captions", "answers"]

_CAPTIONS = Layout("predicted captions or answers", (("image_id", "file_name", "id"), ("caption",)), second="caption")
_ANSWERS = Layout("predicted answers", (("question_id", "id"), ("answer",)))
_SIGNS_OF_ANSWERS = {"questionid", "qid", "quesid", "answer", "answers"}


@dataclass(frozen=True)
class Predictions:
    """One text for each photo or question, under the file's own ids."""

    kind: Kind
    texts: dict[Id, str]
    path: Path

    def matched(self, references: Iterable[Entry | Photo | Question | Id], subset: bool = False) -> dict[Id, str]:
        """The texts under the references' ids, in their order. Only `subset` lets references go unpredicted."""
        entries = [_as_entry(reference) for reference in references]
        unit = "images" if self.kind == "captions" else "questions"
        rows = self._rows(PhotoIndex(entries))
        _refuse_duplicates([entries[row].id for row in rows if row is not None], self.path)
        texts = {row: text for row, text in zip(rows, self.texts.values(), strict=True) if row is not None}
        extra = [name for name, row in zip(self.texts, rows, strict=True) if row is None]
        missing = [entry.id for row, entry in enumerate(entries) if row not in texts]
        faults = []
        if extra:
            faults.append(f"{len(extra)} of {len(rows)} predictions have no references: {a_few(extra)}")
        if missing and (not subset or not texts):
            advice = "" if extra else "; to score only those, add --subset"
            covered = f"the predictions cover {len(texts)} of {len(entries)} {unit}"
            faults.append(f"{covered} ({len(missing)} missing: {a_few(missing)}){advice}")
        if faults:
            raise InputError(f"{self.path}: {'; '.join(faults)}")
        return {entries[row].id: texts[row] for row in sorted(texts)}

    def _rows(self, index: PhotoIndex) -> list[int | None]:
        """All by id or all by file name, so that a stray id 7 is not taken for the photo 7.jpg."""
        by_id = [index.find_id(name) for name in self.texts]
        if None not in by_id or self.kind == "answers":
            return by_id
        try:
            by_file = [index.find_file(name) for name in self.texts]
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        return min(by_id, by_file, key=lambda rows: rows.count(None))


def read_predictions(path: StrPath, columns: Columns | None = None) -> Predictions:
    """Captions or answers, whichever the file's columns say that it holds."""
    document = open_document(path)
    if document.json in ([], {}):
        raise InputError(f"{path}: the file holds no predictions")
    kind = _kind(document, columns or {})
    if kind == "answers":
        role, rows = "answer", read_rows(document, _ANSWERS, columns)
        names = [_question_of(row) for row in rows]
    else:
        keyed = is_keyed(document, _CAPTIONS, columns)
        role = "caption"
        rows = keyed_rows(document, "image_id", role) if keyed else read_rows(document, _CAPTIONS, columns)
        adopt_plain_ids([row for row in rows if not any(name in row.values for name in PHOTO[:2])])
        names = [photo_of(row)[0] for row in rows]
    _refuse_duplicates(names, document.path)
    texts = {}
    for name, row in zip(names, rows, strict=True):
        if (text := row.text(role)) is None:
            raise row.error(f"{name!r} has no {role}")
        texts[name] = text
    return Predictions(kind, texts, document.path)


def _kind(document: Document, columns: Columns) -> Kind:
    if "caption" in columns or "answer" in columns:
        return "captions" if "caption" in columns else "answers"
    if document.json is None:
        # Only a row of several known names is a header: a caption may well be the word "answer".
        headers = (cells for _, (_, cells) in opening_lines(document))
        fields = next((cells for cells in headers if len(_ANSWERS.find(cells, columns, str(document.path))) > 1), [])
    else:
        records = document.member("annotations", "questions", "results", "predictions", "data") or document.json
        first = records[0] if isinstance(records, list) else records
        fields = list(first) if isinstance(first, dict) else []
    return "answers" if _SIGNS_OF_ANSWERS & {plain(field) for field in fields} else "captions"


def _question_of(row: Row) -> Id:
    question_id = row.id("question_id" if "question_id" in row.values else "id")
    if question_id is None:
        raise row.error("the question_id is empty")
    return question_id


def _as_entry(reference: Entry | Photo | Question | Id) -> Entry:
    if isinstance(reference, Entry | Photo):
        return Entry(reference.id, reference.file_name)
    return Entry(reference.id if isinstance(reference, Question) else reference)


def _refuse_duplicates(names: Sequence[Id], path: Path) -> None:
    counts = Counter(map(id_key, names))
    if repeated := {id_key(name): name for name in names if counts[id_key(name)] > 1}:
        raise InputError(
            f"{path}: {len(repeated)} duplicate ids have more than one prediction: {a_few(repeated.values())}; "
            "keep one for each (or are these the references?)"
        )
