"""Many captions for each image, drawn with fixed numbers. Draws that begin alike share that work.

At the usual temperature most of a photo's draws agree on their first words, and many end well before the longest. So
the model steps once for each distinct beginning that goes on, which is about a quarter of the rows.
"""

import functools
from typing import Any

import numpy as np
import torch

from mia.decoding.constraints import UNCONSTRAINED, Constraints
from mia.decoding.decoder import Decoder, first_tokens, forbid_special, lay_out, select_rows
from mia.decoding.sampling import draw
from mia.text.vocabulary import SpecialIds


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
) -> np.ndarray:
    """[B, K, T], never `unk`. `points` [K, T] in (0, 1] take the place of random numbers, the same for every image.

    A word less likely than `floor` is not drawn, unless it is the likeliest.
    The books are kept on the host, which waits for the device once a step.
    """
    last, state = first_tokens(context, 1, special), model.start(context, 1)
    (per_image, steps), images = points.shape, len(last)
    drawn = np.full((images * per_image, steps), special.pad)
    live = np.arange(len(drawn))  # the draws that have not ended
    prefix = live // per_image  # which distinct beginning each of them has
    rows = np.arange(images)  # each beginning's row in the model's state
    on_device = functools.partial(torch.as_tensor, device=last.device)

    for step in range(steps):
        output, state, _ = model.step(context, last, state)
        logits = model.logits(select_rows(output, on_device(rows))).float() / temperature
        chances = constraints.apply(forbid_special(logits, special, unknown=True), step, special).softmax(1)
        if floor:
            chances *= chances >= chances.amax(1, keepdim=True).clamp(max=floor)
        words = draw(chances, on_device(points[live % per_image, step]), on_device(prefix)).cpu().numpy()
        drawn[live, step] = words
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
    return drawn.reshape(-1, per_image, steps)
