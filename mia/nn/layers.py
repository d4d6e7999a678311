"""Small layers that several models share."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from mia.nn import fast
from mia.structures import Features


class RegionProjection(nn.Module):
    """Drop(ReLU(Lin(Drop(x)))), from stored features of any precision to the model's width."""

    def __init__(self, feature_dim: int, width: int, *, before: float = 0.0, after: float = 0.0) -> None:
        super().__init__()
        self.before, self.linear, self.after = (
            fast.Dropout(before),
            fast.Linear(feature_dim, width),
            fast.Dropout(after),
        )

    def forward(self, regions: Features) -> Features:
        """[B, N, feature_dim] to [B, N, width], with the same mask."""
        values = regions.zero_padding().to(self.linear.weight.dtype)
        return Features(self.after(self.linear(self.before(values)).relu_()), regions.mask)


class Memory(NamedTuple):
    """An LSTM's output h and cell c, each [rows, D]."""

    output: Tensor
    cell: Tensor

    @classmethod
    def zeros(cls, rows: int, width: int, like: Tensor) -> Self:
        return cls(like.new_zeros(rows, width), like.new_zeros(rows, width))


class LSTMCell(nn.Module):
    """An LSTM cell for which the inputs that need no recurrence are projected outside, for all steps at once."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.gates = fast.Linear(input_width + width, 4 * width)

    def forward(self, inputs: Sequence[Tensor], memory: Memory, projected: Tensor | None = None) -> Memory:
        """`inputs` are joined; `projected` [rows, 4·width] is added to the gates: input, forget, output, new."""
        gates = self.gates(torch.cat([*inputs, memory.output], 1) if inputs else memory.output)
        if projected is not None:
            gates = gates + projected
        width = memory.cell.shape[1]
        switches, new = gates.split([3 * width, width], 1)
        take, keep, show = switches.sigmoid().chunk(3, 1)
        cell = torch.addcmul(keep * memory.cell, take, new.tanh())
        return Memory(show * cell.tanh(), cell)
