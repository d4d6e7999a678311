import urllib.error

import pytest
import torch
from safetensors.torch import save

from benchmarks.tiny_models import small_siglip
from mia.errors import InputError
from mia.extractors import open_extractor
from mia.extractors.weights import find_again, find_weights


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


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


def test_weights_in_several_files_are_refused_with_advice_that_works(tmp_path):
    model, _ = small_siglip(tmp_path / "whole")
    model.save_pretrained(tmp_path / "split", max_shard_size="10KB")
    with pytest.raises(InputError, match=r'split over several files.*max_shard_size="100GB"'):
        open_extractor(tmp_path / "split")
    model.from_pretrained(tmp_path / "split").save_pretrained(tmp_path / "joined", max_shard_size="100GB")
    assert open_extractor(tmp_path / "joined").digest == open_extractor(tmp_path / "whole").digest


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
