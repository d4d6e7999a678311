"""A difference between two rows of a table, and what it allows one to say."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mia.metrics.comparison import Seeds, detectable, paired_differences

SEEDS_FOR_A_VERDICT = 3
HOLDS, FAILS, NOISE, UNTESTED = "It holds", "It fails", "It cannot be told from noise", "It is untested"
_TOO_FEW_SEEDS = {1: "No verdict from one seed", 2: "No verdict from two seeds"}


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
