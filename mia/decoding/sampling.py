"""One word at a time, the likeliest or a sampled one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mia.decoding.decoder import Decoder, first_tokens, forbid_special
from mia.text.vocabulary import EOS, PAD


class Samples(NamedTuple):
    """tokens [B, K, T]: words, EOS, then PAD. log_probs [B, K, T]: of each token, with gradients; 0 on PAD."""

    tokens: Tensor
    log_probs: Tensor


@torch.no_grad()
def greedy(model: Decoder, context: Any, max_length: int = 20) -> Tensor:
    """[B, T]: the likeliest word at each step, never UNK."""

    def choose(logits: Tensor) -> tuple[Tensor, Tensor]:
        best = forbid_special(logits, unknown=True).max(1)
        return best.indices, best.values

    return _unroll(model, context, 1, max_length, choose).tokens[:, 0]


def sample(
    model: Decoder,
    context: Any,
    per_image: int = 1,
    max_length: int = 20,
    temperature: float = 1.0,
    unknown: bool = False,
) -> Samples:
    """Draw `per_image` captions from the model's softmax. UNK is drawn only if `unknown`."""

    def choose(logits: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = forbid_special(logits.float() / temperature, unknown=not unknown).log_softmax(1)
        tokens = draw(log_probs.detach().exp())
        return tokens, -torch.nn.functional.nll_loss(log_probs, tokens, reduction="none")

    return _unroll(model, context, per_image, max_length, choose)


def draw(weights: Tensor) -> Tensor:
    """An index for each row, in proportion to its weights. One random number a row is far cheaper than multinomial."""
    cumulative = weights.cumsum(1)
    # Above 0 and at most the total, so an index of weight 0 is never the first to reach it.
    point = (1 - torch.rand(len(weights), 1, device=weights.device)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point).squeeze(1).clamp(max=weights.shape[1] - 1)


def _unroll(
    model: Decoder, context: Any, per_image: int, max_length: int, choose: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> Samples:
    tokens, state = first_tokens(context, per_image), model.start(context, per_image)
    live = torch.ones_like(tokens, dtype=torch.bool)
    chosen, scores = [], []
    for _ in range(max_length):
        output, state, _ = model.step(context, tokens, state)
        tokens, score = choose(model.logits(output))
        chosen.append(torch.where(live, tokens, PAD))
        scores.append(torch.where(live, score, 0))
        live = live & (tokens != EOS)
        if not live.any():
            break
    return Samples(*(torch.stack(steps, 1).unflatten(0, (-1, per_image)) for steps in (chosen, scores)))
