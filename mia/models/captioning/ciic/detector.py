"""The interventional object detector's head (IOD; supplement, eqs 19-21), and the true boxes' classes that teach it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mia.config.settings import Size
from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.fronts import FeatureHead
from mia.models.captioning.plan import Setup
from mia.models.captioning.recipe import CaptionerRecipe, feature_heads
from mia.models.words import Vocabularies
from mia.nn import fast
from mia.structures import Features, Images
from mia.training import Loss, Minimising

PHOTOS_AT_ONCE = 64
LEARNING_RATE, PHOTOS_PER_BATCH = 1e-3, 32


def class_names(data: PreparedData) -> list[str]:
    boxes = data.true_boxes
    return sorted({box.label for row in data.rows("train") for box in boxes[row]}) if boxes else []


def require_boxes(data: PreparedData, purpose: str) -> None:
    if not class_names(data):
        raise InputError(
            f"{data.folder}: {purpose} needs the true boxes of training photos. Make a data set that has them: "
            f"mia prepare --features {data.folder} --captions FILE --boxes instances.json --out NEW"
        )
    if data.box_fault:
        raise InputError(f"{data.folder}: {purpose} gives each region a class by its box, and {data.box_fault}")


def match_regions(regions: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs of a region's and a true box's index, from their corners [N, 4] and [G, 4].

    A region that lies at least half inside any true boxes takes the one with the highest IoU. A box that no region
    takes, as a small one on a grid, takes its own best region.
    """
    low, high = torch.maximum(regions[:, None, :2], truths[:, :2]), torch.minimum(regions[:, None, 2:], truths[:, 2:])
    shared = (high - low).relu().prod(2)  # [N, G]
    own, true = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (regions, truths))
    iou = shared / (own[:, None] + true - shared).clamp(min=1e-12)
    taken = torch.zeros_like(iou, dtype=torch.bool)
    best = (iou * (2 * shared >= own[:, None])).max(1)
    taken[torch.arange(len(regions)), best.indices] = best.values > 0
    left = (~taken.any(0) & (iou.amax(0) > 0)).nonzero().squeeze(1)
    taken[iou.argmax(0)[left], left] = True
    region, truth = taken.nonzero(as_tuple=True)
    return region, truth


@dataclass(frozen=True)
class LabelledRegions:
    """An item is a training photo with boxes. A batch is regions [M, F] and their classes [M]."""

    data: PreparedData
    rows: Sequence[int]
    classes: dict[str, int]

    @classmethod
    def of(cls, data: PreparedData) -> "LabelledRegions":
        rows = [row for row in data.rows("train") if data.true_boxes and data.true_boxes[row]]
        return cls(data, rows, {name: index for index, name in enumerate(class_names(data))})

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, items: Sequence[int], epoch: int) -> tuple[Tensor, Tensor]:
        assert self.data.true_boxes is not None
        values, classes = [], []
        for row in (self.rows[item] for item in items):
            regions, truths = self.data.features[row], self.data.true_boxes[row]
            region, truth = match_regions(torch.tensor(regions.boxes), torch.tensor([each.box for each in truths]))
            values.append(torch.from_numpy(regions.values[region.numpy()]).float())
            classes.append(torch.tensor([self.classes[each.label] for each in truths])[truth])
        return torch.cat(values), torch.cat(classes)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self), PHOTOS_AT_ONCE):
            yield self.batch(range(start, min(start + PHOTOS_AT_ONCE, len(self))), 0)


def class_means(batches: Iterator[tuple[Tensor, Tensor]], classes: int, width: int) -> Tensor:
    """[classes, width]. A class that is never seen gets zeros."""
    sums, counts = torch.zeros(classes, width, dtype=torch.float64), torch.zeros(classes)
    for values, labels in batches:
        sums.index_add_(0, labels, values.cpu().double())
        counts += labels.bincount(minlength=classes)
    return (sums / counts.clamp(min=1)[:, None]).float()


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
