"""The interventional object detector's head (IOD; supplement, eqs 19-21), and captioners that read its features."""

import dataclasses
import functools

import torch
from torch import Tensor, nn

from mia.config.settings import Size
from mia.data.dataset import PreparedData
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.ciic.labels import LabelledRegions, class_means, class_names, require_boxes
from mia.models.captioning.fronts import FeatureHead
from mia.models.captioning.plan import Setup
from mia.models.captioning.recipe import CaptionerRecipe, feature_heads
from mia.models.words import Vocabularies
from mia.nn import fast
from mia.structures import Features, Images
from mia.training import Loss, Minimising

LEARNING_RATE, PHOTOS_PER_BATCH = 1e-3, 32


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


@feature_heads.register("only-iod")
@feature_heads.register("+ent")
@feature_heads.register("+iod")
class WithDetectorHead(FeatureHead):
    """Any captioner on x alone (`only-iod`) or on [region; x] (`+iod`, and `+ent` without the intervention)."""

    def __init__(
        self,
        captioner: Captioner,
        features: str,
        stored_dim: int,
        vocabularies: Vocabularies,
        iod_width: Size = 1024,
        iod_epochs: Size = 4,
        iod_prior: bool = True,
    ) -> None:
        super().__init__(captioner)
        self.head = DetectorHead(stored_dim, iod_width, len(vocabularies["classes"]), iod_prior).requires_grad_(False)
        self.variant, self.epochs = features, iod_epochs

    @staticmethod
    def check(recipe: CaptionerRecipe, data: PreparedData) -> None:
        require_boxes(data, f"features={recipe.features}")

    @staticmethod
    def vocabularies(data: PreparedData) -> dict[str, list[str]]:
        return {"classes": class_names(data)}

    @staticmethod
    def widths(recipe: CaptionerRecipe, stored_dim: int) -> tuple[int, int]:
        own = recipe.options["iod_width"]
        return own if recipe.features == "only-iod" else stored_dim + own, own

    def initialise(self, setup: Setup) -> None:
        """On training photos' true boxes: an ordinary phase, the class means, and then as many steps again."""
        head, examples = self.head.requires_grad_(True), LabelledRegions.of(setup.data)
        settings = setup.plain_training(self.epochs, LEARNING_RATE, PHOTOS_PER_BATCH)
        setup.fit("detector", Minimising(head, _loss), settings, examples)
        with torch.no_grad(), setup.hardware.forward_pass(head):
            shaped = ((head(regions.to(setup.hardware.device)), classes) for regions, classes in examples.batches())
            head.means.copy_(class_means(shaped, *head.means.shape))
        second_loss = functools.partial(_loss, intervenes=self.variant != "+ent")
        setup.fit("detector-2", Minimising(head, second_loss), settings, examples)
        head.requires_grad_(False)

    def transform(self, images: Images) -> Images:
        stored = images.regions.zero_padding().float()
        shaped = self.head(stored)
        values = shaped if self.variant == "only-iod" else torch.cat([stored, shaped], 2)
        return dataclasses.replace(images, regions=Features(values, images.regions.mask))


def _loss(head: DetectorHead, batch: tuple[Tensor, Tensor], epoch: int, intervenes: bool = False) -> Loss:
    regions, classes = batch
    x = head(regions)
    logits = head.ordinary(x)
    total = fast.cross_entropy(logits, classes)
    if intervenes:
        total = total + fast.cross_entropy(head.intervene(x, logits.detach().softmax(1)), classes)
    return Loss(total, len(classes))
