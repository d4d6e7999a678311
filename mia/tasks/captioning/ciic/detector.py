"""The interventional object detector's head (IOD; supplement, eqs 19-21), and captioners that read its features."""

import dataclasses

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mia.structures import Features, Images
from mia.tasks.captioning.captioner import Captioner, Setup
from mia.tasks.captioning.ciic.labels import LabelledRegions, class_means
from mia.tasks.captioning.wrapping import Wrapped
from mia.training import Loss, Task

LEARNING_RATE, PHOTOS_PER_BATCH = 1e-3, 32


class DetectorHead(nn.Module):
    """x = ReLU(Lin(ReLU(Lin(region)))), with an ordinary classifier p(x) and an interventional one:

    m(x) = (1/n) Σᵢ pᵢ(x) zᵢ, where zᵢ is the mean x of class i;   P(y | do(x)) = softmax(W₁x + W₂m(x)).

    Without `prior`, the 1/n is left out.
    """

    means: Tensor

    def __init__(self, feature_dim: int, width: int, classes: int, prior: bool = True) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(feature_dim, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.ordinary, self.interventional = nn.Linear(width, classes), nn.Linear(2 * width, classes, bias=False)
        self.prior = 1 / classes if prior else 1.0
        self.register_buffer("means", torch.zeros(classes, width))

    def forward(self, regions: Tensor) -> Tensor:
        return self.features(regions.float())

    def intervene(self, x: Tensor, probabilities: Tensor) -> Tensor:
        """The logits of P(y | do(x)), from x [M, width] and p(x) [M, n]."""
        return self.interventional(torch.cat([x, self.prior * probabilities @ self.means], 1))


class _Classifying(Task):
    def __init__(self, model: DetectorHead, intervenes: bool) -> None:
        super().__init__()
        self.model: DetectorHead = model
        self.intervenes = intervenes

    def loss(self, batch: tuple[Tensor, Tensor], epoch: int) -> Loss:
        regions, classes = batch
        x = self.model(regions)
        logits = self.model.ordinary(x)
        total = F.cross_entropy(logits, classes, reduction="sum")
        if self.intervenes:
            total = total + F.cross_entropy(
                self.model.intervene(x, logits.detach().softmax(1)), classes, reduction="sum"
            )
        return Loss(total, len(classes))


def train_head(head: DetectorHead, setup: Setup, intervenes: bool) -> None:
    """An ordinary phase, the class means, then as many steps again: with the intervention, or without it for +Ent."""
    examples = LabelledRegions.of(setup.source.data)
    settings = setup.plain_training(setup.recipe.iod_epochs, LEARNING_RATE, PHOTOS_PER_BATCH)
    head.requires_grad_(True)
    setup.fit("detector", _Classifying(head, intervenes=False), settings, examples)
    with torch.no_grad(), setup.hardware.forward_pass():
        shaped = ((head(regions.to(setup.hardware.device)), classes) for regions, classes in examples.batches())
        head.means.copy_(class_means(shaped, *head.means.shape))
    setup.fit("detector-2", _Classifying(head, intervenes), settings, examples)
    head.requires_grad_(False)


class WithDetectorHead(Wrapped):
    """Any captioner on x alone (`only-iod`) or on [region; x] (`+iod`, `+ent`). The head is trained first."""

    def __init__(self, captioner: Captioner, head: DetectorHead, variant: str) -> None:
        super().__init__(captioner)
        self.head, self.variant = head.requires_grad_(False), variant

    def initialise(self, setup: Setup) -> None:
        train_head(self.head, setup, intervenes=self.variant != "+ent")
        super().initialise(setup)

    def transform(self, images: Images) -> Images:
        stored = images.regions.zero_padding().float()
        shaped = self.head(stored)
        values = shaped if self.variant == "only-iod" else torch.cat([stored, shaped], 2)
        return dataclasses.replace(images, regions=Features(values, images.regions.mask))
