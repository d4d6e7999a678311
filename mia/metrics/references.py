"""What a command scores against: reference captions or answers, from users' files or from a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mia.data.readers import Entry, PhotoIndex, Predictions, read_answers, read_boxes, read_captions
from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log
from mia.files import StrPath, read_json
from mia.metrics.captions import score_captions
from mia.metrics.scores import Scores
from mia.metrics.vqa import score_answers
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


class CaptionReferences:
    kind = "captions"

    def __init__(self, entries: Sequence[Entry], options: Options) -> None:
        self.items = _with_captions(entries)
        self._entries = {entry.id: entry for entry in self.items}
        self._options = options

    def describe(self, id_: Id) -> str:
        return self._entries[id_].captions[0]

    def score(self, systems: Sequence[Mapping[Id, str]]) -> list[Scores]:
        """Every system holds the same ids."""
        options, entries = self._options, [self._entries[id_] for id_ in systems[0]]
        references = {entry.id: entry.captions for entry in entries}
        more: dict[str, Any] = {
            "boxes": _true_labels(entries, options.boxes) if options.boxes else None,
            "lexicons": _read_lexicons(options.lexicons) if options.lexicons else None,
            "spice_input": options.spice_input,
            "spice_output": options.spice_output,
        }
        if options.idf_references:
            corpus = _with_captions(read_captions(options.idf_references, options.columns))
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

    def __init__(self, questions: Sequence[Question], options: Options) -> None:
        self.items = questions
        self._questions = {question.id: question for question in questions}
        self._rules = options.rules

    def describe(self, id_: Id) -> str:
        question = self._questions[id_]
        return f"{question.text} {question.main_answer or max(question.answers, key=question.answers.count)}".strip()

    def score(self, systems: Sequence[Mapping[Id, str]]) -> list[Scores]:
        return [score_answers(self.items, texts, self._rules, subset=True) for texts in systems]


References = CaptionReferences | AnswerReferences


def read_references(paths: Sequence[StrPath], kind: str, options: Options) -> References:
    if kind == "answers":
        return AnswerReferences(read_answers(paths, options.columns).questions, options)
    return CaptionReferences(read_captions(paths, options.columns), options)


def references_of_run(given: Mapping[Id, Sequence[str]] | Sequence[Question], options: Options) -> References:
    if isinstance(given, Mapping):
        return CaptionReferences([Entry(id_, captions=tuple(texts)) for id_, texts in given.items()], options)
    return AnswerReferences(given, options)


def match_systems(systems: Sequence[Predictions], references: References, subset: bool) -> list[dict[Id, str]]:
    """Each system's texts under the references' ids. With `subset`, only the ids that every system has."""
    for system in systems:
        if system.kind != references.kind:
            raise InputError(f"{system.path}: holds {system.kind}, but the references are {references.kind}")
    matched = [system.matched(references.items, subset) for system in systems]
    shared = [id_ for id_ in matched[0] if all(id_ in texts for texts in matched)]
    unit = "images" if references.kind == "captions" else "questions"
    if not shared:
        raise InputError(f"{' and '.join(str(system.path) for system in systems)} have no {unit} in common")
    if len(shared) < len(references.items):
        log.warning("Scoring %d of %d %s", len(shared), len(references.items), unit)
    return [{id_: texts[id_] for id_ in shared} for texts in matched]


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
    labels, missing = {}, []
    for entry in entries:
        row = index.find_file(entry.file_name) if entry.file_name else None
        row = index.find(entry.id) if row is None else row
        if row is None:
            missing.append(entry.id)
        else:
            labels[entry.id] = {box.label for box in boxes.boxes[row]}
    if missing:
        place = ", ".join(map(str, paths))
        raise InputError(
            f"{place}: {len(missing)} of the {len(entries)} scored images are not listed: {a_few(missing)}"
        )
    return labels


def _read_lexicons(path: StrPath) -> dict[str, dict[str, list[str]]]:
    lexicons = read_json(path)
    if not isinstance(lexicons, dict) or not all(map(_is_lexicon, lexicons.values())):
        raise InputError(f'{path}: expected lists of words by class, as in {{"Act": {{"ride": ["rides", "riding"]}}}}')
    return lexicons


def _is_lexicon(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(words, list) and all(isinstance(word, str) for word in words) for words in value.values()
    )
