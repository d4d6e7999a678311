import json
import shutil

import pytest

import mia
from mia.cli import main
from mia.experiments.figures import plot_curves, plot_gains, plot_sweeps
from mia.experiments.results import Results
from tests.fixtures.runs import TINY, as_words, python

KEYS = as_words(TINY | {"epochs": 2, "lr": 0.03, "batch_size": 8, "max_length": 8})
NAME = "visual_attention_iterations"


@pytest.fixture(scope="module")
def out(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("varied")
    options = ["--vary", "iterations=1,2", "--data", str(scenes.folder), "--out", str(out), "--metrics", "cider"]
    assert main(["experiment", "visual-attention", *options, "--no-report", *KEYS]) == 0
    return out


@pytest.fixture
def kept(out, tmp_path, monkeypatch):
    """What comes back from another machine: no runs, and no figures."""
    monkeypatch.setattr("mia.experiments.figures.FORMATS", ())
    ignored = shutil.ignore_patterns("runs", "*.pdf", "*.svg", "*.png", "*.md")
    return shutil.copytree(out, tmp_path / "out", ignore=ignored)


def test_every_figure_stands_beside_the_table_in_three_formats(out):
    for figure in ("gains", "curves", "iterations", "alignments"):
        for kind, start in {"pdf": b"%PDF", "svg": b"<?xml", "png": b"\x89PNG"}.items():
            assert (out / f"tables/{NAME}-{figure}.{kind}").read_bytes().startswith(start)


def test_the_figures_draw_the_runs_own_numbers(out):
    (results,) = Results.in_folder(out)
    runs = [out / "runs" / row.runs[0] for row in results.rows]
    scores = [100 * mia.load(run, precision="fp32").evaluate().values["CIDEr"] for run in runs]
    points = dict(plot_sweeps(results))["iterations"].axes[0].lines[0]
    assert (list(points.get_xdata()), list(points.get_ydata())) == ([1, 2], pytest.approx(scores, abs=0.01))
    assert plot_gains(results).axes[0].lines[1].get_xdata()[0] == pytest.approx(scores[1] - scores[0], abs=0.01)
    lines = map(json.loads, (runs[1] / "log.jsonl").read_text().splitlines())
    validation = [100 * line["val/CIDEr"] for line in lines if "val/CIDEr" in line]
    assert list(plot_curves(results).axes[1].lines[1].get_ydata()) == pytest.approx(validation, abs=0.001)


def test_records_alone_remake_a_table_and_without_torch(out, kept):
    shutil.rmtree(kept / "predictions")
    path = kept / f"tables/{NAME}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"differences": []}))
    program = f"from mia.cli import main; main(['experiment', '--from-records', '--out', {str(kept)!r}])"
    printed = python("-c", f"{program}; import sys; assert 'torch' not in sys.modules")
    assert printed.strip() == (out / f"tables/{NAME}.md").read_text(encoding="utf-8").strip()
    assert "No verdict from one seed" in printed
    assert (kept / f"tables/{NAME}-curves.svg").read_bytes() == (out / f"tables/{NAME}-curves.svg").read_bytes()


def test_scores_are_added_from_the_predictions(scenes, out, kept, cli):
    cli("experiment", "--from-records", "--out", kept, "--data", scenes.folder, "--metrics", "rouge", "--no-report")
    row = Results.in_folder(kept)[0].rows[0]
    expected = mia.load(out / "runs" / row.runs[0], precision="fp32").evaluate().values
    assert [row.figure(key)[0] for key in ("ROUGE_L", "CIDEr")] == pytest.approx(
        [100 * expected["ROUGE_L"], 100 * expected["CIDEr"]], abs=1e-3
    )


def test_a_report_does_without_runs_whose_weights_were_deleted(scenes, out, kept, cli):
    shutil.copytree(out / "runs", kept / "runs", ignore=shutil.ignore_patterns("*.safetensors"))
    cli("experiment", "--from-records", "--out", kept, "--data", scenes.folder)
    assert "data:image/jpeg" in (kept / "report.html").read_text(encoding="utf-8")


def test_a_record_of_the_first_releases_gains_its_statistics_without_training(scenes, out, kept, cli):
    for path in kept.glob("records/*.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps({k: v for k, v in record.items() if k not in ("statistics", "curves", "jobs")}))
    options = ["--vary", "iterations=1,2", "--data", scenes.folder, "--out", kept, "--metrics", "cider", "--no-report"]
    cli("experiment", "visual-attention", *options, *KEYS)
    assert not (kept / "runs").exists()
    assert Results.in_folder(kept)[0].differences == Results.in_folder(out)[0].differences


def test_published_figures_show_only_on_request_and_an_interrupted_command_leaves_its_tables(
    scenes, kept, cli, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mia.experiments.runner.carry_out", interrupt)
    command = [
        "experiment",
        "iterations",
        "outputs",
        f"--data={scenes.folder}",
        f"--out={kept}",
        "--metrics=cider",
        *KEYS,
    ]
    for flags in ([], ["--published"]):
        assert main([*command, *flags]) == 130
        printed = cli("experiment", "--from-records", "--out", kept)
        assert [figure in printed for figure in ("| Published CIDEr", "are official SPICE")] == [bool(flags)] * 2
    rows = (kept / "tables/iterations.md").read_text(encoding="utf-8").splitlines()[4:10]
    assert ["not run" in row for row in rows] == [True, False, False, True, True, True]


def test_ten_answers_add_a_column(scenes, scene_files, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("mia.experiments.figures.FORMATS", ())
    options = ["--data", scenes.folder, "--out", tmp_path, "--answers", scene_files / "answers.json", "--no-report"]
    keys = as_words(TINY | {"refiner": "none", "epochs": 2, "lr": 0.02, "hidden": 8, "word_dim": 8, "word_vectors": ""})
    assert "ten answers |" in cli("experiment", "vqa-up-down", *options, *keys)
    (row,) = Results.in_folder(tmp_path)[0].rows
    assert row.figure("ten answers") == row.figure("overall") != (0, None)  # the scenes have ten for every question


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["guiding"], "Did you mean 'guiding-schemes'"),
        (["iterations", "--vary", "lr=1,2"], "--vary goes with a recipe"),
        (["up-down", "--vary", "iterations"], "write KEY=A,B"),
        (["up-down", "--vary", "iteration=1,2"], "Did you mean 'iterations'"),
        (["up-down", "--vary", "iterations=1,two"], "iterations must be a whole number, not 'two'"),
        (["up-down", "--vary", "iterations=1,1"], "two systems have the label 'iterations=1'"),
        (["up-down", "--vary", "seed=1,2"], "use --seeds N"),
        (["up-down", "--vary", "lr=1,2", "lr=3"], "lr is both varied and set"),
        (["up-down", "--metrics", "bleu"], "'CIDEr'"),
        (["concept-sources"], "needs concepts=..."),
        (["size=small"], "give a table or a recipe"),
        (["--from-records"], "holds no tables"),
    ],
)
def test_a_fault_shows_before_any_work(scenes, tmp_path, cli, words, message):
    assert message in cli("experiment", *words, "--data", scenes.folder, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()
