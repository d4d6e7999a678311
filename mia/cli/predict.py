"""`mia caption` and `mia ask`: captions and answers for photos, from a run's folder alone."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.cli.evaluate import result_records
from mia.cli.jobs import GivenPhoto, Job, Record, add_photos, given_photos
from mia.cli.looking import PLACE_COLUMNS, Places, add_picture, place_as_text
from mia.cli.options import SPLITS, add_run_options, load_run
from mia.config import parse_overrides
from mia.errors import InputError, a_few, log

if TYPE_CHECKING:
    from mia.api import Model
    from mia.api.captioning import ScoredCaption
    from mia.concepts import OpenedPhotos
    from mia.data.records import Id, Question

_HOW_TO_ASK = (
    "give a PHOTO and a QUESTION, or photos with --question Q, or --images DIR --questions FILE, or --data DATA"
)
_ANSWERS_SHOWN = 5
_KEYS_OF_HOSTS = ("instruction=", "max_length=", "beam=")


def add_command(commands: Any) -> None:
    description = "Caption photos, folders of photos, or a split of a prepared data set."
    parser = commands.add_parser("caption", help="caption photos", description=description)
    add_run_options(parser, ensemble=True)
    add_photos(parser, "and decoding keys, such as beam=5 or prompt=TEXT")
    add = parser.add_argument
    add("--data", metavar="DATA", help="in place of photos: a prepared data set's stored features")
    add("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    add("--top", type=int, metavar="N", help="show each photo's N best captions, with their scores")
    add("--locate", action="store_true", help="add where each thing that the caption names is")
    add_picture(parser)
    add("--json", action="store_true", help='print [{"image_id", "file_name", "caption"}]')
    parser.set_defaults(run=caption)

    description = "Answer questions about photos, a file of questions, or a split of a prepared data set."
    parser = commands.add_parser("ask", help="answer questions about photos", description=description)
    add_run_options(parser)
    add_photos(parser, "photos, or folders of them; or a photo and a question in quotes; and a host's keys")
    add = parser.add_argument
    add("--question", action="append", metavar="Q", help="a question to ask of every photo; give it once for each")
    add("--top", type=int, metavar="N", help="show the N best answers (default: 5 for a lone question, and else 1)")
    add("--images", metavar="DIR", help="the photos that a file of questions is about")
    add("--questions", action="append", metavar="FILE", help="VQA JSON, CSV, TSV or JSON Lines")
    add("--column", action="append", metavar="ROLE=NAME", help="name a column, as in question=text_en")
    add("--data", metavar="DATA", help="a prepared data set, with its questions and stored features")
    add("--split", default="test", choices=SPLITS, help="of that data set (default: test)")
    add("--json", action="store_true", help="print JSON; for a file or a data set, as the evaluation server takes it")
    parser.set_defaults(run=ask)


def caption(arguments: argparse.Namespace) -> None:
    keys = [word for word in arguments.overrides if re.match(r"[\w-]+=", word) and not Path(word).exists()]
    named, decoding = [word for word in arguments.overrides if word not in keys], parse_overrides(keys)
    locates, top = bool(arguments.locate or arguments.picture), arguments.top
    if bool(named) == bool(arguments.data):
        raise InputError("give photos or folders of photos, or else --data DATA")
    if arguments.data:
        return _caption_stored(arguments, decoding)
    if locates and top is not None:
        raise InputError("--locate finds the things of the best caption alone; leave out --top")
    photos = given_photos(named)
    places, job, model = Places(arguments, "caption", photos), Job(arguments, "caption", photos), _captioner(arguments)
    made_by = _made_by(arguments, [model, *model.others]) | {
        "keys": vars(model.decoding(decoding)),
        "options": [top, locates],
    }
    mapper = model.encoder.required_mapper() if locates else None

    def work(batch: "OpenedPhotos", own: list[GivenPhoto]) -> list[list[Record]]:
        from mia.concepts.locating import things_named

        found = model.best_captions(batch, 1 if top is None else top, **decoding)
        records = [_record(photo.id, photo.name, each, top) for photo, each in zip(own, found, strict=True)]
        if mapper:
            things = [list(filter(mapper.known_in, things_named(record["caption"]))) for record in records]
            for record, located in zip(records, places.find(model.encoder, batch, things), strict=True):
                record["located"] = located
        return [[record] for record in records]

    columns = ["image_id", "file_name", "caption", *(PLACE_COLUMNS if locates else ["score"] if top else [])]
    with places.drawing():
        return job.write(work, made_by, columns, _caption_lines)


def _caption_stored(arguments: argparse.Namespace, decoding: dict[str, Any]) -> None:
    _refuse_with_data(arguments, "out", "locate", "picture")
    model, top = _captioner(arguments), arguments.top
    data = model.open_data(arguments.data)
    found = model.best_captions_of_split(data, arguments.split, 1 if top is None else top, **decoding)
    records = [_record(photo.id, photo.file_name, found[photo.id], top) for photo in data.photos if photo.id in found]
    print(json.dumps(records, indent=1) if arguments.json else "\n".join(map(_caption_lines, records)))


def _refuse_with_data(arguments: argparse.Namespace, *options: str) -> None:
    if given := [option for option in options if getattr(arguments, option)]:
        raise InputError(f"--{given[0]} is for photos; name their folder in place of --data, or leave it out")


def _captioner(arguments: argparse.Namespace) -> Any:
    return load_run(arguments).using(task="captioning")


def _made_by(arguments: argparse.Namespace, models: "Sequence[Model]") -> dict[str, Any]:
    return {"weights": [model.run.digest for model in models], "precision": arguments.precision}


def _record(id_: "Id", name: str, found: "list[ScoredCaption]", top: int | None) -> Record:
    record = {"image_id": id_, "file_name": name, "caption": found[0].caption if found else ""}
    return record if top is None else record | {"top": [each._asdict() for each in found]}


def _caption_lines(record: Record) -> str:
    from mia.metrics.scores import one_line

    name = one_line(record["file_name"])
    scored = [f"{name}\t{one_line(each['caption'])}\t{each['score']:.3f}" for each in record.get("top", ())]
    captions = scored if "top" in record else [f"{name}\t{one_line(record['caption'])}"]
    return "\n".join([*captions, *(f"\t{place_as_text(place)}" for place in record.get("located", ()))])


def ask(arguments: argparse.Namespace) -> None:
    from mia.metrics.scores import one_line

    keys = [word for word in arguments.overrides if word.startswith(_KEYS_OF_HOSTS) and not Path(word).exists()]
    named, arguments.keys = [word for word in arguments.overrides if word not in keys], parse_overrides(keys)
    from_file = bool(arguments.images or arguments.questions)
    is_lone = len(named) == 2 and not arguments.question
    if [bool(named or arguments.question), from_file, bool(arguments.data)].count(True) != 1 or not (
        is_lone or (named and arguments.question) or (arguments.images and arguments.questions) or arguments.data
    ):
        raise InputError(_HOW_TO_ASK)
    if is_lone and not (arguments.out or Path(named[0]).is_dir()):
        model, count = _answerer(arguments), _ANSWERS_SHOWN if arguments.top is None else arguments.top
        found = model.answers(named[0], named[1], top=model.enough_to_judge(count))
        if model.is_guess(found):
            log.warning("This is only a guess: no answer is both likely and well ahead of the others")
        best = found[:count]
        if arguments.json:
            top = [{"answer": answer, "score": score} for answer, score in best]
            print(json.dumps([{"question_id": 0, "answer": best[0][0], "top": top}], indent=1))
        else:
            print("\n".join(f"{one_line(answer)}\t{score:.3f}" for answer, score in best))
    elif named:
        photos, questions = (named[:1], named[1:]) if is_lone else (named, arguments.question)
        asked = [{"question": text} for text in questions]
        _ask_each(arguments, dict.fromkeys(given_photos(photos), asked), questions)
    elif from_file and arguments.out:
        asked_of: dict[GivenPhoto, list[Record]] = {}
        for photo, question in (pairs := _questions_in_files(arguments)):
            asked_of.setdefault(photo, []).append({"question_id": question.id, "question": question.text})
        _ask_each(arguments, asked_of, [(photo.name, question.id, question.text) for photo, question in pairs])
    else:
        _refuse_with_data(arguments, "out")
        answers = (
            _answer_files(arguments) if from_file else _answerer(arguments).predict_all(arguments.data, arguments.split)
        )
        if arguments.json:
            print(json.dumps(result_records("answers", answers), indent=1))
        else:
            print("\n".join(f"{one_line(id_)}\t{one_line(answer)}" for id_, answer in answers.items()))


def _ask_each(arguments: argparse.Namespace, asked: dict[GivenPhoto, list[Record]], questions: object) -> None:
    from mia.metrics.scores import one_line

    job, model, top = Job(arguments, "ask", list(asked)), _answerer(arguments), arguments.top
    model.check_questions(list({each["question"]: None for own in asked.values() for each in own}))

    def record(photo: GivenPhoto, question: Record, best: list[tuple[str, float]]) -> Record:
        scored = [{"answer": answer, "score": round(score, 4)} for answer, score in best[:top]]
        more = {"guess": model.is_guess(best)} | ({} if top is None else {"top": scored})
        return {"file_name": photo.name, **question, **scored[0], **more}

    def work(batch: "OpenedPhotos", photos: list[GivenPhoto]) -> list[list[Record]]:
        texts = [[each["question"] for each in asked[photo]] for photo in photos]
        found = model.answer_opened(batch, texts, model.enough_to_judge(top or 1))
        return [
            [record(photo, *pair) for pair in zip(asked[photo], own, strict=True)]
            for photo, own in zip(photos, found, strict=True)
        ]

    def lines(own: Record) -> str:
        start = f"{one_line(own['file_name'])}\t{one_line(own['question'])}"
        first, *rest = (f"{start}\t{one_line(each['answer'])}\t{each['score']:.3f}" for each in own.get("top", [own]))
        return "\n".join([first + "\ta guess" * own["guess"], *rest])

    columns = ["file_name", *next(iter(asked.values()))[0], "answer", "score", "guess"]
    asked_how = {"questions": questions, "options": top, "keys": arguments.keys}
    job.write(work, _made_by(arguments, [model]) | asked_how, columns, lines)


def _answerer(arguments: argparse.Namespace) -> Any:
    if arguments.top is not None and arguments.top < 1:
        raise InputError(f"--top must be at least 1, not {arguments.top}")
    return load_run(arguments).using(task="vqa", **arguments.keys)


def _questions_in_files(arguments: argparse.Namespace) -> "list[tuple[GivenPhoto, Question]]":
    from mia.data.photos import list_folder
    from mia.data.readers import Entry, PhotoIndex, parse_columns, read_questions

    asked = read_questions(arguments.questions, columns=parse_columns(arguments.column or []))
    names, _ = list_folder(arguments.images)
    index = PhotoIndex(Entry(name, name) for name in names)
    rows = [index.find_file(photo.file_name or photo.id) for photo in asked.photos]
    if missing := [photo.id for photo, row in zip(asked.photos, rows, strict=True) if row is None]:
        raise InputError(f"{arguments.images}: lacks {len(missing)} of the {len(rows)} photos: {a_few(missing)}")
    photos = [GivenPhoto(Path(arguments.images, names[row]), names[row], names[row]) for row in rows if row is not None]
    return [(photos[question.photo], question) for question in asked.questions]


def _answer_files(arguments: argparse.Namespace) -> dict["Id", str]:
    texts: dict[GivenPhoto, list[str]] = {}
    for photo, question in (pairs := _questions_in_files(arguments)):
        texts.setdefault(photo, []).append(question.text)
    found = _answerer(arguments).answer_all([photo.path for photo in texts], list(texts.values()))
    answers = dict(zip(texts, map(iter, found), strict=True))
    return {question.id: next(answers[photo])[0][0] for photo, question in pairs}
