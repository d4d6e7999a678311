"""What a user asks of a caption, whichever way it is found."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mia.text.vocabulary import SpecialIds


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

    def met_by(self, tokens: Sequence[int]) -> bool:
        """Of a whole caption, without its `eos`."""
        return len(tokens) >= self.min_length and list(tokens[: len(self.prompt)]) == list(self.prompt)


UNCONSTRAINED = Constraints()
