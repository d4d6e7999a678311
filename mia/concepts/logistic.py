"""Words from one vector a photo, by a logistic regression that starts from what a text tower knows.

It estimates the share of a photo's captions that hold each word. n photos, F feature width, W words.
"""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mia.concepts.ridge import Ridge
from mia.concepts.start import Start
from mia.nn import fast
from mia.structures import Features

#: Times the squared distance of the weights from their start, beside a loss that is summed over the photos.
PENALTY = 0.06
STEPS = 30
# L-BFGS works on the weights over this, which moves a logit about as fast as the bias does.
_WEIGHT_UNIT = 4.0


class Logistic(nn.Module):
    """σ(u_w·φ + b_w), where φ is the photo's mean feature at unit length, centred, and at unit length again."""

    mean: Tensor

    def __init__(self, feature_dim: int, words: int) -> None:
        super().__init__()
        self.linear = fast.ZeroLinear(feature_dim, words)
        self.register_buffer("mean", torch.zeros(feature_dim))

    def forward(self, regions: Features) -> Tensor:
        """[B, N, F] to logits [B, W]."""
        return self.logits(Ridge.inputs(regions))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.linear(F.normalize(inputs - self.mean))

    @staticmethod
    def as_scores(logits: Tensor) -> Tensor:
        return logits.sigmoid()

    @classmethod
    def fit(
        cls, inputs: Tensor, shares: Tensor, word_vectors: Tensor | None = None, taken: Start | None = None
    ) -> Self:
        """From `inputs` [n, F] and `shares` [n, W], with the weights pulled towards a start.

        That is zero or, with `word_vectors` [W, F], the photo's similarity to the word in standard deviations over
        these photos. So a word that few captions hold is still found where the text tower sees it. The rows that are
        `taken` from another head start as they are there.
        """
        head = cls(inputs.shape[1], shares.shape[1]).requires_grad_(False)
        head.mean.copy_(taken.centre if taken else inputs.mean(0))
        centred, start = F.normalize(inputs - head.mean), torch.zeros_like(head.linear.weight)
        if word_vectors is not None:
            start = word_vectors / (centred @ word_vectors.T).std(0, correction=0).clamp(min=1e-3)[:, None]
        if taken:
            start[taken.rows] = taken.weight
        change = torch.zeros_like(start, requires_grad=True)
        bias = ((shares.sum(0) + 0.1) / (len(shares) + 0.2)).logit()
        if taken:  # other photos' mean leaves these photos an offset
            bias -= start @ centred.mean(0)
        bias.requires_grad_()
        optimizer = torch.optim.LBFGS([change, bias], max_iter=STEPS, history_size=8, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            moved = _WEIGHT_UNIT * change
            misfit = F.binary_cross_entropy_with_logits(F.linear(centred, start + moved, bias), shares, reduction="sum")
            total = misfit + PENALTY * moved.square().sum()
            total.backward()
            return total

        optimizer.step(loss)
        head.linear.load_state_dict({"weight": start + _WEIGHT_UNIT * change, "bias": bias})
        return head
