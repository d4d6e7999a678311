"""METEOR without its tables: METEOR 1.5's formula on exact, stem and synonym matches."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mia.metrics.meteor import CHUNKS, FUNCTION_WORDS, LENGTHS, MATCHED, STAGES, WIDTH, best_references
from mia.metrics.meteor_align import BEAM, EXACT, STEM, SYNONYM
from mia.metrics.wordnet import WordNet

# METEOR 1.5's function words: those that make up over a thousandth of English news text.
_FUNCTION_WORDS = """
    a about after all also an and are as at be been but by can could first for from had has have he her his i if in into
    is it its last more new no not of on one or other out over people s said she so some than that the their there they
    this time to two up was we were what when which who will with would year years you 's 't -lrb- -rrb- , . " ' : ? $ -
"""
_IS_FUNCTION_WORD = frozenset(_FUNCTION_WORDS.split()).__contains__
# METEOR splits the toolkit's tokens further: t-shirt -> t shirt, 's -> ' s, n't -> n 't, a/b -> a / b, u.s. -> us.
_PIECE = re.compile(r"-[lr][rsc]b-|(?:(?<=[^\W\d])'(?=[^\W\d]))?\w+(?:(?:\.|(?<=\d),(?=\d))\w+)*\.?|[^\w\s-]")
_ACRONYM = re.compile(r"(?:[^\W\d]\.){2,}")


class Word(NamedTuple):
    text: str
    stem: str
    synsets: frozenset[str]
    is_function: bool


class Match(NamedTuple):
    ours: int
    theirs: int
    stage: int


def approximate_statistics(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]], wordnet: WordNet | None
) -> np.ndarray:
    """[N, 23]: each candidate against its best reference."""
    from nltk.stem.snowball import EnglishStemmer

    stem = EnglishStemmer().stem

    @cache
    def words_in(token: str) -> list[Word]:
        pieces = [token.replace(".", "")] if _ACRONYM.fullmatch(token) else _PIECE.findall(token)
        return [
            Word(text, stem(text), wordnet.inflected_synsets(text) if wordnet else frozenset(), _IS_FUNCTION_WORD(text))
            for text in pieces
        ]

    def read(tokens: Sequence[str]) -> list[Word]:
        return [word for token in tokens for word in words_in(token)]

    rows: list[list[int]] = []
    progress = tqdm(candidates, "METEOR_approx", unit="image", delay=2, disable=None, leave=False)
    for tokens, theirs in zip(progress, references, strict=True):
        candidate = _Candidate(read(tokens))
        rows += [candidate.statistics(read(reference)) for reference in theirs]
    return best_references(rows, references)


class _Candidate:
    """A candidate's words, remembering which of them each reference word could match."""

    def __init__(self, words: list[Word]) -> None:
        self.words = words
        self._partners: dict[str, list[tuple[int, int]]] = {}

    def partners(self, other: Word) -> list[tuple[int, int]]:
        """(place, stage) for each way in which `other` matches one of our words."""
        if other.text not in self._partners:
            found = self._partners[other.text] = []
            for place, word in enumerate(self.words):
                if word.text == other.text:
                    found.append((place, EXACT))
                elif word.stem == other.stem:
                    found.append((place, STEM))
                elif not word.synsets.isdisjoint(other.synsets):
                    found.append((place, SYNONYM))
        return self._partners[other.text]

    def statistics(self, reference: list[Word]) -> list[int]:
        matches, chunks = align([self.partners(word) for word in reference])
        row = [0] * WIDTH
        sides = (self.words, reference)
        row[LENGTHS] = map(len, sides)
        row[FUNCTION_WORDS] = (sum(word.is_function for word in words) for words in sides)
        for ours, theirs, stage in matches:
            row[STAGES.start + 4 * stage + 2 * self.words[ours].is_function] += 1
            row[STAGES.start + 4 * stage + 2 * reference[theirs].is_function + 1] += 1
        row[CHUNKS] = chunks
        row[MATCHED] = [len(matches)] * 2
        return row


class _Partial(NamedTuple):
    """Part of an alignment. Tuples sort by their first fields, so the best comes first."""

    minus_exact: int
    minus_matched: int
    chunks: int
    distance: int
    used: int
    matches: tuple[Match, ...]


def align(options: Sequence[Sequence[tuple[int, int]]]) -> tuple[tuple[Match, ...], int]:
    """One-to-one matches and their number of chunks, given each reference word's possible (place, stage) partners.

    A beam search for the most exact matches, then the most matches, the fewest chunks, and the nearest places.
    """
    beam = [_Partial(0, 0, 0, 0, 0, ())]
    for theirs, partners in enumerate(options):
        if not partners:
            continue
        grown = list(beam)
        for exact, matched, chunks, distance, used, matches in beam:
            continues = matches[-1].ours + 1 if matches and matches[-1].theirs == theirs - 1 else None
            grown += [
                _Partial(
                    exact - (stage == EXACT),
                    matched - 1,
                    chunks + (ours != continues),
                    distance + abs(ours - theirs),
                    used | 1 << ours,
                    (*matches, Match(ours, theirs, stage)),
                )
                for ours, stage in partners
                if not used >> ours & 1
            ]
        beam = sorted(grown)[:BEAM]
    return beam[0].matches, beam[0].chunks
