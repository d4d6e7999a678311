"""One word at a time: the likeliest, a sampled one, or that of a caption which is already known."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mia.decoding.decoder import UNCONSTRAINED, Constraints, Decoder, first_tokens, forbid_special, lay_out, select_rows
from mia.nn.packing import Captions
from mia.text.vocabulary import SpecialIds

#: From the logits of the captions that go on and the step, to their words and those words' scores.
_Choice = Callable[[Tensor, int], tuple[Tensor, Tensor]]
#: Picking rows copies the state, so it waits until no more than this share of them is needed.
_SHRINK_AT = 0.8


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
    """The books are kept on the host, which waits for the device once a step."""
    last, state = first_tokens(context, per_image, special), model.start(context, per_image)
    captions, images = len(last), len(last) // per_image
    live = rows = np.arange(captions)  # the captions that have not ended, and their rows in the model's state
    on_device = functools.partial(torch.as_tensor, device=last.device)
    found = []
    for step in range(max_length):
        output, state, _ = model.step(context, last, state)
        # The output layer is most of a step's work, and a caption that has ended needs none of it.
        picked = on_device(rows)
        words, scores = choose(model.logits(output if len(rows) == len(last) else select_rows(output, picked)), step)
        found.append((on_device(live * max_length + step), words, scores))
        goes_on = (words != special.eos).cpu().numpy()
        if step + 1 == max_length or not goes_on.any():
            break
        last, live, rows = last.scatter(0, picked, words), live[goes_on], rows[goes_on]
        open_images, new_rows, kept = lay_out(rows // (len(last) // images))
        if len(kept) <= _SHRINK_AT * len(last):
            if len(open_images) < images:
                context, images = select_rows(context, on_device(open_images)), len(open_images)
            (state, last), rows = select_rows((state, last), on_device(rows[kept])), new_rows
    places, words, scores = map(torch.cat, zip(*found, strict=True))
    blanks = words.new_full([captions * max_length], special.pad), scores.new_zeros(captions * max_length)
    filled = (blank.scatter(0, places, part) for blank, part in zip(blanks, (words, scores), strict=True))
    return Samples(*(part.view(-1, per_image, max_length)[..., : len(found)] for part in filled))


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
