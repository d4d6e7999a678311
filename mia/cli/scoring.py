"""What `mia score`, `mia compare` and `mia evaluate` share: their options, and scoring by references and photos."""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mia.errors import InputError, a_few, log

if TYPE_CHECKING:
    from mia.api.photo_text import PhotoScorer
    from mia.data.dataset import PreparedData
    from mia.data.readers import Entry, Predictions
    from mia.data.records import Id
    from mia.metrics import Scores
    from mia.metrics.references import Options, References

DEFAULT_METRICS = "bleu,rouge,cider,endings"
_ONLY_FOR = {
    "captions": (
        *("metrics", "tokenizer", "images", "boxes", "idf_references", "lexicons"),
        *("write_spice_input", "spice_output"),
    ),
    "answers": ("rules",),
}
_NEED_REFERENCES = ("tokenizer", "idf_references", "column", "write_spice_input", "spice_output")
_BROUGHT_BY = {"chair": "boxes", "bias": "lexicons", "clipscore": "images"}
_READ_BY = {"images": ("clipscore",), "boxes": ("chair", "bias"), "idf_references": ("cider",), "lexicons": ("bias",)}


class Scored(NamedTuple):
    """Each system's texts and scores. `describe` gives an item's reference or, without any, its photo's name."""

    texts: list[dict["Id", str]]
    scores: list["Scores"]
    describe: Callable[["Id"], str]
    described_by: str = "reference"


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        metavar="NAMES",
        help="for captions, any of bleu,rouge,cider,meteor,spice,bias,chair,endings and, with --images, clipscore "
        f"(default: {DEFAULT_METRICS})",
    )
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="for captions: ptb, words, characters, or a Hugging Face tokenizer (default: what fits the references)",
    )
    parser.add_argument(
        "--rules",
        choices=("current", "legacy", "replies"),
        help="for ten answers a question: the official scorer as it is (current, the default) or was until March 2021 "
        "(legacy), or replies, which reads the answer out of a sentence",
    )
    parser.add_argument("--images", metavar="DIR", help="the photos, or a prepared data set of them: adds clipscore")
    parser.add_argument("--scorer", metavar="MODEL", help="for clipscore: clip, siglip, or one by hub name or folder")


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", help="for networks, such as cpu or cuda:1 (default: the fastest)")
    add("--boxes", action="append", metavar="FILE", help="true objects (COCO instances), for chair and bias")
    add("--idf-references", action="append", metavar="FILE", help="captions that give CIDEr-D its word weights")
    add("--lexicons", metavar="FILE", help="JSON word lists that replace those of bias")
    add("--column", action="append", metavar="ROLE=NAME", help="name a column of the references: caption=text_en")
    add("--prediction-column", action="append", metavar="ROLE=NAME", help="the same, for predictions")
    add("--json", action="store_true", help="print JSON")


def read_options(arguments: argparse.Namespace, has_references: bool) -> "Options":
    """Check the options, and that what they need is installed, before any file is read."""
    from mia.data.readers import parse_columns
    from mia.metrics.references import Options

    metrics = checked_metrics(arguments, has_references)
    if "chair" in metrics and not arguments.boxes:
        raise InputError("chair needs each photo's true objects: add --boxes FILE, such as COCO's instances file")
    return Options(
        metrics,
        arguments.rules or "current",
        arguments.boxes or (),
        arguments.idf_references or (),
        arguments.lexicons,
        parse_columns(arguments.column),
        tokenizer=checked_tokenizer(arguments),
    )


def checked_metrics(arguments: argparse.Namespace, has_references: bool = True) -> tuple[str, ...]:
    """Those that read references; clipscore comes with --images."""
    from mia.metrics import check_metrics
    from mia.text.tagging import import_spacy_without_torch

    names = _metric_names(arguments, has_references)
    if ("clipscore" in names or arguments.scorer) and not arguments.images:
        raise InputError("clipscore needs the photos: add --images DIR")
    for option, readers in _READ_BY.items():
        if getattr(arguments, option, None) and not set(readers) & set(names):
            raise InputError(f"{_flag(option)} is read only by {' and '.join(readers)}, which --metrics leaves out")
    if "spice" in names:
        import_spacy_without_torch()
    of_texts = [name for name in names if name != "clipscore"]
    return check_metrics(of_texts) if of_texts or not names else ()


def checked_tokenizer(arguments: argparse.Namespace) -> str:
    from mia.text.languages import check_tokenizer

    return check_tokenizer("auto" if arguments.tokenizer is None else arguments.tokenizer)


def _metric_names(arguments: argparse.Namespace, has_references: bool) -> list[str]:
    from mia.metrics.caption_metrics import listed

    if arguments.metrics is None:
        brought = [name for name, option in _BROUGHT_BY.items() if getattr(arguments, option, None)]
        names = listed(DEFAULT_METRICS if has_references else []) + brought
    else:
        names = listed(arguments.metrics)
    if not has_references:
        needy = [name for name in names if name != "clipscore"]
        needy += [_flag(option) for option in _NEED_REFERENCES if getattr(arguments, option, None)]
        if needy and arguments.images:
            raise InputError(f"only clipscore runs without references; for {', '.join(needy)}, add --references FILE")
        if not arguments.images:
            raise InputError("predictions need --references FILE to be scored against, or for clipscore --images DIR")
    return names


def check_options_fit(arguments: argparse.Namespace, kind: str, place: object) -> None:
    for other, options in _ONLY_FOR.items():
        for option in options:
            if other != kind and getattr(arguments, option, None):
                raise InputError(f"{place}: holds {kind}, and {_flag(option)} is only for {other}")


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def open_photos(arguments: argparse.Namespace) -> "PhotoScorer | None":
    if not arguments.images:
        return None
    from mia.api.photo_text import PhotoScorer

    return PhotoScorer(arguments.images, arguments.scorer, arguments.device)


def captioned_photos(data: "PreparedData", split: str) -> list["Entry"]:
    """With their file names, by which a folder of photos knows them."""
    from mia.data.readers import Entry

    captioned = ((data.photos[row], data.captions[row]) for row in data.rows(split) if data.captions[row])
    return [Entry(photo.id, photo.file_name, captions=tuple(captions)) for photo, captions in captioned]


def score_systems(
    systems: Sequence["Predictions"],
    references: "References | None",
    photos: "PhotoScorer | None",
    options: "Options",
    subset: bool,
) -> Scored:
    from mia.metrics.references import CaptionReferences, match_systems

    if references is None:
        assert photos is not None
        return _without_references(systems, photos, subset)
    texts = match_systems(systems, references, subset)
    if photos is None or not isinstance(references, CaptionReferences):
        return Scored(texts, references.score(texts), references.describe)
    entries = [entry for entry in references.items if entry.id in texts[0]]
    photos.find(entries)  # a missing photo shows before any scoring, and a fault of the texts before any embedding
    of_texts = references.score(texts) if options.metrics else None
    scores = photos.score(entries, texts)
    if of_texts:
        scores = [
            replace(one, measures=[*one.measures, *more.measures]) for one, more in zip(of_texts, scores, strict=True)
        ]
    return Scored(texts, scores, references.describe)


def _without_references(systems: Sequence["Predictions"], photos: "PhotoScorer", subset: bool) -> Scored:
    """Systems are joined by the photos that they name, and keep the first one's names for them."""
    from mia.data.readers import Entry
    from mia.metrics.captions import empty_ids
    from mia.metrics.references import log_readings

    log_readings(system.reading for system in systems if system.reading)
    names = [_names_by_photo(system, photos) for system in systems]
    shared = [photo for photo in names[0] if all(photo in own for own in names)]
    if lone := [name for own in names for photo, name in own.items() if not all(photo in other for other in names)]:
        place = " and ".join(str(system.path) for system in systems)
        if not shared or not subset:
            advice = "; to score the others, add --subset" if shared else ""
            raise InputError(f"{place}: {len(lone)} images have a caption in only one: {a_few(lone)}{advice}")
        log.warning("Scoring the %d images that %s share", len(shared), place)
    files = {names[0][photo]: str(photo.file_name) for photo in shared}
    texts = [
        {names[0][photo]: system.texts[own[photo]] for photo in shared}
        for system, own in zip(systems, names, strict=True)
    ]
    for system, own in zip(systems, texts, strict=True):
        if empty := empty_ids(own):
            log.warning(
                "%s: %d of %d images have an empty prediction: %s", system.path, len(empty), len(own), a_few(empty)
            )
    return Scored(texts, photos.score([Entry(*named) for named in files.items()], texts), files.__getitem__, "photo")


def _names_by_photo(system: "Predictions", photos: "PhotoScorer") -> dict["Entry", "Id"]:
    from mia.data.readers import Entry

    found = photos.find(list(map(Entry, system.texts)))
    if repeated := [photo.file_name for photo, times in Counter(found).items() if times > 1]:
        raise InputError(f"{system.path}: {len(repeated)} photos have more than one prediction: {a_few(repeated)}")
    return dict(zip(found, system.texts, strict=True))
