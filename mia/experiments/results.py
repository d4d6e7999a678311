"""A table's figures and verdicts, from its summary and its runs' records. This needs no torch, runs or data."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

from mia.errors import InputError
from mia.experiments.records import Record, Records
from mia.files import read_json, read_versioned
from mia.metrics.comparison import Seeds, detectable, paired_differences
from mia.migrations import stored_columns, stored_differences, upgraded_summary

FORMAT = 1
SEEDS_FOR_A_VERDICT = 3
HOLDS, FAILS, NOISE, UNTESTED = "Yes", "No", "Cannot be told from noise", "Untested"
_TOO_FEW_SEEDS = {1: "No verdict from one seed", 2: "No verdict from two seeds"}
Pair = tuple[str, str | None]
Summary = Mapping[str, Any]


class Interval(NamedTuple):
    """A difference and its 95% interval, in a table's units. `seeds` is the fewer of the two rows' seeds."""

    difference: float
    low: float
    high: float
    seeds: int

    def verdict(self, lower: bool = False) -> str:
        """On the claim that the difference is above 0, or else `lower` than 0."""
        if self.seeds < SEEDS_FOR_A_VERDICT:
            return _TOO_FEW_SEEDS[self.seeds]
        above, below = (FAILS, HOLDS) if lower else (HOLDS, FAILS)
        return above if self.low > 0 else below if self.high < 0 else NOISE

    def reversed(self) -> "Interval":
        """The other row's gain."""
        return Interval(-self.difference, -self.high, -self.low, self.seeds)

    @property
    def detectable(self) -> float:
        return detectable(self.low, self.high)

    def __str__(self) -> str:
        return f"{self.difference:+z.1f} [{self.low:+.1f}, {self.high:+.1f}]"


def paired_intervals(pairs: Sequence[tuple[Seeds, Seeds]]) -> list[Interval | None]:
    """For each pair of a system and its baseline, the system's gain. None where the score is undefined."""
    found = paired_differences([(baseline, system) for system, baseline in pairs])
    return [
        None
        if math.isnan(one.p)
        else Interval(
            round(one.difference * system[0].scale, 3),
            round(one.low * system[0].scale, 3),
            round(one.high * system[0].scale, 3),
            seeds=min(len(system), len(baseline)),
        )
        for one, (system, baseline) in zip(found, pairs, strict=True)
    ]


class Finding(NamedTuple):
    """A claim as a question, and for each verdict the pairs that got it."""

    question: str
    verdicts: Mapping[str, str]


@dataclass(frozen=True)
class Row:
    """`runs` are the finished ones. `keys` are those that the row sets itself."""

    label: str
    baseline: str | None
    published: float | Mapping[str, float] | None
    recipe: str
    keys: Mapping[str, Any]
    runs: Sequence[str]
    records: Sequence[Record]
    failed: bool

    @classmethod
    def of(cls, row: Mapping[str, Any], records: Records) -> Self:
        runs = [name for name in row["planned"] if records.path(name).exists()]
        failed = any(records.failure_path(name).exists() for name in row["planned"])
        head = (row["label"], row["baseline"], row["published"], row["recipe"], row["keys"])
        return cls(*head, runs, list(map(records.read, runs)), failed)

    @property
    def scored_on(self) -> set[tuple[str, str, str]]:
        """What tells its runs' items from others: only rows that agree in this are compared."""
        return {(record["data"], record["split"], record["items"]) for record in self.records}

    @property
    def left_out(self) -> str:
        """Such as "7 learnt photos"."""
        counts = (pair for record in self.records for pair in record["left_out"].items())
        return ", ".join(f"{count:,} {cause}" for cause, count in dict.fromkeys(counts))

    def has(self, column: str) -> bool:
        """Whether every finished run has been scored on it. A mean over some of them would pass for that of all."""
        return column == "minutes" or all(column in record["test"] for record in self.records)

    def figure(self, column: str) -> tuple[float | None, float | None]:
        """The mean over seeds and the standard deviation; None where there are too few values."""
        found = [
            one["training"]["seconds"] / 60 if column == "minutes" else one["test"].get(column) for one in self.records
        ]
        values = [value for value in found if value is not None] if self.has(column) else []
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class Results:
    """`summary` is the table's JSON. `intervals` holds, by score, the differences that rows and claims need."""

    summary: Summary
    rows: Sequence[Row]
    intervals: Mapping[str, Mapping[Pair, Interval]]

    @classmethod
    def of(cls, summary: Summary, records: Records) -> Self:
        rows = [Row.of(row, records) for row in summary["rows"]]
        intervals = _intervals(summary, {row.label: row for row in rows}, records)

        def listed(key: str, pairs: Sequence[Sequence[str]]) -> list[list[Any]]:
            wanted = set(map(tuple, pairs))
            return [[a, b, *interval[:3]] for (a, b), interval in intervals[key].items() if (a, b) in wanted]

        current = {
            "rows": [given | {"runs": row.runs} for given, row in zip(summary["rows"], rows, strict=True)],
            "differences": listed(summary["criterion"], _pairs(summary)[summary["criterion"]]),
            "claims": [
                claim | ({"differences": listed(claim["score"], claim["pairs"])} if claim["score"] else {})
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
        scored = {key for row in self.rows for record in row.records for key in record["test"] if row.has(key)}
        return stored_columns(self.summary["columns"], scored)

    @property
    def split(self) -> str:
        return "validation" if self.summary["split"] == "val" else "test"

    def findings(self) -> list[Finding]:
        """A claim that is written as a statement is put as a question too, so that it cannot pass for a result."""
        findings = []
        for claim in self.summary["claims"]:
            verdicts: dict[str, list[str]] = {}
            for better, worse in claim["pairs"]:
                interval = self.intervals[claim["score"] or self.summary["criterion"]].get((better, worse))
                verdicts.setdefault(interval.verdict(claim["lower"]) if interval else UNTESTED, []).append(
                    f"{better} against {worse}" + (f", {interval}" if interval else "")
                )
            text, named = claim["text"].strip(), f" In {claim['score']}:" if claim["score"] else ""
            question = text if text.endswith(("?", "\N{FULLWIDTH QUESTION MARK}")) else f"Does “{text}” hold?"
            findings.append(Finding(question + named, {verdict: "; ".join(own) for verdict, own in verdicts.items()}))
        return findings


def read_summary(path: Path) -> dict[str, Any] | None:
    """A table's JSON. None if there is no such file, or if it is some other JSON."""
    if not (path.is_file() and isinstance(found := read_json(path), dict) and {"criterion", "seeds"} <= found.keys()):
        return None
    try:
        return upgraded_summary(read_versioned(path, "table", FORMAT)) | {"name": path.stem}
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: this table is damaged ({error!r}); delete it and give its command again") from error


def summaries_in(out: Path) -> list[dict[str, Any]]:
    return list(filter(None, map(read_summary, sorted((out / "tables").glob("*.json")))))


def _pairs(summary: Summary) -> dict[str, list[tuple[str, str]]]:
    """By score, every difference that a row or a claim needs."""
    pairs = {summary["criterion"]: [(row["label"], row["baseline"]) for row in summary["rows"] if row["baseline"]]}
    for claim in summary["claims"]:
        for key in (summary["criterion"], *filter(None, [claim["score"]])):
            pairs.setdefault(key, []).extend((a, b) for a, b in claim["pairs"])
    return {key: list(dict.fromkeys(own)) for key, own in pairs.items()}


def _intervals(summary: Summary, rows: Mapping[str, Row], records: Records) -> dict[str, dict[Pair, Interval]]:
    """From the records' statistics, or else as the summary has them, if it was written for the same runs."""

    @functools.cache
    def measures(label: str, key: str) -> list[Any]:
        found = [records.measure(name, key) for name in rows[label].runs]
        return found if all(found) else []

    unchanged = {row["label"] for row in summary["rows"] if row["runs"] and row["runs"] == rows[row["label"]].runs}
    known: dict[tuple[str, str, str], Interval | None] = {
        (key, a, b): Interval(difference, low, high, min(len(rows[a].runs), len(rows[b].runs)))
        for (key, a, b), (difference, low, high) in stored_differences(summary).items()
        if {a, b} <= unchanged
    }
    pairs = {
        key: [(a, b) for a, b in own if len(rows[a].scored_on | rows[b].scored_on) == 1]
        for key, own in _pairs(summary).items()
    }
    fresh = [(key, a, b) for key in pairs for a, b in pairs[key] if measures(a, key) and measures(b, key)]
    known |= zip(fresh, paired_intervals([(measures(a, key), measures(b, key)) for key, a, b in fresh]), strict=True)
    for key, a, b in fresh:  # a row and a claim may name one pair in opposite orders, and must agree
        if (key, b, a) in known and (interval := known[key, a, b]):
            known[key, b, a] = interval.reversed()
    return {key: {(a, b): found for a, b in own if (found := known.get((key, a, b)))} for key, own in pairs.items()}
