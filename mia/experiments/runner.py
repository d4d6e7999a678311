"""Carrying out a table's jobs. Any number of processes may share one folder: each takes the jobs that are free.

runs/  records/  predictions/  failures/    one entry for each job, under the job's name
tables/                                     each table as JSON, Markdown, LaTeX and CSV
report.html                                 every table in the folder
"""

import contextlib
import multiprocessing
import os
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mia.api.recipes import resolve_recipe
from mia.data.dataset import PreparedData
from mia.errors import InputError, log
from mia.experiments.design import Table
from mia.experiments.jobs import Job
from mia.experiments.rendering import as_csv, as_latex, as_markdown
from mia.experiments.results import Results, summarise
from mia.files import StrPath, locked, write_json, write_text
from mia.metrics import check_metrics


class Experiment:
    """`table` on `data`, under `seeds` seeds from the override `seed` on. Every recipe is checked at once."""

    def __init__(
        self, table: Table, data: StrPath, out: StrPath, seeds: int = 1, overrides: Mapping[str, Any] | None = None
    ) -> None:
        self.table, self.data, self.out = table, PreparedData(data), Path(out)
        overrides = dict(overrides or {})
        if seeds < 1:
            raise InputError(f"--seeds must be at least 1, not {seeds}")
        for key in table.needs:
            if key not in overrides:
                raise InputError(f"this experiment needs {key}=...; see its --help")
        first = resolve_recipe(table.systems[0].recipe, overrides)[1].seed
        self.overrides = overrides
        self.cells = {
            system.label: [Job.of(system, first + seed, overrides, self.data) for seed in range(seeds)]
            for system in table.systems
        }

    def jobs(self) -> list[Job]:
        """Seed by seed, so that an interrupted experiment has whole tables; each job once, after those it needs."""
        found: dict[str, Job] = {}

        def add(job: Job) -> None:
            for earlier in job.before():
                add(earlier)
            found.setdefault(job.name, job)

        for jobs in zip(*self.cells.values(), strict=True):
            for job in jobs:
                add(job)
        return list(found.values())

    def plan(self) -> str:
        """The work that is left, with an estimate of its time on this machine. Nothing is trained."""
        lines, estimates, left = [], {}, 0
        for job in self.jobs():
            keys = " ".join(f"{key}={value}" for key, value in job.keys.items() if key != "seed")
            if job.is_done(self.out, self.table.metrics):
                lines.append((0.0, f"{'done':>9}  {job.name}  {keys}"))
                continue
            left += 1
            if (alike := (job.recipe, keys, job.trains)) not in estimates:
                estimates[alike] = job.estimate_seconds(self.data) / 60
            lines.append((estimates[alike], f"{estimates[alike]:5.1f} min  {job.name}  {keys}"))
        total = f"{left} of {len(lines)} runs to do: about {sum(minutes for minutes, _ in lines):.0f} minutes"
        return "\n".join([*(line for _, line in lines), f"{total}, without validation, concepts and earlier stages"])

    def run(self, gpus: Sequence[str] = (), processes: int = 1) -> Results:
        """Do what is not done, on one process for each of `gpus` or on `processes` that share the cores."""
        if self.table.metrics:
            check_metrics(self.table.metrics)
        for job in self.jobs():
            self._failure(job).unlink(missing_ok=True)
        count = len(gpus) or processes
        if gpus or count > 1:
            threads = max(1, (os.cpu_count() or 1) // count)
            spawn = multiprocessing.get_context("spawn")
            shares = [(self, gpus[rank] if gpus else None, threads, log.level) for rank in range(count)]
            workers = [spawn.Process(target=_work_apart, args=share) for share in shares]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
        else:
            self.work()
        return self.write_tables()

    def work(self) -> None:
        """First the jobs that nobody holds; then wait for the rest, and take over any whose process has died."""
        (self.out / ".claims").mkdir(parents=True, exist_ok=True)
        for timeout in (0, -1):
            for job in self.jobs():
                with contextlib.suppress(Timeout), FileLock(self.out / ".claims" / job.name, timeout=timeout):
                    self._attempt(job)

    def _attempt(self, job: Job) -> None:
        if job.is_done(self.out, self.table.metrics) or self._failure(job).exists():
            return
        if failed := [earlier.name for earlier in job.before() if self._failure(earlier).exists()]:
            write_text(self._failure(job), f"it needs {failed[0]}, which failed\n")
        elif all(earlier.is_done(self.out, ()) for earlier in job.before()):
            log.info("Running %s", job.name)
            try:
                job.carry_out(self.data, self.out, self.table.metrics)
            except Exception as error:  # whatever stops one run must not stop the others
                log.warning("%s failed: %s", job.name, error)
                write_text(self._failure(job), f"{error}\n\n{traceback.format_exc()}")

    def _failure(self, job: Job) -> Path:
        return self.out / "failures" / f"{job.name}.txt"

    def write_tables(self) -> Results:
        """The table from the runs that are finished; the others are marked."""
        summary = summarise(self.table, self.cells, self.data, self.out, self.overrides)
        results, folder = Results.of(summary, self.out / "records"), self.out / "tables"
        with locked(folder, wait=True):
            write_json(folder / f"{self.table.name}.json", summary, indent=1)
            for suffix, render in ((".md", as_markdown), (".tex", as_latex), (".csv", as_csv)):
                write_text(folder / f"{self.table.name}{suffix}", render(results))
        return results


def _work_apart(experiment: Experiment, gpu: str | None, threads: int, level: int) -> None:
    import logging

    import torch

    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu  # CUDA reads this when it is first used
    torch.set_num_threads(threads)
    log.addHandler(logging.StreamHandler())
    log.setLevel(level)
    experiment.work()
