"""`mia ask`: answers about photos, from a run's folder alone."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.evaluate import result_records
from mia.cli.options import SPLITS, add_run_options, load_run
from mia.errors import InputError, a_few

if TYPE_CHECKING:
    from mia.api import VQAModel
    from mia.data.records import Id

_USAGE = "give a PHOTO and a QUESTION, or --images DIR with --questions FILE, or --data DATA"


def add_command(commands: Any) -> None:
    description = "Answer one question about a photo, a file of questions, or a split of a prepared data set."
    parser = commands.add_parser("ask", help="answer questions about photos", description=description)
    add_run_options(parser)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="PHOTO QUESTION", help="one photo, and one question in quotes")
    add("--top", type=int, default=5, metavar="N", help="how many answers to show for it (default: 5)")
    add("--images", metavar="DIR", help="the photos that a file of questions is about")
    add("--questions", action="append", metavar="FILE", help="VQA JSON, CSV, TSV or JSON Lines")
    add("--column", action="append", metavar="ROLE=NAME", help="name a column, as in question=text_en")
    add("--data", metavar="DATA", help="a prepared data set, with its questions and stored features")
    add("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    add("--json", action="store_true", help='print [{"question_id", "answer"}], as the evaluation server takes it')
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from mia.metrics.scores import one_line

    words, from_file = arguments.overrides, bool(arguments.images and arguments.questions)
    ways = [bool(words), bool(arguments.images or arguments.questions), bool(arguments.data)]
    if sum(ways) != 1 or not (len(words) == 2 or from_file or arguments.data):
        raise InputError(_USAGE)
    if words:
        best = _load(arguments).answers(words[0], words[1], top=arguments.top)
        if arguments.json:
            top = [{"answer": answer, "score": score} for answer, score in best]
            print(json.dumps([{"question_id": 0, "answer": best[0][0], "top": top}], indent=1))
        else:
            print("\n".join(f"{one_line(answer)}\t{score:.3f}" for answer, score in best))
        return
    answers = _answer_file(arguments) if from_file else _load(arguments).predict_all(arguments.data, arguments.split)
    if arguments.json:
        print(json.dumps(result_records("answers", answers), indent=1))
    else:
        print("\n".join(f"{one_line(id_)}\t{one_line(answer)}" for id_, answer in answers.items()))


def _load(arguments: argparse.Namespace) -> "VQAModel":
    from mia.api import VQAModel

    if not isinstance(model := load_run(arguments), VQAModel):
        raise InputError(f"{arguments.folder}: this run writes captions; use `mia caption`")
    return model


def _answer_file(arguments: argparse.Namespace) -> dict["Id", str]:
    from mia.data.photos import list_folder
    from mia.data.readers import Entry, PhotoIndex, parse_columns, read_questions

    asked = read_questions(arguments.questions, columns=parse_columns(arguments.column or []))
    names, _ = list_folder(arguments.images)
    index = PhotoIndex(Entry(name, name) for name in names)
    rows = [index.find_file(photo.file_name or photo.id) for photo in asked.photos]
    if missing := [photo.id for photo, row in zip(asked.photos, rows, strict=True) if row is None]:
        raise InputError(f"{arguments.images}: lacks {len(missing)} of the {len(rows)} photos: {a_few(missing)}")
    paths = [Path(arguments.images, names[row]) for row in rows if row is not None]
    texts: list[list[str]] = [[] for _ in paths]
    for question in asked.questions:
        texts[question.photo].append(question.text)
    answers = [iter(own) for own in _load(arguments).answer_all(paths, texts)]
    return {question.id: next(answers[question.photo])[0][0] for question in asked.questions}
