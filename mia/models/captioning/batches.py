"""Photos and their captions as batches."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from mia.data.collate import pad_groups
from mia.data.dataset import PreparedData
from mia.nn.packing import Captions
from mia.structures import Batch, Images
from mia.text.ptb import tokenize
from mia.text.tokenizers import Tokenizer

#: Each of a photo's captions as ids, ending in `eos`.
References = Sequence[Sequence[int]]


@dataclass(frozen=True)
class CaptionBatch(Batch):
    """`captions` are this step's targets. `references` gives all of each photo's captions, whole, for a reward.

    It is a function so that moving a batch need not look through them.
    """

    images: Images
    captions: Captions
    references: Callable[[], Sequence[References]]

    @classmethod
    def of(
        cls,
        images: Images,
        references: Sequence[References],
        tokenizer: Tokenizer,
        per_image: int,
        max_words: int,
        epoch: int,
    ) -> Self:
        """At most `per_image` targets each. A photo with more captions takes them in turn, epoch by epoch."""

        def targets(every: References) -> References:
            chosen = (every[(epoch * per_image + turn) % len(every)] for turn in range(min(per_image, len(every))))
            # A caption that is cut loses its end, which would teach the model to stop in mid-sentence.
            return [caption if len(caption) <= max_words + 1 else caption[:max_words] for caption in chosen]

        tokens = pad_groups([targets(every) for every in references], tokenizer.special.pad)
        return cls(images, Captions.from_tokens(tokens, tokenizer.special), functools.partial(list, references))


def captioned_rows(data: PreparedData, split: str) -> list[int]:
    return [row for row in data.rows(split) if data.captions[row]]


def training_captions(data: PreparedData) -> Iterator[str]:
    return (caption for row in data.rows("train") for caption in data.captions[row])


def training_sentences(data: PreparedData, split: Callable[[str], list[str]] = tokenize) -> Iterator[list[str]]:
    return map(split, training_captions(data))


def encode_captions(captions: Sequence[str], tokenizer: Tokenizer) -> References:
    return [[*tokenizer.encode(caption), tokenizer.special.eos] for caption in captions]


@dataclass(frozen=True)
class PhotoRows:
    """Photos alone. `images` makes a network's input from rows of the data set."""

    data: PreparedData
    rows: Sequence[int]
    images: Callable[[Sequence[int]], Any]

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, items: Sequence[int], epoch: int) -> Images:
        return self.images([self.rows[item] for item in items])


@dataclass(frozen=True)
class CaptionedPhotos:
    """Photos with their captions, to train on."""

    photos: PhotoRows
    tokenizer: Tokenizer
    per_image: int
    max_words: int

    def __len__(self) -> int:
        return len(self.photos)

    def batch(self, items: Sequence[int], epoch: int) -> CaptionBatch:
        captions = (self.photos.data.captions[self.photos.rows[item]] for item in items)
        references = [encode_captions(own, self.tokenizer) for own in captions]
        images = self.photos.batch(items, epoch)
        return CaptionBatch.of(images, references, self.tokenizer, self.per_image, self.max_words, epoch)
