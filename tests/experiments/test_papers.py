"""The papers' scripts, from the miniature of the downloads to their tables."""

import contextlib
import csv
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest

from mia.concepts.sources import load_source
from mia.data.dataset import PreparedData
from tests.fixtures.runs import ROOT, TINY, as_words

KEYS = as_words(TINY | {"epochs": 1})


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "experiments")
        runpy.run_path(str(ROOT / "experiments/miniature.py"))["write_miniature"](
            root := tmp_path_factory.mktemp("mini")
        )
        yield root


@pytest.fixture
def script(miniature, monkeypatch, capsys, tmp_path):
    def run(name, *arguments, downloads=miniature, status=0):
        monkeypatch.setattr(sys, "argv", [name, *map(str, [downloads, "--out", tmp_path / "out", *arguments])])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(ROOT / "experiments" / name), run_name="__main__")
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err[-2000:]
        return printed

    for drawing in ("figures.write_figures", "report.write_alignments"):  # slow, and tested elsewhere
        monkeypatch.setattr(f"mia.experiments.{drawing}", lambda *_: None)
    return run


def rows(out, table):
    with next(out.glob(f"*/tables/{table}.csv")).open(encoding="utf-8") as file:
        return {row["system"]: row for row in csv.DictReader(file)}


def check_whole(out, plan, tables):
    """Each table has all its runs and scores, the plan counted them rightly, and no record has this machine's paths."""
    assert {path.stem for path in out.glob("*/tables/*.csv")} == tables
    assert f"\n{len([*out.glob('*/runs/*')])} runs, and about" in plan
    for path in out.glob("*/tables/*.json"):
        summary = json.loads(path.read_bytes())
        for row in summary["rows"]:
            record = json.loads((path.parents[1] / f"records/{row['runs'][0]}.json").read_bytes())
            assert {*summary["columns"]} - {"minutes", "ten answers", "number"} <= {*record["test"]}
            assert str(out.parent.parent) not in json.dumps([record, summary])


def test_the_mia_paper(script, miniature, spacy_model, tmp_path):
    pytest.importorskip("pycocoevalcap")
    out, options = tmp_path / "out", ["--backbone", miniature / "resnet.safetensors", *KEYS, "finetune_after=0"]
    plan = script("mia_paper.py", *options, "--dry-run").out
    assert not out.exists()
    printed = script("mia_paper.py", *options).out
    tables = {"baselines", "regional", "self_critical", "vqa_validation", "guiding_schemes", "scene_graphs", "outputs"}
    check_whole(out, plan, tables | {"iterations", "controls"})
    row = rows(out, "baselines")["Visual Attention + MIA"]
    assert (row["published"], row["published_Bleu_4"]) == ("106.7", "33.6") and "Published BLEU-4" in printed

    asked = json.loads((miniature / "v2_OpenEnded_mscoco_test2015_questions.json").read_bytes())["questions"]
    files = [*out.glob("vqa/server/*.json")]
    assert len(files) == 4
    for answers in (json.loads(path.read_bytes()) for path in files):
        assert sorted(one["question_id"] for one in answers) == [one["question_id"] for one in asked]
        assert all(one.keys() == {"question_id", "answer"} for one in answers)
    data = PreparedData(out / "vqa/data")
    ids = {split: [data.photos[row].id for row in data.rows(split)] for split in ("train", "val", "test")}
    assert {split: sorted(own) for split, own in ids.items()} == {
        "train": [1, 2, 3, 4, 5, 6, 7, 9, 10, 12],
        "val": [8, 11],
        "test": [13, 14, 15],
    }
    (head,) = data.folder.glob("derived/concepts-*/predictor")
    assert [len(load_source(head).learnt.among(data, split)) for split in ids] == [10, 0, 0]

    assert "Running" not in script("mia_paper.py", *options, "--table", "self-critical", "--no-report").err


def test_the_ciic_paper_which_needs_no_photos(script, miniature, tmp_path):
    pytest.importorskip("pycocoevalcap")
    root = shutil.copytree(miniature, tmp_path / "downloads", ignore=shutil.ignore_patterns("*2014", "test2015"))
    keys = [*KEYS, "iod_width=8", "max_length=4"]
    plan = script("ciic_paper.py", *keys, "--dry-run", downloads=root).out
    script("ciic_paper.py", *keys, downloads=root)
    check_whole(tmp_path / "out", plan, {"ciic_depth", "ciic_features", "ciic_bias", "ciic_self_critical"})
    assert rows(tmp_path / "out", "ciic_features")["AoANet, +iod"]["published"] == "130.8"


def test_what_is_missing_is_named_with_its_address_before_any_work(script, miniature, tmp_path):
    root = shutil.copytree(miniature, tmp_path / "downloads", ignore=shutil.ignore_patterns("test2015_36", "glove*"))
    said = script("mia_paper.py", downloads=root, status=2).err
    assert said.count("http") == 2 and "up-down-attention/test2015_36.zip\n      for test2015_36/" in said
    assert "glove.6B.zip" in said and not (tmp_path / "out").exists()
    assert "4 runs" in script("mia_paper.py", "--table", "regional", "--seeds", 2, "--dry-run", downloads=root).out
    assert "Did you mean 'regional'" in script("mia_paper.py", "--table", "regionl", status=2).err
    assert "Did you mean 'epochs'" in script("ciic_paper.py", "epoch=1", status=2).err


def test_two_nodes_finish_though_one_is_killed_and_started_again(miniature, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    out, started = tmp_path / "out", []

    def node(rank):
        launch = ["--nnodes=2", f"--node-rank={rank}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        work = [ROOT / "experiments/ciic_paper.py", miniature, "--out", out, "--table", "ciic-depth", "--no-report"]
        options = ["--metrics", "cider", "--seeds", 2, *as_words(TINY | {"epochs": 6})]
        command = [sys.executable, "-m", "torch.distributed.run", *launch, *work, *options]
        with (log := tmp_path / f"{len(started)}.log").open("w") as file:
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            started.append(subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=environment))
        return started[-1], log

    def kill(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [launcher := psutil.Process(process.pid), *launcher.children(recursive=True)]:
                each.kill()
        process.wait()

    try:
        (first, first_log), (second, second_log) = node(0), node(1)
        while "epoch 1 of 6" not in second_log.read_text():
            assert first.poll() is None and second.poll() is None, first_log.read_text() + second_log.read_text()
            time.sleep(0.02)
        kill(second)
        again, log = node(1)
        assert (first.wait(240), again.wait(240)) == (0, 0), first_log.read_text() + log.read_text()
    finally:
        for process in (process for process in started if process.poll() is None):
            kill(process)
    assert {row["seeds"] for row in rows(out, "ciic_depth").values()} == {"2"}
    assert "| L = 6" in first_log.read_text() and "| L = 6" not in log.read_text()
    for path in out.glob("*/runs/*/log.jsonl"):
        epochs = [line["epoch"] for line in map(json.loads, path.read_text().splitlines()) if "val/CIDEr" in line]
        assert epochs == [1, 2, 3, 4, 5, 6]
