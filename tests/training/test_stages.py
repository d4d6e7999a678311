import json

import pytest

import mia
from mia.training import Training, fit
from mia.training.trainer import noted_stages
from tests.fixtures.runs import tiny
from tests.training.toy import PROPORTIONAL, Points, Regression


def lengthen(path, seconds):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": seconds, "cpu_seconds": 2 * seconds}))


def test_a_finished_stage_counts_with_its_own_time_also_after_a_resume(tmp_path):
    settings = Training(**PROPORTIONAL, checkpoint_seconds=0)
    fit(Regression(), settings, Points(11), folder=tmp_path / "stage")
    lengthen(tmp_path / "stage/result.json", 1000)
    with noted_stages() as stages:
        fit(Regression(), settings, Points(11), folder=tmp_path / "stage", name="early")
    with pytest.raises(KeyboardInterrupt):
        fit(Regression(stop_at=3), settings, Points(11), folder=tmp_path / "run", stages=stages)
    result = fit(Regression(), settings, Points(11), folder=tmp_path / "run")
    assert result["stages"] == [{"name": "early", "seconds": 1000, "cpu_seconds": 2000}]
    assert (result["seconds"] // 1000, result["cpu_seconds"] // 1000) == (1, 2)


def test_a_runs_time_holds_the_stage_on_text_that_it_shares_with_another(scenes, tmp_path):
    (tmp_path / "text.txt").write_text("A stage of words.\n")
    keys = tiny("up-down", refiner="none", epochs=1, text=tmp_path / "text.txt", max_length=3)
    before = {*scenes.folder.glob("derived/text-stage-*")}
    mia.train("up-down", scenes, tmp_path / "first", **keys)
    [stage] = {*scenes.folder.glob("derived/text-stage-*")} - before
    lengthen(stage / "result.json", 1000)
    second = mia.train("up-down", scenes, tmp_path / "second", **keys, lr=1e-4)
    assert ([stage["name"] for stage in second["stages"]], second["seconds"] // 1000) == (["text"], 1)


def test_self_critical_training_counts_its_own_first_stage_and_not_a_run_that_it_is_given(scenes, tmp_path):
    keys = tiny("up-down", refiner="none", objective="scst", epochs=1, max_length=3)
    result = mia.train("up-down", scenes, tmp_path / "own", **keys)
    first = json.loads((tmp_path / "own/stages/first/result.json").read_text())
    assert result["stages"] == [{"name": "first", "seconds": first["seconds"], "cpu_seconds": first["cpu_seconds"]}]
    assert mia.train("up-down", scenes, tmp_path / "given", **keys, init=tmp_path / "own")["stages"] == []
