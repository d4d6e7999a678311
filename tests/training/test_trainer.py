import errno
import json
from contextlib import closing

import pytest
import torch
from torch.testing import assert_close

from mia import InputError
from mia.runs.run import load_tensors
from mia.training import Hardware, Training, fit, predict
from mia.training.batches import plan_epoch
from mia.training.log import TrainingLog
from mia.training.updates import learning_rate
from tests.fixtures.runs import python
from tests.training.toy import PROPORTIONAL, Points, Regression


def weights_after(task, folder=None, val=None, **keys):
    fit(task, Training(**PROPORTIONAL | keys), Points(11), val, folder=folder)
    return task.network.state_dict()


def test_equals_a_plain_loop():
    plain, points = Regression(), Points(11)
    optimizer = torch.optim.Adam(plain.parameters(), 10.0, eps=100.0)
    for epoch in range(2):
        for [items] in plan_epoch(11, Training(**PROPORTIONAL), epoch):
            total, terms = plain.loss(points.batch(items, epoch), epoch)
            optimizer.zero_grad()
            (total / terms).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.5)
            optimizer.step()
    assert_close(weights_after(Regression(), clip_norm=1.5), plain.network.state_dict())


def test_accumulation_changes_nothing():
    assert_close(weights_after(Regression(), accumulation=3), weights_after(Regression()))


@pytest.mark.parametrize(
    "keys", [{"schedule": "one-cycle"}, {"optimizer": "adamax", "schedule": "plateau"}, {"precision": "fp16"}]
)
@pytest.mark.parametrize("stop_at", [1, 3, 4, 5])
def test_resuming_reaches_the_same_bits_and_the_same_log(tmp_path, stop_at, keys):
    keys = {"checkpoint_seconds": 0, "lr": 0.01, "eps": 1e-8, "val": Points(4), **keys}
    unbroken = weights_after(Regression(0.3), tmp_path / "unbroken", **keys)
    with pytest.raises(KeyboardInterrupt):
        weights_after(Regression(0.3, stop_at), tmp_path / "broken", **keys)
    assert_close(weights_after(Regression(0.3), tmp_path / "broken", **keys), unbroken, rtol=0, atol=0)
    assert (tmp_path / "broken/log.jsonl").read_text() == (tmp_path / "unbroken/log.jsonl").read_text()


@pytest.mark.parametrize("in_folder", [True, False])
def test_the_best_validation_score_picks_the_weights(tmp_path, in_folder):
    best = weights_after(Regression(scores=[1, 3, 2]), tmp_path if in_folder else None, Points(4), epochs=3)
    assert_close(best, weights_after(Regression(), epochs=2), rtol=0, atol=0)


def test_fp16_loses_no_first_steps_to_finding_its_loss_scale():
    # At the scale that torch starts from, these gradients overflow more times than the run has steps.
    assert_close(
        weights_after(Regression(), precision="fp16", epochs=1, batch_size=11),
        weights_after(Regression(), epochs=1, batch_size=11),
        atol=1e-3,
        rtol=0,
    )


def test_one_bad_step_is_skipped():
    assert all(weight.isfinite().all() for weight in weights_after(Regression(poisoned=[2])).values())


def test_a_lasting_nan_stops_the_run_and_keeps_the_good_checkpoint(tmp_path):
    with pytest.raises(InputError, match=r"stays NaN.*checkpoint is kept"):
        weights_after(Regression(poisoned=range(7, 999)), tmp_path, Points(4), epochs=30, checkpoint_seconds=0)
    assert_close(load_tensors(tmp_path / "model.safetensors")[0], weights_after(Regression()), rtol=0, atol=0)
    assert load_tensors(tmp_path / "resume.safetensors")[1]["progress"]["step"] == 6


def test_no_checkpoint_is_promised_where_there_is_none(tmp_path):
    with pytest.raises(InputError, match=r"stays NaN or infinite\. Try"):
        weights_after(Regression(poisoned=range(999)), tmp_path, epochs=1)


def test_tensorboard_reads_the_logs_figures(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    weights_after(Regression(), tmp_path, Points(4))
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    curve = reading.EventAccumulator(str(tmp_path / "curves")).Reload().Scalars("val/closeness")
    assert [point.step for point in curve] == [3, 6]
    assert [point.value for point in curve] == pytest.approx(
        [line["val/closeness"] for line in lines if "loss" not in line]
    )


def test_tensorboard_forgets_the_steps_that_a_resumed_run_redoes(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with closing(TrainingLog(tmp_path, 0, 0)) as log:
        for step in (1, 2, 3):
            log.write(step, 1, loss=step)
    (events,) = (tmp_path / "curves").iterdir()
    events.with_name("events.out.tfevents.0").write_bytes(events.read_bytes()[:-5])  # as a kill leaves it
    events.unlink()
    with closing(TrainingLog(tmp_path, 0, 1)) as log:
        log.write(2, 1, loss=20)
    curve = reading.EventAccumulator(str(tmp_path / "curves")).Reload().Scalars("loss")
    assert [(point.step, point.value) for point in curve] == [(1, 1), (2, 20)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_fills_under_the_curves_stops_the_run_which_then_resumes(tmp_path, monkeypatch):
    def write(self, data):
        if b"val/" in data:
            raise OSError(errno.ENOSPC, "No space left on device")

    writing = pytest.importorskip("tensorboard.summary.writer.record_writer")
    with monkeypatch.context() as full:
        full.setattr(writing.RecordWriter, "write", write)
        with pytest.raises(OSError, match="No space"):
            weights_after(Regression(), tmp_path, Points(4), checkpoint_seconds=0)
    assert_close(weights_after(Regression(), tmp_path, Points(4)), weights_after(Regression(), val=Points(4)))


def test_a_checkpoint_holds_only_what_the_task_stores(tmp_path):
    class Frozen(Regression):
        def __init__(self, **keys):
            super().__init__(**keys)
            self.network[0].requires_grad_(False)

        def is_pretrained(self, tensor_name):
            return tensor_name.startswith("0.")

    with pytest.raises(KeyboardInterrupt):
        weights_after(Frozen(stop_at=5), tmp_path)
    for name, prefix in (("model", ""), ("resume", "model.")):
        stored = {key for key in load_tensors(tmp_path / f"{name}.safetensors")[0] if key.startswith(prefix)}
        assert stored == {f"{prefix}3.weight", f"{prefix}3.bias"}
    assert_close(weights_after(Frozen(), tmp_path), weights_after(Frozen()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("keys", "step", "scores", "factor"),
    [
        ({"schedule": "step"}, 69, [], 0.8**2),
        ({"schedule": "step", "decay_start": 4}, 69, [], 1),
        ({"schedule": "inverse-sqrt", "warmup_steps": 100}, 24, [], 0.25),
        ({"schedule": "inverse-sqrt", "warmup_steps": 100}, 399, [], 0.5),
        ({"schedule": "one-cycle", "epochs": 10}, 30, [], 1),
        ({"schedule": "one-cycle", "epochs": 10}, 65, [], 0.5),
        ({"schedule": "plateau", "patience": 1}, 0, [1, 2, 2, 1, 3, 2], 0.8),
        ({"schedule": "table", "lr_factors": (0.5, 2)}, 50, [], 2),
    ],
)
def test_schedules(keys, step, scores, factor):
    assert learning_rate(Training(lr=3, **keys), step, 10, scores) == pytest.approx(3 * factor)


def test_two_processes_train_and_predict_as_one(tmp_path):
    python(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "tests/training/toy.py",
        tmp_path,
    )
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    alone = Regression()
    assert first["patience"] == second["patience"] == 7  # days, as gloo itself has it
    assert_close(first["weights"], weights_after(alone))
    assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    # Item 0 also stands in for an empty piece, where its loss counts for nothing.
    assert sorted(item for item in first["seen"] + second["seen"] if item) == sorted([*range(1, 11)] * 2)
    alone.network.load_state_dict(first["weights"])
    assert (
        first["errors"]
        == second["errors"]
        == predict(alone, alone.predict, Points(9), Hardware.choose("cpu", "fp32"), 2)
    )


@pytest.mark.parametrize(("scores", "epochs"), [([3, 1, 2], 0), ([2, 2, 1], 1)])
def test_the_starting_weights_are_kept_unless_an_epoch_does_as_well(tmp_path, scores, epochs):
    task = Regression(scores=scores)
    start = task.network.state_dict()
    result = fit(task, Training(**PROPORTIONAL), Points(11), Points(4), folder=tmp_path, weights_to_beat=start)
    expected = weights_after(Regression(), epochs=epochs) if epochs else Regression().network.state_dict()
    assert result["best_epoch"] == epochs
    assert_close(task.network.state_dict(), expected, rtol=0, atol=0)
