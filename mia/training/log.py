"""Following a run: its log in JSON Lines, TensorBoard's curves, a user's callback and accelerate's trackers."""

import importlib.util
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mia.errors import InputError, unknown

LOG_NAME, CURVES_NAME = "log.jsonl", "curves"
#: Is called with each line of the log.
Callback = Callable[[dict[str, Any]], object]

PROJECT = "mia"
#: The keyword by which a tracker names one run of a project.
_NAMED_BY = {"wandb": "name", "trackio": "name", "mlflow": "run_name", "swanlab": "experiment_name"}


class TrainingLog:
    """Appends to `folder`'s log after its first `length` bytes: later lines are of steps that will be redone."""

    def __init__(self, folder: Path | None, length: int, step: int, callbacks: Sequence[Callback] = ()) -> None:
        self.length, self._callbacks = length, callbacks
        self._path = folder / LOG_NAME if folder else None
        self._curves: Any = None
        if folder and self._path:
            self._path.touch()
            self.length = min(length, self._path.stat().st_size)
            os.truncate(self._path, self.length)
            if importlib.util.find_spec("tensorboard"):
                from torch.utils.tensorboard import SummaryWriter

                self._curves = SummaryWriter(str(folder / CURVES_NAME), purge_step=step + 1)

    def write(self, step: int, epoch: int, **figures: float) -> None:
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        record = {"step": step, "epoch": epoch} | dict.fromkeys(figures) | finite
        if self._path:
            with self._path.open("ab") as file:
                self.length += file.write(json.dumps(record).encode() + b"\n")
        if self._curves:
            for name, value in finite.items():
                self._curves.add_scalar(name, value, step)
            self._curves.flush()  # a checkpoint may follow, and then these steps are not redone
        for callback in self._callbacks:
            callback(dict(record))

    def close(self) -> None:
        if self._curves:
            self._curves.close()


def trackers_named(track: str) -> list[Any]:
    """The classes of `track`, such as "wandb,mlflow". Call this before long work: it fails if one is not installed."""
    if not (names := dict.fromkeys(track.lower().replace(",", " ").split())):
        return []
    from accelerate import PartialState
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, filter_trackers

    PartialState()  # accelerate's trackers ask it which process they are in
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise unknown("tracker", name, LOGGER_TYPE_TO_CLASS)
        if not filter_trackers([name], CURVES_NAME):
            raise InputError(f"track={name}: that tracker is not installed; run: pip install {name}")
    return [LOGGER_TYPE_TO_CLASS[name] for name in names]


@contextmanager
def followed(run: Path, keys: Mapping[str, Any], callback: Callback | None) -> Iterator[list[Callback]]:
    """All that want the lines of the run's log. Trackers get the recipe's `keys`, and are always closed."""
    callbacks: list[Callback] = [callback] if callback else []
    with ExitStack() as stack:
        for kind in trackers_named(keys["track"]):
            options = {"logging_dir": str(run / CURVES_NAME)} if kind.requires_logging_directory else {}
            options |= {_NAMED_BY[kind.name]: run.resolve().name} if kind.name in _NAMED_BY else {}
            tracker = kind(PROJECT, **options)
            if hasattr(tracker, "start"):  # in accelerate's early releases, the constructor does that
                tracker.start()
            stack.callback(tracker.finish)
            tracker.store_init_configuration({k: str(v) if isinstance(v, list) else v for k, v in keys.items()})
            callbacks.append(partial(_send, tracker))
        yield callbacks


def _send(tracker: Any, line: Mapping[str, Any]) -> None:
    tracker.log({key: value for key, value in line.items() if key != "step" and value is not None}, step=line["step"])
