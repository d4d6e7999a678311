"""Stepping along captions that are already known."""

from typing import Any

import torch
from torch import Tensor

from mia.decoding.decoder import Decoder, first_tokens, forbid_special
from mia.decoding.sampling import draw
from mia.nn.packing import Captions
from mia.text.vocabulary import SpecialIds


def step_through(model: Decoder, context: Any, captions: Captions, sampling: float = 0.0) -> Tensor:
    """The outputs [M, D] for the real tokens, one step after another.

    Scheduled sampling (Bengio et al. 2015): after the first, each input is replaced with probability `sampling` by a
    word drawn from the model's previous distribution.
    """
    state = model.start(context, captions.tokens.shape[1])
    outputs: list[Tensor] = []
    for tokens in captions.previous.unbind(1):
        if sampling and outputs:
            with torch.no_grad():
                logits = forbid_special(model.logits(outputs[-1]).float(), captions.special, unknown=False)
                drawn = draw(logits.softmax(1))
            tokens = torch.where(torch.rand(len(tokens), device=tokens.device) < sampling, drawn, tokens)
        output, state, _ = model.step(context, tokens, state)
        outputs.append(output)
    return captions.by_caption.pack(torch.stack(outputs, 1))


@torch.no_grad()
def attention_along(model: Decoder, context: Any, special: SpecialIds, tokens: Tensor) -> Tensor | None:
    """[B, T, N]: where the model looked for each of `tokens` [B, T]. None if it has no attention."""
    previous, state = first_tokens(context, 1, special), model.start(context, 1)
    weights = []
    for token in tokens.unbind(1):
        _, state, attention = model.step(context, previous, state)
        if attention is None:
            return None
        weights.append(attention)
        previous = token
    return torch.stack(weights, 1)
