"""What stands in for the photo that some bare captions describe: its concepts and its regions."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts import EncodedData
from mia.concepts.batch import CONCEPTS_KEPT, Concepts
from mia.concepts.scorers import fit_ridge
from mia.concepts.texts import Texts, word_shares
from mia.data.dataset import PreparedData
from mia.data.records import Regions, whole_photo_boxes
from mia.models.captioning.batches import captioned_rows

MOST_WORDS, MOST_PHOTOS, NEIGHBOURS = 1000, 20_000, 20
Groups = Sequence[Sequence[str]]


def _training_rows(data: PreparedData) -> list[int]:
    rows = captioned_rows(data, "train")
    return rows[:: 1 + len(rows) // MOST_PHOTOS]


def _one_of_the_nearest(likeness: Tensor, generator: np.random.Generator) -> Tensor:
    """From [groups, photos] to a photo for each group."""
    nearest = likeness.topk(min(NEIGHBOURS, likeness.shape[1])).indices
    return nearest[np.arange(len(nearest)), generator.integers(nearest.shape[1], size=len(nearest))]


class ImaginedConcepts:
    """The concepts that the source might have found in the photo that some captions describe.

    A linear map, fitted on the training photos, turns the captions' words into scores. To these it adds `noise` times
    what that map got wrong for a training photo with similar captions, so that they err as real concepts do.
    """

    def __init__(self, encoded: EncodedData, noise: float) -> None:
        data, rows = encoded.data, _training_rows(encoded.data)
        self._split = Texts(data).language.splitter.scored
        found = list(encoded.concepts(rows))
        self.words = [word for word, _ in Counter(word for own in found for word in own).most_common(MOST_WORDS)]
        columns = {word: column for column, word in enumerate(self.words)}
        scores = np.zeros((len(rows), len(columns) + 1), np.float32)  # the last column takes the rarer words
        for own, row in zip(found, scores, strict=True):
            row[[columns.get(word, -1) for word in own]] = list(own.values())
        real = torch.from_numpy(scores[:, :-1])
        self._map = fit_ridge(self._shares([data.captions[row] for row in rows]), real)
        self._errors, self._usual = noise * (real - self._map.held_out), real.mean(0)
        self._directions = normalize(self._map.held_out - self._usual)

    def _shares(self, groups: Groups) -> Tensor:
        return torch.from_numpy(word_shares([list(map(self._split, own)) for own in groups], self.words))

    def __call__(self, groups: Groups, generator: np.random.Generator) -> Concepts:
        expected = self._shares(groups) @ self._map.weight + self._map.bias
        chosen = _one_of_the_nearest((expected - self._usual) @ self._directions.T, generator)
        scores, best = (expected + self._errors[chosen]).topk(min(CONCEPTS_KEPT, len(self.words)))
        return Concepts.numbered(self.words, best, scores.clamp(0, 1))


class SimilarRegions:
    """The regions of a training photo with similar captions: right about the kind of scene, and wrong in detail."""

    def __init__(self, data: PreparedData) -> None:
        texts = Texts(data)
        self._data, self._rows = data, _training_rows(data)
        self._split, self._words = texts.language.splitter.scored, texts.vocabulary()
        shares = self._shares([data.captions[row] for row in self._rows])
        rarity = (len(shares) / (shares > 0).sum(0).clamp(min=1)).log()
        self._directions = normalize(shares * rarity) * rarity

    def _shares(self, groups: Groups) -> Tensor:
        return torch.from_numpy(word_shares([list(map(self._split, own)) for own in groups], self._words))

    def __call__(self, groups: Groups, generator: np.random.Generator) -> list[Regions]:
        chosen = _one_of_the_nearest(self._shares(groups) @ self._directions.T, generator)
        return [self._data.features[self._rows[index]] for index in chosen.tolist()]


@dataclasses.dataclass(frozen=True)
class BlankRegions:
    count: int
    dim: int

    def __call__(self, groups: Groups, generator: np.random.Generator) -> list[Regions]:
        return [Regions(np.zeros((self.count, self.dim), np.float16), whole_photo_boxes(self.count))] * len(groups)
