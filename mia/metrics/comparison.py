"""Whether two systems differ by more than the luck of the test set: a paired bootstrap (Koehn 2004)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.metrics.scores import Measure, Scores, aligned, json_number, shown

CONFIDENCE = 0.95
POWER = 0.8  # a test set is large enough for a difference if it shows it four times in five
FEWEST_RESAMPLES, MOST_RESAMPLES = 100, 1_000_000
_FEW_ITEMS = 50
_DRAWS_AT_ONCE = 1 << 21
SECOND_HIGHER, FIRST_HIGHER = "second is higher", "first is higher"
NOISE, SAME, UNDEFINED = "could be noise", "no difference", "undefined"
_SUMMARIES = {
    SECOND_HIGHER: "The second is higher, by more than noise, on {}.",
    FIRST_HIGHER: "The first is higher, by more than noise, on {}.",
    NOISE: "The difference cannot be told from noise on {}.",
    SAME: "They are equal on {}.",
}

#: One system's measure under each seed that it was trained with.
Seeds = Sequence[Measure]


def detectable(low: float, high: float) -> float:
    """The smallest true difference that shows reliably where intervals are this wide, if the noise is normal."""
    quantile = NormalDist().inv_cdf
    return (high - low) / 2 * (1 + quantile(POWER) / quantile((1 + CONFIDENCE) / 2))


class Difference(NamedTuple):
    """`difference` is `second - first`; `low` and `high` bound its 95% interval; `p` is two-sided."""

    first: float
    second: float
    difference: float
    low: float
    high: float
    p: float

    @property
    def verdict(self) -> str:
        if math.isnan(self.p):
            return UNDEFINED
        if not self.difference:
            return SAME
        if self.p >= 1 - CONFIDENCE:
            return NOISE
        return SECOND_HIGHER if self.difference > 0 else FIRST_HIGHER

    @property
    def detectable(self) -> float:
        return detectable(self.low, self.high)


@dataclass(frozen=True)
class Comparison:
    """What `compare_scores` gives: both systems' scores, and a `Difference` under each score's key."""

    first: Scores
    second: Scores
    differences: dict[str, Difference]
    signature: str

    @property
    def left_out(self) -> dict[str, int]:
        """What was not scored, by cause. Both systems are scored on the same items, so the larger count holds."""
        counts = self.first.left_out, self.second.left_out
        return {cause: max(own.get(cause, 0) for own in counts) for own in counts for cause in own}

    @property
    def unfinished(self) -> list[str]:
        """Which of "first" and "second" have not finished training."""
        return [name for name in ("first", "second") if getattr(self, name).unfinished]

    def largest(self, key: str, count: int = 3) -> list[Id]:
        """Where the systems differ most on `key`: the second's `count` largest gains, then its largest losses."""
        before, after = self.first.each(key), {str(id_): value for id_, value in self.second.each(key).items()}
        change = {id_: after[str(id_)] - before[id_] for id_ in sorted(before, key=str)}
        gains = sorted((id_ for id_ in change if change[id_] > 0), key=lambda id_: -change[id_])
        losses = sorted((id_ for id_ in change if change[id_] < 0), key=lambda id_: change[id_])
        return gains[:count] + losses[:count]

    def items_needed(self, key: str) -> int | None:
        """For a difference that could be noise: roughly how large a test set would show it, were it real."""
        found = self.differences[key]
        if found.verdict != NOISE:
            return None
        # Noise shrinks with the root of the size. A handful of items can agree by luck, and so seem to have none.
        needed = max(len(self.first.ids) * max((found.detectable / found.difference) ** 2, 2), _FEW_ITEMS)
        return int(float(f"{needed:.2g}"))

    def summary(self, key: str) -> list[str]:
        """The verdicts as sentences, and whether the test set is too small for the difference in `key`."""
        sentences = [
            sentence.format(", ".join(keys))
            for verdict, sentence in _SUMMARIES.items()
            if (keys := [name for name, found in self.differences.items() if found.verdict == verdict])
        ]
        items, unit = len(self.first.ids), self.first.unit
        if items < _FEW_ITEMS:
            sentences.append(f"Too small a test set: with fewer than {_FEW_ITEMS} {unit}, trust no verdict.")
        elif needed := self.items_needed(key):
            found, scale = self.differences[key], self.first.measure(key).scale
            sentences.append(
                f"Too small a test set for {found.difference * scale:+.2f} in {key}: {items:,} {unit} reliably show "
                f"{found.detectable * scale:.2f} or more, and this would take about {needed:,}."
            )
        return sentences

    def to_json(self) -> dict[str, Any]:
        """A dictionary for `json.dumps`."""
        figures = {
            key: {name: json_number(value) for name, value in difference._asdict().items()}
            for key, difference in self.differences.items()
        }
        return figures | {
            self.first.unit: len(self.first.ids),
            **({"left_out": self.left_out} if self.left_out else {}),
            **({"unfinished": self.unfinished} if self.unfinished else {}),
            "verdicts": {key: difference.verdict for key, difference in self.differences.items()},
            "needed": {key: needed for key in self.differences if (needed := self.items_needed(key))},
            "signatures": self.first.signatures | {"test": self.signature},
        }

    def __str__(self) -> str:
        rows = [("", "first", "second", "difference", f"{CONFIDENCE:.0%} interval", "p", "")]
        for key, found in self.differences.items():
            *figures, p = found
            first, second, *changes = (figure * self.first.measure(key).scale for figure in figures)
            difference, low, high = (shown(change, "+.2f") for change in changes)
            interval = f"[{low}, {high}]"
            rows.append((key, shown(first), shown(second), difference, interval, shown(p, ".4f"), found.verdict))
        signatures = "\n".join([*dict.fromkeys(self.first.signatures.values()), self.signature])
        heading = replace(self.first, left_out=self.left_out, unfinished=False).heading
        if self.unfinished:
            heading += f" (unfinished training: {', '.join(self.unfinished)})"
        return f"{heading}\n{aligned(rows, '<>>>>><')}\n\n{signatures}"


def compare_scores(first: Scores, second: Scores, *, resamples: int = 2000, seed: int = 0) -> Comparison:
    """Draw images or questions with replacement, the same for both systems, and work each figure out again."""
    check_resampling(resamples, seed)
    _check_comparable(first, second)
    items = len(first.ids)
    if items < _FEW_ITEMS:
        log.warning("With only %d %s, the bootstrap's intervals and p-values are too optimistic", items, first.unit)

    keys = list(first.values)
    pairs = [([one], [two]) for one, two in zip(_by_id(first, keys), _by_id(second, keys), strict=True)]
    differences = dict(zip(keys, paired_differences(pairs, resamples, seed), strict=True))
    return Comparison(first, second, differences, f"paired-bootstrap resamples={resamples} seed={seed}")


def paired_differences(pairs: Sequence[tuple[Seeds, Seeds]], resamples: int = 2000, seed: int = 0) -> list[Difference]:
    """The second's mean over its seeds less the first's, for each pair. All measures have the same items, in one order.

    A resample draws the items, the same for both, and each side's seeds, so both kinds of luck widen the interval.
    """
    if not pairs:
        return []
    measures = list(dict.fromkeys(measure for pair in pairs for side in pair for measure in side))
    batches = [
        [measure.aggregate(times @ measure.statistics) for measure in measures]
        for times in _resamples(len(measures[0].statistics), resamples, seed)
    ]
    figures = dict(zip(measures, np.concatenate(batches, axis=1), strict=True))

    def means(side: Seeds, place: int) -> np.ndarray:
        drawn = np.random.default_rng([seed, place]).integers(len(side), size=(len(side), resamples))
        return np.take_along_axis(np.array([figures[measure] for measure in side]), drawn, axis=0).mean(axis=0)

    return [_summarise(first, second, means(second, 2) - means(first, 1)) for first, second in pairs]


def check_resampling(resamples: int, seed: int) -> None:
    if not FEWEST_RESAMPLES <= resamples <= MOST_RESAMPLES:
        raise InputError(f"resamples must be from {FEWEST_RESAMPLES} to {MOST_RESAMPLES:,}, not {resamples}")
    if seed < 0:
        raise InputError(f"the seed must not be negative, and is {seed}")


def _check_comparable(first: Scores, second: Scores) -> None:
    if unshared := sorted(set(map(str, first.ids)) ^ set(map(str, second.ids))):
        raise InputError(f"{len(unshared)} {first.unit} were scored for only one of the systems: {a_few(unshared)}")
    ours, theirs = first.signatures, second.signatures
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            raise InputError(f"{key} was not scored alike for the two systems: {ours.get(key)}; {theirs.get(key)}")


def _by_id(scores: Scores, keys: Sequence[str]) -> list[Measure]:
    """Measures with their rows sorted by id, so that the order of a file changes nothing."""
    order = sorted(range(len(scores.ids)), key=lambda row: str(scores.ids[row]))
    return [replace(measure, statistics=measure.statistics[order]) for measure in map(scores.measure, keys)]


def _resamples(items: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Batches [B, items] of how often each item is drawn."""
    generator = np.random.default_rng(seed)
    batch = max(1, _DRAWS_AT_ONCE // items)
    for start in tqdm(range(0, resamples, batch), "Resampling", delay=2, disable=None, leave=False):
        draws = generator.integers(items, size=(min(batch, resamples - start), items))
        yield np.array([np.bincount(row, minlength=items) for row in draws], dtype=np.float64)


def _summarise(first: Seeds, second: Seeds, changes: np.ndarray) -> Difference:
    """A resample on which the figure is undefined is left out."""
    before, after = (fmean(measure.value for measure in side) for side in (first, second))
    difference = after - before if first[0].decimals is None else round(after - before, first[0].decimals)
    changes = changes[~np.isnan(changes)].round(12)
    if math.isnan(difference) or not len(changes):
        return Difference(before, after, difference, math.nan, math.nan, math.nan)
    low, high = np.quantile(changes, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    tail = int(min((changes <= 0).sum(), (changes >= 0).sum()))
    # Systems that differ on k items favour the same one every time by chance, once in 2^(k-1).
    differing = int(np.any([one.statistics != first[0].statistics for one in (*first, *second)], axis=(0, 2)).sum())
    p = min(1.0, max(2 * (tail + 1) / (len(changes) + 1), 2.0 ** (1 - differing)))
    return Difference(before, after, difference, low, high, p)
