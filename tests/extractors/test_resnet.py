import json
import re
import shutil

import pytest
import torch
from safetensors.torch import save_file
from torchvision.models.resnet import Bottleneck

from mia.errors import InputError
from mia.extractors import check_same_extractor, load_extractor, open_extractor
from tests.extractors.builders import assert_near, noise_photo, normalised, small_resnet

pytestmark = pytest.mark.usefixtures("float32_on_cpu")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "small.safetensors"
    save_file(small_resnet().state_dict(), path)
    return path


@torch.no_grad()
def last_map(network, photo):
    return torch.nn.Sequential(*list(network.children())[:-2])(normalised(photo))[0]


@pytest.mark.parametrize(
    "shape",
    [
        {"depths": (1, 2, 1, 1)},
        {"block": Bottleneck, "width_per_group": 8},
        {"block": Bottleneck, "groups": 4, "width_per_group": 4},
    ],
    ids=["basic", "bottleneck", "resnext"],
)
def test_cells_are_torchvisions_last_map_row_by_row(tmp_path, shape):
    network, photo = small_resnet(**shape), noise_photo(224, 224)
    torch.save(network.state_dict(), tmp_path / "net.pth")
    extractor = open_extractor(tmp_path / "net.pth", device="cpu")
    _, regions = extractor([noise_photo(50, 90, seed=1), photo])

    expected = last_map(network, photo)
    assert_near(regions.values, torch.stack([expected[:, row, column] for row in range(7) for column in range(7)]))
    assert extractor.dim == len(expected)
    assert regions.values.dtype == "float16"
    assert regions.boxes[9].tolist() == pytest.approx([2 / 7, 1 / 7, 3 / 7, 2 / 7])


def test_a_larger_size_is_pooled_to_the_same_grid(weights):
    photo = noise_photo(448, 448)
    extractor = open_extractor(weights, size=448, device="cpu")
    assert extractor.spec["options"] == {"size": 448}
    assert_near(extractor([photo])[0].values[9], last_map(small_resnet(), photo)[:, 2:4, 4:6].mean((1, 2)))


def test_bfloat16_gives_nearly_the_same_features(weights, monkeypatch):
    extractor, photos = open_extractor(weights, size=64, device="cpu"), [noise_photo(64, 64)]
    (exact,) = extractor(photos)
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: True)
    (rounded,) = extractor(photos)
    assert (rounded.values != exact.values).any()
    assert_near(rounded.values, exact.values, within=0.03)


def test_equal_weights_are_one_extractor_however_they_were_saved(weights, tmp_path):
    tensors = {f"module.{name}": part for name, part in small_resnet().state_dict().items() if "fc" not in name}
    torch.save({"epoch": 3, "state_dict": tensors}, tmp_path / "checkpoint.PT")
    first, second = open_extractor(weights).spec, open_extractor(tmp_path).spec
    assert first["name"] != second["name"]
    assert first["weights"] == second["weights"]
    check_same_extractor(first, second, "data")


def test_features_of_equal_width_from_other_weights_are_refused(weights, tmp_path):
    path = shutil.copy(weights, tmp_path / "net.safetensors")
    spec = open_extractor(path).spec
    save_file(small_resnet(seed=1).state_dict(), tmp_path / "other.safetensors")
    other = open_extractor(tmp_path / "other.safetensors").spec
    assert other["dim"] == spec["dim"]
    with pytest.raises(InputError, match=r"^data: .*other.safetensors.*, not .*net.safetensors"):
        check_same_extractor(spec, other, "data")

    (tmp_path / "other.safetensors").replace(path)
    with pytest.raises(InputError, match=r"net.safetensors: .*weights"):
        load_extractor(spec)


@pytest.mark.parametrize("old_place", ["/home/someone/small.safetensors", r"C:\models\small.safetensors"])
def test_a_spec_rebuilds_its_extractor_on_another_machine(weights, monkeypatch, old_place):
    extractor, photo = open_extractor(weights, size=64), noise_photo(80, 60)
    spec = json.loads(json.dumps(extractor.spec)) | {"name": old_place}
    with pytest.raises(InputError, match=r"set MIA_WEIGHTS_DIR to a folder that holds small\.safetensors"):
        load_extractor(spec)
    monkeypatch.setenv("MIA_WEIGHTS_DIR", str(weights.parent))
    assert (load_extractor(spec)([photo])[0].values == extractor([photo])[0].values).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tensors: tensors.pop("layer2.0.bn1.running_var"), r"missing: 'layer2.0.bn1.running_var'"),
        (lambda tensors: tensors.update({"layer1.0.se.weight": torch.ones(1)}), r"not expected: 'layer1.0.se"),
        (lambda tensors: tensors.update({"conv1.weight": torch.ones(64, 1, 7, 7)}), r"mismatch for conv1.weight"),
        (lambda tensors: tensors.update({"layer1.0.conv2.weight": torch.ones(3)}), "not the weights of"),
        (lambda tensors: tensors.pop("layer4.0.conv2.weight"), "not the weights of a ResNet"),
    ],
)
def test_weights_that_do_not_all_fit_are_refused(tmp_path, spoil, message):
    tensors = small_resnet().state_dict()
    spoil(tensors)
    save_file(tensors, tmp_path / "net.safetensors")
    with pytest.raises(InputError, match=rf"net.safetensors: .*{message}"):
        open_extractor(tmp_path / "net.safetensors")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 8}, "size must be a whole number from 32 to 2048, not 8"),
        ({"size": "224"}, "size must be a whole number"),
        ({"sise": 224}, "Did you mean 'size'"),
        ({"device": "gpu"}, "device=gpu: "),
        ({"device": "cpu:x"}, "device=cpu:x: "),
    ],
)
def test_bad_options(weights, arguments, message):
    with pytest.raises(InputError, match=message):
        open_extractor(weights, **arguments)


def test_a_backbone_is_not_a_detector(weights):
    with pytest.raises(InputError, match="give it as --backbone"):
        open_extractor(detector=weights)


def test_the_default_gives_timms_features_and_keeps_the_spec_that_saved_runs_hold(downloads):
    timm = pytest.importorskip("timm")
    extractor, photo = open_extractor(device="cpu"), noise_photo(224, 224)
    assert extractor.spec == {
        "kind": "resnet",
        "name": "timm/resnet50.a1_in1k",
        "options": {"size": 224},
        "dim": 2048,
        "weights": "sha256:ba668eca8e2bce008722640a8d29743c9c0617f00e160c874574bda18b0361a8",
        "preprocessing": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "resample": "bicubic"},
        "revision": extractor.spec["revision"],
    }
    assert re.fullmatch("[0-9a-f]{40}", extractor.spec["revision"])
    with torch.no_grad():
        expected = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().forward_features(normalised(photo))
    assert_near(extractor([photo])[0].values, expected[0].flatten(1).T)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_is_chosen_and_agrees_with_the_processor(weights):
    on_gpu, on_cpu = open_extractor(weights), open_extractor(weights, device="cpu")
    photos = [noise_photo(224, 224)]
    assert on_gpu.device.type == "cuda"
    assert on_gpu.spec == on_cpu.spec
    assert_near(on_gpu(photos)[0].values, on_cpu(photos)[0].values, within=0.03)
