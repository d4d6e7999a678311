"""Concepts as one batch, from their source to a model's input. B photos, C concepts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mia.data.collate import pad_rows

CONCEPTS_KEPT = 100  # one for each region of the largest usual set

#: One photo's concepts, each with a score from 0 to 1.
ScoredWords = Mapping[str, float]


@dataclass(frozen=True)
class Concepts:
    """Each photo's `words`, best first, and their `scores` [B, C], padded with 0. Iterating gives `ScoredWords`.

    `maps` [B, C, N] has each word's weights over the photo's N regions, where they were asked for.
    """

    words: list[list[str]]
    scores: Tensor
    maps: Tensor | None = None

    @classmethod
    def of(cls, found: Iterable[ScoredWords]) -> Self:
        """The best hundred of each photo's. Ties keep their order."""
        ranked = [sorted(own.items(), key=lambda pair: -pair[1])[:CONCEPTS_KEPT] for own in found]
        scores = pad_rows([[score for _, score in own] for own in ranked], dtype=np.float32, least=0)
        return cls([[word for word, _ in own] for own in ranked], scores)

    @classmethod
    def numbered(cls, vocabulary: Sequence[str], indices: Tensor, scores: Tensor) -> Self:
        """From indices [B, C] into `vocabulary`, best first. Negative ones are padding."""
        words = [[vocabulary[index] for index in own if index >= 0] for own in indices.tolist()]
        return cls(words, torch.where(indices >= 0, scores, 0)[:, : max(map(len, words), default=0)])

    @property
    def mask(self) -> Tensor:
        """[B, C], True where real."""
        return torch.arange(self.scores.shape[1]) < torch.tensor([[len(own)] for own in self.words])

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[dict[str, float]]:
        return (dict(zip(*own, strict=False)) for own in zip(self.words, self.scores.tolist(), strict=True))
