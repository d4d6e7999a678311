"""What a captioner is trained to minimise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mia.decoding import greedy, sample, step_through
from mia.metrics.cider import CiderD
from mia.tasks.captioning.captioner import Captioner
from mia.tasks.captioning.examples import CaptionBatch
from mia.text.vocabulary import PAD
from mia.training import Loss

SAMPLING_STEP = 0.05


def smoothed_cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Summed over tokens, against 1 - ε on the target and ε / (V - 1) on each other word."""
    words = logits.shape[1]
    # torch spreads its ε over all V words, the target included.
    return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing * words / (words - 1))


@dataclass(frozen=True)
class CrossEntropy:
    """Teacher forcing. Scheduled sampling rises by 0.05 every `sampling_every` epochs, up to `sampling_cap`."""

    smoothing: float = 0.0
    sampling_cap: float = 0.0
    sampling_every: int = 5

    def __call__(self, model: Captioner, batch: CaptionBatch, epoch: int) -> Loss:
        context, captions = model.encode(batch.images), batch.captions
        sampling = min(SAMPLING_STEP * (epoch // self.sampling_every), self.sampling_cap)
        output = step_through(model, context, captions, sampling) if sampling else model(context, captions)
        targets = captions.targets
        return Loss(smoothed_cross_entropy(model.logits(output), targets, self.smoothing), len(targets))


class Reward:
    """CIDEr-D on token ids, with document frequencies counted once, over all training photos.

    EOS is a word here, in samples, references and frequencies alike, so that a fragment earns less than a sentence.
    """

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        self._cider = CiderD(references)

    def __call__(self, tokens: Tensor, items: Sequence[int]) -> Tensor:
        """[B, K] for captions [B, K, T] (PAD after EOS) of the photos numbered `items`."""
        captions = [[token for token in caption if token != PAD] for caption in tokens.flatten(0, 1).tolist()]
        scores = self._cider.score_rows(captions, np.repeat(items, tokens.shape[1]).tolist())
        return torch.tensor(scores, dtype=torch.float, device=tokens.device).view(tokens.shape[:2])


@dataclass(frozen=True)
class SelfCritical:
    """-Σ (r - b) log p(w) over sampled captions (Rennie et al. 2017).

    The baseline b is the greedy caption's reward, or the mean reward of the image's other samples (Luo 2020).
    """

    reward: Reward
    samples: int = 5
    baseline: str = "mean"
    max_length: int = 20
    temperature: float = 1.0

    def __call__(self, model: Captioner, batch: CaptionBatch, epoch: int) -> Loss:
        context = model.encode(batch.images)
        tokens, log_probs = sample(model, context, self.samples, self.max_length, self.temperature, unknown=True)
        rewards = self.reward(tokens, batch.items)
        if self.baseline == "greedy":
            baseline = self.reward(self._greedy(model, batch)[:, None], batch.items)
        else:
            baseline = (rewards.sum(1, keepdim=True) - rewards) / (self.samples - 1)
        return Loss(-((rewards - baseline) * log_probs.sum(2)).sum(), (tokens != PAD).sum())

    @torch.no_grad()
    def _greedy(self, model: Captioner, batch: CaptionBatch) -> Tensor:
        was_training = model.training
        tokens = greedy(model.eval(), model.encode(batch.images), self.max_length)
        model.train(was_training)
        return tokens
