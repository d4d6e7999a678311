"""Carrying out trials in order, several at a time. Commands may share a folder: each takes the trials that are free."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mia.data.dataset import PreparedData
from mia.errors import log
from mia.experiments.records import Records
from mia.experiments.trials import Trial
from mia.experiments.workers import Work, Worker, attempt, finished
from mia.files import write_text

_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_REFRESHES = 0.5, 60


@dataclass(frozen=True)
class Job:
    trial: Trial
    metrics: Sequence[str]


def carry_out(
    jobs: Sequence[Job], data: Path, out: Path, gpus: Sequence[str], processes: int, refresh: Callable[[], object]
) -> None:
    """Do what is not done, on `processes` processes, and on at least one for each of `gpus`, which they share out.

    `refresh` is called when a job has ended and others are left, at most once a minute.
    """
    count, queue = max(len(gpus), processes), _Queue(jobs, out)
    threads = max(1, (os.cpu_count() or 1) // count)
    workers = [Worker(gpus[rank % len(gpus)] if gpus else None, threads) for rank in range(count)]
    busy: dict[Worker, Job] = {}
    refreshed = time.monotonic()

    def work(job: Job) -> Work:
        return functools.partial(_do, job, data, out, count)

    def close(job: Job, failure: str | None) -> None:
        nonlocal refreshed
        queue.close(job, failure)
        if (queue.waiting or busy) and time.monotonic() - refreshed >= _SECONDS_BETWEEN_REFRESHES:
            refresh()
            refreshed = time.monotonic()

    try:
        while queue.waiting or busy:
            idle = [worker for worker in workers if worker not in busy]
            if not (idle and (job := queue.take())):
                for worker in finished(list(busy), _SECONDS_BETWEEN_LOOKS if queue.waiting or busy else 0):
                    close(busy.pop(worker), worker.outcome())
            elif count == 1 and not gpus:
                close(job, attempt(work(job)))
            else:
                busy[idle[0]] = job
                idle[0].begin(job.trial.name, work(job))
    finally:
        for worker in workers:
            worker.stop()
        queue.release()


def _do(job: Job, data: Path, out: Path, sharing: int) -> None:
    job.trial.carry_out(PreparedData(data), out, job.metrics, sharing)


class _Queue:
    """A job is claimed by a lock, which the system frees if we are killed; another command then takes the job over."""

    def __init__(self, jobs: Sequence[Job], out: Path) -> None:
        self.records, self.claims = Records(out), out / ".claims"
        self.claims.mkdir(parents=True, exist_ok=True)
        self.waiting = [job for job in jobs if not self.records.is_done(job.trial.name, job.metrics)]
        self.held: dict[str, tuple[BaseFileLock, float]] = {}
        for job in jobs:
            self.records.failure_path(job.trial.name).unlink(missing_ok=True)

    def take(self) -> Job | None:
        """The first job that nobody holds, and whose earlier runs are finished."""
        for job in list(self.waiting):
            name, earlier = job.trial.name, [trial.name for trial in job.trial.before()]
            if {*earlier} & {*self.held, *(other.trial.name for other in self.waiting)}:
                continue
            try:
                (lock := FileLock(self.claims / name)).acquire(timeout=0)
            except Timeout:
                continue
            self.waiting.remove(job)
            if self.records.is_done(name, job.metrics) or self.records.failure_path(name).exists():
                lock.release()
                continue
            self.held[name] = lock, time.monotonic()
            if failed := [other for other in earlier if not self.records.path(other).exists()]:
                self.close(job, f"it needs {failed[0]}, which failed\n")
                continue
            log.info("Running %s", name)
            return job
        return None

    def close(self, job: Job, failure: str | None) -> None:
        name = job.trial.name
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
