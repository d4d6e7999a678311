"""`init=` on other data. There the scenes' circles are called hoops, and their red is crimson."""

import logging
import re
from dataclasses import replace

import pytest
import torch

import mia
from mia.api.recipes import keys_for_small_set, resolve_recipe
from mia.concepts.photos import StoredPhotos
from mia.models.transfer import grown_weights
from mia.runs.run import Run

STILL = {"lr": 0, "epochs": 1, "precision": "fp32"}


@pytest.fixture(scope="module")
def renamed(scenes, scene_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("renamed")
    files = {name: folder / f"{name}.json" for name in ("captions", "questions", "answers")}
    for path in files.values():
        text = (scene_files / path.name).read_text()
        path.write_text(re.sub(r"\bred\b", "crimson", text).replace("circle", "hoop"))
    return mia.prepare(
        images=scene_files / "images", splits=scene_files / "splits", backbone="pixels", out=folder / "data", **files
    )


@pytest.fixture(autouse=True)
def brief_heads(monkeypatch, caplog):
    monkeypatch.setattr("mia.concepts.scorers.FEWEST_STEPS", 40)
    caplog.set_level(logging.INFO, "mia")


def added(parent, child, name):
    before, after = (Run.open(run).vocabularies[name] for run in (parent, child))
    assert after[: len(before)] == before
    return set(after[len(before) :])


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [("up-down", {}), ("transformer", {"ensemble": 2}), ("ciic", {}), ("aoanet", {}), ("regional-attention", {})],
)
def test_a_captioner_gains_the_new_words_and_scores_the_old_as_before(
    trained, scenes, renamed, tmp_path, caplog, recipe, keys
):
    parent = trained(recipe, **keys)
    mia.train(recipe, renamed, tmp_path, init=parent, **STILL)
    assert {"crimson", "hoop"} <= added(parent, tmp_path, "words") <= {"crimson", "hoop", "hoops"}
    assert re.search(r"Kept all \d+ words and added \d \('(crimson|hoop)", caplog.text)

    old, new = (mia.load(run, precision="fp32") for run in (parent, tmp_path))
    images = old.examples(scenes, "test").batch([0, 1], 0)

    def first_logits(network):
        network = network.members[0] if keys else network
        context = network.encode(images)
        return network.logits(network.step(context, torch.tensor([4, 5]), network.start(context, 1)).output)

    before = first_logits(old.network)
    torch.testing.assert_close(first_logits(new.network)[:, : before.shape[1]], before)


@pytest.mark.parametrize("recipe", ["vqa-up-down", "vqa-ban"])
def test_an_answerer_gains_words_answers_and_concepts_and_scores_the_old_as_before(
    trained, scenes, renamed, tmp_path, recipe
):
    parent = trained(recipe, word_vectors="")
    mia.train(recipe, renamed, tmp_path, init=parent, **STILL)
    for name in "questions", "answers":
        assert {"crimson", "hoop"} <= added(parent, tmp_path, name) <= {"crimson", "hoop", "hoops"}
    old, new = (mia.load(run, precision="fp32") for run in (parent, tmp_path))
    batch = old.examples(scenes, "test").batch([0, 1], 0)
    before, after = (model.network(batch.images, batch.questions).logits for model in (old, new))
    torch.testing.assert_close(after[:, : before.shape[1]], before)


def test_rows_that_follow_the_words_move_down():
    """As SGAE's labels do: four special rows, two words, and three labels."""
    network = torch.nn.ModuleDict({"table": torch.nn.Embedding(10, 1)})
    before = {"words": ["a", "b"], "labels": ["x", "y", "z"]}
    weights = {"table.weight": torch.arange(9.0)[:, None]}
    rows = grown_weights(weights, network, before, before | {"words": ["a", "b", "c"]})["table.weight"][:, 0].tolist()
    assert rows[:6] + rows[7:] == list(range(9))


def test_a_key_keeps_the_vocabulary_and_says_what_that_costs(captioner, renamed, tmp_path, caplog):
    mia.train("visual-attention", renamed, tmp_path, init=captioner, keep_vocabulary=True, **STILL)
    assert not added(captioner, tmp_path, "words")
    words = [w for row in renamed.rows("train") for own in renamed.captions[row] for w in re.findall(r"\w+", own)]
    share = sum(word in ("crimson", "hoop", "hoops") for word in words) / len(words)
    assert f"leaves {share:.1%} of the training words unknown" in caplog.text
    assert mia.PhotoEncoder.load(tmp_path).source.digest == mia.PhotoEncoder.load(captioner).source.digest


def test_on_the_same_data_nothing_is_added(trained, scenes, tmp_path):
    parent = trained("transformer", min_count=30)
    mia.train("transformer", scenes, tmp_path, init=parent, min_count=1, **STILL)
    assert not added(parent, tmp_path, "words")


@pytest.mark.parametrize("source", ["noisy-or", "ridge", "logistic"])
def test_a_concept_head_learns_the_new_words_and_subdues_those_that_have_gone(
    trained, renamed, photo, tmp_path, source
):
    parent = trained("transformer", concepts=source, concept_folds=2)
    mia.train("transformer", renamed, tmp_path, init=parent, **STILL)
    before, after = (mia.PhotoEncoder.load(run) for run in (parent, tmp_path))
    assert {*after.source.words} - {"hoops"} == {*before.source.words, "crimson", "hoop"}
    rows = renamed.rows("train")
    table = mia.load(tmp_path).encoded(renamed).table
    found = list(after.source.find(StoredPhotos(renamed, rows)))
    shows = torch.tensor(["crimson" in " ".join(renamed.captions[row]) for row in rows])
    crimson, red = (torch.tensor([scores[word] for scores in found]) for word in ("crimson", "red"))
    assert crimson[shows].mean() > 1.5 * crimson[~shows].mean()
    assert red.sum() < crimson.sum() / 3
    # A training photo's own scores are held out, and any other photo's are the saved head's.
    assert table.scored(rows[0])["crimson"] != pytest.approx(found[0]["crimson"])
    assert table.of(len(renamed.photos) - 1) == after([photo]).words[0]


def test_a_small_set_gets_more_steps_and_rarer_words_unless_the_user_says_otherwise(
    trained, renamed, tmp_path, monkeypatch
):
    monkeypatch.setattr("mia.api.recipes._PHOTOS_SEEN", 6 * 48)
    parent = trained("transformer", refiner="none", min_count=8)
    (tmp_path / "own.toml").write_text('extends = "transformer"\n[small]\nepochs = 1\n')

    def keys(recipe, out, **given):
        for _ in range(2):  # the same command means the same run
            mia.train(recipe, renamed, tmp_path / out, init=parent, captions_per_image=1, **given)
        return [Run.open(tmp_path / out).recipe[key] for key in ("epochs", "batch_size", "min_count")]

    assert keys("transformer", "plain") == [6, 16, 2]
    assert keys(tmp_path / "own.toml", "stated", batch_size=48) == [1, 48, 2]
    assert keys("transformer", "kept", keep_vocabulary=True, epochs=1) == [1, 32, 8]


def test_a_small_set_raises_only_a_small_recipes_low_rate(trained, renamed):
    def rate(name, **given):
        keys = {"init": str(trained("transformer", refiner="none", min_count=8)), "refiner": "none", **given}
        return keys_for_small_set(name, keys, replace(resolve_recipe(name, keys)[1], lr=5e-4), renamed).get("lr")

    assert rate("transformer") == 1.5e-3
    assert rate("transformer", lr=5e-4) is None
    assert rate("transformer", size="paper") is None
