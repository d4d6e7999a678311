"""Questions with their answers, but without their photos."""

from typing import NamedTuple

from mia.data.readers.columns import Layout
from mia.data.readers.questions import about_one_photo
from mia.data.readers.rows import names_photo, photo_of, texts_of
from mia.data.readers.tables import Reader
from mia.data.records import Id
from mia.files import StrPath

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
