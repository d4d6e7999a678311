import urllib.error

import huggingface_hub
import pytest
import torch
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import save

from mia.errors import InputError
from mia.extractors import open_extractor
from mia.extractors.weights import find_again, find_weights


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the hub: file name -> its path, or the error that asking for it raises."""
    files = {}

    def download(repository, file_name, revision):
        found = files.get(file_name, EntryNotFoundError("no such file"))
        if isinstance(found, Exception):
            raise found
        return found

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return files


@pytest.mark.parametrize("name", ["resnet152", "ResNet-152", "timm/resnet152.a1_in1k"])
def test_the_papers_resnet_is_one_short_name_away(name):
    assert find_weights(name).name == "timm/resnet152.a1_in1k"


def test_siglip_is_a_short_name():
    assert find_weights("siglip").name == "google/siglip-base-patch16-224"


def test_a_relative_path_is_recorded_whole_and_wins_over_a_hub_name(tmp_path, monkeypatch):
    (tmp_path / "models/mine").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert find_weights("models/mine").name == str(tmp_path / "models/mine")
    assert find_again("models/mine").path is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet51", "Did you mean 'resnet50'"),
        ("pixel", "Did you mean 'pixels'"),
        ("", "unknown extractor ''"),
        ("x" * 5000, "unknown extractor"),
        ("weights/net.pth", "weights/net.pth: no such file or folder"),
        ("./no/such/folder", "no such file or folder"),
    ],
    ids=["depth", "registered", "empty", "long", "file", "folder"],
)
def test_names_that_lead_nowhere(name, message):
    with pytest.raises(InputError, match=message):
        open_extractor(name)


def test_a_file_that_holds_code_is_not_run(tmp_path):
    torch.save({"conv1.weight": MakesFile(tmp_path / "ran")}, tmp_path / "net.pth")
    with pytest.raises(InputError, match=r"net\.pth: .*never loaded"):
        open_extractor(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", save({"a": torch.ones(99)})[:200]], ids=len)
def test_damaged_files(tmp_path, content):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.safetensors: not a whole"):
        open_extractor(tmp_path)


def test_a_folder_must_hold_one_state_dict(tmp_path):
    with pytest.raises(InputError, match="no weights found"):
        open_extractor(tmp_path)
    torch.save([1, 2], tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"a\.pth: holds no state dict"):
        open_extractor(tmp_path)
    torch.save([1, 2], tmp_path / "b.pth")
    with pytest.raises(InputError, match="holds 2 files of weights"):
        open_extractor(tmp_path)


@pytest.mark.parametrize("config", ['{"model_type": "bert"}', '{"architecture": "resnetblur50"}'])
def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, tmp_path, config):
    hub["config.json"] = tmp_path / "config.json"
    hub["config.json"].write_text(config)
    with pytest.raises(InputError, match="someone/model: mia has no extractor for the architecture"):
        open_extractor("someone/model")


def test_a_hub_model_may_have_older_weights_and_no_settings(hub, tmp_path):
    hub["pytorch_model.bin"] = tmp_path / "pytorch_model.bin"
    torch.save({"a": torch.ones(2)}, hub["pytorch_model.bin"])
    weights = find_weights("someone/model")
    assert weights.settings() == {}
    assert weights.tensors["a"].tolist() == [1, 1]


@pytest.mark.parametrize("error", [LocalEntryNotFoundError("no network"), OSError("no network")])
def test_a_hub_that_cannot_be_reached(hub, error):
    hub["config.json"] = error
    with pytest.raises(InputError, match=r"someone/model: .*cannot be downloaded from the hub \(no network\)"):
        open_extractor("someone/model")


def test_torchvisions_own_weights_are_fetched_once_with_their_hash(tmp_path, monkeypatch):
    asked = []

    def download(url, path, hash_prefix):
        asked.append((url.rpartition("/")[2], hash_prefix))
        if len(asked) == 1:
            raise urllib.error.URLError("no network")
        torch.save({"a": torch.ones(2)}, path)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    with pytest.raises(InputError, match=r"cannot download .*no network.*give the file"):
        open_extractor(detector="fasterrcnn_resnet50_fpn")
    for find in (find_weights, find_again):
        assert find("fasterrcnn_resnet50_fpn").tensors["a"].tolist() == [1, 1]
    assert asked == [("fasterrcnn_resnet50_fpn_coco-258fb6c6.pth", "258fb6c6")] * 2
