"""The concepts of a whole data set: a folder among what is derived from it.

concepts.json   format, fingerprint and precision at 10
best.npy        [photos, up to 100]: indices into the source's words by falling score, padded with -1
scores.npy      their scores; NaN where a file gave none
predictor/      the source; see `mia.concepts.sources`
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tqdm import tqdm

from mia.concepts.batch import Concepts, ScoredWords
from mia.concepts.photos import StoredPhotos
from mia.concepts.sources import ConceptSource, Head, load_source
from mia.concepts.texts import Texts
from mia.data.collate import pad_rows
from mia.data.dataset import DERIVED, PreparedData
from mia.errors import InputError, log
from mia.files import read_versioned, write_json
from mia.runs.run import Run

FORMAT = 1
RECORD_NAME, SOURCE_NAME = "concepts.json", "predictor"
_BEST, _SCORES = "best.npy", "scores.npy"
NO_WORD = -1
PHOTOS_AT_ONCE = 32

#: A source, and the concepts of each photo of a data set.
Found = tuple[ConceptSource, Sequence[ScoredWords]]


@dataclass(frozen=True, eq=False)
class ConceptTable:
    """The concepts of every photo of a data set. `precision` is the precision at 10 of each split that has text."""

    folder: Path
    source: ConceptSource
    best: np.ndarray
    scores: np.ndarray
    fingerprint: str
    precision: dict[str, float]

    @property
    def words(self) -> list[str]:
        return self.source.words

    @property
    def words_in_use(self) -> list[str]:
        return [self.words[at] for at in np.unique(self.best) if at != NO_WORD]

    def batch(self, rows: Sequence[int]) -> Concepts:
        """A concept that a file lists with no score counts as sure."""
        best, scores = (torch.from_numpy(part[list(rows)]) for part in (self.best, self.scores))
        return Concepts.numbered(self.words, best, scores.nan_to_num(1))

    def of(self, row: int) -> list[str]:
        """One photo's concepts, by falling score."""
        return self.batch([row]).words[0]

    def scored(self, row: int) -> dict[str, float]:
        """The same, with their scores."""
        return next(iter(self.batch([row])))

    @property
    def digest(self) -> str:
        """The fingerprint leaves out the scores, and this does not."""
        return hashlib.sha256(self.fingerprint.encode() + self.scores.tobytes()).hexdigest()[:16]

    @classmethod
    def open(cls, folder: Path) -> Self:
        record = read_versioned(folder / RECORD_NAME, "table of concepts", FORMAT)
        source = load_source(folder / SOURCE_NAME)
        try:
            best, scores = (np.load(folder / name, allow_pickle=False) for name in (_BEST, _SCORES))
            if _fingerprint(source.words, best) != record["fingerprint"]:
                raise ValueError("they are not the concepts that were written")
            return cls(folder, source, best, scores, record["fingerprint"], record["precision_at_10"])
        except (OSError, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{folder}: damaged ({error}); delete this folder to have it made again") from error


def kept_table(data: PreparedData, name: str, make: Callable[[Texts, Path], Found]) -> ConceptTable:
    """The data set's table of this name. If it is missing, `make` finds the concepts, given a folder to train in."""
    # The checkpoints outlast an interruption, as the unfinished folder does not.
    work = data.derived_path(f".training-concepts-{name}")

    def build(folder: Path) -> None:
        texts = Texts(data)
        _write(folder, *make(texts, work), texts)
        shutil.rmtree(work, ignore_errors=True)

    return ConceptTable.open(data.derived(f"concepts-{name}", build))


def tables_named(data: PreparedData, pattern: str) -> list[Path]:
    """The folders of the tables that the data set has, wherever they are kept."""
    places = dict.fromkeys([data.folder / DERIVED, data.derived_path("new").parent])
    return [path.parent for place in places for path in sorted(place.glob(f"{Path(pattern).name}/{RECORD_NAME}"))]


def table_of_run(data: PreparedData, run: Run) -> ConceptTable | None:
    """The table that `run` was trained on, if `data` is its data set and still has it."""
    for folder in tables_named(data, run.data["concept_table"]) if run.was_trained_on(data.fingerprint) else ():
        if read_versioned(folder / RECORD_NAME, "table of concepts", FORMAT).get("fingerprint") == run.data["concepts"]:
            return ConceptTable.open(folder)
    return None


def borrowed(data: PreparedData, source: ConceptSource, device: str | None) -> ConceptTable:
    """The concepts that a source made elsewhere gives these photos."""
    return kept_table(data, f"borrowed-{source.digest}", lambda texts, work: (source, find_all(source, data, device)))


def find_all(
    source: ConceptSource, data: PreparedData, device: str | None, rows: Sequence[int] | None = None
) -> list[ScoredWords]:
    rows = range(len(data.photos)) if rows is None else rows
    found: list[ScoredWords] = []
    for start in tqdm(range(0, len(rows), PHOTOS_AT_ONCE), "Concepts", delay=2, leave=False, disable=None):
        some = rows[start : start + PHOTOS_AT_ONCE]
        if len(own := source.find(StoredPhotos(data, some, device))) != len(some):
            raise InputError(f"{source.description} gave concepts for {len(own)} of {len(some)} photos")
        found += own
    return found


def _write(folder: Path, source: ConceptSource, found: Sequence[ScoredWords], texts: Texts) -> None:
    """Fill `folder`, and report the precision."""
    if precision := texts.precision(lambda row: list(found[row])):
        figures = ", ".join(f"{split} {value:.3f}" for split, value in precision.items())
        log.info("Concepts from %s. Precision at 10 against the %s: %s", source.description, texts.name, figures)
    if not isinstance(source, Head):
        source = replace(source, words=sorted({*source.words, *(word for own in found for word in own)}))
    source.save(folder / SOURCE_NAME)
    indices = {word: index for index, word in enumerate(source.words)}
    best = pad_rows([[indices[word] for word in own] for own in found], NO_WORD, least=0).numpy().astype("<i4")
    np.save(folder / _BEST, best)
    np.save(folder / _SCORES, pad_rows([[*own.values()] for own in found], np.nan, np.float32, least=0).numpy())
    record = {"format": FORMAT, "fingerprint": _fingerprint(source.words, best), "precision_at_10": precision}
    write_json(folder / RECORD_NAME, record, indent=2)


def _fingerprint(words: list[str], best: np.ndarray) -> str:
    return hashlib.sha256(json.dumps(words).encode() + best.tobytes()).hexdigest()[:32]
