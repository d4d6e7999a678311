"""The training log: JSON Lines, and TensorBoard curves where TensorBoard is installed."""

import importlib.util
import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

LOG_NAME, CURVES_NAME = "log.jsonl", "curves"
#: Is called with each line of the log.
Callback = Callable[[dict[str, Any]], object]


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
