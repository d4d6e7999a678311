"""A score is statistics for each image or question, and a function of their sum. That is all a bootstrap needs."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mia.data.records import Id
from mia.errors import unknown
from mia.version import __version__

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def ratio(sums: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...]: the first over the second, and NaN where the second is 0."""
    return np.divide(sums[..., 0], sums[..., 1], out=np.full(sums.shape[:-1], np.nan), where=sums[..., 1] != 0)


@dataclass(frozen=True, eq=False)
class Measure:
    """One figure. `statistics` is [N, K], a row an item; `aggregate` maps sums of rows [..., K] to figures [...].

    `counts` names what column 1 counts, for a figure that is reported with its denominator. `scale` is what a table
    multiplies by. A `group` is a breakdown, kept out of the headline figures.
    """

    key: str
    statistics: np.ndarray
    signature: str
    aggregate: Callable[[np.ndarray], np.ndarray] = ratio
    counts: str | None = None
    scale: float = 100
    decimals: int | None = None
    group: str | None = None

    @classmethod
    def mean(cls, key: str, values: Sequence[float] | np.ndarray, signature: str, **options: Any) -> "Measure":
        """The mean of `values`, leaving out each NaN."""
        values = np.asarray(values, dtype=np.float64)
        return cls(key, np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1), signature, **options)

    @property
    def value(self) -> float:
        value = float(self.aggregate(self.statistics.sum(axis=0)))
        return value if self.decimals is None else round(value, self.decimals)

    @property
    def denominator(self) -> int:
        return int(self.statistics[:, 1].sum())


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """One system's figures. `unit` is "images" or "questions"; `ids` are theirs, in the references' order.

    `left_out` counts, by cause, what was not scored: `{"learnt photos": 7}`. `learnt` counts the photos that were
    scored though the model has learnt them, as on its training split.
    """

    measures: Sequence[Measure]
    ids: Sequence[Id]
    unit: str
    title: str
    left_out: Mapping[str, int] = field(default_factory=dict)
    learnt: int = 0

    @cached_property
    def values(self) -> dict[str, float]:
        """The headline figures; NaN where one is undefined."""
        return {measure.key: measure.value for measure in self._in(None)}

    @property
    def signatures(self) -> dict[str, str]:
        """For each headline figure, all that moves it. Compare two figures only if their signatures agree."""
        return {measure.key: f"{measure.signature} mia={__version__}" for measure in self._in(None)}

    @property
    def heading(self) -> str:
        unit = self.unit if len(self.ids) > 1 else self.unit[:-1]
        left_out = ", ".join(f"{count:,} {cause}" for cause, count in self.left_out.items())
        notes = [f" (left out: {left_out})"] * bool(left_out) + [f" ({self.learnt:,} learnt photos)"] * bool(
            self.learnt
        )
        return f"{self.title}, on {len(self.ids):,} {unit}{''.join(notes)}"

    def measure(self, key: str) -> Measure:
        measures = {measure.key: measure for measure in self._in(None)}
        if key not in measures:
            raise unknown("score", key, measures)
        return measures[key]

    def each(self, key: str) -> dict[Id, float]:
        """One figure for each image or question. For BLEU and METEOR the corpus's figure is not their mean."""
        measure = self.measure(key)
        return dict(zip(self.ids, measure.aggregate(measure.statistics).tolist(), strict=True))

    def to_json(self, *, each: bool = False) -> dict[str, Any]:
        """A dictionary for `json.dumps`, with the figures at its top level and None for an undefined one."""
        record: dict[str, Any] = {key: json_number(value) for key, value in self.values.items()}
        for measure in self.measures:
            if measure.group:
                record.setdefault(measure.group, {})[measure.key] = json_number(measure.value)
        record[self.unit] = len(self.ids)
        if self.left_out:
            record["left_out"] = dict(self.left_out)
        if self.learnt:
            record["learnt_photos"] = self.learnt
        if denominators := {measure.key: measure.denominator for measure in self._in(None) if measure.counts}:
            record["denominators"] = denominators
        record["signatures"] = self.signatures
        if each:
            columns = self._columns()
            record["each"] = [
                {"id": id_} | {key: json_number(column[id_]) for key, column in columns.items()} for id_ in self.ids
            ]
        return record

    def report(self, *, breakdown: bool = False, each: bool = False) -> str:
        """The table and its signatures; on request, with the breakdowns and with a row for each item."""
        parts = [f"{self.heading}\n{self._table(None)}"]
        groups = dict.fromkeys(measure.group for measure in self.measures if measure.group and breakdown)
        parts += [f"{group.replace('_', ' ').capitalize()}\n{self._table(group)}" for group in groups]
        if each:
            columns = self._columns()
            scaled = [(column, self.measure(key).scale) for key, column in columns.items()]
            rows = [[one_line(id_), *(shown(column[id_] * scale) for column, scale in scaled)] for id_ in self.ids]
            parts.append(aligned([["id", *columns], *rows], "<" + ">" * len(columns)))
        return "\n\n".join([*parts, "\n".join(dict.fromkeys(self.signatures.values()))])

    def __str__(self) -> str:
        return self.report()

    def __repr__(self) -> str:
        return f"Scores({self.values})"

    def _table(self, group: str | None) -> str:
        rows = [(one_line(one.key), shown(one.value * one.scale), _out_of(one)) for one in self._in(group)]
        return aligned(rows, "<><")

    def _columns(self) -> dict[str, dict[Id, float]]:
        """A question's accuracy by type is its overall accuracy or nothing, so answers have one column."""
        return {key: self.each(key) for key in (["overall"] if self.unit == "questions" else self.values)}

    def _in(self, group: str | None) -> list[Measure]:
        return [measure for measure in self.measures if measure.group == group]


def _out_of(measure: Measure) -> str:
    return f"of {measure.denominator:,} {measure.counts}" if measure.counts else ""


def json_number(value: float) -> float | None:
    return None if math.isnan(value) else value


def shown(value: float, style: str = ".2f") -> str:
    return "undefined" if math.isnan(value) else format(value, style)


def one_line(value: object) -> str:
    """A user's text as it is, but with Python's escapes for whatever would break a line or steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    """Rows as lines of text; `sides` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def describe_references(ids: Sequence[Id], references: Sequence[Sequence[str]]) -> str:
    """`5-7:1a2b3c4d`: how many references an item has, and a digest of them that ignores their order."""
    items = sorted("\0".join([str(id_), *sorted(texts)]) for id_, texts in zip(ids, references, strict=True))
    digest = hashlib.sha256("\0\0".join(items).encode(errors="replace")).hexdigest()[:8]
    fewest, most = min(map(len, references)), max(map(len, references))
    return f"{fewest}:{digest}" if fewest == most else f"{fewest}-{most}:{digest}"
