"""Scores of a question's words and of the answers, and questions without photos."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn.functional import normalize
from torch.testing import assert_close

import mia
from benchmarks.tiny_models import small_siglip
from mia.api.recipes import resolve_recipe
from mia.concepts import EncodedData
from mia.data.dataset import PreparedData
from mia.data.readers.annotations import read_bare_questions
from mia.errors import InputError
from mia.extractors.dual_encoder import TextTower
from mia.models.vqa.word_scores import MENTIONS, PENALTY, Mentions, MentionTable, WordScorer, fit_regression
from mia.structures import Features, Images
from mia.tasks.vqa import Questions
from mia.tasks.vqa.bare_text import bare_questions, fitting_photos
from mia.text.vocabulary import Vocabulary
from tests.fixtures.runs import tiny

SCORED = {"word_scores": "both", "word_vectors": "", "refiner": "none"}


def train(data, out, **keys):
    mia.train("vqa-up-down", data, out, **tiny("vqa-up-down", **SCORED | {"epochs": 1} | keys))
    return mia.load(out, precision="fp32")


@pytest.fixture(scope="module")
def scored(scenes, tmp_path_factory):
    return train(scenes, tmp_path_factory.mktemp("scored") / "run", epochs=3, batch_size=8, lr=0.01, whole_photo=True)


def slow_ridge(x, y, penalty, at):
    with_ones = np.c_[x, np.ones(len(x))]
    weights = np.linalg.solve(with_ones.T @ with_ones + np.diag([penalty] * x.shape[1] + [0]), with_ones.T @ y)
    return np.r_[at, 1] @ weights


@pytest.mark.parametrize(("photos", "width"), [(30, 5), (8, 12)])
def test_a_training_photo_is_scored_by_a_regression_that_never_saw_it(photos, width):
    generator = torch.Generator().manual_seed(0)
    x = normalize(torch.randn(photos, width, generator=generator) + 1)
    y = (torch.rand(photos, 3, generator=generator).argsort(0) < 4).float()
    scorer = WordScorer(width, 256, 3, 3)
    fit_regression(scorer, x, *[sparse.csr_array(y.numpy())] * 2)
    images = Images(Features(x[:, None], torch.ones(photos, 1, dtype=torch.bool)), None, None)
    questions = Questions(torch.tensor([[2, 0]] * photos), torch.arange(photos))
    fitted = torch.arange(photos) > 0  # the first stands for a new photo
    found = scorer(dataclasses.replace(images, extras={MENTIONS: Mentions(fitted, y > 0, y > 0)}), questions)

    penalty, x, y = PENALTY * photos * x.var(0, correction=0).mean().item(), x.numpy(), y.numpy()
    others = [np.arange(photos) != (at if fitted[at] else -1) for at in range(photos)]
    expected = torch.tensor(np.stack([slow_ridge(x[rest], y[rest], penalty, x[at]) for at, rest in enumerate(others)]))
    assert_close(found.answers[..., 0] / 4 + 4 / photos, expected.float(), atol=1e-4, rtol=0)
    assert_close(found.words, found.answers[:, [2, 0]], atol=1e-4, rtol=0)


def test_mentions_come_from_the_training_photos_captions_or_else_their_questions(album):
    album.add("a.jpg", "b.jpg", "c.jpg")
    rows = "file_name,question,answer,split\na.jpg,a dog?,red,train\nb.jpg,what?,2,train\nc.jpg,a dog?,red,val\n"
    captions = "file_name,caption\na.jpg,Two hot dogs.\nb.jpg,A hot dog.\nc.jpg,Two red dogs.\n"
    files = {"questions": album.write("questions.csv", rows)}
    for more, words, answers in [
        ({}, [1, 0, 0], [[0, 0, 1], [1, 0, 0], [0, 0, 0]]),
        ({"captions": album.write("captions.csv", captions)}, [0, 1, 0], [[1, 0, 0], [0, 1, 0], [0, 0, 0]]),
    ]:
        data = album.prepare(**files, **more)
        mentions = MentionTable(data, Vocabulary(["dog"]), ["2", "hot dog", "red"]).of([0, 1, 2])
        assert mentions.fitted.tolist() == [True, True, False]
        assert (mentions.words[:, -1].tolist(), mentions.answers.tolist()) == (words, answers)
        shutil.rmtree(data.folder)


def test_only_training_batches_hold_what_a_photos_texts_say(scored, scenes):
    encoded = EncodedData(scenes)
    assert MENTIONS in scored.task.training_examples(scored.text_model, encoded).batch([0], 0).images.extras
    assert all(not scored.examples(scenes, split).batch([0], 0).images.extras for split in ("train", "test"))


def test_a_new_photo_gets_the_answers_of_its_stored_features(scored, scenes):
    row = scenes.rows("test")[0]
    batch = scored.examples(scenes, "test").batch([0], 0)
    asked = [question.text for question in scenes.questions if question.photo == row]
    [found] = scored.answer_all([scenes.images_dir / scenes.photos[row].file_name], [asked])
    expected = scored.network(batch.images, batch.questions).logits.sigmoid().amax(1)
    assert [score for [(_, score)] in found] == pytest.approx(expected.tolist(), abs=1e-3)


def test_the_similarity_is_siglips_in_standard_deviations_and_a_moved_data_set_keeps_its_vectors(
    album, tmp_path, monkeypatch
):
    model, tokenizer = small_siglip(tmp_path / "siglip")
    names = [f"{letter}.jpg" for letter in "abcd"]
    album.add(*names)
    rows = "".join(f"{name},a ball?,{answer},train\n" for name, answer in zip(names, ["dog", "sofa"] * 2, strict=True))
    questions = album.write("questions.csv", "file_name,question,answer,split\n" + rows)
    data = album.prepare(questions=questions, backbone=tmp_path / "siglip")
    monkeypatch.setattr("mia.models.vqa.word_scores._LEAST_VARIANCE", 1e-5)
    task = train(data, tmp_path / "run", word_vectors="tower").text_model

    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(["a photo of dog", "a photo of sofa"], padding="max_length", max_length=length)["input_ids"]
    texts = model.text_model(torch.tensor(tokens)).pooler_output
    products = normalize(torch.tensor(data.features.embeddings).float()) @ texts.T
    batch = mia.load(tmp_path / "run").examples(data, "train").batch(range(4), 0)
    found = 2 * task.scorer(batch.images, batch.questions).answers[..., -1]
    assert_close(found, (products - products.mean(0)) / products.std(0, correction=0), atol=0.05, rtol=0)

    monkeypatch.delattr(TextTower, "embed")
    moved = PreparedData(shutil.move(data.folder, tmp_path / "moved"))
    assert_close(train(moved, tmp_path / "again", word_vectors="tower").network.state_dict(), task.network.state_dict())


def test_on_fewer_photos_a_run_keeps_its_parents_scores(scored, album, tmp_path):
    album.add("a.jpg", "b.jpg")
    rows = "file_name,question,answer,split\na.jpg,which zebu?,calf,train\nb.jpg,which zebu?,bull,train\n"
    child = train(
        album.prepare(questions=album.write("q.csv", rows)), tmp_path / "run", init=scored.run.folder
    ).text_model
    before, after = scored.text_model.scorer.answers.maps, child.scorer.answers.maps
    assert child.answers.answers[-2:] == ["calf", "bull"]
    assert_close(after, torch.cat([before, torch.zeros_like(before[:2])]))
    assert before.any()
    assert not child.scorer.leverages.any()


@pytest.mark.parametrize("keys", [{}, {"word_scores": "none", "refiner": "mia"}], ids=str)
def test_what_the_text_teaches_is_there_when_the_photos_begin(scenes, photo, tmp_path, keys):
    (text := tmp_path / "text.csv").write_text("question,answer\n" + "What grazes?,zebu\nWhat flies?,kite\n" * 10)
    model = train(scenes, tmp_path / "run", lr=0, text=text, text_epochs=40, text_lr=0.03, **keys)
    assert [model.ask(photo, question) for question in ("What grazes?", "What flies?")] == ["zebu", "kite"]


def test_a_question_borrows_a_photo_with_its_answer_and_then_its_words(album):
    album.add("a.jpg", "b.jpg", "c.jpg")
    rows = "file_name,caption,split\na.jpg,a red bus,train\nb.jpg,a red kite,train\nc.jpg,a blue kite,train\n"
    table = MentionTable(
        album.prepare(captions=album.write("c.csv", rows)), Vocabulary(["kite", "bus"]), ["red", "blue"]
    )
    tokens, answers = torch.tensor([[4], [5], [5]]), torch.tensor([0, 0, 1])
    assert fitting_photos(table, [0, 1, 2], tokens, answers, 2).tolist() == [[1, 0], [0, 1], [2, 0]]


def test_text_about_validation_and_test_photos_is_left_out(scenes, tmp_path, caplog):
    theirs = next(question for question in scenes.questions if scenes.photos[question.photo].split == "test")
    named, unnamed = tmp_path / "named.csv", tmp_path / "unnamed.csv"
    named.write_text(f"image_id,question,answer\n{scenes.photos[theirs.photo].id},Why?,so\n999,How?,thus\n")
    unnamed.write_text(f"question,answer\n{theirs.text.upper()},{theirs.main_answer}\nHow?,thus\n")
    for path in (named, unnamed):
        assert [question.text for question in bare_questions(str(path), scenes)] == ["How?"]
    assert caplog.text.count("1 of its 2 questions match those of validation or test photos") == 2


def test_bare_questions_as_people_save_them(tmp_path):
    (path := tmp_path / "text.csv").write_bytes("\ufeffQuestion;Answer\r\nHow many?;2\r\n\r\nWho, me?; no\r\n".encode())
    assert read_bare_questions(path) == [(None, "How many?", ("2",)), (None, "Who, me?", ("no",))]
    path.write_text("question,answer\nWhy?,so\nHow?,\n")
    with pytest.raises(InputError, match="line 3: the answer is empty"):
        read_bare_questions(path)


def test_a_recipe_may_have_its_own_keys_for_a_run_with_text(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        'extends = "best-small-vqa"\n[small]\nlr = 1\n[small.with-text]\nlr = 2'
    )
    assert [resolve_recipe(str(path), {"text": text})[1].lr for text in ("", "text.csv")] == [1, 2]


def test_without_siglip_the_towers_vectors_are_those_of_train(scenes, tmp_path, caplog):
    caplog.set_level("INFO", "mia")
    keys = {"word_scores": "none", "lr": 0}
    tower, trained = (train(scenes, tmp_path / name, word_vectors=name, **keys) for name in ("tower", "train"))
    assert_close(tower.network.state_dict(), trained.network.state_dict())
    assert caplog.text.count("has no SigLIP embeddings, so word vectors are trained") == 1
