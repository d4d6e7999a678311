"""The difference between two systems, with its bootstrap interval over test items and seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mia.metrics.scores import Measure

RESAMPLES = 2000
HOLDS, FAILS, NOISE, UNTESTED = "holds", "fails", "cannot be told from noise", "is untested"


class Interval(NamedTuple):
    difference: float
    low: float
    high: float

    def verdict(self, lower: bool = False) -> str:
        """On the claim that the difference is above 0, or else `lower` than 0."""
        above, below = (FAILS, HOLDS) if lower else (HOLDS, FAILS)
        return above if self.low > 0 else below if self.high < 0 else NOISE

    def __str__(self) -> str:
        return f"{self.difference:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"


def paired_interval(system: Sequence[Measure], baseline: Sequence[Measure]) -> Interval | None:
    """The difference of two means over seeds, a measure for each, and its 95% interval. None if it is undefined.

    Each resample draws the items, the same for both, and each system's seeds, so both kinds of luck widen it.
    """

    def figures(seeds: Sequence[Measure], times: np.ndarray) -> np.ndarray:
        return np.array([seed.scale * seed.aggregate(times @ seed.statistics) for seed in seeds])

    generator, items = np.random.default_rng(0), len(system[0].statistics)
    difference = figures(system, np.ones(items)).mean() - figures(baseline, np.ones(items)).mean()
    if np.isnan(difference):
        return None
    differences = []
    for _ in range(RESAMPLES):
        times = np.bincount(generator.integers(items, size=items), minlength=items).astype(float)
        ours, theirs = (generator.choice(figures(seeds, times), len(seeds)).mean() for seeds in (system, baseline))
        differences.append(ours - theirs)
    # A resample may miss every item that a score counts, such as the photos of people.
    low, high = np.nanquantile(differences, [0.025, 0.975])
    return Interval(*(round(float(value), 3) for value in (difference, low, high)))
