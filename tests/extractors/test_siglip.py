"""SigLIP's two towers, against transformers' whole model."""

import hashlib

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.tiny_models import small_siglip
from mia.errors import InputError
from mia.extractors import load_extractor, open_extractor
from mia.extractors.dual_encoder import text_tower_of
from mia.extractors.opening import open_siglip_embedding
from mia.extractors.siglip import TextNetwork
from tests.extractors.builders import assert_near, noise_photo, normalised

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("float32_on_cpu")

TEXTS = ["a photo of dog", "tennis ball", "sofa"]
PHOTO = noise_photo(32, 32)


@pytest.fixture
def whole(tmp_path):
    """What the whole model, which this saves in `tmp_path`, makes of PHOTO and TEXTS."""
    model, tokenizer = small_siglip(tmp_path)
    tokens = torch.tensor(tokenizer(TEXTS, padding="max_length", max_length=12)["input_ids"])
    return model(input_ids=tokens, pixel_values=normalised(PHOTO, [0.5] * 3, [0.5] * 3))


def digest(folder, prefix):
    tensors = sorted(load_file(folder / "model.safetensors").items())
    parts = (f"{name}{list(part.shape)}".encode() + part.numpy().tobytes() for name, part in tensors)
    return "sha256:" + hashlib.sha256(b"".join(part for part in parts if part.startswith(prefix))).hexdigest()


def nudge(folder, name):
    tensors = {name: part.clone() for name, part in load_file(folder / "model.safetensors").items()}
    tensors[name][0] += 1
    save_file(tensors, folder / "model.safetensors")


def test_the_towers_give_the_whole_models_logits(whole, tmp_path):
    extractor = open_extractor(tmp_path, size=32, device="cpu")
    tower = text_tower_of(extractor.spec, "cpu")
    texts, photo = tower.embed(TEXTS), torch.tensor(extractor([PHOTO])[0].embedding).float()
    torch.testing.assert_close(texts, whole.text_embeds)
    torch.testing.assert_close(tower.scale * texts @ photo + tower.bias, whole.logits_per_image[0], atol=5e-3, rtol=0)
    assert tower.embed([]).shape == (0, 16)
    assert tower.embed(["dog " * 99]).shape == (1, 16)


def test_specs_keep_the_digests_that_saved_runs_hold(whole, tmp_path):
    assert open_extractor(tmp_path).spec["weights"] == digest(tmp_path, b"vision_model.")
    saved = {"kind": "siglip-embedding", "name": str(tmp_path), "options": {}, "dim": 16}
    saved["weights"] = digest(tmp_path, b"")
    assert open_siglip_embedding(tmp_path).spec.items() >= saved.items()

    (regions,) = load_extractor(saved, device="cpu")([PHOTO])
    assert_near(regions.values, whole.image_embeds)
    assert regions.boxes.tolist() == [[0, 0, 1, 1]]
    torch.testing.assert_close(text_tower_of(saved, "cpu").embed(TEXTS), whole.text_embeds)


def test_the_text_tower_is_built_once_and_on_first_use(whole, tmp_path, monkeypatch):
    spec, built = open_extractor(tmp_path).spec, []
    monkeypatch.setattr(
        "mia.extractors.dual_encoder.TextNetwork", lambda *given: built.append(1) or TextNetwork(*given)
    )
    tower = text_tower_of(spec)
    assert (tower.digest, tower.bias, built) == (digest(tmp_path, (b"text_", b"logit_")), -1, [])
    tower.embed(TEXTS), tower.embed(TEXTS)
    assert built == [1]


def test_in_int8_the_texts_are_near_the_whole_models(whole, tmp_path):
    texts = text_tower_of(open_extractor(tmp_path, int8=True).spec, "cpu").embed(TEXTS)
    assert_near(texts, whole.text_embeds, within=0.03)
    assert not torch.allclose(texts, whole.text_embeds, atol=1e-5)


def test_changed_weights_are_noticed(whole, tmp_path):
    spec = open_extractor(tmp_path).spec
    before = text_tower_of(spec).digest
    nudge(tmp_path, "text_model.head.bias")
    assert text_tower_of(spec).digest != before
    nudge(tmp_path, "vision_model.post_layernorm.bias")
    with pytest.raises(InputError, match="no longer the weights that the photos were embedded with"):
        text_tower_of(spec).embed(TEXTS)


@pytest.mark.parametrize("has_head", [True, False])
def test_a_vision_tower_alone_has_no_text_tower(tmp_path, has_head):
    config = small_siglip(tmp_path / "whole")[0].config.vision_config
    config.vision_use_head = has_head
    transformers.SiglipVisionModel(config).save_pretrained(tmp_path / "vision")
    extractor = open_extractor(tmp_path / "vision", size=32)
    assert (extractor([PHOTO])[0].embedding is not None) == has_head
    assert text_tower_of(extractor.spec) is None


def test_other_backbones_have_no_text_tower():
    assert text_tower_of(open_extractor("pixels").spec) is None
    assert text_tower_of({"kind": "imported", "name": "mine", "dim": 3}) is None
