"""The training log: JSON Lines, and TensorBoard curves where TensorBoard is installed."""

import importlib.util
import json
import math
import os
import time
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
        self._curves = None
        if folder and self._path:
            self._path.touch()
            self.length = min(length, self._path.stat().st_size)
            os.truncate(self._path, self.length)
            if importlib.util.find_spec("tensorboard"):
                self._curves = _Curves(folder / CURVES_NAME, step)

    def write(self, step: int, epoch: int, **figures: float) -> None:
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        record = {"step": step, "epoch": epoch} | dict.fromkeys(figures) | finite
        if self._path:
            with self._path.open("ab") as file:
                self.length += file.write(json.dumps(record).encode() + b"\n")
        if self._curves:
            self._curves.write(step, finite)
        for callback in self._callbacks:
            callback(dict(record))


class _Curves:
    """Writes events directly, since torch's writer has a thread that hangs when the disk is full."""

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        folder.mkdir(exist_ok=True)
        self._path = folder / "events.out.tfevents.mia"
        self._path.touch()
        self._drop_torn_tail()
        if not self._path.stat().st_size:
            self._append(file_version="brain.Event:2")
        # TensorBoard forgets the steps from this one on.
        self._append(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, figures: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in figures.items()]
        self._append(step=step, summary={"value": values})

    def _append(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _drop_torn_tail(self) -> None:
        """A record is 8 bytes of length, 4 of checksum, the event, and 4 more of checksum."""
        events, end = self._path.read_bytes(), 0
        while (after := end + 16 + int.from_bytes(events[end : end + 8], "little")) <= len(events):
            end = after
        os.truncate(self._path, end)
