"""Training a noisy-OR head on the words that each training photo's text holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from mia.concepts.scorers import NoisyOr, Start, noisy_or_loss
from mia.concepts.texts import SMALL_SET
from mia.data.collate import collate_regions
from mia.data.store import FeatureStore
from mia.structures import Features
from mia.training import Hardware, Loss, Minimising, Training, fit

EPOCHS, FEWEST_STEPS, BATCH_SIZE = 3, 150, 32
SMALL_BATCH_SIZE = 8
# Adam moves every weight by about the learning rate, and so a logit by about √width times that.
LOGIT_RATE = 2.0
_CALIBRATION_PHOTOS = 256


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
        labels = torch.zeros(len(rows), self.words, dtype=torch.bool)
        for photo, row in zip(labels, rows, strict=True):
            photo[self.labels[row]] = True
        return collate_regions([self.features[row] for row in rows])[0], labels

    def frequencies(self) -> Tensor:
        """[W]: the share of photos with each word, kept off 0 and 1 by half a photo."""
        indices = torch.tensor([index for row in self.rows for index in self.labels[row]], dtype=torch.long)
        return (indices.bincount(minlength=self.words) + 0.5) / (len(self) + 1)


def _loss(head: NoisyOr, batch: tuple[Features, Tensor], epoch: int) -> Loss:
    regions, labels = batch
    return Loss(noisy_or_loss(head(regions), labels), len(labels))


def learn_head(
    photos: LabelledPhotos, folder: Path, name: str, device: str | None, start: Start | None = None
) -> NoisyOr:
    """Train in `folder`, from where an earlier attempt stopped. No validation photo has a say, even in when to stop."""
    head = NoisyOr(photos.features.dim, photos.words)
    sample, _ = photos.batch(range(0, len(photos), math.ceil(len(photos) / _CALIBRATION_PHOTOS)), 0)
    head.calibrate(sample, photos.frequencies())
    if start:
        head.centre.copy_(start.centre)
        head.linear.weight.data[start.rows], head.linear.bias.data[start.rows] = start.weight, start.bias
    batch_size = SMALL_BATCH_SIZE if len(photos) < SMALL_SET else BATCH_SIZE
    epochs = max(EPOCHS, math.ceil(FEWEST_STEPS / math.ceil(len(photos) / batch_size)))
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
