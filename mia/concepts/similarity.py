"""Concepts with no training: how well SigLIP (Zhai et al. 2023) finds that a word fits a photo.

SigLIP's probability is σ(t x·y + b), for unit embeddings x of the photo and y of the text. That is a noisy-OR over a
single region x, with weights t y, so the one kind of head serves for both.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts.noisy_or import NoisyOr
from mia.concepts.sources import ConceptSource, Head
from mia.errors import InputError
from mia.extractors.specs import describe
from mia.extractors.text_tower import TextTower, text_tower_of

PROMPT = "a photo of {}"
MOST_WORDS = 100_000


def distinct_words(words: Iterable[str], place: object) -> list[str]:
    listed = [None] if isinstance(words, str) else list(words)
    if not all(isinstance(word, str) and word.strip() for word in listed):
        raise InputError(f'{place}: must be a list of words, such as ["dog", "tennis ball"]')
    if not 0 < len(words := list(dict.fromkeys(map(str, listed)))) <= MOST_WORDS:
        raise InputError(f"{place}: holds {len(words):,} words; a word list holds from 1 to {MOST_WORDS:,}")
    return words


def embed_words(tower: TextTower, words: Iterable[str]) -> Tensor:
    return tower.embed([PROMPT.format(word.lower()) for word in words])


def required_tower(spec: Mapping[str, Any], device: str | None) -> TextTower:
    if (tower := text_tower_of(spec, device)) is None:
        raise InputError(f"{describe(spec)} has no text tower to compare words with a photo; use siglip")
    return tower


@torch.no_grad()
def similarity_head(spec: dict[str, Any], words: list[str], device: str | None) -> Head:
    """The head that scores `words` against the embeddings of the SigLIP that `spec` describes."""
    tower = required_tower(spec, device)
    vectors = embed_words(tower, words)
    scorer = NoisyOr(vectors.shape[1], len(words))
    scorer.linear.weight.copy_(vectors * tower.scale)
    scorer.linear.bias.fill_(tower.bias)
    return Head(f"the similarities of {spec['name']}", words, scorer, spec, embedded=spec["kind"] == "siglip")


class ConceptVectors:
    """A vector for each concept: the backbone's text vector if it has a text tower, or else the row of the head.

    A word is embedded when it is first asked for.
    """

    def __init__(self, source: ConceptSource, backbone: Mapping[str, Any], device: str | None = None) -> None:
        self._source, self._backbone, self._device = source, backbone, device
        self._known: dict[str, Tensor] = {}
        if isinstance(source, Head):
            rows = source.scorer.linear.weight.detach().cpu()
            if not source.trained_on:  # a head that has learnt nothing holds text vectors, times SigLIP's scale
                self._known = dict(zip(source.words, normalize(rows), strict=True))
            elif not self._tower:
                self._known = dict(zip(source.words, rows, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """A loader's worker is not sent the text tower."""
        return {name: value for name, value in vars(self).items() if name != "_tower"}

    @cached_property
    def _tower(self) -> TextTower | None:
        return text_tower_of(self._backbone, self._device)

    def __call__(self, words: Sequence[Iterable[str]]) -> Tensor:
        """[B, C, E] for each photo's words, padded with zeros."""
        if new := [word for word in dict.fromkeys(word for own in words for word in own) if word not in self._known]:
            self._known |= zip(new, self._embedded(new), strict=True)
        nothing = torch.zeros(0, self.width)
        rows = [torch.stack(found) if (found := [self._known[word] for word in own]) else nothing for own in words]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    @property
    def width(self) -> int:
        return len(next(iter(self._known.values()))) if self._known else self._embedded([]).shape[1]

    def _embedded(self, words: Sequence[str]) -> Tensor:
        if self._tower is None:
            raise InputError(
                f"concepts from {self._source.description} have no vectors beside {describe(self._backbone)}, "
                "which has no text tower; use the backbone siglip, or concepts from a head"
            )
        return embed_words(self._tower, words)
