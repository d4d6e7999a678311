"""From tables to their trials, and from those to a folder.

runs/  records/  predictions/  failures/    one entry for each trial, under the trial's name
tables/                                     each table as JSON, Markdown, LaTeX and CSV, and its figures
report.html                                 every table in the folder
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mia.api import load
from mia.api.recipes import resolve_recipe
from mia.data.dataset import PreparedData
from mia.data.records import Id, Question
from mia.errors import InputError, unknown
from mia.experiments.design import CAPTION_COLUMNS, VQA_COLUMNS, Table, task_of
from mia.experiments.records import Records, metrics_to_score, score
from mia.experiments.rendering import write_table
from mia.experiments.results import FORMAT, Results
from mia.experiments.scheduling import carry_out
from mia.experiments.trials import Trial, without_paths
from mia.extractors import check_same_extractor
from mia.files import StrPath
from mia.metrics.vqa import PAIRS, with_ten_answers

SPLITS = ("test", "val")
_PHOTOS_TO_TRY = 20


class Experiment:
    """`table` on `data`, under `seeds` seeds from the override `seed` on. All that can be checked is, at once.

    `metrics` are scored in the place of the table's, on a machine that lacks what some of those need. `voted` are
    questions with ten answers each.
    """

    def __init__(
        self,
        table: Table,
        data: StrPath,
        out: StrPath,
        seeds: int = 1,
        overrides: Mapping[str, Any] | None = None,
        metrics: Sequence[str] | None = None,
        *,
        split: str = "test",
        voted: Sequence[Question] = (),
    ) -> None:
        if seeds < 1:
            raise InputError(f"--seeds must be at least 1, not {seeds}")
        if split not in SPLITS:
            raise unknown("split to score", split, SPLITS)
        self.table = table if split == "test" else table.labelled("validation")
        self.data, self.out, self.split, self.task = PreparedData(data), Path(out), split, task_of(table.systems)
        self.overrides = overrides = {**table.keys, **(overrides or {})}
        for key in table.needs:
            if key not in overrides:
                raise InputError(f"the table {table.name} needs {key}=... on the command line")
        first = resolve_recipe(table.systems[0].recipe, overrides | dict(table.systems[0].keys))[1].seed
        self.cells: dict[str, list[Trial]] = {}
        for system in table.systems:
            if self.task == "vqa" and (system.members > 1 or system.decoding):
                raise InputError(f"{system.label}: members and decoding keys are for captioners, and this row is none")
            starts = enumerate(self.cells[system.start] if system.start else [None] * seeds, first)
            self.cells[system.label] = [
                Trial.of(system, seed, overrides, self.data, one, split) for seed, one in starts
            ]
        self.metrics = metrics_to_score(table.metrics, metrics) if self.task != "vqa" else []
        self._check_scores(voted, is_narrowed=bool(metrics))
        self._check_rows()

    def _references(self, split: str) -> dict[Id, str]:
        """A right text for each item of a split that has one."""
        data, rows = self.data, self.data.rows(split)
        if self.task == "vqa":
            own = set(rows)
            return {each.id: each.answers[0] for each in data.questions if each.answers and each.photo in own}
        return {data.photos[row].id: data.captions[row][0] for row in rows if data.captions[row]}

    def _check_scores(self, voted: Sequence[Question], is_narrowed: bool) -> None:
        """Score the references themselves now, so that nothing is found missing only after the training."""
        table, data = self.table, self.data
        if not (texts := self._references(self.split)):
            other, what = SPLITS[self.split == "test"], "answers" if self.task == "vqa" else "captions"
            advice = f"add --split {other}" if self._references(other) else f"prepare it with {what} for that split"
            raise InputError(f"{data.folder}: its {self.split} split has no {what} to score against; {advice}")
        if self.task != "vqa":  # which scores there are depends on the kinds of questions, but not on the photos
            texts = dict(list(texts.items())[:_PHOTOS_TO_TRY])
        scores = score(self.task, texts, data, self.metrics)
        names = [*(with_ten_answers(scores, texts, voted) if voted and self.task == "vqa" else scores).values]
        # A usual column may be empty, and --metrics leaves some for later.
        shown = [key for key in table.columns if key not in ("minutes", PAIRS, *CAPTION_COLUMNS, *VQA_COLUMNS)]
        needed = [] if is_narrowed else [*shown, *filter(None, (claim.score for claim in table.claims))]
        for key in (table.criterion, *needed):
            if key not in names:
                among = f"the metrics {', '.join(self.metrics)}" if self.metrics else "these questions"
                raise InputError(f"{table.name}: {unknown(f'score of {among}:', key, names)}")

    def _check_rows(self) -> None:
        """Each row's recipe against the data. To be compared, the rows must also be scored on the same photos."""
        records, learnt, learnt_by = Records(self.out), {}, functools.cache(self._learnt_by)
        for label, trials in self.cells.items():
            chain = [trials[-1]]
            while chain[-1].start:
                chain.append(chain[-1].start)
            try:
                for trial in chain if not all(records.has_predictions(trial.name) for trial in trials) else ():
                    trial.check(self.data)
                init = resolve_recipe(chain[-1].recipe, chain[-1].keys)[1].init
                learnt[label] = learnt_by(init) if init else frozenset()
            except InputError as error:
                raise InputError(f"{label}: {error}") from error
        label = max(learnt, key=lambda label: len(learnt[label]))
        if len(set(learnt.values())) > 1 or len(learnt[label]) >= len(self.data.rows(self.split)):
            raise InputError(
                f"{label}: starts from a run that has learnt {len(learnt[label])} of the {self.split} photos of "
                f"{self.data.folder}, so the rows cannot be compared on them; prepare the data with that run's --splits"
            )

    def _learnt_by(self, init: str) -> frozenset[int]:
        """The photos that a row loses by starting from `init`. Where splits share none, all lose those of training."""
        model, data = load(init, device="cpu"), self.data
        check_same_extractor(model.run.extractor, data.extractor, data.folder)
        trained_on = set() if model.task.splits_may_share else {data.pictures[row] for row in data.rows("train")}
        return frozenset(row for row in model.learnt_rows(data, self.split) if data.pictures[row] not in trained_on)

    def run(self) -> Results:
        return run([self])[0]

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
            **{key: getattr(table, key) for key in ("name", "title", "criterion", "columns")},
            "metrics": table.metrics if self.task != "vqa" else (),
            "split": self.split,
            "note": f"{table.note} {table.published_note}".strip(),
            "keys": {key: Path(str(value)).name for key, value in without_paths(self.overrides).items()},
            "seeds": len(self.cells[table.systems[0].label]),
            "rows": rows,
            "claims": list(map(dataclasses.asdict, table.claims)),
        }


def trials_of(experiments: Sequence[Experiment]) -> list[Trial]:
    """Table by table and seed by seed, so that an interrupted experiment has whole tables.

    Each trial comes once, after those that it needs, with the metrics of all the tables that share it.
    """
    found: dict[str, Trial] = {}

    def add(trial: Trial, metrics: Sequence[str]) -> None:
        for earlier in trial.before():
            add(earlier, metrics)
        trial = found.get(trial.name, trial)
        found[trial.name] = dataclasses.replace(trial, metrics=list(dict.fromkeys([*trial.metrics, *metrics])))

    for experiment in experiments:
        for trial in itertools.chain(*zip(*experiment.cells.values(), strict=True)):
            add(trial, experiment.metrics)
    return list(found.values())


def plan(experiments: Sequence[Experiment]) -> str:
    """The work that is left, with an estimate of its time on this machine. Nothing is trained."""
    data, records = experiments[0].data, Records(experiments[0].out)
    lines, estimates, left = [], {}, 0
    for trial in trials_of(experiments):
        keys = " ".join(f"{key}={value}" for key, value in trial.keys.items() if key != "seed")
        if records.is_done(trial.name, trial.metrics):
            lines.append((0.0, f"{'done':>9}  {trial.name}  {keys}"))
            continue
        left += 1
        if (alike := (trial.recipe, keys, trial.trains)) not in estimates:
            estimates[alike] = trial.estimate_seconds(data) / 60
        minutes = 0.0 if records.has_predictions(trial.name) else estimates[alike]
        minutes, shown = (0.0, "not timed") if math.isnan(minutes) else (minutes, f"{minutes:5.1f} min")
        lines.append((minutes, f"{shown}  {trial.name}  {keys}"))
    total = f"{left} of {len(lines)} runs to do: about {sum(minutes for minutes, _ in lines):.0f} minutes"
    return "\n".join([*(line for _, line in lines), f"{total}, without validation, concepts and earlier stages"])


def run(experiments: Sequence[Experiment], gpus: Sequence[str] = (), processes: int = 1) -> list[Results]:
    """Carry out experiments that share their data and their folder, from one queue, and write their tables."""

    def write_tables() -> list[Results]:
        return [experiment.write_tables() for experiment in experiments]

    write_tables()  # so that whatever records there are make a table, however this ends
    data, out = experiments[0].data.folder, experiments[0].out
    carry_out(trials_of(experiments), data, Records(out), gpus, processes, write_tables)
    return write_tables()
