"""New captions from the start of one and the end of another, joined where both have the same two tokens.

So every three tokens in a row of a splice stand in a row in some draw, which keeps it fluent from word to word.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

Caption = tuple[int, ...]
OVERLAP = 2


def _joints(caption: Caption) -> Iterator[tuple[int, Caption]]:
    return ((place, caption[place : place + OVERLAP]) for place in range(len(caption) - OVERLAP + 1))


class Splicer:
    """Holds the `draws`' starts and ends, by the joint that follows or begins each."""

    def __init__(self, draws: Iterable[Caption]) -> None:
        self._starts: dict[Caption, set[Caption]] = defaultdict(set)
        self._ends: dict[Caption, set[Caption]] = defaultdict(set)
        for draw in draws:
            for place, joint in _joints(draw):
                self._starts[joint].add(draw[:place])
                self._ends[joint].add(draw[place:])

    def splices(self, captions: Iterable[Caption]) -> set[Caption]:
        """All that comes of giving one of `captions` the start or the end of a draw."""
        found: set[Caption] = set()
        for caption in captions:
            for place, joint in _joints(caption):
                found.update(caption[:place] + end for end in self._ends[joint])
                found.update(start + caption[place:] for start in self._starts[joint])
        return found
