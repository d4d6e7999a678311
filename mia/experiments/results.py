"""A table's figures, from its summary and the records of its runs. Nothing here needs torch, the runs or the data."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from mia.experiments.intervals import UNTESTED, Interval, paired_intervals
from mia.experiments.records import Record, Records
from mia.files import read_versioned

FORMAT = 1
Pair = tuple[str, str | None]


@dataclass(frozen=True)
class Row:
    """`runs` are the finished ones. `keys` are those that the row sets itself."""

    label: str
    baseline: str | None
    published: float | None
    recipe: str
    keys: Mapping[str, Any]
    runs: Sequence[str]
    records: Sequence[Record]
    failed: bool

    @classmethod
    def of(cls, row: Mapping[str, Any], records: Records) -> Self:
        planned = row.get("planned", row["runs"])
        runs = [name for name in planned if records.path(name).exists()]
        failed = any(records.failure_path(name).exists() for name in planned)
        head = (row["label"], row["baseline"], row["published"], row.get("recipe", ""), row.get("keys", {}))
        return cls(*head, runs, list(map(records.read, runs)), failed)

    def figure(self, column: str) -> tuple[float | None, float | None]:
        """The mean over seeds and the standard deviation; None where there are too few values."""
        found = [
            one["training"]["seconds"] / 60 if column == "minutes" else one["test"].get(column) for one in self.records
        ]
        values = [value for value in found if value is not None]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class Results:
    """`summary` is the table's JSON. `intervals` holds, by score, the differences that rows and claims need."""

    summary: Mapping[str, Any]
    rows: Sequence[Row]
    intervals: Mapping[str, Mapping[Pair, Interval]]

    @classmethod
    def of(cls, summary: Mapping[str, Any], records: Records) -> Self:
        rows = [Row.of(row, records) for row in summary["rows"]]
        intervals = _intervals(summary, {row.label: row.runs for row in rows}, records)

        def listed(key: str, pairs: Sequence[Sequence[str]]) -> list[list[Any]]:
            wanted = set(map(tuple, pairs))
            return [[a, b, *interval[:3]] for (a, b), interval in intervals[key].items() if (a, b) in wanted]

        current = {
            "rows": [given | {"runs": row.runs} for given, row in zip(summary["rows"], rows, strict=True)],
            "differences": listed(summary["criterion"], _pairs(summary)[summary["criterion"]]),
            "claims": [
                claim | ({"differences": listed(claim["score"], claim["pairs"])} if claim.get("score") else {})
                for claim in summary["claims"]
            ],
        }
        return cls({**summary, **current}, rows, intervals)

    @classmethod
    def in_folder(cls, out: Path) -> list[Self]:
        return [cls.of(summary, Records(out)) for summary in summaries_in(out)]

    @property
    def differences(self) -> Mapping[Pair, Interval]:
        return self.intervals[self.summary["criterion"]]

    @property
    def missing(self) -> int:
        return sum(self.summary["seeds"] - len(row.runs) for row in self.rows)

    def defines(self, column: str) -> bool:
        return any(row.figure(column)[0] is not None for row in self.rows)

    @property
    def columns(self) -> list[str]:
        """Where METEOR's tables were not installed, its approximation stands in, under its own name."""
        stands_in = self.defines("METEOR_approx") and not self.defines("METEOR")
        columns = ("METEOR_approx" if key == "METEOR" and stands_in else key for key in self.summary["columns"])
        return list(dict.fromkeys(columns))

    def findings(self) -> list[tuple[str, str]]:
        """Each claim, with whether it holds for each of its pairs."""
        lines = []
        for claim in self.summary["claims"]:
            verdicts: dict[str, list[str]] = {}
            for better, worse in claim["pairs"]:
                interval = self.intervals[claim.get("score") or self.summary["criterion"]].get((better, worse))
                verdicts.setdefault(interval.verdict(claim.get("lower", False)) if interval else UNTESTED, []).append(
                    f"{better} against {worse}" + (f", {interval}" if interval else "")
                )
            sentences = (f"{verdict}: {'; '.join(pairs)}." for verdict, pairs in verdicts.items())
            named = f"In {claim['score']}. " if claim.get("score") else ""
            lines.append((claim["text"], named + " ".join(sentences)))
        return lines


def summaries_in(out: Path) -> list[dict[str, Any]]:
    return [read_versioned(path, "table", FORMAT) for path in sorted((out / "tables").glob("*.json"))]


def _pairs(summary: Mapping[str, Any]) -> dict[str, list[tuple[str, str]]]:
    """By score, every difference that a row or a claim needs."""
    pairs = {summary["criterion"]: [(row["label"], row["baseline"]) for row in summary["rows"] if row["baseline"]]}
    for claim in summary["claims"]:
        for key in (summary["criterion"], *filter(None, [claim.get("score")])):
            pairs.setdefault(key, []).extend((a, b) for a, b in claim["pairs"])
    return {key: list(dict.fromkeys(own)) for key, own in pairs.items()}


def _intervals(
    summary: Mapping[str, Any], runs: Mapping[str, Sequence[str]], records: Records
) -> dict[str, dict[Pair, Interval]]:
    """From the records' statistics. Records that have none leave the intervals that the summary was written with."""

    @functools.cache
    def measures(label: str, key: str) -> list[Any]:
        found = [records.measure(name, key) for name in runs[label]]
        return found if all(found) else []

    stored = [(summary["criterion"], summary), *((claim.get("score"), claim) for claim in summary["claims"])]
    known: dict[tuple[str, str, str], Interval | None] = {
        (key, a, b): Interval(difference, low, high, seeds)
        for key, holder in stored
        for a, b, difference, low, high in holder.get("differences", ())
        if (seeds := min(len(runs[a]), len(runs[b])))
    }
    pairs = _pairs(summary)
    fresh = [(key, a, b) for key in pairs for a, b in pairs[key] if measures(a, key) and measures(b, key)]
    known |= zip(fresh, paired_intervals([(measures(a, key), measures(b, key)) for key, a, b in fresh]), strict=True)
    for key, a, b in fresh:  # a row and a claim may name one pair in opposite orders, and must agree
        if (key, b, a) in known and (interval := known[key, a, b]):
            known[key, b, a] = interval.reversed()
    return {key: {(a, b): found for a, b in own if (found := known.get((key, a, b)))} for key, own in pairs.items()}
