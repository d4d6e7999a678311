"""Captions without photos, to learn from first. Concepts are words, so a caption can stand in for its photo."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts.ridge import fit_ridge
from mia.concepts.sources import CONCEPTS_KEPT, ScoredWords, known_scores, spell
from mia.concepts.texts import Texts, word_shares
from mia.config.settings import Added, NonNegative, Size, settings
from mia.data import readers
from mia.data.dataset import PreparedData
from mia.data.records import Regions, whole_photo_boxes
from mia.encoding import EncodedData, as_images
from mia.errors import InputError, log
from mia.structures import Features, Images
from mia.tasks.captioning.examples import CaptionBatch, captioned_rows, encode_captions
from mia.text.ptb import tokenize
from mia.text.tokenizers import Tokenizer
from mia.text.vocabulary import Vocabulary

MOST_WORDS, MOST_PHOTOS, NEIGHBOURS = 1000, 20_000, 20


@settings
class TextSettings:
    text: Added[str] = ""
    text_epochs: Added[Size] = 1
    text_lr: Added[NonNegative] = 2e-3
    text_batch_size: Added[Size] = 32
    text_min_count: Added[Size] = 40
    text_noise: Added[NonNegative] = 0.7


@functools.lru_cache(maxsize=1)
def read_groups(path: str, data: PreparedData) -> list[list[str]]:
    """The file's captions, grouped by the photo that they describe, less those of `data`'s validation and test photos.

    A group is such a photo's if it has that photo's id or name, or if half of its captions are that photo's.
    """
    rows = {*data.rows("val"), *data.rows("test")}
    index, owners = readers.PhotoIndex(data.photos), defaultdict(set)
    for row in rows:
        for caption in data.captions[row]:
            owners[tuple(tokenize(caption))].add(row)

    def is_held_out(name: Any, captions: Sequence[str]) -> bool:
        shared = Counter(row for caption in captions for row in owners.get(tuple(tokenize(caption)), ()))
        return 2 * max(shared.values(), default=0) >= len(captions) or (name is not None and index.find(name) in rows)

    groups = [(name, list(captions)) for name, captions in readers.read_text_groups(path) if captions]
    kept = [captions for name, captions in groups if not is_held_out(name, captions)]
    total, left = sum(len(captions) for _, captions in groups), sum(map(len, kept))
    if not kept:
        raise InputError(f"{path}: has no captions but those of validation and test photos of {data.folder}")
    if left < total:
        message = "%s: %s of its %s captions belong to validation or test photos, and are left out"
        log.warning(message, path, f"{total - left:,}", f"{total:,}")
    return kept


class ImaginedConcepts:
    """The concepts that the source might have found in the photo that some captions describe.

    A linear map, fitted on the training photos, turns the captions' words into scores. To these it adds `noise` times
    what that map got wrong for a training photo with similar captions, so that they err as real concepts do.
    """

    def __init__(self, encoded: EncodedData, noise: float) -> None:
        data, rows = encoded.data, captioned_rows(encoded.data, "train")
        rows = rows[:: 1 + len(rows) // MOST_PHOTOS]
        self._split = Texts(data).language.splitter.scored
        found = [encoded.scored_words(row) for row in rows]
        self.words = [word for word, _ in Counter(word for own in found for word in own).most_common(MOST_WORDS)]
        columns = {word: column for column, word in enumerate(self.words)}
        scores = np.zeros((len(rows), len(columns) + 1), np.float32)  # the last column takes the rarer words
        for own, row in zip(found, scores, strict=True):
            row[[columns.get(word, -1) for word in own]] = known_scores(own)
        real = torch.from_numpy(scores[:, :-1])
        self._map = fit_ridge(self._shares([data.captions[row] for row in rows]), real)
        self._errors, self._usual = noise * (real - self._map.held_out), real.mean(0)
        self._directions = normalize(self._map.held_out - self._usual)

    def _shares(self, groups: Sequence[Sequence[str]]) -> Tensor:
        return torch.from_numpy(word_shares([list(map(self._split, own)) for own in groups], self.words))

    def __call__(self, groups: Sequence[Sequence[str]], generator: np.random.Generator) -> list[ScoredWords]:
        expected = self._shares(groups) @ self._map.weight + self._map.bias
        similar = ((expected - self._usual) @ self._directions.T).topk(min(NEIGHBOURS, len(self._errors))).indices
        chosen = similar[np.arange(len(groups)), generator.integers(similar.shape[1], size=len(groups))]
        scores, best = (expected + self._errors[chosen]).topk(min(CONCEPTS_KEPT, len(self.words)))
        return spell(self.words, best, scores.clamp(0, 1))


@dataclass(frozen=True)
class BareCaptions:
    """An item is a group of captions, with `blank` for its photo's regions. With no `imagine`, it has no concepts."""

    groups: Sequence[Sequence[str]]
    imagine: ImaginedConcepts | None
    blank: Regions
    extras: Callable[[int], Mapping[str, Any]]
    encoded: EncodedData
    tokenizer: Tokenizer
    concept_vocabulary: Vocabulary
    per_image: int
    max_words: int

    def __len__(self) -> int:
        return len(self.groups)

    def batch(self, items: Sequence[int], epoch: int) -> CaptionBatch:
        groups = [self.groups[item] for item in items]
        concepts = self.imagine(groups, np.random.default_rng([epoch, *items])) if self.imagine else [{}] * len(items)
        images = as_images([self.blank] * len(items), concepts, self.concept_vocabulary, self.encoded.vectors)
        images = dataclasses.replace(images, extras=self.extras(len(items)))
        references = [encode_captions(own, self.tokenizer) for own in groups]
        return CaptionBatch.of(images, references, self.tokenizer, self.per_image, self.max_words, epoch)


def blank_regions(count: int, dim: int) -> Regions:
    return Regions(np.zeros((count, dim), np.float16), whole_photo_boxes(count))


def blinded(images: Images, share: float, rows: int) -> Images:
    """A random `share` of the images get `rows` blank regions in place of their own, as bare captions do."""
    values, mask = images.regions.values, images.regions.mask
    blind = torch.rand(len(mask), 1, device=mask.device) < share
    mask = mask & (~blind | (torch.arange(mask.shape[1], device=mask.device) < rows))
    return dataclasses.replace(images, regions=Features(torch.where(blind[..., None], 0, values), mask))
