"""Beam search over a batch of images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mia.decoding.decoder import UNCONSTRAINED, Best, Constraints, Decoder, first_tokens, forbid_special, select_rows
from mia.errors import unknown
from mia.text.vocabulary import SpecialIds

LENGTH_PENALTIES = ("none", "wu", "average")


@torch.no_grad()
def beam_search(
    model: Decoder,
    context: Any,
    special: SpecialIds,
    beam: int = 3,
    max_length: int = 20,
    *,
    length_penalty: str = "none",
    alpha: float = 0.7,
    no_repeats: bool = False,
    bad_endings: Sequence[int] = (),
    constraints: Constraints = UNCONSTRAINED,
    top: int = 1,
) -> Best:
    """Keep the `beam` best extensions at each step. One that ends in `eos` is set aside, and the beam refills.

    A score is the sum of log-probabilities. To rank finished captions of ℓ tokens, "wu" divides it by
    ((5 + ℓ) / 6)^alpha and "average" by ℓ. `no_repeats` forbids a word twice running, `bad_endings` an end after these.
    The `top` best of those set aside are returned.
    """
    if length_penalty not in LENGTH_PENALTIES:
        raise unknown("length_penalty", length_penalty, LENGTH_PENALTIES)
    last, state = first_tokens(context, 1, special), model.start(context, 1)
    device = last.device
    images = torch.arange(len(last), device=device)  # those still being searched
    best = Best(
        torch.full((len(last), top, max_length), special.pad, device=device),
        torch.full((len(last), top), -math.inf, device=device),
    )
    scores = torch.zeros(len(last), 1, device=device)  # [B, K]; one hypothesis at first, or all would be copies
    history = best.tokens[:, :1].clone()  # [B, K, T]
    endings = torch.tensor(bad_endings, dtype=torch.long, device=device)

    for length in range(1, max_length + 1):
        output, state, _ = model.step(context, last, state)
        log_probs = forbid_special(model.logits(output).float().log_softmax(1), special, unknown=True)
        if no_repeats:
            log_probs.scatter_(1, last[:, None], -math.inf)
        if bad_endings:
            log_probs[:, special.eos].masked_fill_(torch.isin(last, endings), -math.inf)
        scores, parents, words = _extend(scores, constraints.apply(log_probs, length - 1, special), beam)
        history = history.flatten(0, 1)[parents]
        history[..., length - 1] = words

        finished = (words == special.eos) | (length == max_length)
        divisor = {"none": 1.0, "wu": ((5 + length) / 6) ** alpha, "average": length}[length_penalty]
        ended = Best(history, torch.where(finished, scores / divisor, -math.inf))
        best.tokens[images], best.scores[images] = _merged(select_rows(best, images), ended)
        scores = scores.masked_fill(finished, -math.inf)

        # Scores only fall, so with no penalty a live hypothesis must already beat a finished one that is kept.
        bar = best.scores[images, -1] if length_penalty == "none" else -math.inf
        open_images = (scores.amax(1) > bar).nonzero().squeeze(1)
        if not len(open_images):
            break
        if len(open_images) < len(images):
            context, images, history, scores, parents, words = select_rows(
                (context, images, history, scores, parents, words), open_images
            )
        state, last = select_rows(state, parents.flatten()), words.flatten()
    return Best(best.tokens.flatten(0, 1), best.scores.flatten())


def _merged(kept: Best, new: Best) -> Best:
    """The best N of `kept` [B, N] and `new` [B, K]. A tie goes to the earlier."""
    scores, order = torch.cat([kept.scores, new.scores], 1).sort(dim=1, descending=True, stable=True)
    top, tokens = kept.scores.shape[1], torch.cat([kept.tokens, new.tokens], 1)
    return Best(tokens.gather(1, order[:, :top, None].expand_as(kept.tokens)), scores[:, :top])


def _extend(scores: Tensor, log_probs: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best (hypothesis, word) pairs of each image: their scores, parent rows and words, each [B, beam]."""
    images, hypotheses = scores.shape
    # No hypothesis can supply more than `beam` of them, so the rest of the vocabulary needs no sorting.
    gains, words = log_probs.topk(min(beam, log_probs.shape[1]), dim=1)
    totals = (scores.view(-1, 1) + gains).view(images, -1)
    scores, picks = totals.topk(min(beam, totals.shape[1]), dim=1)
    parents = picks // gains.shape[1] + hypotheses * torch.arange(images, device=picks.device)[:, None]
    return scores, parents, words.view(images, -1).gather(1, picks)
