"""Choosing a device, and keeping to it. Two GPUs are pretended, or the meta device stands in for another one."""

import dataclasses
import os
import shutil

import pytest
import torch

import mia
from mia.data.dataset import PreparedData
from mia.extractors.network import choose_device
from mia.training import Hardware, Training, fit
from tests.fixtures.runs import tiny
from tests.training.pretend import another_device
from tests.training.toy import PROPORTIONAL, Points, Regression


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)


def test_a_gpu_is_chosen_by_its_number(two_gpus):
    assert Hardware.choose() == Hardware(torch.device("cuda"), "bf16")
    assert Hardware.choose("cuda:1").device == torch.device("cuda", 1)


@pytest.mark.parametrize(("rank", "own"), [("0", "cuda:0"), ("1", "cuda:1"), ("3", "cuda:1")])
def test_under_a_launcher_cuda_is_the_processs_own_gpu_from_the_start(two_gpus, monkeypatch, rank, own):
    current = []
    monkeypatch.setenv("LOCAL_RANK", rank)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    assert Hardware.choose().device == Hardware.choose("cuda").device == choose_device(None) == torch.device(own)
    assert set(current) == {own}
    assert [str(Hardware.choose(name).device) for name in ("cuda:0", "cpu")] == ["cuda:0", "cpu"]


@pytest.mark.parametrize("device", ["cuda:2", "cuda:x", "cuda:", "gpu"])
def test_a_device_that_is_not_there_is_refused(two_gpus, device):
    with pytest.raises(mia.InputError, match=f"device={device}: torch finds no such device"):
        Hardware.choose(device)


def test_concepts_and_sgaes_predictor_are_learnt_on_the_processs_own_device(scenes, tmp_path, monkeypatch, spacy_model):
    # Under a launcher, a device has a number. Here it is "cpu:0", which a recipe refuses as it does "cuda:1".
    own, devices = torch.device("cpu", 0), {}

    def noting(task, settings, examples, *, hardware, name, **others):
        devices[name] = hardware.device

    monkeypatch.setattr(Hardware, "with_other_processes", lambda hardware: dataclasses.replace(hardware, device=own))
    for module in ("mia.concepts.scorers", "mia.models.captioning.sgae.predictor"):
        monkeypatch.setattr(f"{module}.fit", noting)
    monkeypatch.setattr("mia.models.captioning.sgae.predictor.shutil.rmtree", lambda *_, **__: None)
    data = PreparedData(shutil.copytree(scenes.folder, tmp_path / "data", ignore=shutil.ignore_patterns("derived")))
    mia.train("sgae", data, tmp_path / "run", **tiny("sgae", epochs=1, concepts="noisy-or"))
    assert devices == dict.fromkeys(["concepts", "graph labels", "graph relations"], own)


def test_every_member_of_an_ensemble_moves_to_the_processs_own_device(trained, monkeypatch):
    own = Hardware(torch.device("meta"), "fp32")
    model = mia.load(trained("aoanet"), trained("transformer"))
    monkeypatch.setattr(Hardware, "with_other_processes", lambda hardware: own)
    model.join_other_processes()
    for member in (model, *model.others):
        assert all(tensor.is_meta for tensor in (*member.text_model.parameters(), *member.text_model.buffers()))
        assert member.hardware == own


@pytest.mark.parametrize("deterministic", [True, False])
def test_deterministic_holds_while_training_and_no_longer(monkeypatch, deterministic):
    class Noting(Regression):
        def loss(self, batch, epoch):
            seen.add((torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark))
            return super().loss(batch, epoch)

    seen = set()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    fit(Noting(), Training(**PROPORTIONAL, deterministic=deterministic), Points(11))
    assert seen == {(2, False) if deterministic else (0, True)}
    assert os.environ.get("CUBLAS_WORKSPACE_CONFIG") == (":4096:8" if deterministic else None)
    assert (torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark) == (0, True)


def test_the_pretended_device_keeps_values_and_refuses_what_a_gpu_refuses():
    with another_device() as device:
        there = torch.tensor([1.0, 2.0], device=device)
        assert (there * torch.ones(2).to(device) + 1).cpu().tolist() == [2, 3]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError), match="numpy"):
            there.numpy()


@pytest.mark.filterwarnings("ignore:.*meta parameter")
@pytest.mark.parametrize(
    ("recipe", "keys"),
    [
        ("ciic", {"objective": "scst", "baseline": "greedy", "max_length": 3, "consensus": 4}),
        ("vqa-ban", {}),
    ],
)
def test_a_run_trains_and_predicts_on_another_device(trained, scenes, tmp_path, monkeypatch, recipe, keys):
    start = trained(recipe)
    with monkeypatch.context() as patched, another_device() as device:
        patched.setattr(Hardware, "choose", lambda *_: Hardware(device, "fp32"))
        mia.train(recipe, scenes, tmp_path, init=start, epochs=1, batch_size=48, **keys)
        model = mia.load(tmp_path)
        assert all(weight.device == device for weight in model.network.parameters())
        there = model.predict_all()
    assert there == mia.load(tmp_path, device="cpu", precision="fp32").predict_all()
