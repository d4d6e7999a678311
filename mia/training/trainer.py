"""The training loop, for every task, and the time of the stages that come before a run's main training."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from mia.errors import InputError, log
from mia.files import read_json, write_json
from mia.runs.run import RESULT_NAME, RESUME_NAME, WEIGHTS_NAME, load_tensors, save_tensors
from mia.training.batches import Loader, plan_epoch
from mia.training.hardware import Hardware, deterministic_kernels
from mia.training.log import Callback, TrainingLog
from mia.training.trainable import Examples, Trainable, Training
from mia.training.updates import Updater, learning_rate

LOG_EVERY = 20
MOST_SKIPPED_IN_A_ROW = 20
PREDICTION_BATCH = 64


class Stage(TypedDict):
    name: str
    seconds: float
    cpu_seconds: float


_noted: ContextVar[list[Stage] | None] = ContextVar("stages", default=None)


@contextmanager
def noted_stages() -> Iterator[list[Stage]]:
    """Gathers each `fit` inside, also one that only loads what was trained before. An outer call sees none of them."""
    stages: list[Stage] = []
    token = _noted.set(stages)
    try:
        yield stages
    finally:
        _noted.reset(token)


def note_stage(name: str, result: Mapping[str, Any]) -> None:
    if (stages := _noted.get()) is not None:
        stages.append(Stage(name=name, seconds=result["seconds"], cpu_seconds=result["cpu_seconds"]))


@dataclass
class Progress:
    """Where training stands. `scores` holds the criterion at each validation, `best` all scores of the best one."""

    step: int = 0
    scores: list[float] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)
    best_epoch: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    log_length: int = 0
    stages: list[Stage] = field(default_factory=list)


def fit(
    model: Trainable,
    settings: Training,
    train: Examples,
    val: Examples | None = None,
    *,
    folder: Path | None = None,
    hardware: Hardware | None = None,
    trained_with: Mapping[str, Any] | None = None,
    name: str = "training",
    weights_to_beat: Mapping[str, Any] | None = None,
    stages: Sequence[Stage] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Train `model.network`, leave it in eval mode with its best weights (the last, without `val`), and sum up.

    With a `folder`, the same call goes on where an earlier one stopped. It reaches the same bits on the same CPU or,
    with `deterministic`, the same GPU. `trained_with` is stored inside the weights' file. Without `hardware`, this
    process trains alone. `weights_to_beat` are validated before training, and kept unless an epoch does as well. The
    time of the `stages` that made the first weights counts in the result's.
    """
    hardware = hardware or Hardware.choose(settings.device, settings.precision)
    model.to(hardware.device)
    if folder and (folder / RESULT_NAME).exists():
        result = read_json(folder / RESULT_NAME)
    else:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), deterministic_kernels(settings.deterministic):
            trainer = _Trainer(model, settings, train, val, folder, hardware, trained_with or {}, name, callbacks)
            with closing(trainer.load), closing(trainer.log):
                result = trainer.run(weights_to_beat, stages)
    if folder:
        if hardware.is_main:
            (folder / RESUME_NAME).unlink(missing_ok=True)
        model.load_stored(load_tensors(folder / WEIGHTS_NAME)[0], folder / WEIGHTS_NAME)
    model.eval()
    note_stage(name, result)
    return result


def predict(
    model: nn.Module,
    of_batch: Callable[[Any], Sequence[Any]],
    examples: Examples,
    hardware: Hardware,
    batch_size: int = PREDICTION_BATCH,
    workers: int = -1,
) -> list[Any]:
    """What `of_batch` finds with `model` for all of `examples`, in order, and the same for any number of processes."""
    starts = range(0, len(examples), batch_size)[hardware.rank :: hardware.processes]
    pieces = [range(start, min(start + batch_size, len(examples))) for start in starts]
    batches = Loader(examples, hardware, len(pieces), workers)(pieces, 0)
    model.eval()
    with torch.no_grad(), hardware.forward_pass(model):
        shown = tqdm(batches, "predicting", len(pieces), leave=False, disable=None if hardware.is_main else True)
        mine = [(start, of_batch(batch)) for start, batch in zip(starts, shown, strict=True)]
    return [item for _, items in sorted(hardware.gather(mine), key=lambda pair: pair[0]) for item in items]


class _Trainer:
    def __init__(
        self,
        model: Trainable,
        settings: Training,
        train: Examples,
        val: Examples | None,
        folder: Path | None,
        hardware: Hardware,
        trained_with: Mapping[str, Any],
        name: str,
        callbacks: Sequence[Callback],
    ) -> None:
        self.model, self.settings, self.train, self.val = model, settings, train, val
        self.hardware, self.trained_with, self.name = hardware, trained_with, name
        self.steps_per_epoch = math.ceil(len(train) / settings.batch_size)
        self.load = Loader(train, hardware, settings.epochs * self.steps_per_epoch, settings.workers)
        self.weights = [weight for weight in model.network.parameters() if weight.requires_grad]
        if self.weights:  # a model with none is only validated
            self.update = Updater(model, settings, hardware)
        self.progress = Progress()
        self.keeps_files = folder is not None
        self.best_weights: dict[str, Any] | None = None
        if folder and (folder / RESUME_NAME).exists():
            self._resume(folder / RESUME_NAME)
        hardware.wait()
        self.folder = folder if hardware.is_main else None
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        self.log = TrainingLog(self.folder, self.progress.log_length, self.progress.step, callbacks)
        self.clocks = (time.monotonic(), time.process_time())
        self.saved_at = time.monotonic()

    def run(self, weights_to_beat: Mapping[str, Any] | None, stages: Sequence[Stage]) -> dict[str, Any]:
        stages = self.progress.stages = self.progress.stages or list(stages)
        if weights_to_beat is not None and (self.val or not self.weights) and not self.progress.scores:
            start = copy.deepcopy(self.model.stored_state())
            self.model.load_stored(weights_to_beat, Path(self.name))
            scores = self._validate(-1)
            self.model.load_stored(start, Path(self.name))
            if self.hardware.is_main:
                log.info("%s, before training%s", self.name, scores)
        epochs = self.settings.epochs if self.weights else 0
        total, hidden = epochs * self.steps_per_epoch, None if self.hardware.is_main and epochs else True
        with tqdm(desc=self.name, total=total, initial=self.progress.step, unit="step", disable=hidden) as bar:
            for epoch in range(self.progress.step // self.steps_per_epoch, epochs):
                loss = self._train_epoch(epoch, bar)
                scores = self._validate(epoch)
                self._save()
                if self.hardware.is_main:
                    bar.clear()
                    log.info(
                        "%s, epoch %d of %d: loss %.3f%s", self.name, epoch + 1, self.settings.epochs, loss, scores
                    )
        if self.best_weights:
            self.model.load_stored(self.best_weights, Path(self.name))
        result = {
            "validation": self.progress.best,
            "best_epoch": self.progress.best_epoch,
            "steps": self.progress.step,
            "seconds": round(self.progress.seconds + sum(stage["seconds"] for stage in stages), 1),
            "cpu_seconds": round(self.progress.cpu_seconds + sum(stage["cpu_seconds"] for stage in stages), 1),
            "stages": stages,
            "parameters": sum(parameter.numel() for parameter in self.model.network.parameters()),
            "hardware": self.hardware.describe(),
        }
        if self.folder:
            write_json(self.folder / RESULT_NAME, result, indent=2)
        self.hardware.wait()
        return result

    def _train_epoch(self, epoch: int, bar: tqdm) -> float:
        """Train the rest of an epoch. Returns the mean loss of those steps."""
        progress, hardware = self.progress, self.hardware
        plan = plan_epoch(len(self.train), self.settings, epoch, hardware.rank, hardware.processes)
        plan = plan[progress.step % self.steps_per_epoch :]
        batches = self.load(list(itertools.chain(*plan)), epoch)
        losses = torch.zeros(len(plan), device=hardware.device)
        self.model.train()
        for index, pieces in enumerate(plan):
            loaded = [(next(batches), bool(piece)) for piece in pieces]
            # A seed for each step leaves no generator state to save.
            seed = np.random.SeedSequence([self.settings.seed, progress.step, hardware.rank]).generate_state(1)[0]
            torch.manual_seed(int(seed))
            lr = learning_rate(self.settings, progress.step, self.steps_per_epoch, progress.scores)
            losses[index] = self.update(loaded, epoch, lr)
            # fp16's loss scale starts high and halves at each overflow, which could use up a short stage.
            while not progress.step and self.update.overflowed(MOST_SKIPPED_IN_A_ROW):
                losses[index] = self.update(loaded, epoch, lr)
            progress.step += 1
            bar.update()
            last = index == len(plan) - 1
            if last or progress.step % LOG_EVERY == 0 or progress.step == 1:
                self._stop_if_diverged()
                self.log.write(progress.step, epoch + 1, loss=float(losses[index]), lr=lr)
                bar.set_postfix_str(f"loss {float(losses[index]):.3f}", refresh=False)
            if not last and time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds:
                self._save()
        return float(losses.nanmean())

    def _stop_if_diverged(self) -> None:
        skipped = int(self.update.skipped_in_a_row)
        every_step = self.settings.epochs * self.steps_per_epoch
        if skipped >= min(MOST_SKIPPED_IN_A_ROW, every_step) or not self._weights_are_finite():
            cause = f"{self.name} stopped at step {self.progress.step}: the loss stays NaN or infinite"
            if not self.folder:
                raise InputError(f"{cause}. Try precision=fp32, or a lower lr")
            kept = " The last good checkpoint is kept." if (self.folder / RESUME_NAME).exists() else ""
            raise InputError(f"{self.folder}: {cause}.{kept} Try precision=fp32, or a lower lr in a new folder")

    def _weights_are_finite(self) -> bool:
        return bool(torch.stack([weight.detach().sum() for weight in self.weights]).isfinite().all())

    def _validate(self, epoch: int) -> str:
        """Keep the weights if they are the best so far. Returns the score, for the log."""
        if not self.val:
            self._keep_as_best(epoch, {})
            return ""
        if epoch >= 0 and (self.settings.epochs - 1 - epoch) % self.settings.validate_every:
            return ""
        workers = -1 if self.settings.workers else 0  # those that suit the training may be too many for this
        predictions = predict(self.model, self.model.predict, self.val, self.hardware, workers=workers)
        scores = dict(self.model.score(predictions, self.val))
        score = scores[self.model.criterion]
        if score >= max(self.progress.scores, default=-math.inf):
            self._keep_as_best(epoch, scores)
        self.progress.scores.append(score)
        self.log.write(self.progress.step, epoch + 1, **{f"val/{key}": value for key, value in scores.items()})
        return f", validation {self.model.criterion} {self.model.criterion_scale * score:.1f}"

    def _keep_as_best(self, epoch: int, scores: dict[str, float]) -> None:
        self.progress.best, self.progress.best_epoch = scores, epoch + 1
        if self.folder:
            save_tensors(self.folder / WEIGHTS_NAME, self.model.stored_state(), self.trained_with)
        elif self.val and not self.keeps_files:
            self.best_weights = copy.deepcopy(self.model.stored_state())

    def _save(self) -> None:
        clocks = (time.monotonic(), time.process_time())
        self.progress.seconds += clocks[0] - self.clocks[0]
        self.progress.cpu_seconds += clocks[1] - self.clocks[1]
        self.clocks, self.saved_at = clocks, clocks[0]
        if not self.folder or self.update.skipped_in_a_row or not self._weights_are_finite():
            return
        self.progress.log_length = self.log.length
        moments, record = self.update.state()
        tensors = {f"model.{name}": tensor for name, tensor in self.model.stored_state().items()}
        tensors |= {f"optimizer.{name}": tensor for name, tensor in moments.items()}
        save_tensors(self.folder / RESUME_NAME, tensors, {"progress": asdict(self.progress), **record})

    def _resume(self, path: Path) -> None:
        tensors, record = load_tensors(path)
        if "progress" not in record:
            raise InputError(f"{path}: not a checkpoint to resume from; delete it to train from the start")

        def part(prefix: str) -> dict[str, torch.Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.model.load_stored(part("model."), path)
        self.update.restore(part("optimizer."), record)
        self.progress = Progress(**record["progress"])
        if self.hardware.is_main:
            log.info("%s resumes after step %d", self.name, self.progress.step)
