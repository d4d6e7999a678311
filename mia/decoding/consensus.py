"""Minimum Bayes risk decoding: of many drawn captions, the one that agrees best with them all.

If the model's draws stand in for a photo's references, this is the caption with the highest expected CIDEr-D.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mia.decoding.constraints import UNCONSTRAINED, Constraints
from mia.decoding.decoder import Best, Decoder, first_tokens, select_rows
from mia.decoding.draws import draw_captions, even_points
from mia.decoding.judge import Judge
from mia.decoding.splices import Caption, Splicer
from mia.metrics.cider import ORDERS, SIGMA, NgramWeights, tf_idf
from mia.metrics.ngrams import Sentence, count_ngrams

# A CPU wants its work to stay in the cache. A GPU takes as long for few rows as for many.
_DRAWS_ON_A_CPU, _DRAWS_ELSEWHERE = 512, 4096
_SPLICED = 4  # the best captions that a round starts from; fixed, so that `top` cannot change the winner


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
    splices: int = 0,
    floor: float = 0.0,
    concepts: Sequence[Mapping[str, float]] = (),
    concept_weight: float = 0.0,
) -> Best:
    """The `top` distinct draws, by their mean CIDEr-D against all the draws.

    In each of `splices` rounds the best few take other draws' starts and ends, and what comes of that competes too.
    With each image's scored `concepts`, a caption also earns `concept_weight` times its `coverage` of them.
    Nothing is left to chance, so a photo's caption is the same in any batch and on every call.
    """
    special, points = judge.tokenizer.special, even_points(draws, max_length)
    first = first_tokens(context, 1, special)
    at_once = max(1, (_DRAWS_ON_A_CPU if first.is_cpu else _DRAWS_ELSEWHERE) // draws)
    tokens, scores = np.full((len(first), top, max_length), special.pad), np.full((len(first), top), -math.inf)

    def allowed(caption: Caption) -> bool:
        return caption[-1] == special.eos and len(caption) <= max_length and constraints.met_by(caption[:-1])

    for start in range(0, len(first), at_once):
        own = select_rows(context, torch.arange(start, min(start + at_once, len(first)), device=first.device))
        of_images = draw_captions(model, own, special, points, temperature, constraints, floor)
        for image, drawn in enumerate(of_images, start):
            ranked = _ranked(drawn, judge, splices, allowed, concepts[image] if concepts else {}, concept_weight)
            for place, (caption, mean) in enumerate(ranked[:top]):
                tokens[image, place, : len(caption)], scores[image, place] = caption, mean
    return Best(*(part.flatten(0, 1).to(first.device) for part in (torch.tensor(tokens), torch.tensor(scores).float())))


def _ranked(
    drawn: np.ndarray,
    judge: Judge,
    splices: int,
    allowed: Callable[[Caption], bool],
    concepts: Mapping[str, float],
    concept_weight: float,
) -> list[tuple[Caption, float]]:
    eos, words = judge.tokenizer.special.eos, functools.cache(judge.words)
    times = Counter(tuple(ids[: ids.index(eos) + 1] if eos in ids else ids) for ids in drawn.tolist())

    def means_of(captions: set[Caption]) -> dict[Caption, float]:
        every = sorted(captions | times.keys())
        shares = np.array([times[caption] for caption in every]) / len(drawn)  # a splice is no reference
        sentences = list(map(words, every))
        earned = agreement(sentences, shares, judge.weights)
        if concepts:
            earned += concept_weight * coverage(sentences, concepts, judge.weights)
        return dict(zip(every, earned.tolist(), strict=True))

    def best_first() -> list[Caption]:
        return sorted(means, key=means.__getitem__, reverse=True)

    means, splicer = means_of(set()), Splicer(times if splices else ())
    for _ in range(splices):
        if not (new := set(filter(allowed, splicer.splices(best_first()[:_SPLICED]) - means.keys()))):
            break
        means = means | means_of(new)
    return [(caption, means[caption]) for caption in best_first()]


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
        _, norms = tf_idf(bag, rarity := idf[known])
        unit = rarity[bag.gram] / norms[bag.sentence]
        offer = shares[bag.sentence] * bag.times * unit
        for use in range(bag.times.max(initial=0)):
            uses = bag.times > use
            caption, (grams, gram) = bag.sentence[uses], np.unique(bag.gram[uses], return_inverse=True)
            cell = gram * len(lengths) + length_of[caption]
            offered = np.bincount(cell, offer[uses], len(grams) * len(lengths)).reshape(len(grams), -1) @ closeness
            total += np.bincount(caption, unit[uses] * offered.ravel()[cell], len(total))
    return 10 * total / ORDERS


def coverage(captions: Sequence[Sentence], concepts: Mapping[str, float], weights: NgramWeights) -> np.ndarray:
    """From 0 to 1: the cosine of each caption's word counts with the concepts' scores, both weighted by rarity.

    As in CIDEr-D, a word's second use earns nothing, and lengthens the caption's vector.
    """
    index, [bag] = count_ngrams([list(concepts), *captions], 1)
    idf = weights.idf[0][next(weights.ngrams.find(index))]
    wanted = idf * [concepts.get(str(word), 0.0) for word in index.words]
    _, norms = tf_idf(bag, idf)
    shared = np.bincount(bag.sentence, (idf * wanted)[bag.gram] / norms[bag.sentence], 1 + len(captions))
    return shared[1:] / (np.linalg.norm(wanted) or 1)
