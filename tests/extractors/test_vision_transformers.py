import json

import pytest
import torch

from mia.errors import InputError
from mia.extractors import load_extractor, open_extractor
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
