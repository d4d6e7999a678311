"""pycocoevalcap's classes, with the same calls and return values: only the import changes.

`gts` maps an image's id to its tokenised references, and `res` maps it to a list of one tokenised caption.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mia.errors import InputError, a_few
from mia.metrics.meteor import meteor, meteor_statistics
from mia.metrics.meteor_words import load_tables
from mia.metrics.ngrams import ORDERS, SIGMA, Overlap, bleu, bleu_statistics, cider_d, rouge_l
from mia.metrics.scores import join
from mia.text.languages import Language
from mia.text.ptb import tokenize

__all__ = ["Bleu", "Cider", "Meteor", "PTBTokenizer", "Rouge"]

Captions = Mapping[Any, Sequence[str]]


class PTBTokenizer:
    """The COCO toolkit's tokeniser, without Java."""

    def tokenize(self, captions_for_image: Mapping[Any, Sequence[Mapping[str, Any]]]) -> dict[Any, list[str]]:
        """From each image's records `{"caption": ...}` to its captions as lower-case tokens, joined by blanks."""
        captions = (record["caption"] for records in captions_for_image.values() for record in records)
        Language(captions).warn_unless_english("PTBTokenizer; mia.metrics.score_captions fits any language")
        return {
            id_: [" ".join(tokenize(record["caption"])) for record in records]
            for id_, records in captions_for_image.items()
            if records
        }


class Bleu:
    """BLEU, with the calls of pycocoevalcap's class."""

    def __init__(self, n: int = 4) -> None:
        self._n = n

    def compute_score(self, gts: Captions, res: Captions, verbose: int = 1) -> tuple[list[float], list[list[float]]]:
        """BLEU-1 to BLEU-n for the corpus, and for each image. Nothing is printed, whatever `verbose` says."""
        statistics = bleu_statistics(Overlap(*_paired(gts, res), orders=self._n))
        orders = range(1, self._n + 1)
        corpus = [float(bleu(statistics.sum(axis=0), order)) for order in orders]
        return corpus, [bleu(statistics, order).tolist() for order in orders]

    def method(self) -> str:
        return "Bleu"


class Rouge:
    """ROUGE-L, with the calls of pycocoevalcap's class."""

    def calc_score(self, candidate: Sequence[str], refs: Sequence[str]) -> float:
        """The score of one image, whose `candidate` is a list of one tokenised caption."""
        return float(self.compute_score({0: refs}, {0: candidate})[0])

    def compute_score(self, gts: Captions, res: Captions) -> tuple[np.float64, np.ndarray]:
        """The corpus's score and each image's. By id, `gts` has the references and `res` a list of one caption."""
        scores = np.array(list(map(rouge_l, *_paired(gts, res, " "))))
        return scores.mean(), scores

    def method(self) -> str:
        return "Rouge"


class Cider:
    """CIDEr-D, with the calls of pycocoevalcap's class."""

    def __init__(self, test: object = None, refs: object = None, n: int = ORDERS, sigma: float = SIGMA) -> None:
        """`test` and `refs` are ignored, as they are by pycocoevalcap."""
        self._n, self._sigma = n, sigma

    def compute_score(self, gts: Captions, res: Captions) -> tuple[np.float64, np.ndarray]:
        """The corpus's score and each image's. By id, `gts` has the references and `res` a list of one caption."""
        scores = cider_d(Overlap(*_paired(gts, res), orders=self._n), self._sigma)
        return scores.mean(), scores

    def method(self) -> str:
        return "CIDEr"


class Meteor:
    """METEOR 1.5 in Python, with the tables of the `official` extra."""

    def __init__(self) -> None:
        load_tables()

    def compute_score(self, gts: Captions, res: Captions) -> tuple[float, list[float]]:
        """The corpus's score and each image's. By id, `gts` has the references and `res` a list of one caption."""
        statistics = meteor_statistics(*_paired(gts, res))
        return float(meteor(statistics.sum(axis=0))), meteor(statistics).tolist()

    def method(self) -> str:
        return "METEOR"


def _paired(gts: Captions, res: Captions, blank: str | None = None) -> tuple[list[list[str]], list[list[list[str]]]]:
    """Candidates and references, split at `blank`, in the order of `gts`."""
    if wrong := [id_ for id_, captions in res.items() if isinstance(captions, str) or len(captions) != 1]:
        raise InputError(f"each result must be a list of one caption, unlike those of {a_few(wrong)}")
    if wrong := [id_ for id_, captions in gts.items() if isinstance(captions, str) or not captions]:
        raise InputError(f"references must be a list of one or more captions, unlike those of {a_few(wrong)}")
    candidates = join(list(gts), {id_: captions[0] for id_, captions in res.items()}, "images", subset=None)
    references = [[text.split(blank) for text in texts] for texts in gts.values()]
    return [text.split(blank) for text in candidates.values()], references
