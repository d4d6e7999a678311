"""Minimum Bayes risk decoding: of many drawn captions, the one that agrees best with them all.

If the model's draws stand in for a photo's references, this is the caption with the highest expected CIDEr-D.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mia.decoding.constraints import UNCONSTRAINED, Constraints
from mia.decoding.decoder import Best, Decoder, first_tokens, select_rows
from mia.decoding.draws import draw_captions, even_points
from mia.decoding.judge import Judge
from mia.metrics.cider import ORDERS, SIGMA, NgramWeights
from mia.metrics.ngrams import Sentence, count_ngrams

# A CPU wants its work to stay in the cache. A GPU takes as long for few rows as for many.
_DRAWS_ON_A_CPU, _DRAWS_ELSEWHERE = 512, 4096


@torch.no_grad()
def consensus(
    model: Decoder,
    context: Any,
    judge: Judge,
    draws: int,
    max_length: int = 20,
    temperature: float = 1.0,
    *,
    constraints: Constraints = UNCONSTRAINED,
    top: int = 1,
) -> Best:
    """The `top` distinct draws, by their mean CIDEr-D against all the draws.

    Nothing is left to chance, so a photo's caption is the same in any batch and on every call.
    """
    special, points = judge.tokenizer.special, even_points(draws, max_length)
    first = first_tokens(context, 1, special)
    at_once = max(1, (_DRAWS_ON_A_CPU if first.is_cpu else _DRAWS_ELSEWHERE) // draws)
    tokens, scores = np.full((len(first), top, max_length), special.pad), np.full((len(first), top), -math.inf)
    for start in range(0, len(first), at_once):
        own = select_rows(context, torch.arange(start, min(start + at_once, len(first)), device=first.device))
        for image, drawn in enumerate(draw_captions(model, own, special, points, temperature, constraints), start):
            candidates, means = _ranked(drawn, judge)
            tokens[image, : len(candidates)], scores[image, : len(candidates)] = candidates[:top], means[:top]
    return Best(*(part.flatten(0, 1).to(first.device) for part in (torch.tensor(tokens), torch.tensor(scores).float())))


def _ranked(drawn: np.ndarray, judge: Judge) -> tuple[list[tuple[int, ...]], np.ndarray]:
    candidates, times = zip(*sorted(Counter(map(tuple, drawn.tolist())).items()), strict=True)
    means = agreement([judge.words(ids) for ids in candidates], np.array(times) / len(drawn), judge.weights)
    order = np.argsort(-means, kind="stable")
    return [candidates[index] for index in order], means[order]


def agreement(captions: Sequence[Sentence], shares: np.ndarray, weights: NgramWeights) -> np.ndarray:
    """Each caption's CIDEr-D against them all, where caption i is `shares[i]` of the references.

    No pair of captions is ever formed. CIDEr-D's min(a, b) of two counts is the number of k with k <= a and k <= b, so
    the k-th use of an n-gram earns what all the k-th uses offer, summed once for each length of caption.
    """
    index, bags = count_ngrams(captions, ORDERS)
    lengths, length_of = np.unique([len(caption) for caption in captions], return_inverse=True)
    closeness = np.exp(-((lengths[:, None] - lengths) ** 2) / (2 * SIGMA**2))
    total = np.zeros(len(captions))
    for bag, idf, known in zip(bags, weights.idf, weights.ngrams.find(index), strict=True):
        weight = idf[known[bag.gram]]
        norm = np.sqrt(np.bincount(bag.sentence, (bag.times * weight) ** 2))[bag.sentence]
        unit = weight / np.where(norm > 0, norm, 1)
        offer = shares[bag.sentence] * bag.times * unit
        for use in range(bag.times.max(initial=0)):
            uses = bag.times > use
            caption, (grams, gram) = bag.sentence[uses], np.unique(bag.gram[uses], return_inverse=True)
            cell = gram * len(lengths) + length_of[caption]
            offered = np.bincount(cell, offer[uses], len(grams) * len(lengths)).reshape(len(grams), -1) @ closeness
            total += np.bincount(caption, unit[uses] * offered.ravel()[cell], len(total))
    return 10 * total / ORDERS
