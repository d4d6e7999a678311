"""Models by name, from a stand-in for the hub."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants, snapshot_download
from safetensors.torch import save_file

import mia
from mia.errors import InputError
from mia.extractors import load_extractor, open_extractor
from mia.text.languages import Pieces
from tests.extractors.builders import small_resnet
from tests.fixtures.hub import Handler

OPENERS = [open_extractor, mia.load, mia.Adapter.from_pretrained, Pieces.open]


def resnet_in(folder, seed=0, save=save_file, name="model.safetensors"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text('{"num_classes": 3}')
    save(small_resnet(seed).state_dict(), folder / name)
    return folder


@pytest.mark.parametrize("open_", OPENERS)
@pytest.mark.parametrize(
    ("status", "code", "refused", "advice"),
    [
        (401, "GatedRepo", "/resolve/", "gated. Accept its terms .* `hf auth login`"),
        (403, "GatedRepo", "/", "gated. Accept its terms"),
        (401, "", "/", "or it is private.* `hf auth login`"),
        (403, "", "/", "or it is private"),
    ],
)
def test_a_gated_or_private_model_says_to_log_in(hub, tmp_path, monkeypatch, open_, status, code, refused, advice):
    def refusing(self, send=Handler.send):
        return send(self, status, b"", {"X-Error-Code": code}) if refused in self.path else answer(self)

    (resnet_in(tmp_path / "model") / "adapter.json").write_text("{}")
    hub.upload("owner/model", tmp_path / "model")
    answer = Handler.do_GET
    for method in ("do_GET", "do_HEAD"):
        monkeypatch.setattr(Handler, method, refusing)
    with pytest.raises(InputError, match=f"^owner/model: .*{advice}"):
        open_("owner/model")


@pytest.mark.parametrize("keeps_listing", [True, False])
def test_a_whole_cache_with_only_a_bin_file_serves_with_no_network(hub, tmp_path, monkeypatch, keeps_listing):
    folder = resnet_in(tmp_path / "model", save=torch.save, name="pytorch_model.bin")
    commit = hub.upload("owner/model", folder)
    cached = Path(snapshot_download("owner/model"))
    if not keeps_listing:  # as transformers and the client's earlier releases leave it
        shutil.rmtree(cached.parents[1] / "trees", ignore_errors=True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    spec = open_extractor("owner/model").spec
    assert spec == open_extractor(folder).spec | {"name": "owner/model", "revision": commit}
    assert load_extractor(spec).spec == spec
    with pytest.raises(InputError, match=r"owner/other: .*check the network"):
        open_extractor("owner/other")


def test_one_file_of_weights_is_fetched_once_and_in_silence(hub, tmp_path, capfd, caplog):
    hub.upload("owner/model", resnet_in(resnet_in(tmp_path / "model"), save=torch.save, name="pytorch_model.bin"))
    assert open_extractor("owner/model").spec == open_extractor("owner/model").spec
    assert hub.fetched == ["config.json", "model.safetensors"]
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("config", [{"model_type": "bert"}, {"architecture": "resnetblur50"}])
def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, tmp_path, config):
    (resnet_in(tmp_path / "model") / "config.json").write_text(json.dumps(config))
    hub.upload("owner/model", tmp_path / "model")
    with pytest.raises(InputError, match="owner/model: mia has no extractor for the architecture"):
        open_extractor("owner/model")
    assert hub.fetched == ["config.json"]


def test_the_recorded_revision_is_fetched_or_else_equal_weights(hub, tmp_path):
    def on_a_new_machine():
        shutil.rmtree(constants.HF_HUB_CACHE)
        return load_extractor(spec).spec

    first = hub.upload("owner/model", resnet_in(tmp_path / "model"))
    spec = open_extractor("owner/model").spec
    assert spec["revision"] == first

    hub.upload("owner/model", resnet_in(tmp_path / "model", seed=1))
    assert on_a_new_machine() == spec
    del hub.commits["owner/model", first]
    with pytest.raises(InputError, match="another extractor than expected: weights"):
        on_a_new_machine()
    (resnet_in(tmp_path / "model") / "README.md").write_text("The first weights, in a third commit")
    hub.upload("owner/model", tmp_path / "model")
    assert on_a_new_machine() == spec


def test_a_tokenizer_is_fetched_by_its_revision(hub, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    hub.upload("owner/model", folder := resnet_in(tmp_path / "model"))
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "dog": 1}, "?")).save(str(folder / "tokenizer.json"))
    hub.upload("owner/model", folder, "v2")
    assert Pieces.open("owner/model@v2").ids("dog") == [1]
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        Pieces.open("owner/model")
