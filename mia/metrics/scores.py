"""A score is statistics for each image or question, and a function of their sum. That is all a bootstrap needs."""

import hashlib
import html
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mia.data.records import Id
from mia.errors import InputError, a_few, unknown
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

    @property
    def out_of(self) -> str:
        return f"of {self.denominator:,} {self.counts}" if self.counts else ""


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """One system's figures. `unit` is "images" or "questions"; `ids` are theirs, in the references' order.

    `left_out` counts, by cause, what was not scored: `{"learnt photos": 7}`. `learnt` counts the photos that were
    scored though the model has learnt them, as on its training split. `unfinished` marks a run that has not finished
    training.
    """

    measures: Sequence[Measure]
    ids: Sequence[Id]
    unit: str
    title: str
    left_out: Mapping[str, int] = field(default_factory=dict)
    learnt: int = 0
    unfinished: bool = False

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
        heading = f"{self.title}, on {len(self.ids):,} {unit}"
        if self.left_out:
            heading += f" (left out: {', '.join(f'{count:,} {cause}' for cause, count in self.left_out.items())})"
        if self.unfinished:
            heading += " (unfinished training)"
        return f"{heading} ({self.learnt:,} learnt photos)" if self.learnt else heading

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
        if self.unfinished:
            record["unfinished"] = True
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

    def _repr_html_(self) -> str:
        rows = ((one.key, shown(one.value * one.scale), one.out_of) for one in self._in(None))
        cells = "".join("<tr><th>{}</th><td>{}</td><td>{}</td></tr>".format(*map(html.escape, row)) for row in rows)
        signatures = "<br>".join(map(html.escape, dict.fromkeys(self.signatures.values())))
        return f"<table><caption>{html.escape(self.heading)}</caption>{cells}</table><small>{signatures}</small>"

    def _table(self, group: str | None) -> str:
        rows = [(one_line(one.key), shown(one.value * one.scale), one.out_of) for one in self._in(group)]
        return aligned(rows, "<><")

    def _columns(self) -> dict[str, dict[Id, float]]:
        """A question's accuracy by type is its overall accuracy or nothing, so answers have one column."""
        return {key: self.each(key) for key in (["overall"] if self.unit == "questions" else self.values)}

    def _in(self, group: str | None) -> list[Measure]:
        return [measure for measure in self.measures if measure.group == group]


class Corpus(NamedTuple):
    """The tokens of each image's predicted caption, and of its references."""

    ids: list[Id]
    candidates: list[list[str]]
    references: list[list[list[str]]]

    def refuse_longer(self, most: int, limit: str) -> None:
        images = zip(self.ids, self.candidates, self.references, strict=True)
        if long := [id_ for id_, ours, theirs in images if max(map(len, [ours, *theirs])) > most]:
            raise InputError(f"{limit}; these images have longer: {a_few(long)}")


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


def join(ids: Sequence[Id], predictions: Mapping[Id, str], unit: str, subset: bool | None) -> dict[Id, str]:
    """The predictions under the references' `ids`, in their order; never by position. 42 is "42", but "007" is not "7".

    `subset` lets ids go unpredicted; it is None where the caller offers no such choice.
    """
    if not predictions:
        raise InputError("there are no predictions to score")
    known, given = _by_text(ids, "references"), _by_text(predictions, "predictions")
    missing = [id_ for key, id_ in known.items() if key not in given]
    faults = []
    if extra := [id_ for key, id_ in given.items() if key not in known]:
        faults.append(f"{len(extra)} of {len(given)} predictions have no reference: {a_few(extra)}")
    if missing and not subset:
        advice = "" if subset is None else " (subset=True scores only those covered)"
        covered = f"{len(known) - len(missing)} of {len(known)} {unit}"
        faults.append(f"the predictions cover {covered}; missing: {a_few(missing)}{advice}")
    if faults:
        raise InputError("; ".join(faults))
    joined = {id_: predictions[given[key]] for key, id_ in known.items() if key in given}
    if wrong := [id_ for id_, text in joined.items() if not isinstance(text, str)]:
        raise InputError(f"each prediction must be one string, unlike those for {a_few(wrong)}")
    return joined


def _by_text(ids: Collection[Id], what: str) -> dict[str, Id]:
    if repeated := [key for key, times in Counter(map(str, ids)).items() if times > 1]:
        raise InputError(f"the {what} repeat {len(repeated)} of their ids: {a_few(repeated)}")
    return {str(id_): id_ for id_ in ids}
