"""What `mia experiment` refuses before its first step, and what it does when its advice is followed."""

import csv
import json
import shutil

import pytest

import mia
from mia.cli import main
from mia.errors import InputError
from mia.experiments import System, Table
from mia.experiments.records import Records, metrics_to_score
from mia.experiments.rendering import as_latex, as_markdown
from mia.experiments.results import Results
from mia.experiments.runner import Experiment
from tests.fixtures.runs import ROOT, TINY, as_words

CAPTIONER = ["visual-condition", "--metrics", "cider", *as_words(TINY | {"epochs": 1, "refiner": "none"})]
ANSWERER = ["vqa-up-down", *as_words(TINY | {"epochs": 1, "refiner": "none", "hidden": 8, "word_vectors": ""})]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("mia.experiments.figures.FORMATS", ())


@pytest.fixture(scope="module")
def unanswered(scene_files, tmp_path_factory):
    """As in VQA v2 and COCO, the test photos have no answers and no captions."""
    folder = tmp_path_factory.mktemp("unanswered")
    for name in ("answers.json", "captions.json"):
        document = json.loads((scene_files / name).read_text())
        document["annotations"] = [each for each in document["annotations"] if each["image_id"] < 55]
        (folder / name).write_text(json.dumps(document))
    asked = json.loads((scene_files / "questions.json").read_text())
    for is_test in (False, True):
        own = [each for each in asked["questions"] if (each["image_id"] >= 55) == is_test]
        (folder / f"questions-{int(is_test)}.json").write_text(json.dumps(asked | {"questions": own}))
    files = {name: folder / f"{name}.json" for name in ("answers", "captions")}
    files |= {name: scene_files / name for name in ("images", "splits")}
    return mia.prepare(**files, questions=sorted(folder.glob("questions*")), backbone="pixels", out=folder / "data")


@pytest.mark.parametrize(
    ("words", "what", "unit"), [(ANSWERER, "answers", "questions"), (CAPTIONER, "captions", "images")]
)
def test_a_test_split_without_references_is_refused_and_the_validation_split_offered(
    words, what, unit, unanswered, tmp_path, cli
):
    command = ["experiment", *words, "--data", unanswered.folder, "--out", out := tmp_path / "out"]
    assert cli(*command, fails=True).endswith(f"its test split has no {what} to score against; add --split val")
    assert not out.exists()
    assert f" validation {unit}" in cli(*command, "--split", "val")
    (results,), (run,) = Results.in_folder(out), (out / "runs").iterdir()
    criterion, scale = ("overall", 1) if what == "answers" else ("CIDEr", 100)
    expected = scale * mia.load(run, precision="fp32").evaluate(split="val").values[criterion]
    assert results.rows[0].figure(criterion)[0] == pytest.approx(expected, abs=1e-3)
    assert results.rows[0].records[0]["split"] == "val" and "System (validation split)" in as_latex(results)
    report = (out / "report.html").read_text(encoding="utf-8")
    assert f" validation {unit}" in report and "data:image/jpeg" in report


def test_the_two_splits_share_a_run_and_nothing_else(scenes, tmp_path, cli):
    for split in ("test", "val"):
        cli("experiment", *CAPTIONER, "--data", scenes.folder, "--out", tmp_path, "--split", split, "--no-report")
    assert [len([*(tmp_path / name).iterdir()]) for name in ("runs", "records")] == [1, 2]
    rows = [
        row for path in sorted(tmp_path.glob("tables/*.csv")) for row in csv.DictReader(path.read_text().splitlines())
    ]
    assert [row["split"] for row in rows] == ["test", "val"]
    names = [results.rows[0].runs[0] for results in Results.in_folder(tmp_path)]
    assert [list(Records(tmp_path).predictions(name)) for name in names] == [[*range(55, 61)], [*range(49, 55)]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*CAPTIONER, "--vary", "text=,missing.txt"], "missing.txt"),
        ([*CAPTIONER, "init=nowhere"], "nowhere"),
        ([*CAPTIONER, "--answers", "ANSWERS"], "--answers is for tables of VQA models"),
        ([*ANSWERER, "--answers", "ANSWERS"], "ten answers for none"),
        ([*ANSWERER, "--answers", "missing.json"], "missing.json"),
        ([*ANSWERER, "--vary", "beam=1,2"], "are for captioners"),
    ],
)
def test_a_fault_of_any_row_or_option_shows_first(words, message, scenes, unanswered, tmp_path, cli):
    words = [unanswered.folder.parent / "answers.json" if word == "ANSWERS" else word for word in words]
    assert message in cli("experiment", *words, "--data", scenes.folder, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("recipe", "options"),
    [("vqa-ban", {"criterion": "accuracy"}), ("up-down", {"columns": ["BLEU4"], "metrics": ["bleu", "cider"]})],
)
def test_a_score_that_will_not_be_there_shows_first(recipe, options, scenes, tmp_path):
    with pytest.raises(InputError, match="unknown score"):
        Experiment(Table("one", "One", [System("a", recipe)], **options), scenes.folder, tmp_path)


def test_a_table_does_without_meteor_unless_the_command_asks_for_it(monkeypatch):
    def lacking(names):
        if "meteor" in names:
            raise InputError("not installed")

    monkeypatch.setattr("mia.experiments.records.check_metrics", lacking)
    assert metrics_to_score(["meteor", "cider"], None) == ["cider"]
    with pytest.raises(InputError, match="not installed"):
        metrics_to_score(["cider"], "meteor,cider")


def test_a_dry_run_gives_a_warning_once(scenes, tmp_path, capsys):
    options = ["--vary", "lr=0.1,0.2", "max_words=3", "--data", str(scenes.folder), "--out", str(tmp_path), "--dry-run"]
    assert main(["experiment", *CAPTIONER, *options]) == 0
    assert capsys.readouterr().err.count("max_words=3") == 1


@pytest.mark.parametrize(
    "name", ["report.html", *(f"tables/NAME{end}" for end in (".json", ".tex", ".csv", "-gains.png"))]
)
def test_a_file_of_the_users_is_kept(name, scenes, tmp_path, cli):
    (tmp_path / "tables").mkdir()
    commands = {"visual_condition": ["experiment", *CAPTIONER, "--data", scenes.folder], "demo": ["demo"]}
    for table, command in commands.items():
        (mine := tmp_path / name.replace("NAME", table)).write_text("[]")
        assert f"{mine}: exists" in cli(*command, "--out", tmp_path, fails=True)
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine] and mine.read_text() == "[]"
        mine.unlink()


def test_no_force_replaces_the_file_of_answers(scenes, scene_files, tmp_path, cli):
    (tmp_path / "tables").mkdir()
    answers = shutil.copy(scene_files / "answers.json", tmp_path / "tables/vqa_up_down.json")
    options = ["--data", scenes.folder, "--out", tmp_path, "--answers", answers, "--force"]
    assert "would overwrite" in cli("experiment", *ANSWERER, *options, fails=True)


def test_force_replaces_it_and_a_moved_folder_needs_none(scenes, tmp_path, cli):
    (tmp_path / "a/tables").mkdir(parents=True)
    for name in ("report.html", "tables/visual_condition.json", "tables/other.json"):
        (tmp_path / "a" / name).write_text("[]")
    cli("experiment", *CAPTIONER, "--data", scenes.folder, "--out", tmp_path / "a", "--force")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    cli("experiment", *CAPTIONER, "--data", scenes.folder, "--out", moved)
    assert (moved / "tables/other.json").read_text() == "[]" and "<h2>" in (moved / "report.html").read_text("utf-8")
    (stale := moved / "tables/visual_condition-gains.png").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mia.experiments.figures.FORMATS", ("png",))
        cli("experiment", *CAPTIONER, "--data", scenes.folder, "--out", moved, "--no-report", "seed=1")
    assert not stale.exists()


def test_rows_that_were_scored_on_other_photos_say_so_and_are_not_compared(tmp_path):
    kept, name = ROOT / "experiments/results", "adapting.json"
    summary = json.loads((kept / "tables" / name).read_bytes())
    for folder in ("records", "tables"):
        (tmp_path / folder).mkdir()
    shutil.copy(kept / "tables" / name, tmp_path / "tables")
    for row, items in zip(summary["rows"], ["", "those", "those"], strict=True):
        for run in row["runs"]:
            record = json.loads((kept / f"records/{run}.json").read_bytes())
            record |= {"items": items, "left_out": {"learnt photos": 7}} if items else {}
            (tmp_path / f"records/{run}.json").write_text(json.dumps(record))
    (results,) = Results.in_folder(tmp_path)
    assert list(results.differences) == [("Host + text + adapter", "Host + text")]
    assert all("Host + text (without 7 learnt photos)" in render(results) for render in (as_markdown, as_latex))
    assert "not all scored on the same photos" in as_markdown(results)
