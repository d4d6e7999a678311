"""The work that `mia score`, `mia compare` and `mia evaluate` share: from their options and files to scores."""

import argparse
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from mia.data.readers import (
    Entry,
    PhotoIndex,
    Predictions,
    Reader,
    Reading,
    open_sources,
    parse_columns,
    read_answers,
    read_boxes,
    read_captions,
    read_predictions,
)
from mia.data.readers.columns import plain
from mia.data.readers.predictions import is_named_prediction
from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.files import StrPath, read_user_json
from mia.metrics import Scores, check_metrics, score_answers, score_captions
from mia.metrics.captions import listed
from mia.text.grammar import import_spacy_without_torch
from mia.text.languages import AUTO, check_tokenizer
from mia.text.ptb import tokenize

if TYPE_CHECKING:
    from mia.api.photo_text import PhotoScorer
    from mia.data.dataset import PreparedData

Texts = dict[Id, str]

_DEFAULT_METRICS = ("bleu", "rouge", "cider", "endings")
_SPICE_FILES = ("write_spice_input", "spice_output")
_NOT_FOR = {
    "answers": ("metrics", "tokenizer", "images", "boxes", "idf_references", "lexicons", *_SPICE_FILES),
    "captions": ("rules",),
}
_NEED_REFERENCES = ("tokenizer", "idf_references", "column", *_SPICE_FILES)
_BROUGHT_BY = {"chair": "boxes", "bias": "lexicons", "clipscore": "images"}
_READ_BY = {"images": ("clipscore",), "boxes": ("chair", "bias"), "idf_references": ("cider",), "lexicons": ("bias",)}
_FEW_IMAGES = 100


@dataclass(frozen=True)
class References:
    """`items` are photos with their captions, or for the `kind` "answers" questions about `photos`."""

    kind: str
    items: Sequence[Any]
    readings: Sequence[Reading] = ()
    photos: Sequence[Entry] = ()

    @classmethod
    def of_split(cls, kind: str, data: "PreparedData", split: str) -> Self:
        rows = data.rows(split)
        if kind == "answers":
            in_split = set(rows)
            return cls(kind, [one for one in data.questions if one.photo in in_split and one.answers])
        captioned = ((data.photos[row], data.captions[row]) for row in rows if data.captions[row])
        return cls(kind, [Entry(photo.id, photo.file_name, captions=tuple(own)) for photo, own in captioned])

    @cached_property
    def by_id(self) -> dict[Id, Any]:
        return {one.id: one for one in self.items}

    @cached_property
    def truths(self) -> dict[Id, Sequence[str]]:
        return {one.id: one.captions if self.kind == "captions" else one.answers for one in self.items}

    def match(self, systems: Sequence[Predictions], subset: bool) -> list[Texts]:
        """Each system's texts under our ids. With `subset`, only the ids that every system has."""
        scored, unit = self.items, "questions"
        if self.kind == "captions":
            scored, unit = _with_captions(self.items), "images"
        _log_readings([*self.readings, *(system.reading for system in systems)])
        matched = []
        for system in systems:
            if len(scored) < len(self.items):  # a photo with no reference may have a prediction or not
                texts = {id_: text for id_, text in system.matched(self.items, True).items() if self.truths[id_]}
                matched.append(Predictions(system.kind, texts, system.path).matched(scored, subset))
            else:
                matched.append(system.matched(scored, subset, self.photos))
            _check_not_the_truth(system, matched[-1], self)
        shared = [id_ for id_ in matched[0] if all(id_ in texts for texts in matched)]
        if not shared:
            raise InputError(f"{' and '.join(str(system.path) for system in systems)} have no {unit} in common")
        if len(shared) < len(scored):
            log.warning("Scoring %d of %d %s", len(shared), len(scored), unit)
        return [{id_: texts[id_] for id_ in shared} for texts in matched]


class Scoring:
    """A command's options. They are checked, as is what they need installed, before any file is read."""

    def __init__(self, arguments: argparse.Namespace, has_references: bool = True) -> None:
        self._arguments = arguments
        if arguments.metrics is None:
            brought = [name for name, option in _BROUGHT_BY.items() if self._given([option])]
            names = [*(_DEFAULT_METRICS if has_references else ()), *brought]
        else:
            names = listed(arguments.metrics)
        of_texts = [name for name in names if name != "clipscore"]
        if not has_references and not arguments.images:
            raise InputError("predictions need --references FILE to be scored against, or for clipscore --images DIR")
        if not has_references and (needy := of_texts + self._given(_NEED_REFERENCES)):
            raise InputError(f"only clipscore runs without references; for {', '.join(needy)}, add --references FILE")
        if ("clipscore" in names or arguments.scorer) and not arguments.images:
            raise InputError("clipscore needs the photos: add --images DIR")
        for option, readers in _READ_BY.items():
            if (flags := self._given([option])) and not set(readers) & set(names):
                raise InputError(f"{flags[0]} is read only by {' and '.join(readers)}, which --metrics leaves out")
        if "chair" in names and "boxes" in arguments and not arguments.boxes:
            raise InputError("chair needs each photo's true objects: add --boxes FILE, such as COCO's instances file")
        if (flags := self._given(_SPICE_FILES)) and not of_texts:
            raise InputError(f"{flags[0]} goes with scores against references; add one, such as cider, to --metrics")
        if "spice" in names:
            import_spacy_without_torch()
        #: Those that read references; clipscore comes with --images.
        self.metrics = check_metrics(of_texts) if of_texts or not names else ()
        self._tokenizer = check_tokenizer(AUTO if arguments.tokenizer is None else arguments.tokenizer)

    def _given(self, options: Iterable[str]) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in options if getattr(self._arguments, name, None)]

    def check_kind(self, kind: str, place: object) -> None:
        if flags := self._given(_NOT_FOR[kind]):
            [other] = _NOT_FOR.keys() - {kind}
            raise InputError(f"{place}: holds {kind}, and {flags[0]} is only for {other}")

    @cached_property
    def photos(self) -> "PhotoScorer | None":
        if not self._arguments.images:
            return None
        from mia.api.photo_text import PhotoScorer

        return PhotoScorer(self._arguments.images, self._arguments.scorer, self._arguments.device)

    @cached_property
    def _sources(self) -> Any:
        return open_sources(self._arguments.references)

    def read_predictions(self, path: StrPath) -> Predictions:
        return read_predictions(path, parse_columns(self._arguments.prediction_column), self._sources)

    def match(
        self, systems: Sequence[Predictions], subset: bool, references: References | None = None
    ) -> tuple[References, list[Texts]]:
        """The systems' texts under the ids of `references`: by default those of --references, or else the photos."""
        first, last = systems[0], systems[-1]
        if first.kind != last.kind:
            raise InputError(f"{first.path} holds {first.kind}, but {last.path} holds {last.kind}")
        self.check_kind(first.kind, first.path)
        if references is None and self._sources:
            reader = Reader(parse_columns(self._arguments.column))
            if first.kind == "answers":
                found = read_answers(self._sources, reader)
                references = References("answers", found.questions, reader.readings, found.photos)
            else:
                entries = read_captions(self._sources, reader, to_score=True)
                references = References("captions", entries, reader.readings)
        if references is None:
            assert self.photos
            return _by_photo(systems, self.photos, subset)
        return references, references.match(systems, subset)

    def read_extras(self, references: References, ids: Iterable[Id]) -> dict[str, Any]:
        """What --boxes, --lexicons and --idf-references hold, as `score_captions` takes it."""
        arguments, entries, extras = self._arguments, [references.by_id[id_] for id_ in ids], dict[str, Any]()
        if arguments.boxes:
            extras["boxes"] = _true_labels(entries, arguments.boxes)
        if arguments.lexicons:
            extras["lexicons"] = _read_lexicons(arguments.lexicons)
        if arguments.idf_references:
            corpus = read_captions(arguments.idf_references, parse_columns(arguments.column), to_score=True)
            extras["idf_references"] = {entry.id: entry.captions for entry in _with_captions(corpus)}
        elif references.kind == "captions" and "cider" in self.metrics and 1 < len(entries) < _FEW_IMAGES:
            log.warning(
                "CIDEr-D weighs words by their rarity among these %d images alone, so it is not comparable with scores "
                "on a larger set; --idf-references names a larger corpus",
                len(entries),
            )
        return extras

    def score(self, references: References, systems: Sequence[Texts], **extras: Any) -> list[Scores]:
        """Every system holds the same ids. `extras` go to `score_captions`."""
        if references.kind == "answers":
            rules = self._arguments.rules or "current"
            return [score_answers(references.items, texts, rules, subset=True) for texts in systems]
        entries = [references.by_id[id_] for id_ in systems[0]]
        truths = {entry.id: entry.captions for entry in entries}
        kinds = []
        if self.photos:
            self.photos.find(entries)  # a missing photo shows before any scoring
        if self.metrics:
            extras["tokenizer"] = self._tokenizer
            kinds.append([score_captions(truths, own, self.metrics, **extras) for own in systems])
        if self.photos:
            kinds.append(self.photos.score(entries, systems))
        empty = [id_ for id_, own in truths.items() if any(map(is_empty, own))]
        _warn_of("an empty reference, which counts as it does in the COCO toolkit", empty, len(entries))
        for texts in systems:
            _warn_of("an empty prediction", [id_ for id_, text in texts.items() if is_empty(text)], len(entries))
        by_system = zip(*kinds, strict=True)
        return [replace(own[0], measures=[one for part in own for one in part.measures]) for own in by_system]


def is_empty(text: str) -> bool:
    # Text that begins with a letter has a token, which spares tokenising nearly all of it again.
    return not text[:1].isalpha() and not tokenize(text)


def _warn_of(what: str, ids: Sequence[Id], images: int) -> None:
    if ids:
        log.warning("%d of %d images have %s: %s", len(ids), images, what, a_few(ids))


def _with_captions(entries: Sequence[Entry]) -> list[Entry]:
    _warn_of("no reference and are left out", [entry.id for entry in entries if not entry.captions], len(entries))
    return [entry for entry in entries if entry.captions]


def _log_readings(readings: Iterable[Reading | None]) -> None:
    """Say which fields were read, and which records were left out."""
    for reading in filter(None, readings):
        log.info("Read %s: %s", reading.path, reading)
        for reason, places in reading.left_out.items():
            if places:
                log.warning("Left out %d %s, from %s on", len(places), reason, places[0])


def _by_photo(systems: Sequence[Predictions], photos: "PhotoScorer", subset: bool) -> tuple[References, list[Texts]]:
    """Without references, systems are joined by the photos that they name, under the first one's names for them."""
    _log_readings(system.reading for system in systems)
    names = []
    for system in systems:
        found = photos.find(list(map(Entry, system.texts)))
        if repeated := [photo.file_name for photo, times in Counter(found).items() if times > 1]:
            raise InputError(f"{system.path}: {len(repeated)} photos have more than one prediction: {a_few(repeated)}")
        names.append(dict(zip(found, system.texts, strict=True)))
    shared = {photo: name for photo, name in names[0].items() if photo in names[-1]}
    if lone := [name for own in names for photo, name in own.items() if photo not in shared]:
        place = " and ".join(str(system.path) for system in systems)
        if not shared or not subset:
            advice = "; to score the others, add --subset" if shared else ""
            raise InputError(f"{place}: {len(lone)} images have a caption in only one: {a_few(lone)}{advice}")
        log.warning("Scoring the %d images that %s share", len(shared), place)
    pairs = zip(systems, names, strict=True)
    texts = [{name: system.texts[own[photo]] for photo, name in shared.items()} for system, own in pairs]
    return References("captions", [Entry(name, photo.file_name) for photo, name in shared.items()]), texts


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
    if not others or not all(plain(text) in map(plain, references.truths[id_]) for id_, text in texts.items()):
        return
    same_file = any(reading.path.resolve() == theirs.path.resolve() for theirs in references.readings)
    cause = f"{system.path}: every {column!r} is one of its own references, and {a_few(others)} went unread"
    # A column that is the same in every row, or holds only numbers, is more likely a model's name or a score.
    varied = ("".join(values) for name in others if len(values := reading.unread[name]) > 1)
    # Unless it holds answers too, beside the very column that the references have.
    truths = {plain(truth) for id_ in texts for truth in references.truths[id_]}
    is_copy = any(theirs.name_of(role) == column for theirs in references.readings)
    holds_answers = is_copy and any(truths.issuperset(map(plain, reading.unread[name])) for name in others)
    if same_file or holds_answers or any(map(str.isalpha, "".join(varied))):
        raise InputError(
            f"{cause}; name the predictions with --prediction-column {role}=NAME, "
            f"or the references with --column {role}=NAME"
        )
    log.warning("%s", cause)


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
