"""Several processes may want a data set's text vectors at once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import torch

from mia.concepts import vectors
from mia.files import locked


def test_one_embeds_the_words_and_the_other_waits(tmp_path, monkeypatch):
    both, embedded = Barrier(2), []

    def tower(spec, device):
        return SimpleNamespace(embed=lambda texts: embedded.extend(texts) or torch.eye(2))

    def locked_after_both_have_looked(folder, wait):
        both.wait(30)  # each has found that the words are missing
        return locked(folder, wait=wait)

    monkeypatch.setattr(vectors, "text_tower_of", tower)
    monkeypatch.setattr(vectors, "locked", locked_after_both_have_looked)
    data = SimpleNamespace(
        folder=tmp_path,
        extractor={"kind": "imported"},
        features=SimpleNamespace(embeddings=np.zeros((1, 2))),
        derived_path=lambda name: tmp_path / "derived" / name,
    )
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda _: vectors.kept_text_vectors(data, ["cat", "dog"], "cpu").tolist(), range(2)))
    assert found == [[[1, 0], [0, 1]]] * 2
    assert embedded == ["a photo of cat", "a photo of dog"]
