"""BLEU (Papineni et al. 2002), as the COCO toolkit computes it: unsmoothed, against the closest reference length."""

import numpy as np

from mia.metrics.ngrams import Overlap

# The toolkit adds these above and below every fraction, which shows in the scores of single images.
_ABOVE, _BELOW = 1e-15, 1e-9


def bleu_statistics(overlap: Overlap) -> np.ndarray:
    """[N, 2 + 2 orders]: the candidate's length, the closest reference's, then matched and total n-grams by order."""
    lengths = overlap.candidate_lengths
    columns = [lengths, _closest_lengths(overlap)]
    for order, (candidates, references, ours, theirs) in enumerate(overlap.matches):
        allowed = np.zeros_like(candidates.times)
        np.maximum.at(allowed, ours, references.times[theirs])
        matched = np.bincount(candidates.sentence, np.minimum(candidates.times, allowed), len(lengths))
        columns += [matched, np.maximum(lengths - order, 0)]
    return np.stack(columns, axis=1).astype(np.float64)


def _closest_lengths(overlap: Overlap) -> np.ndarray:
    """For one candidate an image; of two references as close, the shorter."""
    image, lengths = overlap.reference_image, overlap.reference_lengths
    by_closeness = np.lexsort((lengths, np.abs(lengths - overlap.candidate_lengths[image]), image))
    return lengths[by_closeness[overlap.reference_counts.cumsum() - overlap.reference_counts]]


def bleu(sums: np.ndarray, order: int) -> np.ndarray:
    """BLEU-`order` from sums of rows of `bleu_statistics`: [..., K] -> [...]."""
    fractions = (sums[..., 0::2] + _ABOVE) / (sums[..., 1::2] + _BELOW)
    brevity = np.exp(np.minimum(1 - 1 / fractions[..., 0], 0))
    return brevity * fractions[..., 1 : order + 1].prod(axis=-1) ** (1 / order)
