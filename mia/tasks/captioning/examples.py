"""Photos and their captions as batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.nn.packing import Captions
from mia.structures import Batch, Images
from mia.text.ptb import tokenize
from mia.text.vocabulary import EOS, PAD, Vocabulary


@dataclass(frozen=True)
class CaptionBatch(Batch):
    """`items` numbers the photos among the training examples, for the self-critical reward."""

    images: Images
    captions: Captions
    items: tuple[int, ...]


def captioned_rows(data: PreparedData, split: str) -> list[int]:
    return [row for row in data.rows(split) if data.captions[row]]


def training_sentences(data: PreparedData) -> Iterator[list[str]]:
    return (tokenize(caption) for row in data.rows("train") for caption in data.captions[row])


def encoded_captions(data: PreparedData, row: int, vocabulary: Vocabulary) -> list[list[int]]:
    """A photo's whole captions as ids, each ending in EOS."""
    return [[*vocabulary.encode(tokenize(caption)), EOS] for caption in data.captions[row]]


def padded(captions: Sequence[Sequence[Sequence[int]]]) -> Tensor:
    """[B, R, T] from each image's captions."""
    longest = max(len(caption) for image in captions for caption in image)
    tokens = np.full((len(captions), max(map(len, captions)), longest), PAD, dtype=np.int64)
    for image, own in enumerate(captions):
        for slot, caption in enumerate(own):
            tokens[image, slot, : len(caption)] = caption
    return torch.from_numpy(tokens)


@dataclass(frozen=True)
class Photos:
    """Photos alone, to caption."""

    data: PreparedData
    rows: Sequence[int]
    images: Callable[[Sequence[int]], Any]

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, items: Sequence[int], epoch: int) -> Images:
        return self.images([self.rows[item] for item in items])


@dataclass(frozen=True)
class CaptionedPhotos:
    """Photos with at most `per_image` captions each. A photo with more takes them in turn, epoch by epoch."""

    photos: Photos
    vocabulary: Vocabulary
    per_image: int
    max_words: int

    def __len__(self) -> int:
        return len(self.photos)

    def batch(self, items: Sequence[int], epoch: int) -> CaptionBatch:
        tokens = padded([self._captions(self.photos.rows[item], epoch) for item in items])
        return CaptionBatch(self.photos.batch(items, epoch), Captions.from_tokens(tokens), tuple(items))

    def _captions(self, row: int, epoch: int) -> list[list[int]]:
        every = encoded_captions(self.photos.data, row, self.vocabulary)
        chosen = (
            every[(epoch * self.per_image + turn) % len(every)] for turn in range(min(self.per_image, len(every)))
        )
        # A caption that is cut loses its EOS, which would teach the model to stop in mid-sentence.
        return [caption if len(caption) <= self.max_words + 1 else caption[: self.max_words] for caption in chosen]
