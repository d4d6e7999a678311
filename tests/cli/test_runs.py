"""The commands that make and use a run."""

import json
import shutil

import pytest

import mia
from tests.fixtures.runs import as_words, python, tiny


def test_train_takes_keys_anywhere_and_says_what_it_kept(cli, scenes, tmp_path):
    keys = as_words(tiny("up-down", epochs=1))
    assert "kept epoch 1, validation CIDEr" in cli(
        "train", "up-down", keys[0], "--data", scenes.folder, *keys[1:], "--out", tmp_path
    )
    assert "Did you mean 'epochs'" in cli(
        "train", "up-down", "--data", scenes.folder, "--out", tmp_path, "epoch=1", fails=True
    )


def test_recipes(cli):
    assert {"sgae", "ciic", "vqa-ban", "regional-attention"} < {line.split()[0] for line in cli("recipes").splitlines()}
    assert "width = 1024\n" in cli("recipes", "aoanet")


def test_evaluate_equals_scoring_its_predictions_and_they_load_in_pycocotools(cli, captioner, scene_files, tmp_path):
    from pycocotools.coco import COCO

    references, written = scene_files / "captions.json", tmp_path / "out.json"
    found = json.loads(cli("evaluate", captioner, "--json", "--predictions", written, "beam=2"))
    assert found == json.loads(cli("score", "--references", references, "--predictions", written, "--subset", "--json"))
    assert sorted(COCO(str(references)).loadRes(str(written)).getImgIds()) == [*range(55, 61)]


def test_evaluation_on_two_processes_is_identical(cli, answerer):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "-m"]
    arguments = ["evaluate", answerer, "--json", "--split", "train"]
    shared = python(*launcher, "mia", *arguments)
    assert json.loads(shared[shared.index("{") :]) == json.loads(cli(*arguments))


def test_compare_takes_runs(cli, captioner, trained):
    found = json.loads(cli("compare", trained("up-down"), captioner, "--json"))["CIDEr"]
    assert found["second"] == mia.load(captioner).evaluate().values["CIDEr"] > found["first"]


def test_caption_names_each_photo(cli, captioner, photo, tmp_path):
    for name in ("a/COCO_val2014_000000000042.jpg", "a/x=1.JPG", "b/x=1.JPG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(photo, tmp_path / name)
    [caption] = mia.load(captioner).caption([photo], beam=1)
    assert json.loads(cli("caption", captioner, tmp_path / "a", "--json", "beam=1")) == [
        {"image_id": 42, "file_name": "COCO_val2014_000000000042.jpg", "caption": caption},
        {"image_id": "x=1.JPG", "file_name": "x=1.JPG", "caption": caption},
    ]
    both = json.loads(cli("caption", captioner, tmp_path / "a", "--json", tmp_path / "b"))
    assert len({record["image_id"] for record in both}) == 3
    assert cli("caption", captioner, photo, "beam=1") == f"{photo.name}\t{caption}\n"


def test_ask_ranks_answers(cli, answerer, photo):
    lines = [line.split("\t") for line in cli("ask", answerer, photo, "How many zebus?", "--top", "3").splitlines()]
    assert lines[0][0] == mia.load(answerer).ask(photo, "How many zebus?")
    assert 1 > float(lines[0][1]) >= float(lines[1][1]) >= float(lines[2][1]) > 0


def test_a_file_of_questions_gets_the_answers_of_the_stored_features(cli, answerer, scenes, scene_files):
    exact = ["--json", "--precision", "fp32"]
    files = ["--images", scene_files / "images", "--questions", scene_files / "questions.json"]
    stored = [
        json.loads(cli("ask", answerer, "--data", scenes.folder, "--split", split, *exact))
        for split in ("train", "val", "test")
    ]
    found = json.loads(cli("ask", answerer, *files, *exact))
    assert found == [record for split in stored for record in split]
    assert {*found[0]} == {"question_id", "answer"}
    assert len({record["answer"] for record in found}) > 1


def test_questions_without_captions_train_and_those_without_answers_are_answered(cli, album):
    album.add("a.jpg", "b.jpg", "c.jpg")
    rows = (
        "question_id,file_name,question,answer,split\n1,a.jpg,what animal?,cat,train\n2,b.jpg,what fruit?,fig,train\n"
    )
    tests = album.write("test.csv", "question_id,file_name,question,split\nq7,c.jpg,what fruit?,test\n")
    data, run = album.prepare(questions=[album.write("train.csv", rows), tests]), album.folder / "run"
    mia.train("vqa-ban", data, run, **tiny("vqa-ban", epochs=25, lr=0.01))
    assert json.loads(cli("ask", run, "--data", data.folder, "--json")) == [{"question_id": "q7", "answer": "fig"}]
    assert "nothing with references" in cli("evaluate", run, fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("caption {answerer} {photo}", "use `mia ask`"),
        ("ask {captioner} {photo} what", "use `mia caption`"),
        ("caption {captioner}", "give photos"),
        ("caption {captioner} nowhere.jpg", "nowhere.jpg: no such photo"),
        ("caption {captioner} {empty}", "no photos"),
        ("caption {captioner} {photo} beem=2", "Did you mean 'beam'"),
        ("caption {captioner} {photo} beam=0", "at least 1"),
        ("caption {captioner} {photo} --device tpu", "no such device"),
        ("caption {empty} {photo}", "not a run"),
        ("ask {answerer} {photo}", "give a PHOTO and a QUESTION"),
        ("ask {answerer} --images {empty} --questions {files}/questions.json", "lacks 60 of the 60 photos"),
        ("evaluate {answerer} beam=2", "a setting of captioners"),
        ("evaluate {answerer} --metrics bleu", "only for captions"),
        ("train up-down --data {empty} --out {empty}/run", "not a prepared data set"),
        ("explain {answerer} {photo} --out {empty}/a.png", "give one after the photo"),
        ("explain {captioner} {photo} --out {empty}/a.pdf", ".png or a .html"),
    ],
)
def test_bad_input_exits_with_2(cli, captioner, answerer, photo, scene_files, tmp_path, arguments, message):
    places = {"captioner": captioner, "answerer": answerer, "photo": photo, "empty": tmp_path, "files": scene_files}
    assert message in cli(*(word.format(**places) for word in arguments.split()), fails=True)
