"""CIDEr-D of what a model writes, for choosing among captions and for rewarding them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mia.metrics.ngrams import NgramWeights, Overlap
from mia.text.tokenizers import Tokenizer

END = "<eos>"


def _words(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    words = tokenizer.words(ids)
    return [*words, END] if tokenizer.special.eos in ids else words


@dataclass(frozen=True)
class CiderScorer:
    """Scores decoded text, with the n-grams' `weights` fixed by the training captions.

    A caption's end is a word here, in captions, references and weights alike, so a fragment earns less than a sentence.
    """

    tokenizer: Tokenizer
    weights: NgramWeights

    @classmethod
    def of(cls, tokenizer: Tokenizer, captions: Iterable[Sequence[Sequence[int]]]) -> Self:
        """From each training photo's captions, as ids that end in `eos`."""
        return cls(tokenizer, NgramWeights.of([[_words(tokenizer, ids) for ids in own] for own in captions]))

    def words(self, ids: Sequence[int]) -> list[str]:
        return _words(self.tokenizer, ids)

    def score(
        self, captions: Sequence[list[str]], references: Sequence[Sequence[list[str]]], photos: np.ndarray
    ) -> np.ndarray:
        """The words of caption i against `references[photos[i]]`."""
        return self.weights.score(Overlap(captions, references, photos))
