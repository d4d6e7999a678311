"""From tables to their trials, and from those to a folder.

runs/  records/  predictions/  failures/    one entry for each trial, under the trial's name
tables/                                     each table as JSON, Markdown, LaTeX and CSV, and its figures
report.html                                 every table in the folder
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mia.api.recipes import resolve_recipe
from mia.data.dataset import PreparedData
from mia.errors import InputError, log, unknown
from mia.experiments.design import Table
from mia.experiments.records import Records
from mia.experiments.results import FORMAT, Results
from mia.experiments.scheduling import Job, carry_out
from mia.experiments.trials import Trial, without_paths
from mia.experiments.writing import write_table
from mia.files import StrPath
from mia.metrics import check_metrics, score_captions
from mia.tasks.captioning.examples import captioned_rows


class Experiment:
    """`table` on `data`, under `seeds` seeds from the override `seed` on. Every recipe is checked at once.

    `metrics` are scored in the place of the table's, on a machine that lacks what some of those need.
    """

    def __init__(
        self,
        table: Table,
        data: StrPath,
        out: StrPath,
        seeds: int = 1,
        overrides: Mapping[str, Any] | None = None,
        metrics: Sequence[str] | None = None,
    ) -> None:
        self.table, self.data, self.out = table, PreparedData(data), Path(out)
        self.overrides = overrides = {**table.keys, **(overrides or {})}
        if seeds < 1:
            raise InputError(f"--seeds must be at least 1, not {seeds}")
        for key in table.needs:
            if key not in overrides:
                raise InputError(f"the table {table.name} needs {key}=... on the command line")
        first = resolve_recipe(table.systems[0].recipe, overrides | dict(table.systems[0].keys))[1].seed
        self.cells: dict[str, list[Trial]] = {}
        for system in table.systems:
            starts = self.cells[system.start] if system.start else [None] * seeds
            own = (Trial.of(system, first + seed, overrides, self.data, start) for seed, start in enumerate(starts))
            self.cells[system.label] = list(own)
        self.metrics = check_metrics(metrics or table.metrics) if table.metrics else ()
        self._check_scores()

    def _check_scores(self) -> None:
        """Score two photos now, so that a misspelt score or missing boxes do not show only after the training."""
        if not self.metrics:
            return
        table, data = self.table, self.data
        if not (references := {data.photos[row].id: data.captions[row] for row in captioned_rows(data, "test")[:2]}):
            raise InputError(f"{data.folder}: its test split has no captions to score against")
        predictions = {id_: captions[0] for id_, captions in references.items()}
        scores = [*score_captions(references, predictions, self.metrics, boxes=data.true_labels()).values]
        if table.criterion not in scores:
            raise unknown(f"score of the metrics {', '.join(self.metrics)}:", table.criterion, scores)
        shown = {"minutes", *scores, *(["METEOR"] if "METEOR_approx" in scores else ())}
        if lacking := sorted({*table.columns, *(claim.score for claim in table.claims if claim.score)} - shown):
            log.warning("%s leaves out %s: its metrics give %s", table.name, ", ".join(lacking), ", ".join(scores))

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
        return plan([self])

    def run(self, gpus: Sequence[str] = (), processes: int = 1) -> Results:
        return run([self], gpus, processes)[0]

    def write_tables(self) -> Results:
        """The table from the runs that are finished; the others are marked."""
        return write_table(self._summary(), self.out)

    def _summary(self) -> dict[str, Any]:
        """All that the table needs besides the runs' records, as JSON."""
        table = self.table
        rows = [
            {
                "label": system.label,
                "baseline": system.baseline,
                "published": system.published,
                "recipe": Path(system.recipe).name,
                "keys": without_paths({**system.keys, **system.decoding}),
                "planned": [trial.name for trial in self.cells[system.label]],
                "runs": [],
            }
            for system in table.systems
        ]
        return {
            "format": FORMAT,
            **{key: getattr(table, key) for key in ("name", "title", "criterion", "columns", "metrics")},
            "note": f"{table.note} {table.published_note}".strip(),
            "keys": {key: Path(str(value)).name for key, value in without_paths(self.overrides).items()},
            "seeds": len(self.cells[table.systems[0].label]),
            "rows": rows,
            "claims": list(map(dataclasses.asdict, table.claims)),
        }


def jobs_of(experiments: Sequence[Experiment]) -> list[Job]:
    """Table by table. A trial that several tables share comes once, with all their metrics."""
    found: dict[str, Job] = {}
    for experiment in experiments:
        for trial in experiment.trials():
            metrics = found[trial.name].metrics if trial.name in found else ()
            found[trial.name] = Job(trial, list(dict.fromkeys([*metrics, *experiment.metrics])))
    return list(found.values())


def plan(experiments: Sequence[Experiment]) -> str:
    """The work that is left, with an estimate of its time on this machine. Nothing is trained."""
    data, records = experiments[0].data, Records(experiments[0].out)
    lines, estimates, left = [], {}, 0
    for job in jobs_of(experiments):
        trial = job.trial
        keys = " ".join(f"{key}={value}" for key, value in trial.keys.items() if key != "seed")
        if records.is_done(trial.name, job.metrics):
            lines.append((0.0, f"{'done':>9}  {trial.name}  {keys}"))
            continue
        left += 1
        if (alike := (trial.recipe, keys, trial.trains)) not in estimates:
            estimates[alike] = trial.estimate_seconds(data) / 60
        minutes = 0.0 if records.has_predictions(trial.name) else estimates[alike]
        lines.append((minutes, f"{minutes:5.1f} min  {trial.name}  {keys}"))
    total = f"{left} of {len(lines)} runs to do: about {sum(minutes for minutes, _ in lines):.0f} minutes"
    return "\n".join([*(line for _, line in lines), f"{total}, without validation, concepts and earlier stages"])


def run(experiments: Sequence[Experiment], gpus: Sequence[str] = (), processes: int = 1) -> list[Results]:
    """Carry out experiments that share their data and their folder, from one queue, and write their tables."""

    def write_tables() -> list[Results]:
        return [experiment.write_tables() for experiment in experiments]

    write_tables()  # so that whatever records there are make a table, however this ends
    carry_out(jobs_of(experiments), experiments[0].data.folder, experiments[0].out, gpus, processes, write_tables)
    return write_tables()
