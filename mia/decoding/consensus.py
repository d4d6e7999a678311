"""Minimum Bayes risk decoding: of many drawn captions, the one that agrees best with them all.

If the model's draws stand in for a photo's references, this is the caption with the highest expected CIDEr-D.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mia.decoding.decoder import Decoder, first_tokens, select_rows
from mia.decoding.judge import Judge
from mia.decoding.sampling import sample

_ROWS_AT_ONCE = 512


@torch.no_grad()
def consensus(
    model: Decoder, context: Any, judge: Judge, draws: int, max_length: int = 20, temperature: float = 1.0
) -> Tensor:
    """[B, T]. Nothing is left to chance, so a photo's caption is the same in any batch and on every call."""
    special = judge.tokenizer.special
    first = first_tokens(context, 1, special)
    points, chosen = even_points(draws, max_length).to(first.device), torch.full((len(first), max_length), special.pad)
    for images in torch.arange(len(first)).split(max(1, _ROWS_AT_ONCE // draws)):
        own = select_rows(context, images.to(first.device))
        drawn = sample(model, own, special, draws, max_length, temperature, points=points).tokens.cpu()
        for image, tokens in zip(images, drawn, strict=True):
            chosen[image, : tokens.shape[1]] = _most_agreed(tokens, judge)
    return chosen.to(first.device)


def even_points(draws: int, steps: int) -> Tensor:
    """[draws, steps]: a Latin hypercube, which covers each step's probabilities more evenly than chance does."""
    generator = np.random.RandomState(0)  # NumPy never changes this generator's stream
    return torch.tensor(np.stack([generator.permutation(draws) for _ in range(steps)], 1) + 0.5).float() / draws


def _most_agreed(drawn: Tensor, judge: Judge) -> Tensor:
    candidates, which = drawn.unique(dim=0, return_inverse=True)
    distinct = [judge.words(ids) for ids in candidates.tolist()]
    every = [distinct[index] for index in which.tolist()]
    return candidates[judge.score(distinct, [every], np.zeros(len(distinct), dtype=np.int64)).argmax()]
