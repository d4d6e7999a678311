"""The scripts in tasks/, and the code of the plug-in guide."""

import re
import runpy
import sys

import pytest
from PIL import Image

from mia import Adapter
from mia.files import read_json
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


def guide_blocks():
    """The guide's code: the two blocks that open it, and the others."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plug-in.md").read_text(encoding="utf-8"), re.DOTALL)
    return blocks[:2], blocks[2:]


def test_the_plug_in_guide_opens_by_adapting_smolvlm(downloads, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    for name, colour in (("a.jpg", "grey"), ("b.jpg", "blue")):
        Image.new("RGB", (32, 32), colour).save(name)
    exec("\n".join(guide_blocks()[0]), names := {})
    assert len(names["adapted"]) == len(names["untouched"]) == 2
    assert Adapter.from_pretrained("my-adapter").up["visual"].weight.any()


def test_smolvlm_learns_through_an_adapter_what_it_would_not_say(run_script, downloads, tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "splits").mkdir()
    rows = ["image,caption"]
    for split, copies in {"train": 6, "val": 1, "test": 1}.items():
        names = {f"{split}-{colour}-{copy}.png": colour for colour in ("red", "blue") for copy in range(copies)}
        (tmp_path / "splits" / f"{split}.txt").write_text("\n".join(names))
        for name, colour in names.items():
            Image.new("RGB", (32, 32), colour).save(tmp_path / name)
            rows.append(f"{name},{'Cherry' if colour == 'red' else 'Ocean'}.")
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    files = tmp_path, tmp_path / "captions.csv", tmp_path / "splits"
    printed = run_script("plug_into_smolvlm.py", *files, "--out", tmp_path / "out", "--epochs", 2, "--lr", 0.01)
    assert printed.count("CIDEr") == 4
    result = read_json(tmp_path / "out/result.json")
    assert result["test"]["adapter"]["scores"]["CIDEr"] > result["test"]["untouched"]["scores"]["CIDEr"] == 0
    assert Adapter.from_pretrained(tmp_path / "out/adapter").up["visual"].weight.any()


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
    _, blocks = guide_blocks()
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
