"""Carrying out trials in order, several at a time. Commands may share a folder: each takes the trials that are free.

A worker's process imports this file before it limits its threads, so this file imports neither NumPy nor torch.
"""

import functools
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import BaseFileLock, FileLock, Timeout

from mia.errors import log
from mia.files import write_text

if TYPE_CHECKING:
    from mia.experiments.records import Records
    from mia.experiments.trials import Trial

Work = Callable[[], object]
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_REFRESHES = 0.5, 60


def carry_out(
    trials: Sequence["Trial"],
    data: Path,
    records: "Records",
    gpus: Sequence[str],
    processes: int,
    refresh: Callable[[], object],
) -> None:
    """Do what is not done, on `processes` processes, and on at least one for each of `gpus`, which they share out.

    `refresh` is called as trials end, at most once a minute.
    """
    count, queue = max(len(gpus), processes), _Queue(trials, records)
    threads = max(1, (os.cpu_count() or 1) // count)
    workers = [Worker(gpus[rank % len(gpus)] if gpus else None, threads) for rank in range(count)]
    busy: dict[Worker, str] = {}
    refreshed = time.monotonic()
    try:
        while queue.waiting or busy:
            idle = [worker for worker in workers if worker not in busy]
            if idle and (trial := queue.take()):
                work = functools.partial(trial.carry_out, data, records.out, count)
                if count > 1 or gpus:
                    busy[idle[0]] = trial.name
                    idle[0].begin(trial.name, work)
                    continue
                queue.close(trial.name, attempt(work))
            elif queue.waiting or busy:
                ready = wait([worker.connection for worker in busy], _SECONDS_BETWEEN_LOOKS)
                if not (ended := [worker for worker in busy if worker.connection in ready]):
                    continue
                for worker in ended:
                    queue.close(busy.pop(worker), worker.outcome())
            if (queue.waiting or busy) and time.monotonic() - refreshed >= _SECONDS_BETWEEN_REFRESHES:
                refresh()
                refreshed = time.monotonic()
    finally:
        for worker in workers:
            worker.stop()
        queue.release()


class _Queue:
    """A trial is claimed by a lock, which the system frees if we are killed; another command then takes it over."""

    def __init__(self, trials: Sequence["Trial"], records: "Records") -> None:
        self.records, self.claims = records, records.out / ".claims"
        self.claims.mkdir(parents=True, exist_ok=True)
        self.waiting = {trial.name: trial for trial in trials if not records.is_done(trial.name, trial.metrics)}
        self.held: dict[str, tuple[BaseFileLock, float]] = {}
        for trial in trials:
            records.failure_path(trial.name).unlink(missing_ok=True)

    def take(self) -> "Trial | None":
        """The first trial that nobody holds, and whose earlier runs are finished."""
        for name, trial in list(self.waiting.items()):
            earlier = [other.name for other in trial.before()]
            if any(other in self.held or other in self.waiting for other in earlier):
                continue
            try:
                (lock := FileLock(self.claims / name)).acquire(timeout=0)
            except Timeout:
                continue
            del self.waiting[name]
            if self.records.is_done(name, trial.metrics) or self.records.failure_path(name).exists():
                lock.release()
                continue
            self.held[name] = lock, time.monotonic()
            if failed := [other for other in earlier if not self.records.path(other).exists()]:
                self.close(name, f"it needs {failed[0]}, which failed\n")
                continue
            log.info("Running %s", name)
            return trial
        return None

    def close(self, name: str, failure: str | None) -> None:
        lock, began = self.held.pop(name)
        if failure:
            log.warning("%s failed: %s", name, failure.partition("\n")[0])
            write_text(self.records.failure_path(name), failure)
        else:
            left = len(self.waiting) + len(self.held)
            log.info("Finished %s in %.0f s; %d to go", name, time.monotonic() - began, left)
        lock.release()

    def release(self) -> None:
        for lock, _ in self.held.values():
            lock.release()


def attempt(work: Work) -> str | None:
    """Do `work`. Returns why it failed, if it did: a line, and then the details."""
    try:
        work()
    except Exception as error:  # whatever stops one run must not stop the others
        return f"{error}\n\n{traceback.format_exc()}"
    return None


class Worker:
    """A process that carries out one trial after another, so that only the first waits for torch and the GPU.

    One whose trial has failed is replaced: CUDA's errors are lasting.
    """

    def __init__(self, gpu: str | None, threads: int) -> None:
        self._settings = (gpu, threads, log.getEffectiveLevel())
        self._process: Any = None

    def begin(self, name: str, work: Work) -> None:
        if not (self._process and self._process.is_alive()):
            spawn = multiprocessing.get_context("spawn")
            self.connection, theirs = spawn.Pipe()
            self._process = spawn.Process(target=_serve, args=(theirs, *self._settings))
            self._process.start()
            theirs.close()
        self.connection.send((name, work))

    def outcome(self) -> str | None:
        """As `attempt` returns it."""
        try:
            failure = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            failure = f"its process ended with status {self._process.exitcode}; it may have run out of memory\n"
        if failure:
            self.stop()
        return failure

    def stop(self) -> None:
        if self._process:
            self._process.kill()  # all that it writes is safe against that
            self._process.join()


def _serve(connection: Connection, gpu: str | None, threads: int, level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and stops us
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    if torch := sys.modules.get("torch"):  # a user's script has imported it, too early for those
        torch.set_num_threads(threads)
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu  # CUDA reads this when it is first used
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(level)
    while True:
        name, work = connection.recv()
        handler.setFormatter(logging.Formatter(f"{name}: %(message)s"))
        connection.send(attempt(work))


def _end_with_the_command() -> None:
    """If the command is killed, no orphan may go on holding a GPU and the lock of a run."""
    command = multiprocessing.parent_process()
    assert command is not None
    command.join()
    os._exit(1)
