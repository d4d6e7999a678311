"""The interventional object detector's head (IOD; supplement, eqs 19-21), and captioners that read its features."""

import dataclasses

import torch
from torch import Tensor, nn

from mia.models.captioning.captioner import Captioner
from mia.models.captioning.wrapping import Wrapped
from mia.nn import fast
from mia.structures import Features, Images


class DetectorHead(nn.Module):
    """x = ReLU(Lin(ReLU(Lin(region)))), with an ordinary classifier p(x) and an interventional one:

    m(x) = (1/n) Σᵢ pᵢ(x) zᵢ, where zᵢ is the mean x of class i;   P(y | do(x)) = softmax(W₁x + W₂m(x)).

    Without `prior`, the 1/n is left out.
    """

    means: Tensor

    def __init__(self, feature_dim: int, width: int, classes: int, prior: bool = True) -> None:
        super().__init__()
        self.features = nn.Sequential(fast.Linear(feature_dim, width), nn.ReLU(), fast.Linear(width, width), nn.ReLU())
        self.ordinary, self.interventional = fast.Linear(width, classes), fast.Linear(2 * width, classes, bias=False)
        self.prior = 1 / classes if prior else 1.0
        self.register_buffer("means", torch.zeros(classes, width))

    def forward(self, regions: Tensor) -> Tensor:
        return self.features(regions.float())

    def intervene(self, x: Tensor, probabilities: Tensor) -> Tensor:
        """The logits of P(y | do(x)), from x [M, width] and p(x) [M, n]."""
        return self.interventional(torch.cat([x, self.prior * probabilities @ self.means], 1))


class WithDetectorHead(Wrapped):
    """Any captioner on x alone (`only-iod`) or on [region; x] (`+iod`, `+ent`). The head is trained first."""

    def __init__(self, captioner: Captioner, head: DetectorHead, variant: str) -> None:
        super().__init__(captioner)
        self.head, self.variant = head.requires_grad_(False), variant

    def transform(self, images: Images) -> Images:
        stored = images.regions.zero_padding().float()
        shaped = self.head(stored)
        values = shaped if self.variant == "only-iod" else torch.cat([stored, shaped], 2)
        return dataclasses.replace(images, regions=Features(values, images.regions.mask))
