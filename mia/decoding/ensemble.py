"""Several decoders as one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mia.decoding.decoder import Decoder, Step


class Ensemble:
    """Averages its members' word probabilities at each step. Its context and state hold one of each member's."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members = members
        #: The width and type of each member's part of a step's output.
        self._parts: list[tuple[int, torch.dtype]] = []

    def start(self, context: Sequence[Any], per_image: int) -> list[Any]:
        return [member.start(own, per_image) for member, own in zip(self.members, context, strict=True)]

    def step(self, context: Sequence[Any], tokens: Tensor, state: Sequence[Any]) -> Step:
        """The attention is the first member's."""
        owns = zip(self.members, context, state, strict=True)
        steps = [member.step(own_context, tokens, own_state) for member, own_context, own_state in owns]
        self._parts = [(step.output.shape[1], step.output.dtype) for step in steps]
        joined = torch.cat([step.output.float() for step in steps], 1)
        return Step(joined, [step.state for step in steps], steps[0].attention)

    def logits(self, output: Tensor) -> Tensor:
        widths, dtypes = zip(*self._parts, strict=True)
        owns = zip(self.members, output.split(list(widths), 1), dtypes, strict=True)
        first, *others = (member.logits(own.to(dtype)).float().softmax(1) for member, own, dtype in owns)
        return (sum(others, first) / len(widths)).log()
