"""A data set's concepts on disk.

concepts.json   format, fingerprint and precision at 10
best.npy        [photos, up to 100]: indices into the predictor's words by falling score, padded with -1
scores.npy      their probabilities; NaN where a file gave the concepts
predictor/      see `mia.extractors.concepts.predictor`
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mia.data_prep.concepts.texts import Texts
from mia.errors import InputError, log
from mia.extractors.concepts.predictor import ConceptPredictor
from mia.files import StrPath, read_versioned, write_json

FORMAT = 1
RECORD_NAME, PREDICTOR_NAME = "concepts.json", "predictor"
_BEST, _SCORES = "best.npy", "scores.npy"
NO_WORD = -1


@dataclass(frozen=True, eq=False)
class Concepts:
    """The concepts of every photo of a data set. `precision` is the precision at 10 of each split that has text."""

    predictor: ConceptPredictor
    best: np.ndarray
    scores: np.ndarray
    fingerprint: str
    precision: dict[str, float]

    @property
    def words(self) -> list[str]:
        return self.predictor.words

    def of(self, row: int) -> list[str]:
        """One photo's concepts, by falling score."""
        return _spell(self.best[row], self.words)

    def save_predictor(self, folder: StrPath) -> None:
        self.predictor.save(Path(folder))

    @classmethod
    def open(cls, folder: Path) -> Self:
        record = read_versioned(folder / RECORD_NAME, "table of concepts", FORMAT)
        predictor = ConceptPredictor.load(folder / PREDICTOR_NAME)
        try:
            best, scores = (np.load(folder / name, allow_pickle=False) for name in (_BEST, _SCORES))
            if _fingerprint(predictor.words, best) != record["fingerprint"]:
                raise ValueError("they are not the concepts that were written")
            return cls(predictor, best, scores, record["fingerprint"], record["precision_at_10"])
        except (OSError, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{folder}: damaged ({error}); delete this folder to have it made again") from error


def write_concepts(
    folder: Path, predictor: ConceptPredictor, best: np.ndarray, scores: np.ndarray, texts: Texts
) -> None:
    """Fill `folder`, and report the precision."""
    precision = texts.precision(lambda row: _spell(best[row], predictor.words))
    if precision:
        figures = ", ".join(f"{split} {value:.3f}" for split, value in precision.items())
        log.info("Concepts from %s. Precision at 10 against the %s: %s", predictor.source, texts.name, figures)
    predictor.save(folder / PREDICTOR_NAME)
    best = best.astype("<i4")
    np.save(folder / _BEST, best)
    np.save(folder / _SCORES, scores.astype("<f4"))
    record = {"format": FORMAT, "fingerprint": _fingerprint(predictor.words, best), "precision_at_10": precision}
    write_json(folder / RECORD_NAME, record, indent=2)


def _spell(indices: np.ndarray, words: list[str]) -> list[str]:
    return [words[index] for index in indices.tolist() if index != NO_WORD]


def _fingerprint(words: list[str], best: np.ndarray) -> str:
    return hashlib.sha256(json.dumps(words).encode() + best.tobytes()).hexdigest()[:32]
