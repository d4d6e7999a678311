"""The layers that score words from a photo's features, and how each is fitted.

n photos, N regions, F feature width, W words.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mia.concepts.texts import SMALL_SET
from mia.data.collate import collate_regions
from mia.data.store import FeatureStore
from mia.nn import fast
from mia.structures import Features
from mia.training import Hardware, Loss, Minimising, Training, fit

#: The penalties that are tried, as multiples of the features' mean eigenvalue.
PENALTIES = tuple(2.0**power for power in range(-7, 7))
#: Times the squared distance of the weights from their start, beside a loss that is summed over the photos.
PENALTY = 0.06
STEPS = 30
# L-BFGS works on the weights over this, which moves a logit about as fast as the bias does.
_WEIGHT_UNIT = 4.0

# Of the noisy-OR head's training.
EPOCHS, FEWEST_STEPS, BATCH_SIZE = 3, 150, 32
SMALL_BATCH_SIZE = 8
#: More photos than this take one epoch.
LARGE_SET = 50_000
# Adam moves every weight by about the learning rate, and so a logit by about √width times that.
LOGIT_RATE = 2.0
_CALIBRATION_PHOTOS = 256


class Start(NamedTuple):
    """What a new head takes over from one that was trained on other data.

    That is how it centres its features [F], and its `weight` [K, F] and `bias` [K] for these K `rows` of ours.
    """

    digest: str
    centre: Tensor
    rows: list[int]
    weight: Tensor
    bias: Tensor


class NoisyOr(nn.Module):
    """A photo shows a word if any real region j does (Fang et al., CVPR 2015): p_w = 1 - Π_j (1 - σ(u_w·φ_j + b_w)).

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
        logits = self._logits(regions)
        return _SummedSoftplus.apply(logits) if logits.is_cpu and logits.shape[1] > 1 else F.softplus(logits).sum(1)

    def by_region(self, regions: Features) -> Tensor:
        """[B, N, W]: each region's share of the evidence; 0 for padding."""
        return F.softplus(self._logits(regions))

    def _logits(self, regions: Features) -> Tensor:
        # In place: these features are the largest tensor of a step.
        centred = regions.zero_padding().detach().to(torch.float, copy=True).sub_(self.centre)
        logits = self.linear(centred.div_(centred.norm(dim=-1, keepdim=True).clamp(min=1e-12))).float()
        is_whole = logits.is_cpu and regions.mask.all()
        return logits if is_whole else logits.masked_fill(~regions.mask[..., None], -math.inf)

    @staticmethod
    def as_scores(evidence: Tensor) -> Tensor:
        return probability(evidence)


class _SummedSoftplus(torch.autograd.Function):
    """Σ_j softplus(z_j) = log Π_j (1 + exp z_j). On a CPU, a logarithm for each region would be most of the work."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        ctx.save_for_backward(logits)
        total = logits.mul(math.log2(math.e)).exp2_().double().add_(1).prod(1).log_().float()
        return total if total.isfinite().all() else F.softplus(logits).sum(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0].sigmoid().mul_(gradient[:, None])


def probability(evidence: Tensor) -> Tensor:
    return -torch.expm1(-evidence)


def noisy_or_loss(evidence: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy of p against boolean labels [B, W], summed over words and photos."""
    return torch.where(labels, -probability(evidence.clamp(min=1e-12)).log(), evidence).sum()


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


class Logistic(nn.Module):
    """The share of a photo's captions that hold each word: σ(u_w·φ + b_w).

    φ is the photo's mean feature at unit length, centred, and at unit length again.
    """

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


@dataclass(frozen=True)
class LabelledPhotos:
    """`labels` holds, for each of the `rows` of `features`, the indices of its words among `words`."""

    features: FeatureStore
    rows: Sequence[int]
    labels: Mapping[int, list[int]]
    words: int

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, items: Sequence[int], epoch: int) -> tuple[Features, Tensor]:
        rows = [self.rows[item] for item in items]
        labels = np.zeros((len(rows), self.words), bool)
        for photo, row in zip(labels, rows, strict=True):
            photo[self.labels[row]] = True
        return collate_regions([self.features[row] for row in rows])[0], torch.from_numpy(labels)

    def frequencies(self) -> Tensor:
        """[W]: the share of photos with each word, kept off 0 and 1 by half a photo."""
        indices = torch.tensor([index for row in self.rows for index in self.labels[row]], dtype=torch.long)
        return (indices.bincount(minlength=self.words) + 0.5) / (len(self) + 1)


def _loss(head: NoisyOr, batch: tuple[Features, Tensor], epoch: int) -> Loss:
    regions, labels = batch
    return Loss(noisy_or_loss(head(regions), labels), len(labels))


def learn_head(
    photos: LabelledPhotos,
    folder: Path,
    name: str,
    device: str | None,
    start: Start | None = None,
    *,
    is_large: bool = False,
) -> NoisyOr:
    """Train in `folder`, from where an earlier attempt stopped. No validation photo has a say, even in when to stop."""
    head = NoisyOr(photos.features.dim, photos.words)
    sample, _ = photos.batch(range(0, len(photos), math.ceil(len(photos) / _CALIBRATION_PHOTOS)), 0)
    head.calibrate(sample, photos.frequencies())
    if start:
        head.centre.copy_(start.centre)
        head.linear.weight.data[start.rows], head.linear.bias.data[start.rows] = start.weight, start.bias
    batch_size = SMALL_BATCH_SIZE if len(photos) < SMALL_SET else BATCH_SIZE
    epochs = max(
        1 if is_large or len(photos) > LARGE_SET else EPOCHS,
        math.ceil(FEWEST_STEPS / math.ceil(len(photos) / batch_size)),
    )
    if len(photos) < SMALL_SET:  # as one epoch, or else a checkpoint after every few steps takes most of the time
        photos, epochs = replace(photos, rows=[*photos.rows] * epochs), 1
    settings = Training(
        epochs=epochs,
        batch_size=batch_size,
        lr=LOGIT_RATE / math.sqrt(photos.features.dim),
        schedule="one-cycle",
        warmup=0.1,
    )
    fit(Minimising(head, _loss), settings, photos, folder=folder, hardware=Hardware.choose(device or "auto"), name=name)
    return head
