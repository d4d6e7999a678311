"""A backbone's own preprocessing and revision, and specs that state neither."""

import hashlib
import json

import huggingface_hub
import pytest
import torch
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from safetensors.torch import save_file

from mia.errors import InputError
from mia.extractors import check_same_extractor, load_extractor, open_extractor
from mia.extractors.specs import same_extractor, spec_digest, without_optional_keys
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
    ],
)
def test_pixels_are_scaled_as_the_weights_own_files_say(tmp_path, files, expected):
    spec = open_extractor(save_resnet(tmp_path, **files)).spec
    assert spec["preprocessing"] == expected
    assert "revision" not in spec
    assert_near(load_extractor(spec, device="cpu")([PHOTO])[0].values, cells(**expected))


def test_a_spec_that_states_none_keeps_the_usual_preprocessing(tmp_path):
    old = without_optional_keys(open_extractor(save_resnet(tmp_path, config={"architecture": "resnet18", **TIMM})).spec)
    extractor = load_extractor(old, device="cpu")
    assert extractor.spec == old
    assert_near(extractor([PHOTO])[0].values, cells(**USUAL))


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
        ({}, {"preprocessing": USUAL, "revision": FIRST}, True),
        ({}, {"preprocessing": OWN}, True),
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


def test_an_old_spec_beside_an_unusual_preprocessing_is_warned_of(caplog):
    check_same_extractor(OLD, OLD | {"preprocessing": USUAL}, "data")
    assert not caplog.messages
    check_same_extractor(OLD, OLD | {"preprocessing": OWN}, "data")
    assert "so the features differ" in caplog.text


def test_derived_folders_keep_their_names_unless_the_features_change():
    text = '{"dim": 512, "kind": "resnet", "name": null, "options": {"size": 224}, "weights": "sha256:1"}'
    before = hashlib.sha256(text.encode()).hexdigest()[:16]
    assert spec_digest(OLD) == spec_digest(OLD | {"preprocessing": USUAL, "revision": FIRST}) == before
    assert spec_digest(OLD | {"preprocessing": OWN}) != before


@pytest.fixture
def commits(monkeypatch, tmp_path):
    """A stand-in for the hub: a model's commits, of which the last is its main branch. Each is a folder."""
    known = []

    def download(repository, file_name, revision):
        if (revision := revision or known[-1]) not in known:
            raise OSError("no such revision")
        if not (tmp_path / revision / file_name).exists():
            raise EntryNotFoundError("no such file")
        return tmp_path / revision / file_name

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return known


def test_the_recorded_revision_is_fetched_or_else_equal_weights(commits, tmp_path):
    commits.append(save_resnet(tmp_path / FIRST).name)
    spec = open_extractor("a/b").spec
    assert spec["revision"] == FIRST

    commits.append(save_resnet(tmp_path / SECOND, seed=1).name)
    assert_near(load_extractor(spec, device="cpu")([PHOTO])[0].values, cells(**USUAL))
    commits.remove(FIRST)
    with pytest.raises(InputError, match="another extractor than expected: weights"):
        load_extractor(spec)
    save_resnet(tmp_path / SECOND)
    assert load_extractor(spec).spec == spec


def test_an_unchanged_file_is_hashed_once(tmp_path, monkeypatch):
    spec = open_extractor(save_resnet(tmp_path)).spec
    monkeypatch.setattr("mia.extractors.weights.digest_of", lambda tensors: "hashed again")
    assert open_extractor(tmp_path).spec == spec
    assert open_extractor(save_resnet(tmp_path)).digest == "hashed again"
