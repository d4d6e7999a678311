"""Words from regions by multiple instance learning (Fang et al., CVPR 2015). W words, N regions, F feature width."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mia.nn import fast
from mia.structures import Features


class NoisyOr(nn.Module):
    """A photo shows a word if any region does: p_w = 1 - Π_j (1 - σ(u_w·φ_j + b_w)), over its real regions j.

    The product underflows, so the model gives the evidence s_w = -log(1 - p_w) = Σ_j softplus(u_w·φ_j + b_w).
    φ is the feature, centred and of unit length, so that one learning rate suits every backbone.
    """

    centre: Tensor

    def __init__(self, feature_dim: int, words: int) -> None:
        super().__init__()
        # The loss has no symmetry to break, and making a head then draws no random numbers.
        self.linear = fast.ZeroLinear(feature_dim, words)
        self.register_buffer("centre", torch.zeros(feature_dim))

    @torch.no_grad()
    def calibrate(self, sample: Features, frequencies: Tensor) -> None:
        """Before training: centre features as `sample`'s are, and start each word's p at its frequency [W].

        With a bias of zero instead, the product would start saturated.
        """
        regions = sample.values[sample.mask].float()
        self.centre.copy_(regions.mean(0))
        evidence = -torch.log1p(-frequencies.clamp(1e-6, 1 - 1e-3))
        self.linear.bias.copy_(torch.expm1(evidence * len(sample.mask) / len(regions)).log())

    def forward(self, regions: Features) -> Tensor:
        """[B, N, F] to the evidence [B, W], in float32."""
        return self.by_region(regions).sum(1)

    def by_region(self, regions: Features) -> Tensor:
        """[B, N, W]: each region's share of the evidence; 0 for padding."""
        values = F.normalize(regions.zero_padding().float() - self.centre, dim=-1)
        return F.softplus(self.linear(values).float()) * regions.mask[..., None]

    @staticmethod
    def as_scores(evidence: Tensor) -> Tensor:
        return probability(evidence)


def probability(evidence: Tensor) -> Tensor:
    return -torch.expm1(-evidence)


def noisy_or_loss(evidence: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy of p against boolean labels [B, W], summed over words and photos."""
    return torch.where(labels, -probability(evidence.clamp(min=1e-12)).log(), evidence).sum()
