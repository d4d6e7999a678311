"""Runs and data sets that the release wrote give what they gave then, and go on where they stopped."""

import json

import numpy as np
import pytest

import mia
from mia.concepts import concepts_for
from mia.data.dataset import PreparedData
from tests.released.outputs import assert_same, logged_losses, on_photos, on_stored_features

#: Each finished run, and the other parts of the archive that it reads.
FINISHED = {
    "captioner": ["data"],
    "ensemble": ["data"],  # ensemble=2, decoded by consensus
    "scst": ["data", "runs/before-scst"],
    "scst-with-its-first-stage": ["data"],
    "child": ["data", "runs/captioner"],
    "concepts-from-a-file": ["data"],
    "siglip-concepts": ["data-siglip-concepts"],
    "ciic": ["data"],
    "sgae": ["data"],
    "finetuned": ["data-resnet", "weights"],
    "answerer": ["data"],
    "ban": ["data"],
}


def last_photos(folder):
    return sorted((folder / "files/images").iterdir())[-3:]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_on_its_stored_features(released, name):
    folder, expected = released(f"runs/{name}", *FINISHED[name])
    assert_same(on_stored_features(folder / "runs" / name), expected["finished"][name]["stored"])


@pytest.mark.parametrize("name", [name for name in FINISHED if name != "concepts-from-a-file"])
def test_a_finished_run_on_raw_photos_with_no_data_set_or_parent(released, name):
    folder, expected = released(f"runs/{name}", *{"weights"}.intersection(FINISHED[name]))
    then = expected["finished"][name]
    assert_same(on_photos(folder / "runs" / name, last_photos(folder), "vqa" in then["recipe"]), then["photos"])


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_runs_command_changes_nothing_nor_does_one_that_gives_every_key(released, name):
    folder, expected = released(f"runs/{name}", *FINISHED[name])
    run, then = folder / "runs" / name, expected["finished"][name]
    before, result = contents(run), json.loads((run / "result.json").read_bytes())
    every_key = json.loads((run / "config.json").read_bytes())["recipe"]
    del every_key["model"]
    for keys in then["keys"], every_key:
        assert mia.train(then["recipe"], folder / then["data"], run, **keys) == result
    assert contents(run) == before


@pytest.mark.parametrize("name", ["captioner", "ensemble", "ciic", "answerer"])
def test_a_new_run_starts_from_a_finished_one(released, name):
    folder, expected = released(f"runs/{name}", "data")
    then = expected["finished"][name]
    keys = then["keys"] | {"init": folder / "runs" / name, "lr": 0, "epochs": 1}
    mia.train(then["recipe"], folder / "data", folder / "new", **keys)
    assert_same(on_stored_features(folder / "new"), then["stored"])


@pytest.mark.parametrize("name", ["captioner", "ensemble", "answerer"])
def test_a_stopped_run_goes_on_to_the_releases_result(released, name):
    """These began from other weights than their seed gives, so starting again would end elsewhere."""
    folder, expected = released(f"stopped/{name}", "data")
    run, then = folder / "stopped" / name, expected["stopped"][name]
    assert {"resume.safetensors", "result.json"} & {path.name for path in run.iterdir()} == {"resume.safetensors"}
    assert_same(mia.train(then["recipe"], folder / "data", run, **then["keys"]), then["result"])
    assert_same(logged_losses(run), then["losses"])
    assert_same(on_stored_features(run), then["stored"])
    assert_same(on_photos(run, last_photos(folder), name == "answerer"), then["photos"])


@pytest.mark.parametrize(("name", "run"), [("data", "captioner"), ("data-siglip-concepts", "siglip-concepts")])
def test_a_data_sets_concepts_are_read_and_not_made_again(released, name, run):
    folder, expected = released(name)
    before = contents(folder / name)
    data = PreparedData(folder / name)
    assert concepts_for(data).of(7)[:49] == expected["finished"][run]["photos"]["concepts"]
    assert concepts_for(data, folds=2).of(9) == concepts_for(data).of(9)  # folds change training photos only
    assert contents(folder / name) == before


def test_a_half_prepared_data_set_is_finished_and_a_whole_one_confirmed(released):
    folder, _ = released("data-siglip", "data-siglip-half")
    files = {"images": "files/images", "captions": "files/captions.json", "splits": "files/splits"}
    arguments = {key: folder / name for key, name in (files | {"backbone": "weights/siglip"}).items()}
    arguments |= {"extractor_options": {"size": 32}, "batch_size": 4, "device": "cpu"}
    before = contents(folder / "data-siglip")
    whole, half = (mia.prepare(**arguments, out=folder / name) for name in ("data-siglip", "data-siglip-half"))
    assert contents(folder / "data-siglip") == before
    assert half.fingerprint == whole.fingerprint == mia.prepare(**arguments, out=folder / "new").fingerprint
    values = [[regions.values for regions in data.features] for data in (half, whole)]
    np.testing.assert_allclose(*values, atol=5e-3)
