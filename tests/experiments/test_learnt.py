"""A table whose rows start from a run that has learnt some of its test photos."""

import json

import pytest

import mia
from tests.fixtures.runs import TINY, as_words

KEYS = TINY | {"epochs": 1, "refiner": "none"}


@pytest.fixture(scope="module")
def redrawn(scene_files, tmp_path_factory):
    """Scenes 1 to 48 are the usual training photos, so 7 of these 12 test photos are among them."""
    folder, test = tmp_path_factory.mktemp("redrawn"), [*range(1, 8), *range(56, 61)]
    (folder / "splits").mkdir()
    for split, ids in {"train": range(8, 49), "val": range(49, 56), "test": test}.items():
        (folder / f"splits/{split}.txt").write_text("".join(f"scene_{id_:06}.jpg\n" for id_ in ids))
    files = {"images": scene_files / "images", "captions": scene_files / "captions.json", "splits": folder / "splits"}
    return mia.prepare(**files, backbone="pixels", out=folder / "data")


def test_the_count_travels_with_the_score(redrawn, trained, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("mia.experiments.figures.FORMATS", ())
    parent = trained("visual-condition", refiner="none")
    scores = json.loads(cli("evaluate", parent, "--data", redrawn.folder, "--json"))
    assert (scores["images"], scores["left_out"]) == (5, {"learnt photos": 7})
    command = ["experiment", "visual-condition", "--data", redrawn.folder, "--out", tmp_path / "out", *as_words(KEYS)]
    assert "has learnt 7 of the test photos" in cli(*command, "--vary", f"init=,{parent}", fails=True)
    assert not (tmp_path / "out").exists()
    printed = cli(*command, "--metrics", "cider", "--vary", "lr=0.01,0.02", f"init={parent}")
    assert printed.count("(without 7 learnt photos)") == 2 and "on 5 test images" in printed and "gain [95%]" in printed
