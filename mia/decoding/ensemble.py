"""Several decoders as one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mia.decoding.decoder import Decoder, Step


class Ensemble:
    """Averages its members' word probabilities at each step. Its context and state hold one of each member's."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members = members

    def start(self, context: Sequence[Any], per_image: int) -> list[Any]:
        return [member.start(own, per_image) for member, own in zip(self.members, context, strict=True)]

    def step(self, context: Sequence[Any], tokens: Tensor, state: Sequence[Any]) -> Step:
        """The attention is the first member's."""
        log_probs, steps = [], []
        for member, own_context, own_state in zip(self.members, context, state, strict=True):
            steps.append(member.step(own_context, tokens, own_state))
            log_probs.append(member.logits(steps[-1].output).float().log_softmax(1))
        mean = torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))
        return Step(mean, [step.state for step in steps], steps[0].attention)

    def logits(self, output: Tensor) -> Tensor:
        return output
