"""METEOR 1.5's aligner: a beam search along the reference for matches that cover no word twice.

The paper asks for the most words covered, then the fewest chunks, then the nearest places. The official scorer departs
from that in two ways, marked below, and its figures are the ones to reproduce.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)
BEAM = 40
_NO_CHUNK = -1
_rank = itemgetter(0, 1, 2)


class Match(NamedTuple):
    """A run of the candidate's words, and the run of the reference's that it matches."""

    ours: int
    our_length: int
    theirs: int
    their_length: int
    stage: int


# Minus the coverage, closed chunks, distance, our used words as bits, their next free place, our place that would
# continue the open chunk, and the matches. A plain tuple, since millions are made.
_Path = tuple[int, int, int, int, int, int, tuple[Match, ...]]


def align(options: Sequence[Sequence[Match]]) -> tuple[tuple[Match, ...], int]:
    """The chosen matches and their number of chunks. `options` holds the matches that start at each reference word.

    Their order settles ties.
    """
    unrivalled = _unrivalled(options)
    beam: list[_Path] = [(0, 0, 0, 0, 0, _NO_CHUNK, ())]
    for place, matches in enumerate(options):
        steps = [(match, match.ours, _bits(match.ours, match.our_length), _coverage(match)) for match in matches]
        must_match = bool(matches) and matches[0] in unrivalled
        grown: list[_Path] = []
        for path in beam:
            loss, chunks, distance, used, free, end, chosen = path
            if free > place:
                grown.append(path)
                continue
            for match, ours, bits, coverage in steps:
                if not used & bits:
                    closed = chunks + (end != ours and end != _NO_CHUNK)
                    ends = place + match.their_length, ours + match.our_length
                    grown.append((loss - coverage, closed, distance, used | bits, *ends, (*chosen, match)))
                    # The first departure: a match's distance is charged to the choices after it, and not to itself.
                    distance += abs(ours - place)
            if not must_match:
                grown.append((loss, chunks + (end != _NO_CHUNK), distance, used, free, _NO_CHUNK, chosen))
        grown.sort(key=_rank)
        beam = grown[:BEAM]
    finished = [
        (loss, chunks + (end != _NO_CHUNK), distance, chosen) for loss, chunks, distance, *_, end, chosen in beam
    ]
    _, chunks, _, chosen = min(finished, key=_rank)
    return chosen, chunks


def _coverage(match: Match) -> int:
    """The second departure: an inexact match covers half of its words on each side, rounded down."""
    return 2 if match.stage == EXACT else match.our_length // 2 + match.their_length // 2


def _bits(start: int, length: int) -> int:
    return ((1 << length) - 1) << start


def _unrivalled(options: Sequence[Sequence[Match]]) -> set[Match]:
    """The matches that share no word with another. They are always taken."""
    words = {}
    once = twice = 0
    for matches in options:
        for match in matches:
            ours, theirs = _bits(match.ours, match.our_length), _bits(match.theirs, match.their_length)
            bits = words[match] = ours << len(options) | theirs
            twice |= once & bits
            once |= bits
    return {match for match, bits in words.items() if not bits & twice}
