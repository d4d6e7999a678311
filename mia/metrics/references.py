"""What a command scores against: reference captions or answers, from users' files or from a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mia.data.readers import (
    Entry,
    PhotoIndex,
    Predictions,
    Reader,
    Reading,
    Sources,
    read_answers,
    read_boxes,
    read_captions,
)
from mia.data.readers.columns import plain
from mia.data.readers.predictions import is_named_prediction
from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log
from mia.files import StrPath, read_user_json
from mia.metrics.captions import score_captions
from mia.metrics.scores import Scores
from mia.metrics.vqa import score_answers
from mia.text.languages import AUTO
from mia.text.ptb import tokenize

_FEW_IMAGES = 100


@dataclass(frozen=True)
class Options:
    """A command's choices. `metrics` are as `check_metrics` gives them."""

    metrics: Sequence[str]
    rules: str = "current"
    boxes: Sequence[StrPath] = ()
    idf_references: Sequence[StrPath] = ()
    lexicons: StrPath | None = None
    columns: Mapping[str, str] | None = None
    spice_input: StrPath | None = None
    spice_output: StrPath | None = None
    tokenizer: str = AUTO


class CaptionReferences:
    kind = "captions"

    def __init__(self, entries: Sequence[Entry], options: Options, readings: Sequence[Reading] = ()) -> None:
        self.items, self.readings = _with_captions(entries), readings
        self._listed = entries
        self._entries = {entry.id: entry for entry in self.items}
        self._options = options

    def describe(self, id_: Id) -> str:
        return self._entries[id_].captions[0]

    def truths(self, id_: Id) -> Sequence[str]:
        return self._entries[id_].captions

    def match(self, system: Predictions, subset: bool) -> dict[Id, str]:
        """A photo with no reference may have a prediction or not."""
        if len(self.items) == len(self._listed):
            return system.matched(self.items, subset)
        texts = system.matched(self._listed, subset=True)
        scored = {id_: text for id_, text in texts.items() if id_ in self._entries}
        return Predictions(system.kind, scored, system.path).matched(self.items, subset)

    def score(self, systems: Sequence[Mapping[Id, str]]) -> list[Scores]:
        """Every system holds the same ids."""
        options, entries = self._options, [self._entries[id_] for id_ in systems[0]]
        references = {entry.id: entry.captions for entry in entries}
        more: dict[str, Any] = {
            "boxes": _true_labels(entries, options.boxes) if options.boxes else None,
            "lexicons": _read_lexicons(options.lexicons) if options.lexicons else None,
            "tokenizer": options.tokenizer,
            "spice_input": options.spice_input,
            "spice_output": options.spice_output,
        }
        if options.idf_references:
            corpus = _with_captions(read_captions(options.idf_references, options.columns, to_score=True))
            more["idf_references"] = {entry.id: entry.captions for entry in corpus}
        elif "cider" in options.metrics and 1 < len(entries) < _FEW_IMAGES:
            log.warning(
                "CIDEr-D weighs words by their rarity among these %d images alone, so it is not comparable with scores "
                "on a larger set; --idf-references names a larger corpus",
                len(entries),
            )
        scores = [score_captions(references, texts, options.metrics, **more) for texts in systems]
        _warn_of_empty("an empty reference, which counts as it does in the COCO toolkit", references)
        for texts in systems:
            _warn_of_empty("an empty prediction", {id_: [text] for id_, text in texts.items()})
        return scores


class AnswerReferences:
    kind = "answers"

    def __init__(
        self,
        questions: Sequence[Question],
        options: Options,
        readings: Sequence[Reading] = (),
        photos: Sequence[Entry] = (),
    ) -> None:
        self.items, self.readings = questions, readings
        self._photos = photos
        self._questions = {question.id: question for question in questions}
        self._rules = options.rules

    def describe(self, id_: Id) -> str:
        question = self._questions[id_]
        return f"{question.text} {question.main_answer or max(question.answers, key=question.answers.count)}".strip()

    def truths(self, id_: Id) -> Sequence[str]:
        return self._questions[id_].answers

    def match(self, system: Predictions, subset: bool) -> dict[Id, str]:
        return system.matched(self.items, subset, self._photos)

    def score(self, systems: Sequence[Mapping[Id, str]]) -> list[Scores]:
        return [score_answers(self.items, texts, self._rules, subset=True) for texts in systems]


References = CaptionReferences | AnswerReferences


def read_references(sources: Sources, kind: str, options: Options) -> References:
    reader = Reader(options.columns)
    if kind == "answers":
        found = read_answers(sources, reader)
        return AnswerReferences(found.questions, options, reader.readings, found.photos)
    return CaptionReferences(read_captions(sources, reader, to_score=True), options, reader.readings)


def match_systems(systems: Sequence[Predictions], references: References, subset: bool) -> list[dict[Id, str]]:
    """Each system's texts under the references' ids. With `subset`, only the ids that every system has."""
    for system in systems:
        if system.kind != references.kind:
            raise InputError(f"{system.path}: holds {system.kind}, but the references are {references.kind}")
    log_readings([*references.readings, *(system.reading for system in systems if system.reading)])
    matched = [references.match(system, subset) for system in systems]
    for system, texts in zip(systems, matched, strict=True):
        _check_not_the_truth(system, texts, references)
    shared = [id_ for id_ in matched[0] if all(id_ in texts for texts in matched)]
    unit = "images" if references.kind == "captions" else "questions"
    if not shared:
        raise InputError(f"{' and '.join(str(system.path) for system in systems)} have no {unit} in common")
    if len(shared) < len(references.items):
        log.warning("Scoring %d of %d %s", len(shared), len(references.items), unit)
    return [{id_: texts[id_] for id_ in shared} for texts in matched]


def log_readings(readings: Iterable[Reading]) -> None:
    """Say which fields were read, and which records were left out."""
    for reading in readings:
        log.info("Read %s: %s", reading.path, reading)
        for reason, places in reading.left_out.items():
            if places:
                log.warning("Left out %d %s, from %s on", len(places), reason, places[0])


def _check_not_the_truth(system: Predictions, texts: Mapping[Id, str], references: References) -> None:
    """A table of results often holds the truth under `caption` or `answer`, and the system's text under any name."""
    reading, role = system.reading, system.kind.removesuffix("s")
    if reading is None or system.columns.get(role):
        return
    column = reading.name_of(role) or ""
    if is_named_prediction(column) and all(theirs.name_of(role) != column for theirs in references.readings):
        return
    could_be_text = str.isalpha if role == "caption" else str.isalnum
    others = [name for name in reading.passed_over if any(map(could_be_text, "".join(reading.unread[name])))]
    if not others or not all(plain(text) in map(plain, references.truths(id_)) for id_, text in texts.items()):
        return
    same_file = any(reading.path.resolve() == theirs.path.resolve() for theirs in references.readings)
    cause = f"{system.path}: every {column!r} is one of its own references, and {a_few(others)} went unread"
    # A column that is the same in every row, or holds only numbers, is more likely a model's name or a score.
    varied = ("".join(values) for name in others if len(values := reading.unread[name]) > 1)
    # Unless it holds answers too, beside the very column that the references have.
    truths = {plain(truth) for id_ in texts for truth in references.truths(id_)}
    is_copy = any(theirs.name_of(role) == column for theirs in references.readings)
    holds_answers = is_copy and any(truths.issuperset(map(plain, reading.unread[name])) for name in others)
    if same_file or holds_answers or any(map(str.isalpha, "".join(varied))):
        raise InputError(
            f"{cause}; name the predictions with --prediction-column {role}=NAME, "
            f"or the references with --column {role}=NAME"
        )
    log.warning("%s", cause)


def _with_captions(entries: Sequence[Entry]) -> list[Entry]:
    if bare := [entry.id for entry in entries if not entry.captions]:
        log.warning("%d of %d images have no reference and are left out: %s", len(bare), len(entries), a_few(bare))
    return [entry for entry in entries if entry.captions]


def _warn_of_empty(what: str, captions: Mapping[Id, Sequence[str]]) -> None:
    # Text that begins with a letter has a token, which spares tokenising nearly all of it again.
    empty = [id_ for id_, texts in captions.items() if not all(text[:1].isalpha() or tokenize(text) for text in texts)]
    if empty:
        log.warning("%d of %d images have %s: %s", len(empty), len(captions), what, a_few(empty))


def _true_labels(entries: Sequence[Entry], paths: Sequence[StrPath]) -> dict[Id, set[str]]:
    boxes = read_boxes(paths)
    index = PhotoIndex(boxes.photos)
    place = ", ".join(map(str, paths))
    # An id counts only where a file name cannot: two data sets may number their photos alike.
    has_names = any(photo.file_name for photo in boxes.photos)
    try:
        rows = index.find_all([(has_names and entry.file_name) or entry.id for entry in entries])
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    if missing := [entry.id for entry, row in zip(entries, rows, strict=True) if row is None]:
        raise InputError(
            f"{place}: {len(missing)} of the {len(entries)} scored images are not listed: {a_few(missing)}"
        )
    pairs = zip(entries, rows, strict=True)
    return {entry.id: {box.label for box in boxes.boxes[row]} for entry, row in pairs if row is not None}


def _read_lexicons(path: StrPath) -> dict[str, dict[str, list[str]]]:
    lexicons = read_user_json(path)
    if not isinstance(lexicons, dict) or not all(map(_is_lexicon, lexicons.values())):
        raise InputError(f'{path}: expected lists of words by class, as in {{"Act": {{"ride": ["rides", "riding"]}}}}')
    return lexicons


def _is_lexicon(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(words, list) and all(isinstance(word, str) for word in words) for words in value.values()
    )
