"""A backbone's own preprocessing and size, and specs that state neither."""

import hashlib
import json

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from benchmarks.tiny_models import small_siglip
from mia.errors import InputError
from mia.extractors import check_same_extractor, load_extractor, open_extractor
from mia.extractors.specs import same_extractor, size_of_weights, spec_digest
from mia.extractors.weights import find_weights
from tests.extractors.builders import assert_near, noise_photo, normalised, small_resnet

pytestmark = pytest.mark.usefixtures("float32_on_cpu")

USUAL = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "resample": "bicubic"}
OWN = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.5, 0.5], "resample": "nearest"}
TIMM = {"mean": OWN["mean"], "std": OWN["std"], "interpolation": "nearest"}
OLD = {"kind": "resnet", "name": "a/b", "options": {"size": 224}, "dim": 512, "weights": "sha256:1"}
FIRST, SECOND = "a" * 40, "b" * 40
PHOTO = noise_photo(30, 20)


def save_resnet(folder, seed=0, **files):
    folder.mkdir(exist_ok=True)
    save_file(small_resnet(seed).state_dict(), folder / "model.safetensors")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@torch.no_grad()
def cells(mean, std, resample):
    pixels = normalised(PHOTO.resize((224, 224), Image.Resampling[resample.upper()]), mean, std)
    return torch.nn.Sequential(*list(small_resnet().children())[:-2])(pixels)[0].flatten(1).T


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, USUAL),
        ({"config": {"architecture": "resnet18", "pretrained_cfg": TIMM | {"crop_pct": 0.5}}}, OWN),
        ({"config": {"architecture": "resnet18", **TIMM}}, OWN),
        ({"preprocessor_config": {"image_mean": OWN["mean"], "image_std": 0.5, "resample": 0}}, OWN),
        ({"preprocessor_config": {"resample": 2}}, USUAL | {"resample": "bilinear"}),
        ({"preprocessor_config": {"do_normalize": False}}, USUAL | {"mean": [0, 0, 0], "std": [1, 1, 1]}),
        ({"preprocessor_config": {"rescale_factor": 0.00392156862745098}}, USUAL),
        (
            {"preprocessor_config": {"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}},
            USUAL | {"mean": [0.5] * 3, "std": [0.5] * 3},
        ),
    ],
)
def test_pixels_are_scaled_as_the_weights_own_files_say(tmp_path, files, expected):
    spec = open_extractor(save_resnet(tmp_path, **files)).spec
    assert spec["preprocessing"] == expected
    assert "revision" not in spec
    assert_near(load_extractor(spec, device="cpu")([PHOTO])[0].values, cells(**expected))


def test_a_spec_that_states_none_keeps_the_usual_preprocessing(tmp_path):
    own = open_extractor(save_resnet(tmp_path, config={"architecture": "resnet18", **TIMM})).spec
    old = {key: value for key, value in own.items() if key != "preprocessing"}
    assert_near(load_extractor(old, device="cpu")([PHOTO])[0].values, cells(**USUAL))
    with pytest.raises(InputError, match=r"expected: preprocessing .* use a copy of the folder .* states the latter"):
        check_same_extractor(old, own, "data")
    copy = save_resnet(tmp_path / "copy", config={"architecture": "resnet18", **USUAL, "interpolation": "bicubic"})
    check_same_extractor(old, open_extractor(copy).spec, "data")


@pytest.mark.parametrize(
    ("stated", "part"),
    [({"image_std": 0}, "std"), ({"image_mean": [1, 2]}, "mean"), ({"resample": 9}, "resample")],
)
def test_a_preprocessing_that_cannot_be_used_is_named(tmp_path, stated, part):
    with pytest.raises(InputError, match=rf"preprocessor_config\.json: its {part} cannot be used"):
        open_extractor(save_resnet(tmp_path, preprocessor_config=stated))


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({"preprocessing": USUAL}, {"preprocessing": USUAL, "revision": FIRST}, True),
        ({"revision": FIRST}, {"revision": SECOND, "name": "c/d"}, True),
        ({"preprocessing": USUAL}, {"preprocessing": OWN}, False),
        ({"preprocessing": USUAL}, {"preprocessing": OWN, "name": "c/d"}, False),
        ({"revision": FIRST}, {"revision": FIRST, "weights": "sha256:2"}, False),
    ],
)
def test_which_specs_match(first, second, same):
    for pair in (OLD | first, OLD | second), (OLD | second, OLD | first):
        assert same_extractor(*pair) == same
        if same:
            check_same_extractor(*pair, "data")
        else:
            with pytest.raises(InputError, match=r"^data: .*expected: (preprocessing|weights) "):
                check_same_extractor(*pair, "data")


def test_derived_folders_keep_their_names_unless_the_features_change():
    text = '{"dim": 512, "kind": "resnet", "name": null, "options": {"size": 224}, "weights": "sha256:1"}'
    before = hashlib.sha256(text.encode()).hexdigest()[:16]
    assert spec_digest(OLD) == spec_digest(OLD | {"preprocessing": USUAL, "revision": FIRST}) == before
    assert spec_digest(OLD | {"preprocessing": OWN}) != before


def test_a_runs_copy_of_the_weights_is_read_but_enters_no_spec_or_digest(tmp_path):
    spec = open_extractor(save_resnet(tmp_path / "weights")).spec
    with_copy = spec | {"copy": str((tmp_path / "weights").rename(tmp_path / "copy"))}
    assert load_extractor(with_copy).spec == spec
    assert spec_digest(with_copy) == spec_digest(spec)


def test_weights_that_change_under_one_path_get_another_digest(tmp_path):
    first, second, third = (open_extractor(save_resnet(tmp_path, seed)).digest for seed in (0, 1, 0))
    assert first == third != second


@pytest.mark.parametrize(
    ("kind", "config", "processor", "size"),
    [
        ("resnet", {}, {}, None),
        ("resnet", {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 160, 160]}}, {}, 160),
        ("siglip", {"vision_config": {"image_size": 384}}, {"size": {"height": 224, "width": 224}}, 384),
        ("siglip", {"image_size": 512}, {}, 512),
        ("dinov2", {"image_size": 518}, {"size": {"shortest_edge": 256}, "crop_size": {"height": 224}}, 224),
        ("dinov2", {"image_size": 518}, {"size": 448, "crop_size": 224, "do_center_crop": False}, 448),
        ("dinov2", {"image_size": 518}, {}, 518),
        ("detr", {}, {"size": {"shortest_edge": 600, "longest_edge": 1000}}, 600),
    ],
)
def test_the_size_that_a_checkpoint_states(tmp_path, kind, config, processor, size):
    for name, content in {"config.json": config, "preprocessor_config.json": processor}.items():
        (tmp_path / name).write_text(json.dumps(content))
    assert size_of_weights(find_weights(str(tmp_path)), kind) == size


@torch.no_grad()
def test_a_checkpoint_runs_at_its_own_size_and_a_stored_spec_at_the_stored_one(tmp_path):
    (model, _), photo = small_siglip(tmp_path, image_size=56), noise_photo(56, 56)
    extractor = open_extractor(tmp_path, device="cpu")
    expected = model.vision_model(normalised(photo, [0.5] * 3, [0.5] * 3)).pooler_output[0]
    assert extractor.spec["options"] == {"size": 56}
    assert_near(extractor([photo])[0].embedding, expected / expected.norm())
    assert load_extractor(extractor.spec | {"options": {"size": 224}}).size == 224


def test_a_folders_own_file_of_weights_brings_its_settings(tmp_path):
    save_resnet(tmp_path, config={"architecture": "resnet18", "input_size": [3, 64, 64], **TIMM})
    save_file(small_resnet(1).state_dict(), tmp_path / "other.safetensors")
    own, other = (open_extractor(tmp_path / f"{name}.safetensors").spec for name in ("model", "other"))
    assert (own["options"], own["preprocessing"]) == ({"size": 64}, OWN)
    assert (other["options"], other["preprocessing"]) == ({"size": 224}, USUAL)


def test_a_size_that_cannot_be_used_is_asked_for(tmp_path):
    save_resnet(tmp_path, preprocessor_config={"size": "large"})
    with pytest.raises(InputError, match=r"the size 'large'.*give the option size"):
        open_extractor(tmp_path)
    assert open_extractor(tmp_path, size=64).size == 64
