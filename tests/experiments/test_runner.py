import csv
import io
import json
import re
import runpy
import shutil
from dataclasses import replace
from statistics import fmean, stdev
from types import SimpleNamespace

import numpy as np
import pytest

import mia
from mia.api.recipes import resolve_recipe
from mia.cli.experiment import main
from mia.experiments import Claim, System, Table
from mia.experiments.design import built_in_tables, read_table
from mia.experiments.records import Records
from mia.experiments.rendering import as_csv, as_latex, as_markdown, claims_as_latex
from mia.experiments.report import samples_of
from mia.experiments.results import Interval, Results, paired_intervals
from mia.experiments.runner import Experiment, plan
from mia.experiments.trials import Trial
from mia.metrics.scores import Measure
from tests.fixtures.runs import ROOT, TINY, as_words

KEYS = TINY | {"epochs": 1}
FORMULA = "=1+1 <b>x</b> | 50% \\input{a} [x](y)"


def table_of(*systems, name="one", **options):
    return Table(name, "A <i>title</i>", systems, columns=["CIDEr"], metrics=["cider"], **options)


PLAIN = System("plain", "visual-condition", {"refiner": "none", "lr": 0.05, "batch_size": 4})
OTHER = System(
    FORMULA, "visual-attention", {"lr": 0.03, "batch_size": 8, "epochs": 6}, baseline="plain", published=106.7
)
TABLE = table_of(PLAIN, OTHER, claims=[Claim("It helps.", [(FORMULA, "plain")])])


@pytest.fixture(scope="module")
def out(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("experiment")
    assert main(TABLE, argv=["--data", str(scenes.folder), "--out", str(out), "--seeds", "2", *as_words(KEYS)]) == 0
    return out


@pytest.fixture(scope="module")
def results(scenes, out):
    return Experiment(TABLE, scenes.folder, out, 2, KEYS).write_tables()


def test_the_figures_are_the_runs_own(results, out):
    scores = [
        [100 * mia.load(out / "runs" / name, precision="fp32").evaluate().values["CIDEr"] for name in row.runs]
        for row in results.rows
    ]
    assert results.rows[1].figure("CIDEr") == pytest.approx((fmean(scores[1]), stdev(scores[1])), abs=1e-3)
    assert results.differences[FORMULA, "plain"].difference == pytest.approx(
        fmean(scores[1]) - fmean(scores[0]), abs=0.01
    )
    assert scores[1][0] != scores[1][1]


def test_a_label_stays_text_everywhere(results, out, browse):
    assert list(csv.reader(io.StringIO(as_csv(results))))[2][0] == f"'{FORMULA}"
    assert (
        r"=1+1 \textless{}b\textgreater{}x\textless{}/b\textgreater{} \textbar{} 50\% \textbackslash{}input\{a\}"
        in as_latex(results)
    )
    assert r"| =1+1 \<b\>x\</b\> \| 50% \\input{a} [x\](y) |" in as_markdown(results)
    page = browse(out / "report.html")
    assert page.locator("tr").nth(2).locator("td").all_inner_texts()[::3] == [FORMULA, "106.7"]
    assert page.locator(".sample").count() == 3


def test_the_report_draws_no_attention_on_boxes_that_are_no_places(results, out, scenes, monkeypatch):
    assert samples_of(results, out, scenes, count=1)[0]["explanation"]
    monkeypatch.setattr(scenes, "box_fault", "these features came without boxes")
    [sample] = samples_of(results, out, scenes, count=1)
    assert sample["explanation"] is None and len(sample["texts"]) == 2


def test_the_verdict_is_bold_and_a_claim_is_put_as_a_question(results, out, browse):
    question, verdict = "Does “It helps.” hold?", "No verdict from two seeds"
    assert re.findall(r"^- (.*) \*\*(.*)\*\* for", as_markdown(results), re.M) == [(question, verdict)]
    assert (
        rf"\item Does ``It helps.'' hold? \textbf{{{verdict}}} for =1+1" in (out / "tables/one-claims.tex").read_text()
    )
    page = browse(out / "report.html")
    assert page.locator("li").inner_text().startswith(question) and page.locator("li b").all_inner_texts() == [verdict]
    asked = replace(
        results, summary=results.summary | {"claims": [results.summary["claims"][0] | {"text": "Does it?"}]}
    )
    assert r"\item Does it? \textbf" in claims_as_latex(asked)


def test_tables_share_runs_and_a_dry_run_trains_nothing(scenes, out, results):
    alike = System("same, spelt otherwise", "visual-attention", {**OTHER.keys, "guide": "concepts", "accumulation": 2})
    experiment = Experiment(table_of(alike, System("new", "aoanet"), name="two"), scenes.folder, out, 2, KEYS)
    assert [job.name for job in experiment.cells[alike.label]] == results.rows[1].runs
    assert "2 of 4 runs to do" in plan([experiment])
    assert len(list((out / "runs").iterdir())) == 4


def test_a_failed_cell_is_marked_and_the_others_go_on_in_other_processes(scenes, tmp_path, capsys):
    table = table_of(System("broken", "up-down", baseline="plain"), PLAIN)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / Experiment(table, scenes.folder, tmp_path, 1, KEYS).cells["broken"][0].name).touch()
    assert main(table, argv=["--data", str(scenes.folder), "--out", str(tmp_path), "--jobs", "2", *as_words(KEYS)]) == 1
    rows = [line.split("|")[1:3] for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert (rows[2][1].strip(), float(rows[3][1]) >= 0) == ("failed", True)
    assert "is a file" in next((tmp_path / "failures").iterdir()).read_text()


def test_the_table_shows_a_finished_run_while_the_next_trains(scenes, tmp_path, monkeypatch):
    def note_the_table(trial, *arguments):
        seen.append([len(row["runs"]) for row in json.loads((tmp_path / "tables/one.json").read_text())["rows"]])
        carry_out(trial, *arguments)

    seen, carry_out = [], Trial.carry_out
    monkeypatch.setattr(Trial, "carry_out", note_the_table)
    monkeypatch.setattr("mia.experiments.scheduling._SECONDS_BETWEEN_REFRESHES", 0)
    Experiment(table_of(PLAIN), scenes.folder, tmp_path, 2, KEYS).run()
    assert seen == [[0], [1]]


def interval(system, baseline):
    sides = ([Measure.mean("score", values, "", scale=1) for values in seeds] for seeds in (system, baseline))
    return paired_intervals([tuple(sides)])[0]


def test_the_interval_has_the_textbook_width_and_seeds_widen_it():
    generator = np.random.default_rng(0)
    baseline, changes = 50 * generator.normal(size=(1, 400)), 1 + 4 * generator.normal(size=400)
    found, margin = interval(baseline + changes, baseline), 1.96 * changes.std() / 20
    assert found[:3] == pytest.approx((changes.mean(), changes.mean() - margin, changes.mean() + margin), abs=0.04)
    # Two-sided at 5%, with a power of 80%, takes 1.96 + 0.84 standard errors.
    assert found.detectable == pytest.approx(2.8 * changes.std() / 20, rel=0.06)
    thrice = baseline.repeat(3, axis=0)
    assert interval(thrice + changes, thrice).verdict() == "Yes"
    assert interval(thrice + changes + [[-3], [0], [3]], thrice).verdict() == "Cannot be told from noise"
    assert [Interval(-2, -3, -1, 3).verdict(lower) for lower in (False, True)] == ["No", "Yes"]


def test_a_verdict_needs_three_seeds_on_both_sides():
    high, low = [5, 6, 7, 8], [1, 1, 1, 1]
    assert interval([high] * 3, [low]).verdict() == "No verdict from one seed"
    assert interval([high] * 2, [low] * 3).verdict() == "No verdict from two seeds"


def test_a_score_that_few_items_count_has_an_interval_and_an_undefined_one_has_none():
    nothing = [np.nan] * 8
    assert interval([[3, 5, *nothing]], [[1, 1, *nothing]]) == (3, 2, 4, 1)
    assert interval([[1] * 10], [[np.nan] * 10]) is None


def test_a_claim_on_another_score_is_judged_on_that_score(scenes, out, tmp_path):
    folder = shutil.copytree(out, tmp_path / "out")
    claims = [
        Claim("Lower.", [("plain", FORMULA)], "Bleu_2", lower=True),
        Claim("Higher.", [("plain", FORMULA)], "Bleu_2"),
    ]
    results = Experiment(
        Table("two", "Two", [PLAIN, OTHER], claims, metrics=["bleu", "cider"]), scenes.folder, folder, 1, KEYS
    ).run()
    plain, other = (mia.load(out / "runs" / row.runs[0], precision="fp32").evaluate().values for row in results.rows)
    _, _, difference, low, high = results.summary["claims"][0]["differences"][0]
    assert difference == pytest.approx(100 * (plain["Bleu_2"] - other["Bleu_2"]), abs=1e-3)
    assert low < difference < high < 0
    assert "“Lower.” hold? In Bleu_2: **No verdict from one seed** for plain against" in as_markdown(results)
    rows = [row | {"planned": row["planned"] * 3} for row in results.summary["rows"]]
    thrice = Results.of(results.summary | {"rows": rows}, Records(folder))
    assert [[*verdicts] for _, verdicts in thrice.findings()] == [["Yes"], ["No"]]


def test_a_row_with_other_decoding_scores_the_same_run(scenes, out, results, tmp_path):
    folder, short = shutil.copytree(out, tmp_path / "out"), replace(OTHER, baseline=None, decoding={"max_length": 2})
    (row,) = Experiment(table_of(short), scenes.folder, folder, 1, KEYS).run().rows
    assert len(list((folder / "runs").iterdir())) == len(list((out / "runs").iterdir()))
    expected = mia.load(out / "runs" / results.rows[1].runs[0], precision="fp32").predict_all(max_length=2)
    assert json.loads((folder / "predictions" / f"{row.runs[0]}.json").read_text())["texts"] == list(expected.values())
    with pytest.raises(mia.InputError, match="Did you mean 'beam'"):
        Experiment(table_of(replace(short, decoding={"baem": 2})), scenes.folder, folder)


def test_a_label_keeps_a_table_beside_its_like(scenes, out, tmp_path, capsys):
    folder = shutil.copytree(out, tmp_path / "out")
    arguments = ["--data", str(scenes.folder), "--out", str(folder), "--no-report", *as_words(KEYS), "--label"]
    assert main(TABLE, argv=[*arguments, "../VQA v1"]) == 0
    assert sorted(path.name for path in folder.glob("tables/*.json")) == ["one.json", "one_vqa_v1.json"]
    assert capsys.readouterr().out.splitlines()[0].endswith(": ../VQA v1")
    assert main(TABLE, argv=[*arguments, "/"]) == 2


def test_a_run_keeps_the_name_that_the_first_release_gave_it(tmp_path):
    data = SimpleNamespace(fingerprint="7a2e8e29ab0664a2a6b2f1502a3a3207", folder=tmp_path)
    job = Trial.of(System("", "aoanet"), 0, {"size": "small", "validate_every": 5}, data)
    assert job.name == "aoanet-mia-seed0-d6deb480"


@pytest.mark.parametrize("name", built_in_tables())
def test_every_built_in_table_names_keys_that_its_recipes_have(name):
    """test_papers.py trains the papers' tables, and the others' rows are of the same kinds."""
    table = read_table(name)
    for system in table.systems:
        resolve_recipe(system.recipe, {**table.keys, **system.keys, **system.decoding})


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/results/tables/*.json")), ids=lambda path: path.stem)
def test_the_page_of_results_has_the_figures_that_plain_arithmetic_gives(path):
    """Reads the page and the records as text and JSON, with none of the code that wrote the page."""
    table, page = json.loads(path.read_bytes()), (ROOT / "docs/results.md").read_text(encoding="utf-8")
    whole = page.split(f"\n### {table['title']}\n\n")[1].split("\n#")[0]
    section = next(part for part in whole.split("\n\n") if part.startswith("|"))
    heading, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines())
    folder, criterion = path.parents[1] / "records", table["criterion"]
    records = {
        row["label"]: [json.loads((folder / f"{run}.json").read_bytes()) for run in row["runs"]]
        for row in table["rows"]
    }

    def figures(label, key):
        found = ({"minutes": one["training"]["seconds"] / 60, **one["test"]}.get(key) for one in records[label])
        return [figure for figure in found if figure is not None]

    columns = [key for key in table["columns"] if any(figures(label, key) for label in records)]
    columns = [key for key in columns if key not in ("Bleu_1", "ROUGE_L", "METEOR_approx")]
    if not heading[-1].startswith("Published"):
        columns = [key for key in columns if key not in ("Bleu_4", "METEOR")]
    assert ("**Yes**" in whole) <= (table["seeds"] >= 3)
    for row, (label, *cells) in zip(table["rows"], lines, strict=True):
        assert label.replace("\\", "") == row["label"]
        for key, cell in zip(columns, cells, strict=False):
            own = figures(row["label"], key)
            expected = [np.mean(own), np.std(own, ddof=1)] if own[1:] else own
            shown = [] if cell == "undefined" else [float(part) for part in cell.split("±")]
            assert shown == pytest.approx(expected, abs=0.0501), (label, key)
        if row["baseline"]:
            gain = np.mean(figures(row["label"], criterion)) - np.mean(figures(row["baseline"], criterion))
            cell = cells[heading.index(f"{criterion} gain [95%]") - 1]
            assert float(cell.split()[0]) == pytest.approx(gain, abs=0.06), label  # accuracies are kept to 0.01


def test_the_page_of_results_was_written_after_the_last_change_to_its_records():
    script = runpy.run_path(str(ROOT / "experiments/write_results.py"))
    tables = script["kept_tables"]()
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == script["page"](tables)
    assert script["figure"](tables).startswith(b"\x89PNG")
