"""Makes an answer's score mean what it says: of the best answers that score 0.8, about four in five are right."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

#: Times the squared distance from no change, so that a handful of questions cannot move the scores far.
_PENALTY = 5.0


class Answer(str):
    """An answer's text, which remembers its logit."""

    logit: float

    @classmethod
    def of(cls, text: str, logit: float) -> Self:
        (answer := cls(text)).logit = logit
        return answer


class Calibration(nn.Module):
    """exp(a) · logit + b (Platt 1999), which keeps the answers' order. `line` holds a and b."""

    line: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("line", torch.zeros(2))

    def forward(self, logits: Tensor, line: Tensor | None = None) -> Tensor:
        slope, offset = self.line if line is None else line
        return slope.exp() * logits + offset

    @torch.enable_grad()
    def fit(self, logits: Sequence[float], accuracies: Sequence[float]) -> None:
        """To some questions' best logits, and the accuracy from 0 to 1 that each of those answers earned."""
        given, earned, line = torch.tensor(logits), torch.tensor(accuracies), torch.zeros(2, requires_grad=True)
        optimizer = torch.optim.LBFGS([line], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            misfit = binary_cross_entropy_with_logits(self(given, line), earned.float(), reduction="sum")
            (total := misfit + _PENALTY * line.square().sum()).backward()
            return total

        optimizer.step(loss)
        self.line.copy_(line.detach().nan_to_num(0))
