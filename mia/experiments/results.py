"""A table's figures: means and spreads from the runs' records, and paired intervals from their predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from mia.config.settings import MACHINE_KEYS
from mia.experiments.design import Table
from mia.files import read_json, read_versioned

if TYPE_CHECKING:
    from mia.experiments.jobs import Job

FORMAT = 1
RESAMPLES = 2000
HOLDS, FAILS, NOISE, UNTESTED = "holds", "fails", "cannot be told from noise", "is untested"


class Interval(NamedTuple):
    difference: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return HOLDS if self.low > 0 else FAILS if self.high < 0 else NOISE

    def __str__(self) -> str:
        return f"{self.difference:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"


def paired_interval(scores: np.ndarray, baseline: np.ndarray) -> Interval:
    """The difference of two means over [seeds, items], and its 95% bootstrap interval.

    Each resample draws the items, the same for both, and each system's seeds, so both kinds of luck widen it.
    """
    generator, items, differences = np.random.default_rng(0), scores.shape[1], []
    for _ in range(RESAMPLES):
        times = np.bincount(generator.integers(items, size=items), minlength=items) / items
        ours, theirs = (generator.choice(runs @ times, len(runs)).mean() for runs in (scores, baseline))
        differences.append(ours - theirs)
    low, high = np.quantile(differences, [0.025, 0.975])
    return Interval(*(round(float(value), 3) for value in (scores.mean() - baseline.mean(), low, high)))


def summarise(table: Table, cells: Mapping[str, Sequence["Job"]], out: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    """All that the table needs besides the runs' records, as JSON."""
    done = {label: [job for job in jobs if job.is_done(out, table.metrics)] for label, jobs in cells.items()}
    scale = 100 if table.criterion == "CIDEr" else 1
    scores = {
        label: scale * np.array([read_json(job.items_path(out))[table.criterion] for job in jobs])
        for label, jobs in done.items()
    }
    return {
        "format": FORMAT,
        **{key: getattr(table, key) for key in ("name", "title", "note", "criterion", "columns")},
        "keys": {key: Path(str(value)).name for key, value in keys.items() if key not in MACHINE_KEYS},
        "seeds": max(map(len, cells.values())),
        "rows": [
            {
                "label": system.label,
                "baseline": system.baseline,
                "published": system.published,
                "runs": [job.name for job in done[system.label]],
            }
            for system in table.systems
        ],
        "differences": [
            [a, b, *paired_interval(scores[a], scores[b])] for a, b in table.pairs() if done[a] and done[b]
        ],
        "claims": [{"text": claim.text, "pairs": claim.pairs} for claim in table.claims],
    }


@dataclass(frozen=True)
class Row:
    label: str
    baseline: str | None
    published: float | None
    runs: Sequence[str]
    records: Sequence[Mapping[str, Any]]

    def figure(self, column: str) -> tuple[float | None, float | None]:
        """The mean over seeds and the standard deviation; None where there are too few values."""
        found = [
            one["training"]["seconds"] / 60 if column == "minutes" else one["test"].get(column) for one in self.records
        ]
        values = [value for value in found if value is not None]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class Results:
    summary: Mapping[str, Any]
    rows: Sequence[Row]
    differences: Mapping[tuple[str, str | None], Interval]

    @classmethod
    def of(cls, summary: Mapping[str, Any], records: Path) -> Self:
        rows = [
            Row(**row, records=[read_versioned(records / f"{name}.json", "record", FORMAT) for name in row["runs"]])
            for row in summary["rows"]
        ]
        return cls(summary, rows, {(a, b): Interval(*figures) for a, b, *figures in summary["differences"]})

    @classmethod
    def in_folder(cls, out: Path) -> list[Self]:
        paths = sorted((out / "tables").glob("*.json"))
        return [cls.of(read_versioned(path, "table", FORMAT), out / "records") for path in paths]

    @property
    def missing(self) -> int:
        return sum(self.summary["seeds"] - len(row.runs) for row in self.rows)

    def findings(self) -> list[tuple[str, str]]:
        """Each claim, with whether it holds for each of its pairs."""
        lines = []
        for claim in self.summary["claims"]:
            verdicts: dict[str, list[str]] = {}
            for better, worse in claim["pairs"]:
                interval = self.differences.get((better, worse))
                verdicts.setdefault(interval.verdict if interval else UNTESTED, []).append(
                    f"{better} against {worse}" + (f", {interval}" if interval else "")
                )
            sentences = (f"It {verdict}: {'; '.join(pairs)}." for verdict, pairs in verdicts.items())
            lines.append((claim["text"], " ".join(sentences)))
        return lines
