"""The text tower's vectors of words, kept with a data set, since a CPU embeds only some ten words a second."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from mia.concepts.similarity import embed_words
from mia.data.dataset import DERIVED, PreparedData
from mia.digests import short_digest
from mia.errors import log
from mia.extractors.specs import spec_digest
from mia.extractors.text_tower import text_tower_of
from mia.runs.checkpoints import load_tensors, save_tensors

WORDS_A_FILE = 512


def kept_text_vectors(data: PreparedData, words: Sequence[str], device: str | None) -> Tensor | None:
    """[words, E], of unit length, or None if the data set has no embeddings that a text tower could match.

    Only words that are new to the data set need the tower.
    """
    if data.features.embeddings is None:
        return None
    name = f"text-vectors-{spec_digest(data.extractor)}"
    # What a read-only data set lacks is in the user's cache.
    own, writable = data.folder / DERIVED / name, data.derived_path("new").with_name(name)
    known = _read(own) | (_read(writable) if writable != own else {})
    if new := [word for word in dict.fromkeys(words) if word not in known]:
        if (tower := text_tower_of(data.extractor, device)) is None:
            return None
        log.info("Embedding %s words with the text tower, once for this data set", f"{len(new):,}")
        for start in range(0, len(new), WORDS_A_FILE):
            some = new[start : start + WORDS_A_FILE]
            vectors = embed_words(tower, some).half()
            save_tensors(writable / f"{short_digest(some)}.safetensors", {"vectors": vectors}, {"words": some})
            known |= zip(some, vectors, strict=True)
    rows = [known[word] for word in words]
    return torch.stack(rows).float() if rows else torch.zeros(0, data.features.embeddings.shape[1])


def _read(folder: Path) -> dict[str, Tensor]:
    known: dict[str, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        tensors, record = load_tensors(path, "; delete it to have it made again")
        known |= zip(record["words"], tensors["vectors"], strict=True)
    return known
