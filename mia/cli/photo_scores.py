"""`--images`, for `mia score` and `mia compare`: photo-text scores beside the others, or alone with no references."""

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


class Scored(NamedTuple):
    """Each system's texts and scores. `describe` gives an item's reference or, without any, its photo's name."""

    texts: list[dict["Id", str]]
    scores: list["Scores"]
    describe: Callable[["Id"], str]
    described_by: str = "reference"


def add_photo_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", metavar="DIR", help="photos or a prepared data set: adds clipscore, which needs no references")
    add("--scorer", metavar="MODEL", help="for clipscore: clip, siglip, or any of their kind by hub name or folder")
    add("--device", default="auto", help="for networks, such as cpu or cuda:1 (default: the fastest)")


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
