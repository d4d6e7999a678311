"""`mia score` and `mia compare` on files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mia.cli import main
from tests.metrics.toolkit import CIDER_BY_IMAGE, PREDICTIONS, REFERENCES, SCORES

SCORE = "score --references references.json --predictions"
COMPARE = "compare --resamples 100"


def write(name, value):
    Path(name).write_text(json.dumps(value))


def results(captions):
    return [{"image_id": id_, "caption": text} for id_, text in captions.items()]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    folder = tmp_path / "a folder with blanks"
    folder.mkdir()
    monkeypatch.chdir(folder)
    images = [{"id": id_, "file_name": f"photo{id_}.jpg", "width": 10, "height": 10} for id_ in REFERENCES]
    captions = [{"image_id": id_, "caption": text} for id_, texts in REFERENCES.items() for text in texts]
    write("references.json", {"images": images, "annotations": captions})
    write("good.json", results({str(id_): text for id_, text in reversed(PREDICTIONS.items())}))
    write("worse.json", results(PREDICTIONS | {1: "a horse\x1b[2J\nwith a"}))
    write("one.json", results({1: PREDICTIONS[1]}))
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5]}
    write("boxes.json", {"images": images, "annotations": [box], "categories": [{"id": 1, "name": "horse"}]})
    answers = [{"answer": text} for text in ["yes"] * 8 + ["no"] * 2]
    questions = [{"question_id": id_, "image_id": 1, "answers": answers, "answer_type": "yes/no"} for id_ in (5, 6)]
    write("answers.json", {"annotations": questions})
    write("yes.json", [{"question_id": 5, "answer": "Yes."}, {"question_id": 6, "answer": "yes"}])
    write("no.json", [{"question_id": 5, "answer": "no"}, {"question_id": 6, "answer": "yes"}])


@pytest.fixture
def printed(capsys):
    def run(command):
        assert main(command.split()) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in command else out

    return run


def test_captions_as_json_keep_the_references_ids(printed):
    record = printed(f"{SCORE} good.json --json --each")
    assert {key: record[key] for key in SCORES} == pytest.approx(SCORES, abs=1e-6)
    assert [image["id"] for image in record["each"]] == [1, 2, 3]
    assert [image["CIDEr"] for image in record["each"]] == pytest.approx(CIDER_BY_IMAGE, abs=1e-6)


def test_the_table_is_times_100_and_signed(printed):
    lines = [" ".join(line.split()) for line in printed(f"{SCORE} good.json --each --metrics cider").splitlines()]
    assert lines[:5] == ["Scores x100, on 3 images", "CIDEr 355.71", "", "id CIDEr", "1 537.98"]
    assert lines[-1].startswith("cider-d df=references tokenizer=ptb")


def test_a_subset_with_word_weights_from_the_whole(printed, caplog):
    record = printed(f"{SCORE} one.json --subset --idf-references references.json --json")
    assert record["CIDEr"] == pytest.approx(CIDER_BY_IMAGE[0], abs=1e-6)
    assert "Scoring 1 of 3 images" in caplog.text


def test_empty_captions_are_scored_and_named(printed, caplog):
    write("empty.json", results(PREDICTIONS | {2: "..."}))
    assert printed(f"{SCORE} empty.json --json --each")["each"][1]["CIDEr"] == 0
    assert "1 of 3 images have an empty prediction: 2" in caplog.text


def test_boxes_bring_chair(printed):
    write("invented.json", results({1: "a horse and a pizza", 2: "a cat", 3: "a horse"}))
    record = printed(f"{SCORE} invented.json --boxes boxes.json --json")
    assert (record["CHAIR_i"], record["denominators"]["CHAIR_i"]) == (0.5, 4)


def test_lexicons_replace_the_word_lists_of_bias(printed):
    write("words.json", {"Attr": {"furniture": ["sofa"]}})
    assert printed(f"{SCORE} good.json --lexicons words.json --json")["A@Attr"] == 1


def test_spice_is_approximate_unless_it_comes_from_the_official_scorer(printed, spacy_model):
    record = printed(f"{SCORE} good.json --metrics spice --write-spice-input in.json --json")
    assert record["SPICE_approx"] > 0 and "SPICE" not in record
    images = json.loads(Path("in.json").read_text())
    write("out.json", [{"image_id": image["image_id"], "scores": {"All": {"f": 0.25}}} for image in images])
    assert printed(f"{SCORE} good.json --spice-output out.json --json")["SPICE"] == 0.25


def test_answers_are_told_from_the_files(printed):
    record = printed("score --references answers.json --predictions no.json --json")
    assert (record["overall"], record["yes/no"], record["questions"]) == (80, 80, 2)
    assert "legacy rules" in printed("score --references answers.json --predictions no.json --rules legacy")


def test_comparing_captions(printed):
    command = f"{COMPARE} good.json worse.json --references references.json"
    record = printed(f"{command} --json")
    assert record["CIDEr"]["first"] == pytest.approx(SCORES["CIDEr"], abs=1e-6)
    assert record["CIDEr"]["difference"] == pytest.approx(record["largest"][0]["difference"] / 3)
    assert [image["id"] for image in record["largest"]] == [1]
    assert "second     a horse\\x1b[2J\\nwith a\n" in printed(command)


def test_a_comparison_opens_with_its_verdict_and_says_whose_captions_are_empty(printed):
    write("empty.json", results(PREDICTIONS | {2: "..."}))
    lines = printed(f"{COMPARE} good.json empty.json --references references.json --metrics cider").splitlines()
    assert lines[3:6] == [
        "The difference cannot be told from noise on CIDEr.",
        "Too small a test set: with fewer than 50 images, trust no verdict.",
        "Empty captions count against the second: 1 of 3 (2).",
    ]


def test_comparing_answers(printed):
    record = printed(f"{COMPARE} no.json yes.json --references answers.json --json")
    assert (record["overall"]["difference"], record["overall"]["p"]) == (20, 1)
    assert record["largest"] == [{"id": 5, "difference": 40, "reference": "yes", "first": "no", "second": "Yes."}]


def test_comparing_a_subset_takes_the_images_that_both_have(printed):
    assert printed(f"{COMPARE} good.json one.json --references references.json --subset --json")["images"] == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{SCORE} one.json", "1 of 3 images"),
        (f"{SCORE} absent.json", "absent.json"),
        (f"{SCORE} yes.json", "references.json"),
        (f"{SCORE} good.json --metrics blue", "Did you mean 'bleu'"),
        (f"{SCORE} good.json --metrics chair", "add --boxes"),
        (f"{SCORE} good.json --metrics bleu --boxes boxes.json", "--boxes is read only by"),
        (f"{SCORE} good.json --rules legacy", "--rules is only for answers"),
        (f"{SCORE} good.json --lexicons good.json", "good.json: expected lists of words"),
        (f"{SCORE} good.json --write-spice-input ./good.json", "would overwrite"),
        ("score --references answers.json --predictions no.json --metrics bleu", "--metrics is only for captions"),
        (f"{COMPARE} good.json worse.json", "need --references"),
        (f"{COMPARE} good.json no.json --references references.json", "(references.json holds captions)"),
        (f"{COMPARE} good.json no.json --images .", "good.json holds captions, but no.json holds"),
        (f"{COMPARE} good.json one.json --references references.json", "one.json: the predictions cover 1 of 3"),
        (f"{COMPARE} good.json worse.json --references references.json --by SPICE", "unknown score for --by"),
        (f"{COMPARE} good.json worse.json --references references.json --resamples 5", "from 100"),
    ],
)
def test_bad_input_exits_2_with_its_cause(capsys, command, message):
    assert main(command.split()) == 2
    captured = capsys.readouterr()
    assert message in captured.err.splitlines()[-1] and not captured.out


def test_scoring_needs_neither_torch_nor_java(request):
    pytest.importorskip("pycocoevalcap")
    program = "import sys; from mia.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    command = [sys.executable, "-c", program, *f"{SCORE} good.json --metrics bleu,cider,meteor --json".split()]
    environment = {"PATH": "", "PYTHONPATH": str(request.config.rootpath)}
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert 0 < json.loads(done.stdout)["METEOR"] < 1


def test_spices_input_replaces_only_its_own_kind_unless_forced(printed, capsys):
    command = f"{SCORE} good.json --write-spice-input"
    for _ in range(2):
        printed(f"{command} in.json")
    before = Path("worse.json").read_bytes()
    assert main(f"{command} worse.json".split()) == 2 and "--force" in capsys.readouterr().err
    assert main(f"{SCORE} one.json --write-spice-input worse.json --force".split()) == 2
    assert Path("worse.json").read_bytes() == before
    printed(f"{command} worse.json --force")
    assert Path("worse.json").read_bytes() == Path("in.json").read_bytes()


@pytest.mark.parametrize("run", ["captioner", "answerer"])
def test_runs_are_compared_on_the_photos_that_neither_leaves_out(run, request, scenes, printed, monkeypatch, capsys):
    from mia.api import Model

    for name in ("one", "two"):
        shutil.copytree(request.getfixturevalue(run), name)
    printed("evaluate one --predictions all.json")
    rows, whole = list(scenes.rows("test")), Model.predict_split
    learnt = {"one": rows[:2], "two": rows[1:3]}

    def unlearnt(model, *arguments):
        given, texts = whole(model, *arguments)
        if run == "answerer":
            given = [question for question in given if question.photo not in learnt[model.run.folder.name]]
            return given, {question.id: texts[question.id] for question in given}
        kept = given.keys() - {scenes.photos[row].id for row in learnt[model.run.folder.name]}
        return {id_: given[id_] for id_ in kept}, {id_: texts[id_] for id_ in kept}

    monkeypatch.setattr(Model, "predict_split", unlearnt)
    monkeypatch.setattr(Model, "left_out", lambda *_: {"learnt photos": 2})
    for systems, count in [("one two", 3), ("all.json one", 2)]:
        record = printed(f"{COMPARE} {systems} --json")
        assert record["left_out"] == {"learnt photos": count}
        if run == "captioner":
            assert record["images"] == len(rows) - count
        else:
            assert record["questions"] == sum(question.photo in rows[count:] for question in scenes.questions)
    write("short.json", json.loads(Path("all.json").read_text())[:-1])
    assert main(f"{COMPARE} short.json one".split()) == 2 and "--subset" in capsys.readouterr().err
    assert "left out: 2 learnt photos" in printed(f"{COMPARE} short.json one --subset")


def test_the_score_of_an_unfinished_run_is_marked(trained, printed):
    for name in ("done", "begun"):
        shutil.copytree(trained("visual-attention", refiner="none"), name)
    Path("begun/result.json").unlink()
    assert "unfinished" not in printed("evaluate done --json")
    assert printed("evaluate begun --json")["unfinished"] is True
    assert "(unfinished training)" in printed("evaluate done --with begun")
    assert printed(f"{COMPARE} done begun --json")["unfinished"] == ["second"]
    assert "(unfinished training: first)" in printed(f"{COMPARE} begun done")
