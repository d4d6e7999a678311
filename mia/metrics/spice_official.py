"""The files of the official SPICE 1.0, for those who have it. mia never runs it, and downloads nothing for it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from mia.data.records import Id
from mia.errors import InputError, a_few
from mia.files import StrPath, read_json, write_json
from mia.metrics.corpus import Corpus
from mia.metrics.scores import Measure
from mia.metrics.spice import spice_table

# The names in SPICE's output, and those in papers' tables.
_PARTS = {
    "Object": "Objects",
    "Attribute": "Attributes",
    "Relation": "Relations",
    "Color": "Color",
    "Cardinality": "Count",
    "Size": "Size",
}


def write_spice_input(corpus: Corpus, path: StrPath) -> None:
    """What the COCO toolkit hands to SPICE: each image's caption and references, tokenised."""
    records = [
        {"image_id": id_, "test": " ".join(candidate), "refs": [" ".join(tokens) for tokens in references]}
        for id_, candidate, references in zip(corpus.ids, corpus.candidate_tokens, corpus.reference_tokens, strict=True)
    ]
    try:
        write_json(path, records, indent=2)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def read_spice_output(corpus: Corpus, path: StrPath) -> list[Measure]:
    """`SPICE` from the file that `-out` wrote for these very images, and its breakdown if `-subset` was given."""
    scores = _scores_of(corpus.ids, read_json(path), path)

    def column(name: str) -> list[float]:
        return [_f_score(image, name, f"{path}, image {id_!r}") for id_, image in zip(corpus.ids, scores, strict=True)]

    parts = {ours: column(theirs) for theirs, ours in _PARTS.items() if any(theirs in image for image in scores)}
    return spice_table("SPICE", column("All"), parts, "spice source=official-output")


def _scores_of(ids: Sequence[Id], records: Any, path: StrPath) -> list[dict[str, Any]]:
    if not isinstance(records, list):
        raise InputError(f"{path}: not SPICE's output, which is a list with a record for each image")
    for number, record in enumerate(records, start=1):
        if not (isinstance(record, dict) and "image_id" in record and isinstance(record.get("scores"), dict)):
            is_input = isinstance(record, dict) and "refs" in record
            hint = "; this looks like SPICE's input: give the file that its -out option wrote" if is_input else ""
            raise InputError(f"{path}, record {number}: SPICE's output has 'image_id' and 'scores' in each{hint}")
    keys = [_id_text(record["image_id"]) for record in records]
    found, wanted = Counter(keys), dict.fromkeys(map(str, ids))
    faults = {
        "missing": [key for key in wanted if key not in found],
        "not among the predictions": [key for key in found if key not in wanted],
        "repeated": [key for key, times in found.items() if times > 1],
    }
    if any(faults.values()):
        told = "; ".join(f"{len(named)} {fault}: {a_few(named)}" for fault, named in faults.items() if named)
        raise InputError(f"{path}: its images are not those being scored: {told}")
    by_id = {key: record["scores"] for key, record in zip(keys, records, strict=True)}
    return [by_id[key] for key in wanted]


def _id_text(id_: object) -> str:
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_)


def _f_score(scores: dict[str, Any], name: str, place: str) -> float:
    """A part is null, or NaN, for an image whose references have no tuple of its kind."""
    if not isinstance(scores.get(name), dict) or "f" not in scores[name]:
        raise InputError(f"{place}: 'scores' has no F-score for {name!r}")
    written = scores[name]["f"]
    try:
        value = math.nan if written is None else float(written)
    except (TypeError, ValueError, OverflowError):
        value = math.inf
    if not (0 <= value <= 1 or (math.isnan(value) and name != "All")):
        raise InputError(f"{place}: the F-score for {name!r} is {written!r}, not a number from 0 to 1")
    return value
