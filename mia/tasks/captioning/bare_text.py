"""Captions without photos, to learn from first. Concepts are words, so a caption can stand in for its photo."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mia.config.settings import Added, NonNegative, Size, settings
from mia.data import readers
from mia.data.dataset import PreparedData
from mia.encoding import EncodedData, as_images
from mia.errors import InputError, log
from mia.tasks.captioning.examples import CaptionBatch, encode_captions
from mia.tasks.captioning.stand_ins import BlankRegions, ImaginedConcepts, SimilarRegions
from mia.text.ptb import tokenize
from mia.text.tokenizers import Tokenizer
from mia.text.vocabulary import Vocabulary


@settings
class TextSettings:
    text: Added[str] = ""
    text_epochs: Added[Size] = 1
    text_lr: Added[NonNegative] = 2e-3
    text_batch_size: Added[Size] = 32
    text_min_count: Added[Size] = 40
    text_noise: Added[NonNegative] = 0.7
    text_regions: Added[Literal["blank", "similar"]] = "blank"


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


@dataclass(frozen=True)
class BareCaptions:
    """An item is a group of captions, with stand-ins for its photo. With no `imagine`, it has no concepts."""

    groups: Sequence[Sequence[str]]
    imagine: ImaginedConcepts | None
    regions: BlankRegions | SimilarRegions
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
        generator = np.random.default_rng([epoch, *items])
        concepts = self.imagine(groups, generator) if self.imagine else [{}] * len(items)
        images = as_images(self.regions(groups, generator), concepts, self.concept_vocabulary, self.encoded.vectors)
        images = dataclasses.replace(images, extras=self.extras(len(items)))
        references = [encode_captions(own, self.tokenizer) for own in groups]
        return CaptionBatch.of(images, references, self.tokenizer, self.per_image, self.max_words, epoch)
