"""What is held out stays held out, and a score on learnt photos is never shown as a clean one."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import mia
from mia.concepts import concepts_for
from mia.data.dataset import PreparedData
from mia.data_prep.scenes import draw_scenes
from mia.metrics import score_captions
from tests.api.test_runs import other_data
from tests.fixtures.runs import tiny


def redrawn(scenes, scene_files, out, **changes):
    """Rows 0 to 4 were training photos, and 55 to 59 test photos. Now all ten are for test; 5 to 7 validate."""
    split_of = dict.fromkeys([*range(5), *range(55, 60)], "test") | dict.fromkeys([5, 6, 7, 50, 51], "val")
    splits = {photo.id: split_of.get(row, "train") for row, photo in enumerate(scenes.photos)}
    return other_data(scenes, scene_files, out, splits=splits, **changes)


def test_learnt_photos_are_left_out_of_a_score_and_the_count_travels_with_it(
    cli, captioner, scenes, scene_files, tmp_path, caplog
):
    data = redrawn(scenes, scene_files, tmp_path / "data")
    mia.train("visual-attention", data, child := tmp_path / "child", init=captioner, epochs=1)
    assert "Validation leaves out 3 of its 5 photos" in caplog.text
    model = mia.load(child)
    everything, scores = model.predict_all(), model.evaluate()
    unlearnt = {photo.id: scenes.captions[row] for row, photo in enumerate(scenes.photos) if row >= 55}
    assert (len(everything), scores.left_out) == (10, {"learnt photos": 5})
    assert scores.values == score_captions(unlearnt, {id_: everything[id_] for id_ in unlearnt}).values
    printed = json.loads(cli("evaluate", child, "--json"))
    assert (printed["images"], printed["left_out"]) == (5, {"learnt photos": 5})
    assert "left out: 5 learnt photos" in cli("evaluate", child)
    compared = json.loads(cli("compare", captioner, child, "--data", data.folder, "--resamples", 100, "--json"))
    assert compared["left_out"] == {"learnt photos": 5}
    assert mia.load(mia.export(child, tmp_path / "shared")).evaluate(data).left_out == {"learnt photos": 5}


def test_a_clean_score_has_no_count_and_one_on_the_training_split_says_what_it_is(cli, captioner):
    assert not {"left_out", "learnt_photos"} & json.loads(cli("evaluate", captioner, "--json")).keys()
    assert json.loads(cli("evaluate", captioner, "--split", "train", "--json"))["learnt_photos"] == 48
    assert "on 48 images (48 learnt photos)" in mia.load(captioner).evaluate(split="train").report()


def test_a_concept_source_that_has_learnt_them_counts_too(captioner, scenes, scene_files, tmp_path):
    data = redrawn(scenes, scene_files, tmp_path / "data")
    mia.train("up-down", data, tmp_path / "run", **tiny("up-down", epochs=1, concepts=captioner))
    assert mia.load(tmp_path / "run").evaluate().left_out == {"learnt photos": 5}


def test_questions_about_learnt_photos_are_left_out(answerer, scenes, scene_files, tmp_path):
    files = {name: scene_files / f"{name}.json" for name in ("questions", "answers")}
    scores = mia.load(answerer).evaluate(redrawn(scenes, scene_files, tmp_path / "data", **files))
    assert set(scores.ids) == {question.id for question in scenes.questions if question.photo >= 55}


@pytest.mark.parametrize("change", ["renamed", "saved again"])
def test_a_learnt_photo_is_known_in_another_form(captioner, scenes, tmp_path, change):
    captions = {}
    (tmp_path / "images").mkdir()
    for row in 0, 1, 58, 59:
        name = scenes.photos[row].file_name
        if change == "renamed":
            shutil.copy(scenes.images_dir / name, tmp_path / "images" / (name := f"holiday {row}.jpg"))
        else:
            scenes.open_photo(row).resize((100, 100)).save(tmp_path / "images" / name)
        captions[name] = list(scenes.captions[row])
    given = {"images": tmp_path / "images", "captions": captions, "splits": dict.fromkeys(captions, "test")}
    scores = mia.load(captioner).evaluate(mia.prepare(**given, backbone="pixels", out=tmp_path / "data"))
    assert (len(scores.ids), scores.left_out) == (2, {"learnt photos": 2})


def test_other_photos_of_the_same_names_are_scored_and_a_wholly_learnt_split_is_refused(
    captioner, scenes, scene_files, tmp_path
):
    files = draw_scenes(tmp_path / "files", 10, seed=7)
    given = {"images": files / "images", "captions": files / "captions.json", "backbone": "pixels"}
    data = mia.prepare(**given, splits=dict.fromkeys(range(1, 11), "test"), out=tmp_path / "other")
    assert len(mia.load(captioner).evaluate(data).ids) == 10
    splits = {photo.id: "test" if row < 5 else "train" for row, photo in enumerate(scenes.photos)}
    with pytest.raises(mia.InputError, match="has learnt every photo of the test split"):
        mia.load(captioner).evaluate(other_data(scenes, scene_files, tmp_path / "data", splits=splits))


def test_a_twin_in_given_splits_is_left_out_but_a_split_of_questions_may_share_photos(album):
    album.add("a.png", "b.png", "c.png", "d.png")
    shutil.copy(album.images / "a.png", album.images / "a (1).png")
    names = [*album.names, "a (1).png"]
    splits = {name: "train" if name in ("a.png", "b.png") else "test" for name in names}
    questions = [{"file_name": name, "question": "What is it?", "answer": "paint"} for name in names]
    data = album.prepare(captions=album.captions(names), questions=album.write("q.json", questions), splits=splits)
    for recipe in "up-down", "vqa-up-down":
        mia.train(recipe, data, album.folder / recipe, **tiny(recipe, epochs=1, refiner="none", word_vectors=""))
    assert mia.load(album.folder / "up-down").evaluate().left_out == {"learnt photos": 1}
    assert len(mia.load(album.folder / "vqa-up-down").evaluate().ids) == 3


@pytest.mark.parametrize("source", ["noisy-or", "ridge"])
def test_a_data_sets_encoder_gives_its_training_photos_held_out_concepts(scenes, tmp_path, source):
    data = PreparedData(shutil.copytree(scenes.folder, tmp_path / "data", ignore=shutil.ignore_patterns("derived")))
    mia.concepts.attach_concepts(data, source)
    path, encode = data.images_dir / data.photos[3].file_name, mia.PhotoEncoder.load(data.folder)
    forms = [path, shutil.copy(path, tmp_path / "copy.jpg"), Image.open(path), np.asarray(Image.open(path))]
    seen, held_out = encode([*forms, data.open_photo(59)]), concepts_for(data, folds=4)
    expected = held_out.batch([3, 3, 3, 3, 59])
    assert seen.words == expected.words
    assert seen.scores.numpy() == pytest.approx(expected.scores.numpy(), abs=1e-4)
    encode.save(tmp_path / "encoder")
    assert mia.PhotoEncoder.load(tmp_path / "encoder")([path]).scores[0] != pytest.approx(seen.scores[0], abs=1e-3)
    data.folder.joinpath("manifest.json").write_text(
        json.dumps(json.loads((data.folder / "manifest.json").read_text()) | {"images_dir": str(tmp_path / "gone")})
    )
    assert mia.PhotoEncoder.load(data.folder)([path]).words == [held_out.of(3)]  # by its features
