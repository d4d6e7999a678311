"""What a search needs from a model. B images have K rows each (beams, samples or captions), image by image."""

import math
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from mia.structures import map_tensors
from mia.text.vocabulary import BOS, PAD, UNK


class Step(NamedTuple):
    """output [B·K, D], from which `logits` predicts; the next state; the weights [B·K, N] over what was attended."""

    output: Tensor
    state: Any
    attention: Tensor | None = None


class Decoder(Protocol):
    """The context and the state are tensors nested in tuples, dicts and dataclasses. Other objects pass unchanged.

    Each tensor of the context has B rows and is never tiled. Each tensor of the state has B·K rows.
    """

    def start(self, context: Any, per_image: int) -> Any:
        """The state before the first word."""

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        """Read the previous tokens [B·K], BOS at first."""

    def logits(self, output: Tensor) -> Tensor:
        """[rows, D] -> [rows, vocabulary]."""


def select_rows(value: Any, rows: Tensor) -> Any:
    return map_tensors(lambda tensor: tensor.index_select(0, rows), value)


def first_rows(value: Any, count: int) -> Any:
    return map_tensors(lambda tensor: tensor[:count] if len(tensor) > count else tensor, value)


def first_tokens(context: Any, per_image: int) -> Tensor:
    """[B·K] of BOS, on the context's device."""
    tensors: list[Tensor] = []
    map_tensors(lambda tensor: tensors.append(tensor) or tensor, context)  # type: ignore[func-returns-value]
    return torch.full((len(tensors[0]) * per_image,), BOS, device=tensors[0].device)


def forbid_special(scores: Tensor, *, unknown: bool) -> Tensor:
    """In place: no caption holds PAD or BOS, nor UNK if `unknown`."""
    for token in (PAD, BOS, UNK) if unknown else (PAD, BOS):
        scores[:, token] = -math.inf
    return scores
