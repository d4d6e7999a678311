"""A score is statistics for each image or question, and a function of their sum. That is all a bootstrap needs."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mia.data.records import Id
from mia.version import __version__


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
    """One system's figures. `unit` is "images" or "questions"; `ids` are theirs, in the references' order."""

    measures: Sequence[Measure]
    ids: Sequence[Id]
    unit: str
    title: str

    @cached_property
    def values(self) -> dict[str, float]:
        """The headline figures; NaN where one is undefined."""
        return {measure.key: measure.value for measure in self._in(None)}

    @property
    def signatures(self) -> dict[str, str]:
        return {measure.key: f"{measure.signature} mia={__version__}" for measure in self._in(None)}

    def each(self, key: str) -> dict[Id, float]:
        """One figure for each image or question. For BLEU and METEOR the corpus's figure is not their mean."""
        measure = {measure.key: measure for measure in self._in(None)}[key]
        return dict(zip(self.ids, measure.aggregate(measure.statistics).tolist(), strict=True))

    def to_json(self) -> dict[str, Any]:
        """A dictionary for `json.dumps`, with the figures at its top level and None for an undefined one."""
        record: dict[str, Any] = {key: json_number(value) for key, value in self.values.items()}
        for measure in self.measures:
            if measure.group:
                record.setdefault(measure.group, {})[measure.key] = json_number(measure.value)
        record[self.unit] = len(self.ids)
        if denominators := {measure.key: measure.denominator for measure in self._in(None) if measure.counts}:
            record["denominators"] = denominators
        return record | {"signatures": self.signatures}

    def table(self, group: str | None = None) -> str:
        rows = [
            (measure.key, shown(measure.value * measure.scale), _out_of(measure)) for measure in self._in(group)
        ]
        return aligned(rows, "<><")

    def __str__(self) -> str:
        signatures = "\n".join(dict.fromkeys(self.signatures.values()))
        return f"{self.title}\n{self.table()}\n\n{signatures}"

    def __repr__(self) -> str:
        return f"Scores({self.values})"

    def _in(self, group: str | None) -> list[Measure]:
        return [measure for measure in self.measures if measure.group == group]


def _out_of(measure: Measure) -> str:
    return f"of {measure.denominator:,} {measure.counts}" if measure.counts else ""


def json_number(value: float) -> float | None:
    return None if math.isnan(value) else value


def shown(value: float, style: str = ".2f") -> str:
    return "undefined" if math.isnan(value) else format(value, style)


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
