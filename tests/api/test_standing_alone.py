"""A run needs no parent and no data set, a data set may be read-only, and a mistake leaves nothing in the way."""

import json
import shutil

import pytest

import mia
from mia.data.dataset import PreparedData
from mia.training.trainer import _Trainer
from tests.fixtures.runs import as_words, tiny


def interrupted(monkeypatch, train):
    """Stop as the second epoch begins."""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        epoch_of = _Trainer._train_epoch
        patch.setattr(
            _Trainer, "_train_epoch", lambda self, epoch, bar: _stop() if epoch else epoch_of(self, epoch, bar)
        )
        train()


def _stop():
    raise KeyboardInterrupt


@pytest.mark.parametrize("named_anew", [False, True])
def test_a_child_resumes_and_predicts_once_its_parent_has_moved(
    captioner, scenes, photo, tmp_path, monkeypatch, named_anew
):
    parent = shutil.copytree(captioner, tmp_path / "parent")

    def train(out, init=parent):
        return mia.train("visual-attention", scenes, tmp_path / out, init=init, epochs=2, precision="fp32")

    train("unbroken")
    interrupted(monkeypatch, lambda: train("child"))
    moved = parent.rename(tmp_path / "moved")
    for _ in range(2):
        assert train("child", moved if named_anew else parent)["steps"] == 4
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in ("child", "unbroken")}) == 1
    assert len(mia.load(tmp_path / "child").caption([photo], consensus=4)) == 1


def test_a_read_only_data_set_is_trained_on_and_evaluated(scenes, tmp_path, monkeypatch):
    data = PreparedData(shutil.copytree(scenes.folder, tmp_path / "data", ignore=shutil.ignore_patterns("derived")))
    monkeypatch.setattr("mia.data.dataset._can_write", lambda folder: False)  # root ignores permissions
    monkeypatch.setenv("MIA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("mia.concepts.scorers.FEWEST_STEPS", 5)
    before = sorted(data.folder.rglob("*"))
    mia.train("up-down", data, tmp_path / "run", **tiny("up-down", epochs=1, concept_folds=2))
    assert len(mia.load(tmp_path / "run").predict_all()) == 6
    assert sorted(data.folder.rglob("*")) == before


def test_a_child_reads_the_file_of_concepts_that_it_is_given(captioner, scenes, tmp_path):
    (tmp_path / "own.json").write_text(json.dumps({photo.id: {"star": 0.25, "red": 0.5} for photo in scenes.photos}))
    mia.train("visual-attention", scenes, tmp_path / "run", init=captioner, concepts=tmp_path / "own.json", epochs=1)
    (tmp_path / "own.json").unlink()
    model = mia.load(tmp_path / "run")
    images = model.examples(scenes, "test").batch([0], 0)
    assert model.text_model.vocabulary.decode(images.concepts[0].tolist()) == ["red", "star"]
    assert images.concept_scores.tolist() == [[0.5, 0.25]]


def test_the_network_of_several_runs_holds_them_all(captioner, trained):
    runs = captioner, trained("transformer")
    counts = [sum(each.numel() for each in mia.load(*own).network.parameters()) for own in (runs[:1], runs[1:], runs)]
    assert counts[0] + counts[1] == counts[2]


def test_a_bad_file_of_word_vectors_does_not_block_the_corrected_command(scenes, tmp_path):
    (tmp_path / "bad.txt").write_text("red 1 0\nstar 1\n")
    with pytest.raises(mia.InputError, match=r"bad\.txt"):
        mia.train("up-down", scenes, tmp_path / "run", **tiny("up-down", epochs=1, word_vectors=tmp_path / "bad.txt"))
    assert mia.train("up-down", scenes, tmp_path / "run", **tiny("up-down", epochs=1, refiner="none"))["steps"] == 2
    assert not (tmp_path / "run/concepts").exists()


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:99])])
def test_lost_weights_get_the_same_advice_from_both_commands(cli, trained, scenes, photo, tmp_path, damage):
    run = shutil.copytree(trained("up-down"), tmp_path / "run")
    damage(run / "model.safetensors")
    again = cli(
        "train", "up-down", "--data", scenes.folder, "--out", run, *as_words(tiny("up-down", epochs=1)), fails=True
    )
    assert again == cli("caption", run, photo, fails=True)
    assert "model.safetensors" in again and again.endswith("train into a new folder")


@pytest.mark.parametrize(("width", "message"), [(10**6, "GiB to train"), (10**12, "width must be at most")])
def test_an_absurd_width_is_refused(cli, scenes, tmp_path, width, message):
    assert message in cli(
        "train", "up-down", "--data", scenes.folder, "--out", tmp_path / "run", f"width={width}", fails=True
    )
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_is_one_line(cli, captioner, photo, monkeypatch):
    import torch

    monkeypatch.setattr("mia.models.captioning.model.search", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert cli("caption", captioner, photo, fails=True).startswith("mia: out of memory")


def test_long_captions_are_counted_and_the_advice_keeps_them_whole(album, caplog):
    long = " ".join(f"w{number}" for number in range(36))
    album.add("a.png", "b.png")
    data = album.prepare(captions=album.write("captions.json", {"a.png": [long], "b.png": ["short"]}), hold_out=0)
    keys = tiny("transformer", refiner="none", width=32, dropout=0, feature_dropout=0, smoothing=0, lr=0.02)
    mia.train("transformer", data, album.folder / "cut", **keys, epochs=1)
    assert "max_words=18 cuts 1 of the 2 training captions; max_words=36 max_length=36 would cut none" in caplog.text
    mia.train("transformer", data, album.folder / "whole", **keys, epochs=80, max_words=36, max_length=36)
    assert mia.load(album.folder / "whole").caption([album.images / "a.png"]) == [long]
