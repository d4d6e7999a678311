"""Words from one vector a photo, by ridge regression. n photos, F feature width, W words."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mia.nn import fast
from mia.structures import Features

#: The penalties that are tried, as multiples of the features' mean eigenvalue.
PENALTIES = tuple(2.0**power for power in range(-7, 7))


class Regression(NamedTuple):
    """y ≈ x `weight` + `bias`. `held_out` [n, W] is each row's estimate by a fit to all of the others."""

    weight: Tensor
    bias: Tensor
    held_out: Tensor


def fit_ridge(x: Tensor, y: Tensor) -> Regression:
    """x [n, F] to y [n, W], under the penalty with the least leave-one-out error.

    That needs no refitting: a row's held-out residual is its residual over 1 - h, where h is its leverage.
    """
    x_mean, y_mean = x.mean(0), y.mean(0)
    x, centred = x - x_mean, y - y_mean
    values, axes = (part.float() for part in torch.linalg.eigh((x.T @ x).double()))
    rotated, values = x @ axes, values.clamp(min=0)
    along = rotated.T @ centred

    def solve(penalty: float) -> Regression:
        shrunk = 1 / (values + penalty * values.mean().clamp(min=1e-12))
        leverage = 1 / len(x) + rotated.square() @ shrunk
        residual = (centred - (rotated * shrunk) @ along) / (1 - leverage).clamp(min=1e-6)[:, None]
        weight = (axes * shrunk) @ along
        return Regression(weight, y_mean - x_mean @ weight, y - residual)

    return min(map(solve, PENALTIES), key=lambda fit: float((fit.held_out - y).square().sum()))


class Ridge(nn.Module):
    """The chance that a photo's captions hold each word, as a linear map of its mean feature at unit length."""

    def __init__(self, feature_dim: int, words: int) -> None:
        super().__init__()
        self.linear = fast.ZeroLinear(feature_dim, words)

    @staticmethod
    def inputs(regions: Features) -> Tensor:
        return F.normalize(Features(regions.values.float(), regions.mask).mean())

    def forward(self, regions: Features) -> Tensor:
        """[B, N, F] to [B, W]."""
        return self.linear(self.inputs(regions))

    @staticmethod
    def as_scores(estimates: Tensor) -> Tensor:
        return estimates.clamp(0, 1)
