"""Captions without their padding. Layers work on the M real tokens, and lay them out only to attend."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mia.structures import Batch
from mia.text.vocabulary import SpecialIds


@dataclass(frozen=True)
class Grouping:
    """Where M rows stand in a padded [groups, size] layout. With no `slots` they fill it, in order."""

    groups: int
    size: int
    slots: Tensor | None = None

    @classmethod
    def evenly(cls, rows: int, groups: int) -> Self:
        return cls(groups, rows // groups)

    def pad(self, rows: Tensor) -> Tensor:
        """[M, D] -> [groups, size, D], with zeros in the empty slots."""
        if self.slots is not None:
            rows = rows.new_zeros(self.groups * self.size, *rows.shape[1:]).index_add_(0, self.slots, rows)
        return rows.unflatten(0, (self.groups, self.size))

    def pack(self, padded: Tensor) -> Tensor:
        """[groups, size, D] -> [M, D]."""
        rows = padded.flatten(0, 1)
        return rows if self.slots is None else rows.index_select(0, self.slots)

    def spread(self, per_group: Tensor) -> Tensor:
        """[groups, D] -> [M, D]: each row gets its group's vector."""
        if self.slots is None:
            return per_group[:, None].expand(-1, self.size, -1).flatten(0, 1)
        return per_group.index_select(0, self.slots // self.size)


@dataclass(frozen=True)
class Captions(Batch):
    """R captions for each of B images. `tokens` [B, R, T] holds their words, then `eos`, then `pad`.

    The M real tokens are packed step by step, the longest captions first, so that a recurrent model only ever drops
    its last rows. `live` counts the captions at each step.
    """

    tokens: Tensor
    by_caption: Grouping  # [B·R, T]
    by_image: Grouping  # [B, the most tokens of one image]
    live: tuple[int, ...]
    special: SpecialIds

    @classmethod
    def from_tokens(cls, tokens: Tensor, special: SpecialIds) -> Self:
        """Call this on the CPU: it reads the lengths."""
        images, per_image, _ = tokens.shape
        lengths = (tokens != special.pad).sum(2).flatten()
        steps = int(lengths.max())
        lengths, order = lengths.sort(descending=True, stable=True)
        is_live = torch.arange(steps)[:, None] < lengths  # [T, B·R]
        step, rank = is_live.nonzero(as_tuple=True)
        slots = order[rank] * steps + step
        tokens = tokens[..., :steps]
        place_in_image = (tokens != special.pad).flatten(1).cumsum(1) - 1
        most = int(place_in_image.max()) + 1
        image_slots = slots // (per_image * steps) * most + place_in_image.flatten()[slots]
        by_caption, by_image = Grouping(images * per_image, steps, slots), Grouping(images, most, image_slots)
        return cls(tokens, by_caption, by_image, tuple(is_live.sum(1).tolist()), special)

    @property
    def previous(self) -> Tensor:
        """[B·R, T]: the input at each step, `bos` first."""
        return torch.nn.functional.pad(self.tokens.flatten(0, 1)[:, :-1], (1, 0), value=self.special.bos)

    @property
    def inputs(self) -> Tensor:
        """[M]: the word before each real token."""
        return self.by_caption.pack(self.previous)

    @property
    def targets(self) -> Tensor:
        """[M]: the real tokens."""
        return self.by_caption.pack(self.tokens.flatten(0, 1))

    @property
    def positions(self) -> Tensor:
        """[M]: each token's step."""
        assert self.by_caption.slots is not None
        return self.by_caption.slots % self.by_caption.size

    @property
    def longest_first(self) -> Tensor:
        """The rows of [B·R] that hold a caption, in their packed order."""
        assert self.by_caption.slots is not None
        return self.by_caption.slots[: self.live[0]] // self.by_caption.size
