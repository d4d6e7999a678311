import json
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import mia
from tests.fixtures.runs import tiny

KEYS = tiny("visual-condition", refiner="none", epochs=2, max_length=4)


@pytest.fixture
def wandb(monkeypatch):
    """A stand-in for the package, behind accelerate's own tracker."""
    from accelerate import PartialState, tracking

    package = SimpleNamespace(init=Mock(), config=Mock())
    monkeypatch.setitem(sys.modules, "wandb", package)
    monkeypatch.setattr(tracking, "_available_trackers", [tracking.LoggerType.WANDB])
    yield package
    PartialState._reset_state()


def test_a_callback_and_a_tracker_get_every_line_of_the_log(scenes, tmp_path, wandb):
    heard = []
    mia.train("visual-condition", scenes, tmp_path / "mine", callback=heard.append, track="wandb", **KEYS)
    lines = [json.loads(line) for line in (tmp_path / "mine/log.jsonl").read_text().splitlines()]
    assert heard == lines
    assert [line["epoch"] for line in heard if "val/CIDEr" in line] == [1, 2]
    wandb.init.assert_called_once_with(project="mia", name="mine")
    assert wandb.config.update.call_args.args[0]["width"] == 16
    run = wandb.init.return_value
    assert [call.args[0] | call.kwargs for call in run.log.call_args_list] == lines
    run.finish.assert_called_once()


def test_a_callback_can_stop_a_run_which_then_goes_on_without_its_tracker(scenes, tmp_path, wandb):
    def stop(line):
        if line["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mia.train("visual-condition", scenes, tmp_path, callback=stop, track="wandb", **KEYS)
    wandb.init.return_value.finish.assert_called_once()
    heard = []
    mia.train("visual-condition", scenes, tmp_path, callback=heard.append, **KEYS)
    assert {line["epoch"] for line in heard} == {2}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"track": "wandb,mlflow"}, "track=mlflow: that tracker is not installed; run: pip install mlflow"),
        ({"track": "wanb"}, "unknown tracker 'wanb'. Did you mean 'wandb'"),
        ({"callback": "print"}, "callback must be a function"),
    ],
)
def test_a_fault_shows_before_any_work(scenes, tmp_path, wandb, keys, message):
    with pytest.raises(mia.InputError, match=message):
        mia.train("visual-condition", scenes, tmp_path / "run", **keys, **KEYS)
    assert not (tmp_path / "run").exists()
