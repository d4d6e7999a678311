"""Minimum Bayes risk decoding: of many drawn captions, the one that agrees best with them all.

If the model's draws stand in for a photo's references, this is the caption with the highest expected CIDEr-D.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from mia.decoding.decoder import (
    UNCONSTRAINED,
    Best,
    Constraints,
    Decoder,
    first_tokens,
    forbid_special,
    lay_out,
    select_rows,
)
from mia.decoding.sampling import draw
from mia.metrics.ngrams import ORDERS, SIGMA, NgramWeights, Overlap, Sentence, count_ngrams, tf_idf
from mia.text.naming import names_something, names_twice, usual_name
from mia.text.tokenizers import Tokenizer
from mia.text.vocabulary import SpecialIds

END = "<eos>"
_BORNE_OUT, _LEAST_SCORE = 0.2, 0.01
# A CPU wants its work to stay in the cache. A GPU takes as long for few rows as for many.
_DRAWS_ON_A_CPU, _DRAWS_ELSEWHERE = 512, 4096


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


@torch.no_grad()
def consensus(
    model: Decoder,
    context: Any,
    cider_scorer: CiderScorer,
    draws: int,
    max_length: int = 20,
    temperature: float = 1.0,
    *,
    constraints: Constraints = UNCONSTRAINED,
    top: int = 1,
    floor: float = 0.0,
    concepts: Sequence[Mapping[str, float]] = (),
    concept_weight: float = 0.0,
    doubt_weight: float = 0.0,
    likelihood_weight: float = 0.0,
    once: bool = False,
) -> Best:
    """The `top` distinct draws, by their mean CIDEr-D against all the draws.

    With each image's scored `concepts`, a caption also earns `concept_weight` times its `coverage` of them, and
    loses `doubt_weight` times its `doubt`. It earns `likelihood_weight` times its log-probability, which is negative.
    With `once`, a draw that names one thing twice counts only if they all do.
    Nothing is left to chance, so a photo's caption is the same in any batch and on every call.
    """
    special, points = cider_scorer.tokenizer.special, even_points(draws, max_length)
    first = first_tokens(context, 1, special)
    at_once = max(1, (_DRAWS_ON_A_CPU if first.is_cpu else _DRAWS_ELSEWHERE) // draws)
    tokens, scores = np.full((len(first), top, max_length), special.pad), np.full((len(first), top), -math.inf)

    for start in range(0, len(first), at_once):
        own = select_rows(context, torch.arange(start, min(start + at_once, len(first)), device=first.device))
        of_images = draw_captions(model, own, special, points, temperature, constraints, floor)
        for image, (drawn, log_probs) in enumerate(zip(*of_images, strict=True), start):
            own_concepts = concepts[image] if concepts else {}
            ranked = _ranked(
                drawn, likelihood_weight * log_probs, cider_scorer, own_concepts, concept_weight, doubt_weight, once
            )
            for place, (caption, mean) in enumerate(ranked[:top]):
                tokens[image, place, : len(caption)], scores[image, place] = caption, mean
    return Best(*(part.flatten(0, 1).to(first.device) for part in (torch.tensor(tokens), torch.tensor(scores).float())))


def _ranked(
    drawn: np.ndarray,
    bonuses: np.ndarray,
    cider_scorer: CiderScorer,
    concepts: Mapping[str, float],
    concept_weight: float,
    doubt_weight: float,
    once: bool,
) -> list[tuple[tuple[int, ...], float]]:
    eos = cider_scorer.tokenizer.special.eos
    each = [tuple(ids[: ids.index(eos) + 1] if eos in ids else ids) for ids in drawn.tolist()]
    times, bonus = Counter(each), dict(zip(each, bonuses, strict=True))
    captions = sorted(times)
    sentences = list(map(cider_scorer.words, captions))
    earned = agreement(sentences, np.array([times[caption] for caption in captions]) / len(drawn), cider_scorer.weights)
    earned += [bonus[caption] for caption in captions]
    if concepts and concept_weight:
        earned += concept_weight * coverage(sentences, concepts, cider_scorer.weights)
    if concepts and doubt_weight:
        earned -= doubt_weight * doubt(sentences, concepts)
    scored = list(zip(captions, earned.tolist(), strict=True))
    sensible = [pair for pair, words in zip(scored, sentences, strict=True) if once and not names_twice(words)]
    return sorted(sensible or scored, key=lambda pair: -pair[1])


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


def doubt(captions: Sequence[Sequence[str]], concepts: Mapping[str, float]) -> np.ndarray:
    """Σ max(0, log(0.2 / (p + 0.01))) over each caption's names, where p is a name's score among the `concepts`.

    A word in -ing costs nothing, since photos seldom bear out one verb more than another.
    """
    scores: dict[str, float] = defaultdict(float)
    for word, score in concepts.items():
        scores[usual_name(word)] += score
    names = {word for caption in captions for word in caption if names_something(word) and not word.endswith("ing")}
    costs = {word: max(0, math.log(_BORNE_OUT / (scores[usual_name(word)] + _LEAST_SCORE))) for word in names}
    return np.array([sum(costs.get(word, 0.0) for word in caption) for caption in captions])


def even_points(draws: int, steps: int) -> np.ndarray:
    """[draws, steps]: a Latin hypercube, which covers each step's probabilities more evenly than chance does."""
    generator = np.random.RandomState(0)  # NumPy never changes this generator's stream
    return (np.stack([generator.permutation(draws) for _ in range(steps)], 1) + 0.5).astype(np.float32) / draws


@torch.no_grad()
def draw_captions(
    model: Decoder,
    context: Any,
    special: SpecialIds,
    points: np.ndarray,
    temperature: float = 1.0,
    constraints: Constraints = UNCONSTRAINED,
    floor: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Tokens [B, K, T], never `unk`, and their log-probabilities [B, K] under the model itself.

    `points` [K, T] in (0, 1] take the place of random numbers, the same for every image.
    Most draws agree on their first words, so the model steps once for each distinct beginning that goes on: about a
    quarter of the rows. A word less likely than `floor` is not drawn, unless it is the likeliest. The books are kept
    on the host, which waits for the device once a step.
    """
    last, state = first_tokens(context, 1, special), model.start(context, 1)
    (per_image, steps), images = points.shape, len(last)
    drawn = np.full((images * per_image, steps), special.pad)
    log_probs = np.zeros(len(drawn))
    live = np.arange(len(drawn))  # the draws that have not ended
    prefix = live // per_image  # which distinct beginning each of them has
    rows = np.arange(images)  # each beginning's row in the model's state
    on_device = functools.partial(torch.as_tensor, device=last.device)

    for step in range(steps):
        output, state, _ = model.step(context, last, state)
        logits = model.logits(select_rows(output, on_device(rows))).float()
        allowed = forbid_special(logits / temperature, special, unknown=True)
        chances = constraints.apply(allowed, step, special).softmax(1)
        if floor:
            chances *= chances >= chances.amax(1, keepdim=True).clamp(max=floor)
        chosen = draw(chances, on_device(points[live % per_image, step]), on_device(prefix))
        drawn[live, step] = words = chosen.cpu().numpy()
        log_probs[live] += logits.log_softmax(1)[on_device(prefix), chosen].cpu().numpy()
        goes_on = words != special.eos
        if step + 1 == steps or not goes_on.any():
            break
        live, vocabulary = live[goes_on], chances.shape[1]
        longer, prefix = np.unique(rows[prefix[goes_on]] * vocabulary + words[goes_on], return_inverse=True)
        parents, words = np.divmod(longer, vocabulary)
        open_images, rows, filler = lay_out(parents // (len(last) // images))
        if len(open_images) < images:
            context, images = select_rows(context, on_device(open_images)), len(open_images)
        state, last = select_rows(state, on_device(parents[filler])), on_device(words[filler])
    return drawn.reshape(-1, per_image, steps), log_probs.reshape(-1, per_image)
