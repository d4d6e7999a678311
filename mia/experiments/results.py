"""A table's figures: means and spreads from the runs' records, and paired intervals from their predictions."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, Self

from mia.data.dataset import PreparedData
from mia.experiments.design import Table
from mia.experiments.intervals import UNTESTED, Interval, paired_interval
from mia.files import read_json, read_versioned
from mia.metrics.scores import Measure, Scores
from mia.training.settings import MACHINE_KEYS

if TYPE_CHECKING:
    from mia.experiments.trials import Trial

FORMAT = 1


def summarise(
    table: Table, cells: Mapping[str, Sequence["Trial"]], data: PreparedData, out: Path, keys: Mapping[str, Any]
) -> dict[str, Any]:
    """All that the table needs besides the runs' records, as JSON."""
    done = {label: [trial for trial in trials if trial.is_done(out, table.metrics)] for label, trials in cells.items()}

    @functools.cache
    def rescored(label: str) -> list[Scores]:
        return [trial.scores(data, out, table.metrics) for trial in done[label]]

    def measures(label: str, key: str) -> list[Measure]:
        stored = [read_json(trial.items_path(out)) for trial in done[label]]
        if all(key in items for items in stored):
            return [Measure.mean(key, items[key], "", scale=100 if key == "CIDEr" else 1) for items in stored]
        return [scores.measure(key) for scores in rescored(label)]

    def differences(pairs: Sequence[tuple[str, str]], key: str) -> list[list[Any]]:
        found = ((a, b, paired_interval(measures(a, key), measures(b, key))) for a, b in pairs if done[a] and done[b])
        return [[a, b, *interval] for a, b, interval in found if interval]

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
                "runs": [trial.name for trial in done[system.label]],
            }
            for system in table.systems
        ],
        "differences": differences(table.pairs(), table.criterion),
        "claims": [
            asdict(claim) | ({"differences": differences(claim.pairs, claim.score)} if claim.score else {})
            for claim in table.claims
        ],
    }


def _intervals(rows: Sequence[Sequence[Any]]) -> dict[tuple[str, str | None], Interval]:
    return {(a, b): Interval(*figures) for a, b, *figures in rows}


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
        return cls(summary, rows, _intervals(summary["differences"]))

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
            intervals = _intervals(claim["differences"]) if claim.get("score") else self.differences
            for better, worse in claim["pairs"]:
                interval = intervals.get((better, worse))
                verdicts.setdefault(interval.verdict(claim.get("lower", False)) if interval else UNTESTED, []).append(
                    f"{better} against {worse}" + (f", {interval}" if interval else "")
                )
            sentences = (f"It {verdict}: {'; '.join(pairs)}." for verdict, pairs in verdicts.items())
            named = f"In {claim['score']}. " if claim.get("score") else ""
            lines.append((claim["text"], named + " ".join(sentences)))
        return lines
