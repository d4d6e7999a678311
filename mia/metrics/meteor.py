"""METEOR 1.5's formula for English (Denkowski and Lavie 2014), over the statistics that its scorer prints.

A row holds the lengths of the candidate and the reference, their numbers of function words, then for each stage
(exact, stem, synonym, paraphrase) the matched content and function words of each, then the number of chunks and the
matched words of each. Wherever there is a pair, the candidate comes first.
"""

from collections.abc import Sequence, Sized

import numpy as np

from mia.errors import InputError, a_few
from mia.metrics.corpus import Corpus

ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = (1.0, 0.6, 0.8, 0.6)
LENGTHS, FUNCTION_WORDS, STAGES, CHUNKS, MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
WIDTH = 23
# Alignment takes time that grows with the cube of the length when words repeat.
MOST_TOKENS = 300


def meteor(sums: np.ndarray) -> np.ndarray:
    """[..., 23] -> [...]: (1 - γ (chunks / matches)^β) P R / (α P + (1 - α) R), with content words weighted by δ."""
    by_stage = sums[..., STAGES].reshape(*sums.shape[:-1], len(STAGE_WEIGHTS), 2, 2)
    matched = np.einsum("...skc,s,k->...c", by_stage, STAGE_WEIGHTS, (DELTA, 1 - DELTA))
    length = DELTA * (sums[..., LENGTHS] - sums[..., FUNCTION_WORDS]) + (1 - DELTA) * sums[..., FUNCTION_WORDS]
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = np.moveaxis(matched / length, -1, 0)
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = sums[..., CHUNKS] / sums[..., MATCHED].mean(axis=-1)
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))


def forgive_whole_matches(statistics: np.ndarray) -> np.ndarray:
    """A caption matched whole and in order has no chunk to pay for, alone or in a sum."""
    whole = (statistics[:, MATCHED] == statistics[:, LENGTHS]).all(axis=1) & (statistics[:, CHUNKS] == 1)
    statistics[whole, CHUNKS] = 0
    return statistics


def best_references(rows: Sequence[Sequence[int]], references: Sequence[Sized]) -> np.ndarray:
    """A row for each reference, image by image -> [N, 23]: the first of each image's rows to score highest."""
    statistics = forgive_whole_matches(np.array(rows, dtype=np.float64))
    counts = np.array(list(map(len, references)))
    best_first = np.lexsort((-meteor(statistics), np.repeat(np.arange(len(counts)), counts)))
    return statistics[best_first[counts.cumsum() - counts]]


def check_lengths(corpus: Corpus) -> None:
    images = zip(corpus.ids, corpus.candidate_tokens, corpus.reference_tokens, strict=True)
    if long := [id_ for id_, ours, theirs in images if max(map(len, [ours, *theirs])) > MOST_TOKENS]:
        raise InputError(
            f"METEOR takes captions of up to {MOST_TOKENS} tokens; these images have longer: {a_few(long)}"
        )
