"""What a search needs from a model. B images have K rows each (beams, samples or captions), image by image."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mia.structures import map_tensors
from mia.text.vocabulary import SpecialIds


class Step(NamedTuple):
    """output [B·K, D], from which `logits` predicts; the next state; the weights [B·K, N] over what was attended.

    The output may also be a nest of tensors with B·K rows.
    """

    output: Any
    state: Any
    attention: Tensor | None = None


class Best(NamedTuple):
    """Each image's N best captions, best first: tokens [B·N, T] and scores [B·N].

    A caption is words, `eos` unless it was cut off, then `pad`. Where fewer were found, the rest score -inf.
    """

    tokens: Tensor
    scores: Tensor


class Decoder(Protocol):
    """The context and the state are tensors nested in tuples, dicts and dataclasses.

    Each tensor of the context has B rows and is never tiled. Each tensor of the state has B·K rows. An object among
    them may pick its own rows with `select_rows(rows)`, or as transformers' caches do; any other passes unchanged.
    """

    def start(self, context: Any, per_image: int) -> Any:
        """The state before the first word."""

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        """Read the previous tokens [B·K], `bos` at first."""

    def logits(self, output: Any) -> Tensor:
        """[rows, D] -> [rows, vocabulary]."""


def select_rows(value: Any, rows: Tensor) -> Any:
    def by_itself(item: Any) -> Any:
        if hasattr(item, "select_rows"):
            return item.select_rows(rows)
        if hasattr(item, "reorder_cache"):
            item = copy.deepcopy(item)  # it reorders in place, and the caller may pick other rows later
            item.reorder_cache(rows)
            return item
        return None

    return map_tensors(lambda tensor: tensor.index_select(0, rows), value, by_itself)


def lay_out(image_of: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows for the captions that go on. A model needs as many for each image, so one with fewer repeats its last.

    From each caption's image, in order: the images that have any, each caption's row, and each row's caption.
    """
    images, firsts, counts = np.unique(image_of, return_index=True, return_counts=True)
    places = np.arange(counts.max())
    captions = firsts[:, None] + np.minimum(places, counts[:, None] - 1)
    return images, np.flatnonzero(places < counts[:, None]), captions.ravel()


def first_rows(value: Any, count: int) -> Any:
    return map_tensors(lambda tensor: tensor[:count] if len(tensor) > count else tensor, value)


def first_tokens(context: Any, per_image: int, special: SpecialIds) -> Tensor:
    """[B·K] of `bos`, on the context's device."""
    tensors: list[Tensor] = []
    map_tensors(lambda tensor: tensors.append(tensor) or tensor, context)  # type: ignore[func-returns-value]
    return torch.full((len(tensors[0]) * per_image,), special.bos, device=tensors[0].device)


def forbid_special(scores: Tensor, special: SpecialIds, *, unknown: bool) -> Tensor:
    """In place: no caption holds `pad` or `bos`, nor `unk` if `unknown`."""
    for token in {special.pad, special.bos, *([special.unk] if unknown else ())} - {special.eos}:
        scores[:, token] = -math.inf
    return scores


class Constraints(NamedTuple):
    """A caption begins with the ids of `prompt`, and has at least `min_length` tokens before its `eos`."""

    prompt: Sequence[int] = ()
    min_length: int = 0

    def apply(self, scores: Tensor, step: int, special: SpecialIds) -> Tensor:
        """In place, on logits or log-probabilities [rows, V]. A prompt's token is certain, and so costs nothing."""
        if step < len(self.prompt):
            scores.fill_(-math.inf)[:, self.prompt[step]] = 0
        elif step < self.min_length:
            scores[:, special.eos] = -math.inf
        return scores


UNCONSTRAINED = Constraints()
