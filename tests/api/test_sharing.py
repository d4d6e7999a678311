"""Exported runs, and runs that are named by a hub id."""

import json
import shlex
import shutil

import pytest
import torch
from huggingface_hub import ModelCard, constants
from safetensors.torch import save_file

import mia
from benchmarks.tiny_models import small_siglip
from mia.api.recipes import resolve_recipe
from mia.config import parse_overrides
from mia.hub import is_hub_id
from mia.runs.run import Run, load_tensors
from tests.extractors.builders import small_resnet
from tests.fixtures.adapters import trained_adapter
from tests.fixtures.runs import python, tiny


@pytest.fixture(scope="module")
def exported(captioner, tmp_path_factory):
    return mia.export(captioner, tmp_path_factory.mktemp("exported") / "run")


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_has_no_paths(folder, tmp_path):
    assert not [name for name, raw in files_of(folder).items() if str(tmp_path.parent).encode() in raw]


def test_an_export_predicts_as_its_run_and_holds_nothing_else(captioner, scenes, photo, tmp_path, cli):
    (tmp_path / "text.txt").write_text("a red star\na blue star\n")
    run, out = tmp_path / "run", tmp_path / "out"
    mia.train("visual-attention", scenes, run, init=captioner, text=tmp_path / "text.txt", epochs=1)
    (run / "predictions.json").write_text("[]")
    (run / "resume.safetensors").write_bytes(b"left by a crash")
    (out / ".git").mkdir(parents=True)
    cli("export", run, "--out", out)
    assert_has_no_paths(out, tmp_path)
    left_out = {".lock", "log.jsonl", "predictions.json", "resume.safetensors"}
    assert {*files_of(out)} == {name for name in files_of(run) if "curves/" not in name} - left_out | {"README.md"}
    assert mia.load(out).predict_all(scenes, consensus=4) == mia.load(run).predict_all(consensus=4)
    assert cli("caption", out, photo) == cli("caption", run, photo)
    assert cli("evaluate", out, fails=True).endswith("name one with --data DATA")
    assert "holds other files" in cli("export", run, "--out", out, fails=True)


def test_an_unfinished_run_is_not_exported(captioner, tmp_path):
    (shutil.copytree(captioner, tmp_path / "run") / "result.json").unlink()
    with pytest.raises(mia.InputError, match="has not finished"):
        mia.export(tmp_path / "run", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("run", "tag"), [("captioner", "image-to-text"), ("answerer", "visual-question-answering")])
def test_the_cards_command_gives_the_runs_recipe(request, tmp_path, run, tag):
    run = request.getfixturevalue(run)
    card = ModelCard.load(mia.export(run, tmp_path / "out") / "README.md")
    assert card.data.pipeline_tag == tag
    words = shlex.split(next(line for line in card.text.splitlines() if line.startswith("mia train")))
    assert resolve_recipe(words[2], parse_overrides([*words[7:], "precision=fp32"]))[1].keys() == Run.open(run).recipe
    scores = json.loads((run / "result.json").read_text())["validation"]
    assert f"| {100 * scores['CIDEr'] if 'CIDEr' in scores else scores['overall']:.1f} |" in card.text


def test_half_precision_halves_the_weights_and_they_load_whole(captioner, photo, tmp_path):
    out = mia.export(captioner, tmp_path / "out", half=True)
    for name in "model.safetensors", "concepts/head.safetensors":
        whole, halved = (load_tensors(folder / name)[0] for folder in (captioner, out))
        torch.testing.assert_close(halved, {key: tensor.half() for key, tensor in whole.items()}, rtol=0, atol=0)
    model = mia.load(out, precision="fp32")
    assert {weight.dtype for weight in model.network.parameters()} == {torch.float32}
    assert model.caption([photo]) == mia.load(captioner, precision="fp32").caption([photo])


def test_a_hub_id_serves_wherever_a_run_is_named(hub, exported, scenes, scene_files, photo, tmp_path, cli):
    hub.upload("owner/scenes", exported)
    for command, *rest in ["caption", photo], ["concepts", photo], ["evaluate", "--data", scenes.folder]:
        assert cli(command, "owner/scenes", *rest) == cli(command, exported, *rest)
    assert sorted(hub.fetched) == sorted(files_of(exported))
    compared = cli("compare", "owner/scenes", exported, "--data", scenes.folder, "--resamples", 100, "--json")
    assert json.loads(compared)["systems"]["first"] == "owner/scenes"
    data = mia.prepare(
        images=scene_files / "images", features=scenes.folder, concepts="owner/scenes", out=tmp_path / "data"
    )
    assert mia.PhotoEncoder.load(data.folder)([photo]).words == mia.PhotoEncoder.load("owner/scenes")([photo]).words
    for _ in range(2):
        assert mia.train("visual-attention", scenes, tmp_path / "run", init="owner/scenes", epochs=1)["steps"] == 2
    assert Run.open(tmp_path / "run").recipe["init"] == "owner/scenes"
    assert mia.train("visual-attention", scenes, tmp_path / "run", init=exported, epochs=1)["steps"] == 2  # the same
    halved = mia.export(exported, tmp_path / "halved", half=True)
    with pytest.raises(mia.InputError, match=r"another recipe \(init=owner/scenes, not"):
        mia.train("visual-attention", scenes, tmp_path / "run", init=halved, epochs=1)


def test_a_revision_is_a_tag_or_a_commit_and_the_cache_serves_with_no_network(
    hub, exported, answerer, tmp_path, monkeypatch
):
    commit = hub.upload("owner/model", exported, "v1")
    hub.upload("owner/model", mia.export(answerer, tmp_path / "out"))
    for offline in False, True:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        tasks = [mia.load(f"owner/model{revision}").run.task for revision in ("", "@v1", f"@{commit}")]
        assert tasks == ["vqa", "captioning", "captioning"]


def test_an_adapter_has_revisions_too(hub, tmp_path):
    trained_adapter().save_pretrained(tmp_path / "adapter")
    hub.upload("owner/adapter", tmp_path / "adapter", "v1")
    torch.testing.assert_close(
        mia.Adapter.from_pretrained("owner/adapter@v1").state_dict(), trained_adapter().state_dict()
    )


def test_what_is_no_run_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    (tmp_path / "other").mkdir()
    for name in "config.json", "model.safetensors":
        (tmp_path / "other" / name).write_text("{}")
    hub.upload("owner/other", tmp_path / "other")
    with pytest.raises(mia.InputError, match="owner/other: this model on the hub is not a run"):
        mia.load("owner/other")
    assert hub.fetched == ["config.json"]
    with pytest.raises(mia.InputError, match="owner/typo: not a folder here, and it cannot be downloaded"):
        mia.load("owner/typo")


def test_a_mistyped_folder_is_no_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/mia").mkdir(parents=True)
    local = ["runs/mia", "runs/typo", "./a/b", "../b", "/a/b", "a/b/c", "a", "out/results.json", tmp_path / "a/b"]
    assert not any(map(is_hub_id, local))
    assert all(map(is_hub_id, ["a/b", "a/b-1.5", "runs/typo@main", "a/b@refs/pr/1"]))


@pytest.mark.parametrize("kind", ["hub", "folder", "file"])
def test_an_offline_export_needs_no_network_no_cache_and_no_other_folder(
    hub, album, tmp_path, monkeypatch, caplog, kind
):
    backbone = weights = tmp_path / "weights"
    if kind == "file":
        weights.mkdir()
        save_file(small_resnet().state_dict(), backbone := weights / "resnet.safetensors")
    else:
        pytest.importorskip("transformers")
        small_siglip(weights)
    if kind == "hub":
        hub.upload(backbone := "owner/siglip", weights)
    album.add("a.png", "b.png")
    data = album.prepare(captions=album.captions(), hold_out=0, backbone=backbone, extractor_options={"size": 32})
    keys = tiny("transformer", epochs=1, concepts="ridge", concept_embedding="vectors", max_length=3)
    mia.train("transformer", data, tmp_path / "run", **keys)
    photos = [album.images / "a.png"]
    captions, seen = mia.load(tmp_path / "run").caption(photos), mia.PhotoEncoder.load(tmp_path / "run")(photos)
    mia.export(tmp_path / "run", tmp_path / "plain")
    assert ("--offline adds it" in caplog.text) == (kind != "hub")
    mia.export(tmp_path / "run", tmp_path / "whole", offline=True)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    shutil.rmtree(weights), shutil.rmtree(data.folder)
    with pytest.raises(mia.InputError, match=r"cannot be downloaded|MIA_WEIGHTS_DIR"):
        mia.load(tmp_path / "plain").caption(photos)
    moved = (tmp_path / "whole").rename(tmp_path / "moved")
    assert_has_no_paths(moved, tmp_path)
    assert mia.load(moved).caption(photos) == captions
    torch.testing.assert_close(mia.PhotoEncoder.load(moved)(photos).concepts, seen.concepts)


def test_an_export_and_a_saved_encoder_hold_nothing_that_depends_on_a_photos_name(album, tmp_path):
    """The same photos under two sets of names give the same files, but for the whole data set's fingerprint."""
    album.add("patient_A_1902-03-04.jpg", "patient_B_1911-12-13.jpg")
    found = []
    for turn in "first", "second":
        captions = {name: ["a red wall" if "_A_" in name else "a green door"] for name in album.names}
        data = album.prepare(captions=captions, hold_out=0, out=tmp_path / turn / "data")
        mia.train("up-down", data, run := tmp_path / turn / "run", **tiny("up-down", epochs=1, concepts="ridge"))
        mia.export(run, tmp_path / turn / "out/run")
        mia.PhotoEncoder.load(run).save(tmp_path / turn / "out/encoder")
        files = album.contents(tmp_path / turn / "out")
        assert not any(b"patient" in content for content in files.values())
        del files["run/result.json"]  # its times
        found.append({name: content.replace(data.fingerprint.encode(), b"") for name, content in files.items()})
        album.names = [(album.images / name).rename(album.images / f"other_{name}").name for name in album.names]
    assert found[0] == found[1]


KILLED = """
import os, pathlib, sys, mia
replace, calls = pathlib.Path.replace, []
def dying(path, target):
    calls.append(path.parent.name == ".export.partial" and target.parent.name == "out")
    if (sum(calls) if sys.argv[3] == "moving" else len(calls)) == 4:
        os._exit(0)
    return replace(path, target)
pathlib.Path.replace = dying
mia.export(*sys.argv[1:3])
"""


@pytest.mark.parametrize("when", ["writing", "moving"])
def test_an_export_that_was_killed_leaves_nothing_once_it_is_run_again(captioner, exported, tmp_path, when):
    (tmp_path / "out/.git").mkdir(parents=True)
    python("-c", KILLED, captioner, tmp_path / "out", when)
    assert (tmp_path / "out/.export.partial").exists()
    mia.export(captioner, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".git", *(path.name for path in exported.iterdir())}


def test_of_two_exports_to_one_folder_the_second_is_refused(captioner, answerer, tmp_path, monkeypatch):
    def meanwhile(*arguments):
        monkeypatch.undo()
        with pytest.raises(mia.InputError, match="another mia command is writing here"):
            mia.export(answerer, tmp_path / "out")
        return "A card"

    monkeypatch.setattr("mia.api.exporting.model_card", meanwhile)
    mia.export(captioner, tmp_path / "out")
    with pytest.raises(mia.InputError, match="holds other files"):
        mia.export(answerer, tmp_path / "out")
    assert Run.open(tmp_path / "out").task == "captioning"
