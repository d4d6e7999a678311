"""A command replaces only what it wrote."""

import json
import os
import shutil

import pytest

from mia.errors import InputError
from mia.outputs import Output


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MIA_CACHE", str(tmp_path_factory.mktemp("cache")))


def test_only_the_same_commands_untouched_file_is_replaced(tmp_path):
    path = tmp_path / "new" / "a.json"
    for text in ("one", "two"):
        Output(path, "evaluate").write_text(text)
    copy = shutil.copy(path, tmp_path / "copy.json")
    for refused in (lambda: Output(path, "explain"), lambda: Output(copy, "evaluate")):
        with pytest.raises(InputError, match="add --force"):
            refused()
    path.write_text("corrected by hand")
    with pytest.raises(InputError, match="add --force"):
        Output(path, "evaluate")
    Output(path, "evaluate", force=True).write_json([1])
    assert path.read_text() == "[1]\n" and [*path.parent.iterdir()] == [path]


def test_an_empty_file_is_replaced_but_not_one_that_came_during_the_work(tmp_path):
    (path := tmp_path / "a").touch()
    out = Output(path, "evaluate")
    path.write_text("mine")
    with pytest.raises(InputError, match="add --force"):
        out.write_text("lost")
    assert path.read_text() == "mine"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_force_replaces_an_input(tmp_path, link):
    Output(source := tmp_path / "source", "score").write_text("read")
    link(source, tmp_path / "link")
    for path in (source, tmp_path / "link", tmp_path / ".." / tmp_path.name / "source"):
        with pytest.raises(InputError, match="would overwrite"):
            Output(path, "score", inputs=[None, source], force=True)
    with pytest.raises(InputError, match="which this command reads"):
        Output(source, "explain", inputs=[tmp_path], force=True)


def test_no_force_replaces_or_adds_a_part_of_a_run_or_a_data_set(captioner, scenes, tmp_path):
    parts = [path for folder in (captioner, scenes.folder) for path in folder.rglob("*") if path.is_file()]
    (tmp_path / "link").symlink_to(captioner / "config.json")
    for path in [*parts, tmp_path / "link", captioner / "resume.safetensors", scenes.folder / "concepts.json"]:
        with pytest.raises(InputError, match="is a part of the"):
            Output(path, "evaluate", force=True)


def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    for path, cause in ((tmp_path, "is a folder"), (tmp_path / "file" / "a", "cannot be written"), (os.devnull, "no ")):
        with pytest.raises(InputError, match=cause):
            Output(path, "evaluate", force=True)


def test_evaluate_keeps_annotations_that_look_like_its_predictions(cli, captioner, tmp_path):
    run, mine = shutil.copytree(captioner, tmp_path / "run"), tmp_path / "captions.json"
    mine.write_text(text := json.dumps([{"image_id": 55, "caption": "mine"}]))
    assert "add --force" in cli("evaluate", run, "--predictions", mine, fails=True)
    assert mine.read_text() == text
    cli("evaluate", run, "--predictions", mine, "--force")
    assert len(json.loads(mine.read_text())) == 6
    for _ in range(2):
        cli("evaluate", run, "--predictions", run / "predictions.json")


def test_explain_keeps_other_pictures(cli, captioner, photo, tmp_path):
    other = shutil.copy(photo, tmp_path / "other.png")
    assert "add --force" in cli("explain", captioner, photo, "--out", other, fails=True)
    assert "add --force" in cli(
        "explain", captioner, photo, "--out", tmp_path / "a.png", "--weights", other, fails=True
    )
    assert "would overwrite" in cli("explain", captioner, other, "--out", other, "--force", fails=True)
    assert other.read_bytes() == photo.read_bytes() and [*tmp_path.iterdir()] == [other]
