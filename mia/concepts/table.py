"""The concepts of a whole data set: a folder among what is derived from it.

concepts.json   format, fingerprint and precision at 10
best.npy        [photos, up to 100]: indices into the source's words by falling score, padded with -1
scores.npy      their scores; NaN where a file gave none
predictor/      the source; see `mia.concepts.sources`
"""

import hashlib
import itertools
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tqdm import tqdm

from mia.concepts.batch import CONCEPTS_KEPT, Concepts
from mia.concepts.photos import StoredPhotos
from mia.concepts.sources import ConceptSource, Head, load_source
from mia.concepts.texts import Texts
from mia.data.dataset import DERIVED, PreparedData
from mia.errors import InputError, log
from mia.files import read_versioned, write_json
from mia.runs.run import Run

FORMAT = 1
RECORD_NAME, SOURCE_NAME = "concepts.json", "predictor"
_BEST, _SCORES = "best.npy", "scores.npy"
NO_WORD = -1
PHOTOS_AT_ONCE = 32

#: Some rows of a data set, with their concepts. One batch at a time keeps a large data set's out of memory.
Batches = Iterable[tuple[Sequence[int], Concepts]]
#: A source, and the concepts of every photo. A photo's later ones replace its earlier.
Found = tuple[ConceptSource, Batches]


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

    def batches(self, rows: Sequence[int]) -> Batches:
        return ((some, self.batch(some)) for some in _in_batches(rows))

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
) -> Batches:
    batches = _in_batches(range(len(data.photos)) if rows is None else rows)
    for some in tqdm(batches, "Concepts", delay=2, leave=False, disable=None):
        if len(own := source.find(StoredPhotos(data, some, device))) != len(some):
            raise InputError(f"{source.description} gave concepts for {len(own)} of {len(some)} photos")
        yield some, own


def _in_batches(rows: Sequence[int]) -> list[Sequence[int]]:
    return [rows[start : start + PHOTOS_AT_ONCE] for start in range(0, len(rows), PHOTOS_AT_ONCE)]


def _write(folder: Path, source: ConceptSource, found: Batches, texts: Texts) -> None:
    """Fill `folder`, and report the precision."""
    shape = len(texts.data.photos), CONCEPTS_KEPT
    best, scores = np.full(shape, NO_WORD, "<i4"), np.full(shape, np.nan, np.float32)
    numbers = defaultdict(itertools.count(len(source.words)).__next__, zip(source.words, itertools.count()))
    for rows, concepts in found:
        best[rows], scores[rows] = NO_WORD, np.nan
        for row, words, own in zip(rows, concepts.words, concepts.scores.numpy(), strict=True):
            best[row, : len(words)], scores[row, : len(words)] = [*map(numbers.__getitem__, words)], own[: len(words)]
    most = (best != NO_WORD).any(0).sum()
    best, scores = best[:, :most], scores[:, :most]
    if not isinstance(source, Head):
        source = replace(source, words=sorted(numbers))
        places = {word: place for place, word in enumerate(source.words)}
        best = np.array([*map(places.__getitem__, numbers), NO_WORD], "<i4")[best]
    if precision := texts.precision(lambda row: (source.words[at] for at in best[row] if at != NO_WORD)):
        figures = ", ".join(f"{split} {value:.3f}" for split, value in precision.items())
        log.info("Concepts from %s. Precision at 10 against the %s: %s", source.description, texts.name, figures)
    source.save(folder / SOURCE_NAME)
    np.save(folder / _BEST, best)
    np.save(folder / _SCORES, scores)
    record = {"format": FORMAT, "fingerprint": _fingerprint(source.words, best), "precision_at_10": precision}
    write_json(folder / RECORD_NAME, record, indent=2)


def _fingerprint(words: list[str], best: np.ndarray) -> str:
    return hashlib.sha256(json.dumps(words).encode() + best.tobytes()).hexdigest()[:32]
