"""Vectors of words: from a backbone's text tower, or else the rows of the head that scores them."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts.sources import ConceptSource, Head, read_vectors, write_vectors
from mia.data.dataset import DERIVED, PreparedData
from mia.errors import InputError, log
from mia.extractors.dual_encoder import TextTower, text_tower_of
from mia.extractors.specs import describe, same_extractor, spec_digest
from mia.files import cache_folder, locked, short_digest

PROMPT = "a photo of {}"
#: In a map, a word counts for what it scores beyond this one, since some patches score high for any word.
ANY_WORD = "something"
MOST_WORDS, WORDS_A_FILE = 100_000, 512


def listed_words(words: Iterable[str], place: object) -> list[str]:
    listed = [None] if isinstance(words, str) else list(words)
    if not all(isinstance(word, str) and word.strip() for word in listed):
        raise InputError(f'{place}: must be a list of words, such as ["dog", "tennis ball"]')
    if not 0 < len(listed) <= MOST_WORDS:
        raise InputError(f"{place}: holds {len(listed):,} words; a word list holds from 1 to {MOST_WORDS:,}")
    return list(map(str, listed))


def distinct_words(words: Iterable[str], place: object) -> list[str]:
    return list(dict.fromkeys(listed_words(words, place)))


def embed_words(tower: TextTower, words: Iterable[str]) -> Tensor:
    return tower.embed([PROMPT.format(word.lower()) for word in words])


class TextVectors:
    """Words' unit vectors from the text tower of the extractor `spec`.

    A CPU embeds only some ten words a second, so they are kept: with `data`, or else in the user's cache.
    A concept `source` may bring those of its own words.
    """

    def __init__(
        self,
        spec: Mapping[str, Any],
        device: str | None = None,
        data: PreparedData | None = None,
        source: ConceptSource | None = None,
    ) -> None:
        self.spec, self._device, self._data = spec, device, data
        self._known = (
            dict(source.vectors) if isinstance(source, Head) and same_extractor(source.extractor, spec) else {}
        )
        self._files_read: set[Path] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A loader's worker is not sent the text tower."""
        return {name: value for name, value in vars(self).items() if name != "tower"}

    @cached_property
    def tower(self) -> TextTower | None:
        return text_tower_of(self.spec, self._device)

    def __call__(self, words: Sequence[str], *, keep: bool = True) -> Tensor:
        """[words, E]. What a user has merely asked about is not to `keep`."""
        if self._missing(words):
            self._read()
        if self._missing(words):
            tower = self.required_tower()
            with contextlib.ExitStack() as stack:
                try:
                    if keep:
                        stack.enter_context(locked(self._folders[-1], wait=True))
                except InputError:  # there is nowhere to write
                    keep = False
                self._read()  # what another process has embedded meanwhile
                self._embed(tower, self._missing(words), keep)
        rows = [self._known[word] for word in words]
        return torch.stack(rows).float() if rows else embed_words(self.required_tower(), [])

    def can_give(self, words: Sequence[str]) -> bool:
        """Kept vectors need no tower, whose weights may not be on this machine."""
        self._read()
        return not self._missing(words) or self.tower is not None

    def required_tower(self) -> TextTower:
        if self.tower is None:
            raise InputError(f"{describe(self.spec)} has no text tower to compare words with a photo; use siglip")
        return self.tower

    @cached_property
    def _folders(self) -> list[Path]:
        """The last can be written. What a read-only data set lacks is in the user's cache."""
        if self._data is None:
            return [cache_folder() / f"text-vectors-{short_digest(self.required_tower().digest)}"]
        name = f"text-vectors-{spec_digest(self.spec)}"
        return [self._data.folder / DERIVED / name, self._data.derived_path("new").with_name(name)]

    def _missing(self, words: Iterable[str]) -> list[str]:
        return [word for word in dict.fromkeys(words) if word not in self._known]

    def _read(self) -> None:
        for path in sorted(
            {path for folder in self._folders for path in folder.glob("*.safetensors")} - self._files_read
        ):
            self._known = read_vectors(path) | self._known
            self._files_read.add(path)

    def _embed(self, tower: TextTower, words: list[str], keep: bool) -> None:
        if self._data and words:
            log.info("Embedding %s words with the text tower, once for this data set", f"{len(words):,}")
        for start in range(0, len(words), WORDS_A_FILE):
            vectors = embed_words(tower, some := words[start : start + WORDS_A_FILE])
            vectors = vectors.half() if self._data else vectors
            self._known |= (new := dict(zip(some, vectors, strict=True)))
            if keep:
                write_vectors(self._folders[-1] / f"{short_digest(some)}.safetensors", new)


def kept_text_vectors(data: PreparedData, words: Sequence[str], device: str | None) -> Tensor | None:
    """[words, E], or None if the data set has no embeddings that a text tower could match."""
    vectors = TextVectors(data.extractor, device, data)
    return vectors(words) if data.features.embeddings is not None and vectors.can_give(words) else None


class ConceptVectors:
    """A vector for each concept: the backbone's text vector if it has a text tower, or else the row of the head."""

    def __init__(self, source: ConceptSource, backbone: TextVectors) -> None:
        self._source, self._backbone = source, backbone
        self._known: dict[str, Tensor] = {}
        if isinstance(source, Head):
            rows = source.scorer.linear.weight.detach().cpu()
            if source.kind == "siglip":  # its rows are text vectors, times SigLIP's scale
                self._known = dict(zip(source.words, normalize(rows), strict=True))
            elif not backbone.tower:
                self._known = dict(zip(source.words, rows, strict=True))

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
        if self._backbone.tower is None:
            raise InputError(
                f"concepts from {self._source.description} have no vectors beside {describe(self._backbone.spec)}, "
                "which has no text tower; use the backbone siglip, or concepts from a head"
            )
        return self._backbone(words)
