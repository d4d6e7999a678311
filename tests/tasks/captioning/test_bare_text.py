"""Captions without photos as a first stage, and an adapter in a finished run."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mia
from mia.concepts import EncodedData, concepts_for
from mia.models.captioning.model import CaptionerModel
from mia.models.captioning.objectives import blinded
from mia.runs.run import load_tensors
from mia.tasks.captioning.bare_text import ImaginedConcepts, SimilarRegions, read_groups
from tests.concepts.test_tables import made
from tests.fixtures.runs import tiny
from tests.tasks.building import CAPTIONERS, images


@pytest.fixture
def text(tmp_path):
    """No scene has a zebu. The name of the test keeps tests from sharing a stage."""
    (tmp_path / "text.txt").write_text("A red zebu.\n" * 63 + f"{tmp_path.name}\n")
    return tmp_path / "text.txt"


def weights(run):
    return load_tensors(run / "model.safetensors")[0]


@pytest.mark.parametrize("refiner", ["none", "mia", "join", "adapter"])
def test_what_the_text_teaches_is_there_when_the_photos_begin(scenes, text, photo, tmp_path, refiner):
    keys = tiny(
        "transformer", refiner=refiner, epochs=1, lr=0, text=text, text_epochs=30, text_lr=0.02, text_min_count=2
    )
    mia.train("transformer", scenes, tmp_path / "run", **keys)
    text.unlink()
    assert mia.load(tmp_path / "run").caption([photo]) == ["a red zebu"]


@pytest.mark.parametrize("name", CAPTIONERS)
def test_every_captioner_takes_text(scenes, text, tmp_path, name, request):
    if name == "sgae":
        request.getfixturevalue("spacy_model")
    keys = tiny(name, epochs=1, lr=0, text=text, text_min_count=2)
    for out, lr in (("still", 0), ("taught", 0.05)):
        mia.train(name, scenes, tmp_path / out, **keys, text_lr=lr)
    zebu = json.loads((tmp_path / "still/vocabularies.json").read_text())["words"].index("zebu") + 4
    still, taught = (weights(tmp_path / out) for out in ("still", "taught"))
    if name == "language-model":  # its output layer is frozen
        assert not taught["prefix.out.bias"].equal(still["prefix.out.bias"])
        return
    [bias] = [key for key in still if key.endswith("to_words.1.bias")]
    assert taught[bias][zebu] > still[bias][zebu]


def test_the_stage_resumes_and_is_shared_where_it_is_the_same(scenes, text, tmp_path, monkeypatch):
    loss, steps = CaptionerModel.loss, []

    def counting(task, batch, epoch):
        if task.recipe.lr == 0.01:
            steps.append(epoch)
            if len(steps) == 2:
                raise KeyboardInterrupt
        return loss(task, batch, epoch)

    def train(out, **keys):
        given = tiny("transformer", epochs=1, text=text, text_lr=0.01, checkpoint_seconds=0, refiner="join") | keys
        mia.train("transformer", scenes, tmp_path / out, **given)
        return len(steps)

    monkeypatch.setattr(CaptionerModel, "loss", counting)
    with pytest.raises(KeyboardInterrupt):
        train("join")
    assert train("join") == 3  # two steps, and the one that was interrupted
    assert train("adapter", refiner="adapter", output="joined", lr=1e-3, dropout=0.3) == 3
    assert train("scst", objective="scst", max_length=3) == 3
    assert train("seed", seed=1) == 5


def test_text_of_validation_and_test_photos_is_left_out_with_a_count(tmp_path, caplog):
    data = made(tmp_path)
    records = [
        {"image_id": "photo12", "captions": ["by its id", "both go"]},
        {"image_id": "elsewhere", "captions": ["a CAT on the sofa name19", "by half of its captions"]},
        {"image_id": "photo00", "captions": [data.captions[0][0]]},
        {"image_id": "chance", "captions": [data.captions[19][0], "is one", "of three"]},
    ]
    (tmp_path / "text.json").write_text(json.dumps(records))
    assert read_groups(str(tmp_path / "text.json"), data) == [records[2]["captions"], ["is one", "of three"]]
    assert "5 of its 8 captions match those of validation or test photos" in caplog.text
    (tmp_path / "leak.txt").write_text(data.captions[19][0])
    with pytest.raises(mia.InputError, match="no captions but those of validation and test photos"):
        read_groups(str(tmp_path / "leak.txt"), data)


def test_imagined_concepts_are_those_that_the_source_would_find(tmp_path):
    data = made(tmp_path)
    imagine = ImaginedConcepts(EncodedData(data, concepts_for(data, source="ridge")), noise=0)
    found = imagine([["A cow on a sofa."], ["The dog", "The dog, a beach"]], np.random.default_rng(0))
    assert [set(list(own)[:2]) for own in found] == [{"cow", "sofa"}, {"dog", "beach"}]


def test_similar_regions_are_those_of_a_training_photo_with_like_captions(tmp_path, monkeypatch):
    monkeypatch.setattr("mia.tasks.captioning.bare_text.NEIGHBOURS", 1)
    data = made(tmp_path)
    found = SimilarRegions(data)([["The name7."], ["name3", "a name3"], data.captions[19]], np.random.default_rng(0))
    rows = [
        next(row for row in range(len(data.photos)) if np.array_equal(data.features[row].values, own.values))
        for own in found
    ]
    assert rows[:2] == [7, 3]
    assert rows[2] in data.rows("train")


def test_a_blinded_image_has_blank_regions_and_keeps_its_concepts():
    torch.manual_seed(0)
    before = images()
    after = blinded(before, 0.6, rows=1)
    blind = after.regions.mask.sum(1) == 1
    assert blind.any() and not blind.all()
    assert not after.regions.values[blind].any()
    assert_close((after.regions.values[~blind], after.concepts), (before.regions.values[~blind], before.concepts))


@pytest.mark.parametrize("name", ["visual-attention", "concept-attention", "up-down", "transformer", "vqa-up-down"])
def test_a_fresh_adapter_leaves_a_finished_runs_outputs_as_they_are(trained, scenes, tmp_path, name):
    host = trained(name, refiner="none")
    mia.train(name, scenes, tmp_path, init=host, refiner="adapter", lr=0, epochs=1, precision="fp32")
    models = [mia.load(run, precision="fp32") for run in (host, tmp_path)]
    losses = [
        model.text_model.loss(
            model.task.training_examples(model.text_model, model.encoded(scenes)).batch(range(8), 0), 0
        )
        for model in models
    ]
    assert_close(*losses, rtol=0, atol=0)


def test_a_frozen_host_keeps_its_weights(trained, scenes, tmp_path, monkeypatch):
    scores = iter([0.1, 0.2])
    host = trained("transformer", refiner="none")
    monkeypatch.setattr(CaptionerModel, "score", lambda *_: {"CIDEr": next(scores)})
    mia.train("transformer", scenes, tmp_path, init=host, refiner="adapter", freeze_host=True, epochs=1)
    before, after = weights(host), weights(tmp_path)
    assert_close({key: after[key] for key in before}, before, rtol=0, atol=0)
    assert after["refiner.adapter.up.visual.weight"].any()


@pytest.mark.parametrize("with_text", [False, True])
def test_an_adapter_that_does_harm_leaves_the_host(cli, trained, scenes, text, tmp_path, with_text):
    host = trained("visual-attention", refiner="none", width=32, epochs=12, batch_size=8, lr=0.02, validate_every=12)
    keys = [f"init={host}", "refiner=adapter", "lr=50", "epochs=1", "precision=fp32"]
    keys += [f"text={text}", "text_regions=similar", "text_lr=0.5"] if with_text else []
    assert "kept the weights that it started from" in cli(
        "train", "visual-attention", "--data", scenes.folder, "--out", tmp_path / "run", *keys
    )
    kept, untouched = (mia.load(run, precision="fp32").predict_all() for run in (tmp_path / "run", host))
    assert kept == untouched


def test_a_trained_refiner_is_not_thrown_away(captioner, scenes, tmp_path):
    with pytest.raises(mia.InputError, match="has refiner=mia, whose weights"):
        mia.train("visual-attention", scenes, tmp_path / "run", init=captioner, refiner="adapter")
    assert mia.train("visual-attention", scenes, tmp_path / "run", init=captioner, epochs=1)["steps"] == 2
