import json

import pytest
import torch
from torch.testing import assert_close

from mia.errors import InputError
from mia.extractors import load_extractor, open_extractor
from mia.extractors.image_tower import ImageTower
from tests.extractors.builders import assert_near, noise_photo, normalised, small_siglip

transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

pytestmark = pytest.mark.usefixtures("float32_on_cpu")


def pooled(patches):
    """14 x 14 patches to 7 x 7 cells, by the index of each."""
    corners = [28 * row + 2 * column for row in range(7) for column in range(7)]
    return torch.stack([patches[[at, at + 1, at + 14, at + 15]].mean(0) for at in corners])


@pytest.fixture
def dino(tmp_path):
    torch.manual_seed(0)
    model = transformers.Dinov2Model(transformers.Dinov2Config(**TINY, patch_size=4, image_size=32)).eval()
    model.save_pretrained(tmp_path)
    return model.requires_grad_(False)


def test_dinov2_cells_are_means_of_patches_without_the_class_token(dino, tmp_path):
    photo = noise_photo(56, 56)
    extractor = load_extractor(open_extractor(tmp_path, size=56).spec, device="cpu")
    assert_near(extractor([photo])[0].values, pooled(dino(normalised(photo)).last_hidden_state[0, 1:]))


@pytest.mark.parametrize("own_size", [56, 32])
def test_siglip_cells_and_embedding_come_from_its_image_tower_at_any_size(tmp_path, own_size):
    (model, _), photo = small_siglip(tmp_path, image_size=own_size), noise_photo(56, 56)
    output = model.vision_model(normalised(photo, [0.5] * 3, [0.5] * 3), interpolate_pos_encoding=own_size != 56)
    (regions,) = open_extractor(tmp_path, size=56, device="cpu")([photo])
    assert_near(regions.values, pooled(output.last_hidden_state[0]))
    assert_near(regions.embedding, output.pooler_output[0] / output.pooler_output.norm())
    assert regions.embedding.dtype == "float16"


@pytest.mark.parametrize("activation", ["gelu_pytorch_tanh", "quick_gelu"])
def test_siglips_image_tower_equals_transformers_with_weights_far_from_their_start(activation):
    torch.manual_seed(0)
    settings = TINY | {"num_hidden_layers": 2, "intermediate_size": 24, "patch_size": 4, "hidden_act": activation}
    model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**settings, image_size=32))
    for weight in model.eval().requires_grad_(False).parameters():
        weight.normal_(0, 0.4)
    pixels = torch.randn(5, 3, 50, 50)  # two pixels are left over, and the photos fall into several groups
    expected = model(pixels, interpolate_pos_encoding=True)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.15)):
        tower = ImageTower(settings | {"image_size": 32}, model.state_dict(), "tiny", torch.device("cpu"), dtype)
        assert_close(tower(pixels), (expected.last_hidden_state, expected.pooler_output), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 10**6}, "weights are missing.*layers"),
        ({"patch_size": 2}, "do not fit its config.json: .*patch_embedding"),
        ({"hidden_size": "wide"}, "does not describe a SiglipVisionModel: hidden_size"),
        ({"num_attention_heads": 7}, "must divide"),
        ({"hidden_act": "wobble"}, "unknown hidden_act"),
    ],
)
def test_siglips_settings_that_do_not_fit_its_weights_are_refused(tmp_path, change, message):
    small_siglip(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    settings["vision_config"] |= change
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match=message):
        open_extractor(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 2, "out_features": None, "out_indices": None}, "weights are missing"),
        ({"patch_size": 8}, "do not fit its config.json: .*patch_embeddings"),
        ({"hidden_size": "wide"}, "does not describe a Dinov2Model"),
    ],
)
def test_settings_that_do_not_fit_the_weights_are_refused(dino, tmp_path, change, message):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        open_extractor(tmp_path)
