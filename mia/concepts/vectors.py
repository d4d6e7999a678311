"""Vectors of words: from a backbone's text tower, or else the rows of the head that scores them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mia.concepts.sources import ConceptSource, Head
from mia.data.dataset import DERIVED, PreparedData
from mia.digests import short_digest
from mia.errors import InputError, log
from mia.extractors.dual_encoder import TextTower, text_tower_of
from mia.extractors.specs import describe, spec_digest
from mia.files import locked
from mia.runs.checkpoints import load_tensors, save_tensors

PROMPT = "a photo of {}"
MOST_WORDS, WORDS_A_FILE = 100_000, 512


def distinct_words(words: Iterable[str], place: object) -> list[str]:
    listed = [None] if isinstance(words, str) else list(words)
    if not all(isinstance(word, str) and word.strip() for word in listed):
        raise InputError(f'{place}: must be a list of words, such as ["dog", "tennis ball"]')
    if not 0 < len(words := list(dict.fromkeys(map(str, listed)))) <= MOST_WORDS:
        raise InputError(f"{place}: holds {len(words):,} words; a word list holds from 1 to {MOST_WORDS:,}")
    return words


def embed_words(tower: TextTower, words: Iterable[str]) -> Tensor:
    return tower.embed([PROMPT.format(word.lower()) for word in words])


class ConceptVectors:
    """A vector for each concept: the backbone's text vector if it has a text tower, or else the row of the head.

    A word is embedded when it is first asked for.
    """

    def __init__(self, source: ConceptSource, backbone: Mapping[str, Any], device: str | None = None) -> None:
        self._source, self._backbone, self._device = source, backbone, device
        self._known: dict[str, Tensor] = {}
        if isinstance(source, Head):
            rows = source.scorer.linear.weight.detach().cpu()
            if source.kind == "siglip":  # its rows are text vectors, times SigLIP's scale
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


def kept_text_vectors(data: PreparedData, words: Sequence[str], device: str | None) -> Tensor | None:
    """[words, E], of unit length, or None if the data set has no embeddings that a text tower could match.

    They are kept with the data set, since a CPU embeds only some ten words a second.
    """
    if data.features.embeddings is None:
        return None
    name = f"text-vectors-{spec_digest(data.extractor)}"
    # What a read-only data set lacks is in the user's cache.
    own, writable = data.folder / DERIVED / name, data.derived_path("new").with_name(name)
    known = _read(own) | _read(writable)
    if not known.keys() >= set(words):
        if (tower := text_tower_of(data.extractor, device)) is None:
            return None
        with locked(writable, wait=True):
            known |= _read(writable)  # what another process has embedded meanwhile
            known |= _embed_into(writable, tower, [word for word in dict.fromkeys(words) if word not in known])
    rows = [known[word] for word in words]
    return torch.stack(rows).float() if rows else torch.zeros(0, data.features.embeddings.shape[1])


def _embed_into(folder: Path, tower: TextTower, words: list[str]) -> dict[str, Tensor]:
    known: dict[str, Tensor] = {}
    if words:
        log.info("Embedding %s words with the text tower, once for this data set", f"{len(words):,}")
    for start in range(0, len(words), WORDS_A_FILE):
        some = words[start : start + WORDS_A_FILE]
        vectors = embed_words(tower, some).half()
        save_tensors(folder / f"{short_digest(some)}.safetensors", {"vectors": vectors}, {"words": some})
        known |= zip(some, vectors, strict=True)
    return known


def _read(folder: Path) -> dict[str, Tensor]:
    known: dict[str, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        tensors, record = load_tensors(path, "; delete it to have it made again")
        known |= zip(record["words"], tensors["vectors"], strict=True)
    return known
