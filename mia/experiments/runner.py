"""Carrying out a table's trials. Any number of processes may share one folder: each takes the trials that are free.

runs/  records/  predictions/  failures/    one entry for each trial, under the trial's name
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
from mia.experiments.rendering import as_csv, as_latex, as_markdown
from mia.experiments.results import Results, summarise
from mia.experiments.trials import Trial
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
        self.cells: dict[str, list[Trial]] = {}
        for system in table.systems:
            starts = self.cells[system.start] if system.start else [None] * seeds
            own = (Trial.of(system, first + seed, overrides, self.data, start) for seed, start in enumerate(starts))
            self.cells[system.label] = list(own)

    def trials(self) -> list[Trial]:
        """Seed by seed, so that an interrupted experiment has whole tables; each trial once, after those it needs."""
        found: dict[str, Trial] = {}

        def add(trial: Trial) -> None:
            for earlier in trial.before():
                add(earlier)
            found.setdefault(trial.name, trial)

        for trials in zip(*self.cells.values(), strict=True):
            for trial in trials:
                add(trial)
        return list(found.values())

    def plan(self) -> str:
        """The work that is left, with an estimate of its time on this machine. Nothing is trained."""
        lines, estimates, left = [], {}, 0
        for trial in self.trials():
            keys = " ".join(f"{key}={value}" for key, value in trial.keys.items() if key != "seed")
            if trial.is_done(self.out, self.table.metrics):
                lines.append((0.0, f"{'done':>9}  {trial.name}  {keys}"))
                continue
            left += 1
            if (alike := (trial.recipe, keys, trial.trains)) not in estimates:
                estimates[alike] = trial.estimate_seconds(self.data) / 60
            lines.append((estimates[alike], f"{estimates[alike]:5.1f} min  {trial.name}  {keys}"))
        total = f"{left} of {len(lines)} runs to do: about {sum(minutes for minutes, _ in lines):.0f} minutes"
        return "\n".join([*(line for _, line in lines), f"{total}, without validation, concepts and earlier stages"])

    def run(self, gpus: Sequence[str] = (), processes: int = 1) -> Results:
        """Do what is not done, on one process for each of `gpus` or on `processes` that share the cores."""
        if self.table.metrics:
            check_metrics(self.table.metrics)
        for trial in self.trials():
            self._failure(trial).unlink(missing_ok=True)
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
        """First the trials that nobody holds; then wait for the rest, and take over any whose process has died."""
        (self.out / ".claims").mkdir(parents=True, exist_ok=True)
        for timeout in (0, -1):
            for trial in self.trials():
                with contextlib.suppress(Timeout), FileLock(self.out / ".claims" / trial.name, timeout=timeout):
                    self._attempt(trial)

    def _attempt(self, trial: Trial) -> None:
        if trial.is_done(self.out, self.table.metrics) or self._failure(trial).exists():
            return
        if failed := [earlier.name for earlier in trial.before() if self._failure(earlier).exists()]:
            write_text(self._failure(trial), f"it needs {failed[0]}, which failed\n")
        elif all(earlier.is_done(self.out, ()) for earlier in trial.before()):
            log.info("Running %s", trial.name)
            try:
                trial.carry_out(self.data, self.out, self.table.metrics)
            except Exception as error:  # whatever stops one run must not stop the others
                log.warning("%s failed: %s", trial.name, error)
                write_text(self._failure(trial), f"{error}\n\n{traceback.format_exc()}")

    def _failure(self, trial: Trial) -> Path:
        return self.out / "failures" / f"{trial.name}.txt"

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
