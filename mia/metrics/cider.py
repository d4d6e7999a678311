"""CIDEr-D (Vedantam et al. 2015), as the COCO toolkit computes it.

With g the tf-idf vector of a sentence's n-grams, a candidate c scores the mean over its references r and n = 1..4 of
10 exp(-(len c - len r)² / 2σ²) min(g(c), g(r)) · g(r) / (|g(c)| |g(r)|).
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from mia.metrics.ngrams import Bag, NgramIndex, Overlap, Sentence, count_ngrams

ORDERS = 4
SIGMA = 6.0


class NgramWeights(NamedTuple):
    """A corpus's log(images / images that hold it) for each of its `ngrams`, and last for any other n-gram."""

    ngrams: NgramIndex
    idf: list[np.ndarray]

    @classmethod
    def of(cls, corpus: Sequence[Sequence[Sentence]]) -> Self:
        index, bags = count_ngrams(list(chain.from_iterable(corpus)), ORDERS)
        image_of = np.repeat(np.arange(len(corpus)), [len(references) for references in corpus])
        # `NgramIndex.find` numbers an n-gram outside the corpus -1.
        return cls(index, [np.append(idf, np.log(len(corpus))) for idf in _idf(index, bags, image_of, len(corpus))])

    def score(self, overlap: Overlap) -> np.ndarray:
        found = self.ngrams.find(overlap.index)
        return _score(overlap, [idf[grams] for idf, grams in zip(self.idf, found, strict=True)], SIGMA)

    def to_arrays(self, ids: Mapping[Any, int]) -> dict[str, np.ndarray]:
        """With each word as its id. What only one image holds weighs as much as what none does, and is left out."""
        kept = [idf[:-1] < idf[-1] for idf in self.idf]
        index = self.ngrams.only(kept)
        arrays = {"words": np.array([ids[word] for word in index.words], dtype=np.int64)}
        for order, (keys, idf, keep) in enumerate(zip(index.keys, self.idf, kept, strict=True), 1):
            arrays |= {f"keys{order}": keys, f"idf{order}": idf[np.append(keep, True)]}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], spellings: Sequence[Any]) -> Self:
        keys, idf = ([arrays[f"{name}{order}"] for order in range(1, ORDERS + 1)] for name in ("keys", "idf"))
        words = {spellings[id_]: number for number, id_ in enumerate(arrays["words"].tolist())}
        return cls(NgramIndex(words, keys), idf)


class CiderD:
    """CIDEr-D with document frequencies fixed by `corpus`: images -> references -> words or token ids.

    No score depends on what else is in the call, so this also serves as the reward in self-critical training.
    """

    def __init__(self, corpus: Sequence[Sequence[Sentence]]) -> None:
        if not len(corpus):
            raise ValueError("CIDEr-D needs the references of at least one image")
        self._corpus, self._weights = corpus, NgramWeights.of(corpus)

    def score(self, candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]]) -> np.ndarray:
        """[N]: each candidate against its own list of references."""
        return self._weights.score(Overlap(candidates, references))

    def score_rows(self, candidates: Sequence[Sentence], rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """[N]: candidate i against image `rows[i]` of the corpus. Candidates of one image share the work on it."""
        distinct, images = np.unique(np.asarray(rows, dtype=np.int64), return_inverse=True)
        return self._weights.score(Overlap(candidates, [self._corpus[row] for row in distinct.tolist()], images))


def cider_d(overlap: Overlap, sigma: float = SIGMA) -> np.ndarray:
    """[N]: with document frequencies from the scored images' own references, as papers report it."""
    bags = [matches.references for matches in overlap.matches]
    return _score(overlap, _idf(overlap.index, bags, overlap.reference_image, len(overlap.reference_counts)), sigma)


def _idf(index: NgramIndex, bags: Sequence[Bag], image_of: np.ndarray, images: int) -> list[np.ndarray]:
    frequencies = (bag.holders(image_of, len(keys)) for bag, keys in zip(bags, index.keys, strict=True))
    return [np.log(images / np.maximum(frequency, 1)) for frequency in frequencies]


def _score(overlap: Overlap, idfs: Sequence[np.ndarray], sigma: float) -> np.ndarray:
    total = np.zeros(len(overlap.candidate_lengths))
    for (candidates, references, ours, theirs), idf in zip(overlap.matches, idfs, strict=True):
        our_weight, our_norm = tf_idf(candidates, idf)
        their_weight, their_norm = tf_idf(references, idf)
        candidate, reference = candidates.sentence[ours], references.sentence[theirs]
        clipped = np.minimum(our_weight[ours], their_weight[theirs]) * their_weight[theirs]
        gap = overlap.candidate_lengths[candidate] - overlap.reference_lengths[reference]
        similarity = clipped / (our_norm[candidate] * their_norm[reference]) * np.exp(-(gap**2) / (2 * sigma**2))
        total += np.bincount(candidate, similarity, len(total))
    return 10 * total / (len(idfs) * overlap.reference_counts[overlap.candidate_image])


def tf_idf(bag: Bag, idf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tf-idf weight of each entry, and each sentence's norm (1 for a zero vector)."""
    weight = bag.times * idf[bag.gram]
    norm = np.sqrt(np.bincount(bag.sentence, weight**2))
    return weight, np.where(norm > 0, norm, 1)
