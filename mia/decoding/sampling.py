"""One word at a time, the likeliest or a sampled one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mia.decoding.constraints import UNCONSTRAINED, Constraints
from mia.decoding.decoder import Decoder, first_tokens, forbid_special, select_rows
from mia.text.vocabulary import SpecialIds

#: From the logits of the captions that go on and the step, to their words and those words' scores.
_Choice = Callable[[Tensor, int], tuple[Tensor, Tensor]]


class Samples(NamedTuple):
    """tokens [B, K, T]: words, `eos`, then `pad`. log_probs [B, K, T]: of each token, with gradients; 0 on `pad`."""

    tokens: Tensor
    log_probs: Tensor


@torch.no_grad()
def greedy(model: Decoder, context: Any, special: SpecialIds, max_length: int = 20) -> Tensor:
    """[B, T]: the likeliest word at each step, never `unk`."""

    def choose(logits: Tensor, _: int) -> tuple[Tensor, Tensor]:
        best = forbid_special(logits, special, unknown=True).max(1)
        return best.indices, best.values

    return _unroll(model, context, special, 1, max_length, choose).tokens[:, 0]


def sample(
    model: Decoder,
    context: Any,
    special: SpecialIds,
    per_image: int = 1,
    max_length: int = 20,
    temperature: float = 1.0,
    unknown: bool = False,
    constraints: Constraints = UNCONSTRAINED,
) -> Samples:
    """Draw `per_image` captions from the model's softmax. `unk` is drawn only if `unknown`."""

    def choose(logits: Tensor, step: int) -> tuple[Tensor, Tensor]:
        allowed = forbid_special(logits.detach().float() / temperature, special, unknown=not unknown)
        tokens = draw(chances := constraints.apply(allowed, step, special).softmax(1))
        return tokens, _LogChance.apply(logits, chances, tokens[:, None], temperature)

    return _unroll(model, context, special, per_image, max_length, choose)


class _LogChance(torch.autograd.Function):
    """log p(w), where p = softmax(logits / τ) is at hand. Its gradient (1_w - p) / τ is one pass over the words."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, chances: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        ctx.save_for_backward(chances, tokens)
        ctx.temperature = temperature
        return chances.gather(1, tokens).squeeze(1).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (chances, tokens), scaled = ctx.saved_tensors, gradient[:, None] / ctx.temperature
        return (chances * -scaled).scatter_add_(1, tokens, scaled), None, None, None


def draw(weights: Tensor, points: Tensor | None = None, rows: Tensor | None = None) -> Tensor:
    """An index in proportion to the weights of each row, or of each of `rows`.

    One random number each, or one of `points`, is far cheaper than multinomial.
    """
    cumulative = weights.cumsum(1) if rows is None else weights.cumsum(1).index_select(0, rows)
    # Above 0 and at most the total, so an index of weight 0 is never the first to reach it.
    points = 1 - torch.rand(len(cumulative), device=weights.device) if points is None else points
    point = points[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point).squeeze(1).clamp(max=weights.shape[1] - 1)


def _unroll(
    model: Decoder, context: Any, special: SpecialIds, per_image: int, max_length: int, choose: _Choice
) -> Samples:
    tokens, state = first_tokens(context, per_image, special), model.start(context, per_image)
    live = torch.arange(len(tokens), device=tokens.device)
    chosen, scores = [], []
    for step in range(max_length):
        output, state, _ = model.step(context, tokens, state)
        # The output layer is most of a step's work, and a caption that has ended needs none of it.
        words, score = choose(model.logits(select_rows(output, live)), step)
        tokens = torch.full_like(tokens, special.pad).scatter(0, live, words)
        chosen.append(tokens)
        scores.append(score.new_zeros(len(tokens)).scatter(0, live, score))
        if not len(live := live[words != special.eos]):
            break
    return Samples(*(torch.stack(steps, 1).unflatten(0, (-1, per_image)) for steps in (chosen, scores)))
