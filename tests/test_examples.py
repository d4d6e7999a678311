"""The scripts in tasks/, and the code of the plug-in guide."""

import re
import runpy
import sys

import pytest
from PIL import Image

import mia
from mia import Adapter
from tests.fixtures.runs import ROOT, as_words, python, tiny


@pytest.fixture
def run_script(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "tasks" / name))["main"]()
        return capsys.readouterr().out

    return run


def test_mia_in_torchs_transformer(run_script):
    assert run_script("plug_into_transformer.py") == "a red kite\na blue boat\n"


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_tutorial_opens_by_training_smolvlm(downloads, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    for name, colour in (("a.jpg", "grey"), ("b.jpg", "blue")):
        Image.new("RGB", (32, 32), colour).save(name)
    exec(blocks_of("tutorials/plug-in.md")[0].replace("epochs=3", "epochs=1"), {})
    assert Adapter.from_pretrained("my-smolvlm").up["visual"].weight.any()
    assert (tmp_path / "checkpoints/checkpoint-1/model.safetensors").stat().st_size < 10e6


def test_the_guide_opens_by_plugging_into_a_host(host_folder, scenes, photo, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    host = transformers.AutoModelForImageTextToText.from_pretrained(host_folder)
    processor = transformers.AutoProcessor.from_pretrained(host_folder)
    texts, photos = ["<image>a"], [Image.open(photo)]
    labels = processor(text=texts, images=photos, return_tensors="pt").input_ids
    names = {"mia": mia, "host": host, "processor": processor, "texts": texts, "photos": photos, "labels": labels}
    code = blocks_of("plug-in.md")[0].replace('"coco-captions"', repr(str(scenes.folder)))
    exec(code.replace("num_beams=3", "num_beams=3, max_new_tokens=2"), names)
    assert names["model"].adapter.up["visual"].weight.grad.any()
    assert (tmp_path / "my-adapter/plug.json").exists()


def test_captioning(run_script, scene_files, tmp_path):
    files = (scene_files / name for name in ("images", "captions.json"))
    printed = run_script(
        "captioning.py",
        *files,
        "--out",
        tmp_path,
        "--backbone",
        "pixels",
        *as_words(tiny("visual-attention", epochs=1)),
    )
    assert "CIDEr" in printed
    assert printed.count(".jpg\t") == 3


def test_vqa(run_script, scene_files, tmp_path):
    files = (scene_files / name for name in ("images", "questions.json", "answers.json"))
    printed = run_script(
        "vqa.py", *files, "--out", tmp_path, "--backbone", "pixels", *as_words(tiny("vqa-up-down", epochs=1))
    )
    assert "VQA accuracy (current rules)" in printed


def test_the_plug_in_guides_code_runs_and_its_parts_train_from_their_own_package(scenes, photo, tmp_path):
    blocks = blocks_of("plug-in.md")[1:]
    (tmp_path / "my_parts.py").write_text("\n".join(block for block in blocks if "register(" in block))
    (tmp_path / "my_parts-1.dist-info").mkdir()
    (tmp_path / "my_parts-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: my-parts\nVersion: 1\n")
    (tmp_path / "my_parts-1.dist-info/entry_points.txt").write_text("[mia.plugins]\nmine = my_parts\n")
    for block in blocks:
        if "register(" not in block and "allennlp" not in block:
            exec(block, {})
    run, keys = str(tmp_path / "run"), ["size=small", "width=16", "refiner=gated", "epochs=1", "cell_dropout=0.2"]
    commands = [["train", "gru", "--data", str(scenes.folder), "--out", run, *keys], ["caption", run, str(photo)]]
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import mia.cli; exit(max(map(mia.cli.main, {commands})))"
    assert python("-c", code).splitlines()[-1].startswith(f"{photo.name}\t")


def test_retrieval_scores_the_raw_and_the_refined_vectors(captioner, scene_files):
    printed = python("tasks/retrieval.py", captioner, scene_files / "images", scene_files / "instances.json")
    scores = dict(line.split(": ") for line in printed.splitlines())
    assert list(scores) == ["raw, 174 wide", "refined, 32 wide"]
    # Two scenes of one to three of five shapes overlap by about 28% by chance.
    assert all(30 < float(score) <= 100 for score in scores.values())
