"""A run of each family, and all else that release 0.8.0 stored, gives what it gave then."""

import json
import os

import pytest
import torch

import mia
from tests.released.outputs import assert_same, on_photos, on_stored_features
from tests.released.test_folders import contents, last_photos

RUNS = [
    *("visual-attention", "concept-attention", "visual-condition", "concept-condition", "regional-attention"),
    *("up-down-iod", "aoanet", "transformer", "ciic", "sgae", "language-model", "word-scores", "ban"),
    *("adapted", "characters"),
    "spliced",  # it names splices, and is expected to write what it wrote then without them
]


@pytest.fixture
def unpacked(released):
    return lambda *names: released("data", "weights", *names, archive="families")


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_the_same_words_and_its_command_changes_nothing(unpacked, name):
    folder, expected = unpacked(f"runs/{name}", *["runs/transformer"] * (name == "adapted"))
    run, then = folder / "runs" / name, expected["finished"][name]
    before = contents(run)
    assert_same(on_stored_features(run), then["stored"])
    if "looked" in then["photos"]:
        assert_same(on_photos(run, last_photos(folder), "vqa" in then["recipe"]), then["photos"])
    else:
        assert mia.load(run, precision="fp32").caption(last_photos(folder)) == then["photos"]["said"]
    result = mia.train(then["recipe"], folder / "data", run, **then["keys"])
    assert (result, contents(run)) == (json.loads((run / "result.json").read_bytes()), before)


def test_a_run_without_digests_is_not_taken_for_one_on_a_newer_text_or_other_concepts(unpacked):
    folder, expected = unpacked("runs/spliced", "runs/aoanet")
    os.utime(folder / "files/text.txt", (2**32, 2**32))
    mia.concepts.attach_concepts(mia.data.dataset.PreparedData(folder / "data"), "ridge")
    for name, changed in ("spliced", r"text=.*text\.txt has"), ("aoanet", "the concepts of .* have"):
        then = expected["finished"][name]
        with pytest.raises(mia.InputError, match=f"{changed} changed since this run began"):
            mia.train(then["recipe"], folder / "data", folder / "runs" / name, **then["keys"])


def test_an_export_an_encoder_and_an_adapter(unpacked):
    folder, expected = unpacked("exported", "encoder", "adapter")
    photos = last_photos(folder)
    assert_same(on_photos(folder / "exported", photos, False), expected["finished"]["concept-attention"]["photos"])
    assert [words[:10] for words in mia.PhotoEncoder.load(folder / "encoder")(photos).words] == expected["encoder"]
    adapter = mia.Adapter.from_pretrained(folder / "adapter").eval()
    tokens, concepts = torch.arange(8.0).view(1, 2, 4).sin(), torch.arange(6.0).view(1, 2, 3).cos()
    assert_same(adapter(tokens, concepts).tolist(), expected["adapter"])


def test_exporting_an_old_run_again_drops_its_photos_names(unpacked):
    folder, expected = unpacked("exported")
    assert b"scene_000001" in (folder / "exported/trained-on.json").read_bytes()
    again = mia.export(folder / "exported", folder / "again")
    assert not any(b"scene_0" in content for content in contents(again).values())
    assert_same(on_photos(again, last_photos(folder), False), expected["finished"]["concept-attention"]["photos"])


def test_an_experiments_command_finds_its_records_and_trains_nothing(unpacked, cli):
    folder, expected = unpacked("experiment")
    before = contents(folder / "experiment/records")
    assert "refiner=adapter" in cli("experiment", *expected["experiment"])
    assert len(before) == 3
    assert contents(folder / "experiment/records") == before
    assert not (folder / "experiment/runs").exists()
