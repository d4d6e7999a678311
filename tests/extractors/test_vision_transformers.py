import json

import pytest
import torch
from torch.testing import assert_close

import mia
from benchmarks.tiny_models import small_siglip
from mia.data_prep.scenes import draw_scenes
from mia.errors import InputError
from mia.extractors import check_same_extractor, load_extractor, open_extractor
from mia.extractors.siglip import ImageTower
from tests.extractors.builders import assert_near, noise_photo, normalised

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


def test_int8_gives_nearly_the_same_features_and_stands_in_the_spec_only_when_asked(tmp_path):
    small_siglip(tmp_path, image_size=56)
    plain, quick = (open_extractor(tmp_path, size=56, device="cpu", int8=int8) for int8 in (False, True))
    photos = [noise_photo(56, 56)]
    exact, rounded, again = (
        torch.tensor(own(photos)[0].values).float() for own in (plain, quick, load_extractor(quick.spec))
    )
    assert not torch.equal(exact, rounded)
    assert torch.cosine_similarity(exact, rounded).min() > 0.99
    assert torch.equal(again, rounded)
    assert (plain.spec["options"], quick.spec["options"]) == ({"size": 56}, {"size": 56, "int8": True})
    check_same_extractor(plain.spec, quick.spec, "data")  # a run reads either
    with pytest.raises(InputError, match="int8 must be true or false"):
        open_extractor(tmp_path, int8="yes")


def test_one_data_set_keeps_to_one_precision(tmp_path):
    small_siglip(tmp_path / "siglip", image_size=56)
    scenes = draw_scenes(tmp_path / "scenes", 3)
    inputs = {"images": scenes / "images", "captions": scenes / "captions.json", "splits": scenes / "splits"}
    inputs |= {"backbone": tmp_path / "siglip", "out": tmp_path / "data"}
    data = mia.prepare(**inputs, extractor_options={"size": 56, "int8": True})
    assert data.extractor["options"]["int8"] is True
    with pytest.raises(InputError, match="prepared already, with the option int8"):
        mia.prepare(**inputs, extractor_options={"size": 56})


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
