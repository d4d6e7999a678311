"""What a data set keeps of its backbone: each photo's embedding, and the preprocessing that it was begun with."""

import json

import numpy as np
import pytest
from safetensors.torch import save_file

from mia.errors import InputError
from mia.extractors import Extractor, Regions
from mia.registry import extractors
from tests.extractors.builders import small_resnet


class Hue(Extractor):
    dim = 1
    embeds = True

    def extract(self, photos):
        hues = [unit(photo.getpixel((0, 0))) if self.embeds else None for photo in photos]
        return [Regions([[1]], [[0, 0, 1, 1]], embedding=hue) for hue in hues]


def unit(colour):
    return np.divide(colour, np.linalg.norm(colour))


HUES = [unit([32 + 64 * red, 32, 32]) for red in range(4)]  # the album's first four colours


@pytest.fixture
def four(album, monkeypatch):
    extractors.names()
    monkeypatch.setitem(extractors._entries, "hue", Hue)
    return album.add("a.png", "b.png", "c.png", "d.png")


def stop_half_way(album, **arguments):
    whole = (album.images / "c.png").read_bytes()
    (album.images / "c.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"c\.png"):
        album.prepare(batch_size=2, **arguments)
    (album.images / "c.png").write_bytes(whole)


def test_embeddings_are_kept_through_a_pause_and_copied(four):
    stop_half_way(four, backbone="hue")
    data = four.prepare(backbone="hue", batch_size=2)
    np.testing.assert_allclose(data.features.embeddings, HUES, atol=1e-3)
    assert data.features[2].embedding.tolist() == data.features.embeddings[2].tolist()

    captions = four.captions(["b.png", "d.png"])
    copy = four.prepare(images=None, features=data.folder, captions=captions, out=four.folder / "copy")
    np.testing.assert_allclose(copy.features.embeddings, HUES[1::2], atol=1e-3)


def test_a_data_set_begun_without_embeddings_is_finished_without(four, monkeypatch):
    monkeypatch.setattr(Hue, "embeds", False)
    stop_half_way(four, backbone="hue")
    monkeypatch.setattr(Hue, "embeds", True)
    store = four.prepare(backbone="hue", batch_size=2).features
    assert (len(store), store.embeddings, store[3].embedding) == (4, None, None)


def test_embeddings_may_not_stop_half_way(four, monkeypatch):
    stop_half_way(four, backbone="hue")
    monkeypatch.setattr(Hue, "embeds", False)
    with pytest.raises(InputError, match=r"c\.png: its embeddings have shape"):
        four.prepare(backbone="hue", batch_size=2)


def test_a_data_set_whose_spec_states_no_preprocessing_goes_on_with_the_usual_one(four):
    save_file(small_resnet().state_dict(), four.write("net/model.safetensors", ""))
    arguments = {"backbone": four.folder / "net", "extractor_options": {"size": 32}}
    usual = four.prepare(**arguments, batch_size=2, out=four.folder / "usual")
    stop_half_way(four, **arguments)
    spec, *batches = (four.out / "journal.jsonl").read_text().splitlines(keepends=True)
    old = {key: value for key, value in json.loads(spec).items() if key != "preprocessing"}
    (four.out / "journal.jsonl").write_text("".join([json.dumps(old) + "\n", *batches]))

    four.write("net/preprocessor_config.json", {"image_mean": 0})
    for _ in "finishing", "confirming":
        data = four.prepare(**arguments, batch_size=2)
        assert (data.extractor, data.fingerprint) == (usual.extractor, usual.fingerprint)
    assert four.contents()["features/values.f16"] == four.contents(usual.folder)["features/values.f16"]

    assert four.prepare(**arguments, out=four.folder / "new").fingerprint != usual.fingerprint
    with pytest.raises(InputError, match="preprocessing"):
        four.prepare(**arguments, out=usual.folder)
