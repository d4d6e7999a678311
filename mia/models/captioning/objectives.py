"""What a captioner is trained to minimise."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from mia.config.settings import Share, Size, settings
from mia.decoding import CiderScorer, greedy, sample, step_through
from mia.decoding.search import Temperature
from mia.models.captioning.batches import CaptionBatch, References
from mia.models.captioning.captioner import Captioner
from mia.nn.fast import cross_entropy
from mia.structures import Features, Images
from mia.training import Loss

Objective = Callable[[Captioner, CaptionBatch, int], Loss]
SAMPLING_STEP = 0.05


@settings
class ObjectiveSettings:
    objective: Literal["xe", "scst"] = "xe"
    smoothing: Share = 0.0
    scheduled_sampling: Share = 0.0
    scheduled_sampling_every: Size = 5
    samples: Size = 5
    sample_temperature: Temperature = 1.0
    baseline: Literal["mean", "greedy"] = "mean"
    blind_share: Share = 0.0


def smoothed_cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Summed over tokens, against 1 - ε on the target and ε / (V - 1) on each other word."""
    words = logits.shape[1]
    # torch spreads its ε over all V words, the target included.
    return cross_entropy(logits, targets, smoothing * words / (words - 1))


@dataclass(frozen=True)
class CrossEntropy:
    """Teacher forcing. Scheduled sampling rises by 0.05 every `sampling_every` epochs, up to `sampling_cap`."""

    smoothing: float = 0.0
    sampling_cap: float = 0.0
    sampling_every: int = 5
    epochs_before: int = 0

    @classmethod
    def of(cls, keys: ObjectiveSettings, epochs_before: int = 0) -> Self:
        return cls(keys.smoothing, keys.scheduled_sampling, keys.scheduled_sampling_every, epochs_before)

    def __call__(self, model: Captioner, batch: CaptionBatch, epoch: int) -> Loss:
        context, captions = model.encode(batch.images), batch.captions
        sampling = min(SAMPLING_STEP * ((self.epochs_before + epoch) // self.sampling_every), self.sampling_cap)
        output = step_through(model, context, captions, sampling) if sampling else model(context, captions)
        targets = captions.targets
        return Loss(smoothed_cross_entropy(model.logits(output), targets, self.smoothing), len(targets))


def reward(cider_scorer: CiderScorer, tokens: Tensor, references: Sequence[References]) -> Tensor:
    """[B, K]: the CIDEr-D of captions [B, K, T], as text, against their photos' references."""
    captions = [cider_scorer.words(ids) for ids in tokens.flatten(0, 1).tolist()]
    photos = np.repeat(np.arange(len(tokens)), tokens.shape[1])
    scores = cider_scorer.score(captions, [[cider_scorer.words(ids) for ids in own] for own in references], photos)
    return torch.tensor(scores, dtype=torch.float, device=tokens.device).view(tokens.shape[:2])


@dataclass(frozen=True)
class SelfCritical:
    """-Σ (r - b) log p(w) over sampled captions (Rennie et al. 2017).

    The baseline b is the greedy caption's reward, or the mean reward of the image's other samples (Luo 2020).
    """

    cider_scorer: CiderScorer
    samples: int = 5
    baseline: str = "mean"
    max_length: int = 20
    temperature: float = 1.0

    def __call__(self, model: Captioner, batch: CaptionBatch, epoch: int) -> Loss:
        context, special = model.encode(batch.images), self.cider_scorer.tokenizer.special
        tokens, log_probs = sample(
            model, context, special, self.samples, self.max_length, self.temperature, unknown=True
        )
        rewards = reward(self.cider_scorer, tokens, batch.references())
        if self.baseline == "greedy":
            baseline = reward(self.cider_scorer, self._greedy(model, batch)[:, None], batch.references())
        else:
            baseline = (rewards.sum(1, keepdim=True) - rewards) / (self.samples - 1)
        return Loss(-((rewards - baseline) * log_probs.sum(2)).sum(), (tokens != special.pad).sum())

    @torch.no_grad()
    def _greedy(self, model: Captioner, batch: CaptionBatch) -> Tensor:
        was_training = model.training
        tokens = greedy(model.eval(), model.encode(batch.images), self.cider_scorer.tokenizer.special, self.max_length)
        model.train(was_training)
        return tokens


def blinded(images: Images, share: float, rows: int) -> Images:
    """A random `share` of the images get `rows` blank regions in place of their own, as bare captions do."""
    values, mask = images.regions.values, images.regions.mask
    blind = torch.rand(len(mask), 1, device=mask.device) < share
    mask = mask & (~blind | (torch.arange(mask.shape[1], device=mask.device) < rows))
    return dataclasses.replace(images, regions=Features(torch.where(blind[..., None], 0, values), mask))
