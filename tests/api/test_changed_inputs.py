"""A run, a stage or a record is reused only if all that made it has the same content."""

import json
import shutil

import pytest

import mia
from mia.concepts import attach_concepts, choose_concepts, concepts_for
from mia.data.dataset import PreparedData
from mia.registry import concept_sources
from tests.api.test_standing_alone import interrupted
from tests.fixtures.runs import as_words, tiny

KEYS = tiny("up-down", epochs=1, max_length=4)
TAUGHT = tiny("transformer", refiner="none", epochs=1, lr=0, text_epochs=30, text_lr=0.02, text_min_count=2)


@pytest.fixture
def data(scenes, tmp_path):
    """A copy, whose concepts a test may change."""
    return PreparedData(shutil.copytree(scenes.folder, tmp_path / "data", ignore=shutil.ignore_patterns("text-*")))


def lists_of(data, score):
    return json.dumps({photo.id: {"star": score, "red": 0.5} for photo in data.photos})


@pytest.mark.parametrize(
    ("key", "name", "content"),
    [
        ("text", "t.txt", lambda data, number: f"A zebu of kind {'ab'[number]}.\n"),
        ("word_vectors", "v.txt", lambda data, number: f"red 1 {number}\nstar 0 1\n"),
        ("concepts", "c.json", lambda data, number: lists_of(data, 0.1 + number / 10)),  # only a score differs
    ],
)
def test_a_file_counts_by_its_content_and_not_by_its_path(data, tmp_path, key, name, content):
    path, run = tmp_path / name, tmp_path / "run"
    path.write_text(content(data, 0))
    result = mia.train("up-down", data, run, **KEYS, **{key: path})
    moved = shutil.copy(path, tmp_path / f"moved-{name}")
    path.write_text(content(data, 1))
    with pytest.raises(mia.InputError, match=rf"{key}=.*{name} has changed since this run began; use a new folder"):
        mia.train("up-down", data, run, **KEYS, **{key: path})
    assert mia.train("up-down", data, run, **KEYS, **{key: moved}) == result
    path.unlink()
    assert mia.train("up-down", data, run, **KEYS, **{key: path}) == result  # a run stands alone


def test_a_stopped_run_does_not_go_on_with_another_text(data, tmp_path, monkeypatch):
    (text := tmp_path / "t.txt").write_text("A zebu.\n")
    keys = KEYS | {"text": text, "epochs": 2}
    interrupted(monkeypatch, lambda: mia.train("up-down", data, tmp_path / "run", **keys))
    text.write_text("An emu.\n")
    with pytest.raises(mia.InputError, match="has changed"):
        mia.train("up-down", data, tmp_path / "run", **keys)


def test_a_parent_that_was_trained_again_is_another_parent(data, tmp_path):
    parent, child = tmp_path / "parent", tmp_path / "child"
    mia.train("up-down", data, parent, **KEYS)
    mia.train("up-down", data, child, init=parent, epochs=1)
    shutil.rmtree(parent)
    mia.train("up-down", data, tmp_path / "other", **KEYS, seed=1)
    with pytest.raises(mia.InputError, match="another recipe \\(init="):
        mia.train("up-down", data, child, init=tmp_path / "other", epochs=1)
    (tmp_path / "other").rename(parent)
    with pytest.raises(mia.InputError, match=r"init=.*parent has changed"):
        mia.train("up-down", data, child, init=parent, epochs=1)


def test_other_concepts_on_the_data_set_matter_to_the_runs_that_read_them(data, tmp_path):
    for refiner in "mia", "none":
        mia.train("up-down", data, tmp_path / refiner, **KEYS, refiner=refiner)
    attach_concepts(data, "ridge")
    with pytest.raises(mia.InputError, match=r"the concepts of .* have changed"):
        mia.train("up-down", data, tmp_path / "mia", **KEYS, refiner="mia")
    assert mia.train("up-down", data, tmp_path / "none", **KEYS, refiner="none")["steps"] == 2
    attach_concepts(data, "noisy-or")
    assert mia.train("up-down", data, tmp_path / "mia", **KEYS, refiner="mia")["steps"] == 2


def test_a_text_that_is_edited_in_one_process_is_read_again(data, photo, tmp_path):
    for animal in "zebu", "emus":
        (text := tmp_path / "t.txt").write_text(f"A red {animal}.\n" * 64)
        mia.train("transformer", data, tmp_path / animal, **TAUGHT, text=text)
        assert mia.load(tmp_path / animal).caption([photo]) == [f"a red {animal}"]


def test_a_child_learns_its_parents_text_again_only_if_it_has_changed(data, tmp_path):
    (text := tmp_path / "t.txt").write_text("A red star.\n")
    mia.train("up-down", data, tmp_path / "parent", **KEYS, text=text)
    same = mia.train("up-down", data, tmp_path / "same", init=tmp_path / "parent", epochs=1, text=text)
    text.write_text("A blue star.\n")
    other = mia.train("up-down", data, tmp_path / "other", init=tmp_path / "parent", epochs=1, text=text)
    assert ([stage["name"] for stage in same["stages"]], other["stages"][0]["name"]) == ([], "text")


@pytest.mark.parametrize("changed", ["text", "concepts"])
def test_a_row_of_an_experiment_never_mixes_inputs(cli, data, tmp_path, changed):
    (text := tmp_path / "t.txt").write_text("A red star.\n")
    out = tmp_path / "out"

    def runs(seeds):
        words = ["up-down", "--data", data.folder, "--out", out, "--no-report", "--metrics", "cider", "--seeds", seeds]
        cli("experiment", *words, *as_words(KEYS), f"text={text}")
        [summary] = (out / "tables").glob("*.json")
        return set(json.loads(summary.read_text())["rows"][0]["runs"])

    first = runs(1)
    assert runs(1) == first
    text.write_text("A blue star.\n") if changed == "text" else attach_concepts(data, "ridge")
    assert len(second := runs(2)) == 2 and first.isdisjoint(second)


def test_a_sources_concepts_follow_the_file_that_its_key_names(data, tmp_path, monkeypatch):
    monkeypatch.setattr(concept_sources, "_entries", dict(concept_sources._entries))

    @concept_sources.register("told")
    class Told:
        def __init__(self, path=""):
            self.word = (tmp_path / path).read_text()

        def find(self, photos):
            return [{self.word: 1.0} for _ in photos.images]

    for word in "cat", "dog":
        (path := tmp_path / "word.txt").write_text(word)
        assert concepts_for(data, source="told", options={"path": str(path)}).of(0) == [word]


def test_a_prefix_says_what_kind_of_thing_a_name_is(data, captioner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ridge").write_text(lists_of(data, 0.75))
    assert concepts_for(data, source="file:ridge").scored(0) == {"star": 0.75, "red": 0.5}
    assert concepts_for(data, source="ridge").source.kind == "ridge"
    for kind, folder in ("run", captioner), ("data", data.folder):
        assert choose_concepts(f"{kind}:{folder}").digest == choose_concepts(str(folder)).digest != ""
    with pytest.raises(mia.InputError, match="not a run"):
        choose_concepts("run:ridge")


def test_a_users_own_concepts_json_in_a_data_set_is_not_replaced(data):
    (data.folder / "concepts.json").write_text(own := lists_of(data, 1))
    with pytest.raises(mia.InputError, match=r"concepts\.json"):
        attach_concepts(data, "ridge")
    assert (data.folder / "concepts.json").read_text() == own
