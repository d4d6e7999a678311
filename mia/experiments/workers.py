"""Processes that carry out one job after another, so that no job but the first waits for torch and the GPU."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from mia.errors import log

Work = Callable[[], object]


def attempt(work: Work) -> str | None:
    """Do `work`. Returns why it failed, if it did: a line, and then the details."""
    try:
        work()
    except Exception as error:  # whatever stops one run must not stop the others
        return f"{error}\n\n{traceback.format_exc()}"
    return None


class Worker:
    """A process, started when it is first needed. One whose job has failed is replaced: CUDA's errors are lasting."""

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


def finished(busy: Sequence[Worker], seconds: float) -> list[Worker]:
    """Those that have an outcome within `seconds`."""
    ready = wait([worker.connection for worker in busy], seconds)
    return [worker for worker in busy if worker.connection in ready]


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
