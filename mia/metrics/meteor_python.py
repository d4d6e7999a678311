"""METEOR 1.5 without Java (Denkowski and Lavie 2014): find every match, align, and count."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mia.errors import InputError
from mia.metrics.meteor import CHUNKS, FUNCTION_WORDS, LENGTHS, MATCHED, STAGES, WIDTH, best_references
from mia.metrics.meteor_align import EXACT, PARAPHRASE, STEM, SYNONYM, Match, align
from mia.metrics.meteor_tables import Tables
from mia.metrics.meteor_text import normalise

MOST_WORDS = 1000
_LONGEST_PHRASE = 7
_PHRASES_KEPT = 50_000


class _Sentence(NamedTuple):
    """`starts` gives the places of each short run of words. `phrases` holds the start, the length and the ranked
    paraphrases of each run that has some."""

    words: list[str]
    starts: dict[str, list[int]]
    phrases: list[tuple[int, int, dict[str, int]]]


def python_statistics(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]], tables: Tables
) -> np.ndarray:
    """[N, 23]: each candidate against its best reference."""
    matcher, rows = _Matcher(tables), []
    progress = tqdm(candidates, "METEOR", unit="image", delay=2, disable=None, leave=False)
    for tokens, sentences in zip(progress, references, strict=True):
        ours = matcher.read(tokens)
        for theirs in map(matcher.read, sentences):
            rows.append(_count(ours.words, theirs.words, *align(matcher.matches(ours, theirs)), tables.function_words))
    return best_references(rows, references)


class _Matcher:
    def __init__(self, tables: Tables) -> None:
        # nltk's Snowball stems a few words otherwise, such as "realization".
        from snowballstemmer.english_stemmer import EnglishStemmer

        self._tables = tables
        self._stem = cache(EnglishStemmer().stemWord)
        self._synsets = cache(tables.synsets)
        self._paraphrases = lru_cache(_PHRASES_KEPT)(self._ranked_paraphrases)

    def read(self, tokens: Sequence[str]) -> _Sentence:
        words = normalise(" ".join(tokens), self._tables.abbreviations)
        if len(words) > MOST_WORDS:
            raise InputError(
                f"METEOR aligns up to {MOST_WORDS:,} words, counting each symbol as one, "
                f"and the caption that begins {' '.join(tokens)[:40]!r} has {len(words):,}"
            )
        sentence = _Sentence(words, defaultdict(list), [])
        for start in range(len(words)):
            phrase = ""
            others: dict[str, int] | None = {}
            for length, word in enumerate(words[start : start + _LONGEST_PHRASE], 1):
                phrase = f"{phrase} {word}" if phrase else word
                sentence.starts[phrase].append(start)
                if others is not None and (others := self._paraphrases(phrase)):
                    sentence.phrases.append((start, length, others))
        return sentence

    def matches(self, ours: _Sentence, theirs: _Sentence) -> list[list[Match]]:
        """Those that start at each of their words, stage by stage. Two words may match in several stages."""
        found = [
            [Match(place, 1, at, 1, EXACT) for place in ours.starts.get(word, ())]
            for at, word in enumerate(theirs.words)
        ]
        if ours.words == theirs.words:
            return found
        stems, synsets = list(map(self._stem, ours.words)), list(map(self._synsets, ours.words))
        any_synset = frozenset().union(*synsets)
        for at, word in enumerate(theirs.words):
            if (stem := self._stem(word)) in stems:
                alike = (place for place, other in enumerate(stems) if other == stem)
                found[at] += [Match(place, 1, at, 1, STEM) for place in alike if ours.words[place] != word]
            if not (meanings := self._synsets(word)).isdisjoint(any_synset):
                alike = (place for place, others in enumerate(synsets) if not others.isdisjoint(meanings))
                found[at] += [Match(place, 1, at, 1, SYNONYM) for place in alike if ours.words[place] != word]
        for at, their_length, place, our_length in _paraphrased(theirs, ours):
            found[at].append(Match(place, our_length, at, their_length, PARAPHRASE))
        for place, our_length, at, their_length in _paraphrased(ours, theirs):
            found[at].append(Match(place, our_length, at, their_length, PARAPHRASE))
        return found

    def _ranked_paraphrases(self, phrase: str) -> dict[str, int] | None:
        others = self._tables.paraphrases(phrase)
        return None if others is None else dict(zip(others, range(len(others)), strict=True))


def _paraphrased(source: _Sentence, target: _Sentence) -> Iterator[tuple[int, int, int, int]]:
    """The start and length of each phrase of `source`, then those of its paraphrase in `target`."""
    runs = target.starts.keys()
    for start, length, others in source.phrases:
        if shared := others.keys() & runs:
            for other in sorted(shared, key=others.__getitem__):
                for place in target.starts[other]:
                    yield start, length, place, other.count(" ") + 1


def _count(
    ours: list[str], theirs: list[str], matches: Sequence[Match], chunks: int, function_words: frozenset[str]
) -> list[int]:
    row = [0] * WIDTH
    row[LENGTHS] = len(ours), len(theirs)
    row[FUNCTION_WORDS] = (sum(map(function_words.__contains__, words)) for words in (ours, theirs))
    row[CHUNKS] = chunks
    for place, our_length, at, their_length, stage in matches:
        for side, words in enumerate([ours[place : place + our_length], theirs[at : at + their_length]]):
            for word in words:
                row[STAGES.start + 4 * stage + 2 * (word in function_words) + side] += 1
                row[MATCHED.start + side] += 1
    return row
