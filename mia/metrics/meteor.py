"""METEOR 1.5 for English, without Java (Denkowski and Lavie 2014): find every match, align, count and score.

A row of statistics is as the official scorer prints it: the lengths of the candidate and the reference, their numbers
of function words, then for each stage (exact, stem, synonym, paraphrase) the matched content and function words of
each, then the number of chunks and the matched words of each. Wherever there is a pair, the candidate comes first.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mia.errors import InputError
from mia.metrics.meteor_words import Tables, load_tables, normalise
from mia.metrics.scores import Corpus, Measure

ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
EXACT, STEM, SYNONYM, PARAPHRASE = range(4)
STAGE_WEIGHTS = (1.0, 0.6, 0.8, 0.6)
LENGTHS, FUNCTION_WORDS, STAGES, CHUNKS, MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
WIDTH = 23
# Alignment takes time that grows with the cube of the length when words repeat.
MOST_TOKENS, MOST_WORDS = 300, 1000
BEAM = 40
_LONGEST_PHRASE, _PHRASES_KEPT = 7, 50_000
_NO_CHUNK = -1
_rank = itemgetter(0, 1, 2)


def meteor_measure(corpus: Corpus, tokenizer: str) -> Measure:
    corpus.refuse_longer(MOST_TOKENS, f"METEOR takes captions of up to {MOST_TOKENS} tokens")
    signature = f"meteor-1.5 engine=python tables={load_tables().digest} language=en norm=yes {tokenizer}"
    return Measure("METEOR", meteor_statistics(corpus.candidates, corpus.references), signature, meteor)


def meteor(sums: np.ndarray) -> np.ndarray:
    """[..., 23] -> [...]: (1 - γ (chunks / matches)^β) P R / (α P + (1 - α) R), with content words weighted by δ."""
    by_stage = sums[..., STAGES].reshape(*sums.shape[:-1], len(STAGE_WEIGHTS), 2, 2)
    matched = np.einsum("...skc,s,k->...c", by_stage, STAGE_WEIGHTS, (DELTA, 1 - DELTA))
    length = DELTA * (sums[..., LENGTHS] - sums[..., FUNCTION_WORDS]) + (1 - DELTA) * sums[..., FUNCTION_WORDS]
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = np.moveaxis(matched / length, -1, 0)
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = sums[..., CHUNKS] / sums[..., MATCHED].mean(axis=-1)
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))


def meteor_statistics(candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]) -> np.ndarray:
    """[N, 23]: each candidate against the first of its references to score highest."""
    tables = load_tables()
    matcher, rows = _Matcher(tables), []
    progress = tqdm(candidates, "METEOR", unit="image", delay=2, disable=None, leave=False)
    for tokens, sentences in zip(progress, references, strict=True):
        ours = matcher.read(tokens)
        for theirs in map(matcher.read, sentences):
            rows.append(_count(ours.words, theirs.words, *align(matcher.matches(ours, theirs)), tables.function_words))
    statistics, counts = np.array(rows, dtype=np.float64), np.array(list(map(len, references)))
    best_first = np.lexsort((-meteor(statistics), np.repeat(np.arange(len(counts)), counts)))
    return statistics[best_first[counts.cumsum() - counts]]


class Match(NamedTuple):
    """A run of the candidate's words, and the run of the reference's that it matches."""

    ours: int
    our_length: int
    theirs: int
    their_length: int
    stage: int


class _Sentence(NamedTuple):
    """`starts` gives the places of each short run of words. `phrases` holds the start, the length and the ranked
    paraphrases of each run that has some."""

    words: list[str]
    starts: dict[str, list[int]]
    phrases: list[tuple[int, int, dict[str, int]]]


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
    for place, our_length, at, their_length, stage in matches:
        for side, words in enumerate([ours[place : place + our_length], theirs[at : at + their_length]]):
            for word in words:
                row[STAGES.start + 4 * stage + 2 * (word in function_words) + side] += 1
                row[MATCHED.start + side] += 1
    # A caption matched whole and in order has no chunk to pay for, alone or in a sum.
    row[CHUNKS] = 0 if chunks == 1 and row[MATCHED] == row[LENGTHS] else chunks
    return row


# Minus the coverage, closed chunks, distance, our used words as bits, their next free place, our place that would
# continue the open chunk, and the matches. A plain tuple, since millions are made.
_Path = tuple[int, int, int, int, int, int, tuple[Match, ...]]


def align(options: Sequence[Sequence[Match]]) -> tuple[tuple[Match, ...], int]:
    """The chosen matches and their number of chunks. `options` holds the matches that start at each reference word.

    Their order settles ties. This is a beam search along the reference for matches that cover no word twice. The paper
    asks for the most words covered, then the fewest chunks, then the nearest places. The official scorer departs from
    that in two ways, marked below, and its figures are the ones to reproduce.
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
