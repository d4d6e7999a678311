"""SPICE_approx: SPICE's F-score over scene-graph tuples (Anderson et al., ECCV 2016), with mia's parser."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice, product

from mia.errors import InputError, a_few
from mia.metrics.corpus import Corpus
from mia.metrics.scores import Measure
from mia.metrics.wordnet import load_wordnet
from mia.text import grammar
from mia.text.graphs import SceneGraph, merge, parse_captions, require_parser
from mia.text.tagging import MAX_WORDS

Fact = tuple[str, ...]
Meanings = Callable[[str], frozenset[str]]

_SIZES = frozenset(
    """big bigger biggest bulky compact enormous giant gigantic huge large larger largest little long massive medium
    mini miniature narrow oversized petite short slim small smaller smallest tall taller thick thin tiny vast
    wide""".split()  # noqa: SIM905
)
PARTS: dict[str, Callable[[Fact], bool]] = {
    "Objects": lambda fact: len(fact) == 1,
    "Attributes": lambda fact: len(fact) == 2,
    "Relations": lambda fact: len(fact) == 3,
    "Color": lambda fact: len(fact) == 2 and fact[1] in grammar.COLOURS,
    "Count": lambda fact: len(fact) == 2 and (fact[1] in grammar.NUMBERS.values() or fact[1].isdecimal()),
    "Size": lambda fact: len(fact) == 2 and fact[1] in _SIZES,
}


def spice_measures(corpus: Corpus) -> list[Measure]:
    """The mean F-score, and that of each part over the images whose references have a tuple of its kind."""
    meanings, synonyms = load_meanings()
    signature = f"spice-approx parser={require_parser()} synonyms={synonyms} tokenizer=ptb"
    images = [(ours.tuples(), theirs.tuples()) for ours, theirs in _parse(corpus)]
    overall = [f_score(ours, theirs, meanings) for ours, theirs in images]
    parts = {
        name: [_part_score(ours, theirs, belongs, meanings) for ours, theirs in images]
        for name, belongs in PARTS.items()
    }
    return spice_table("SPICE_approx", overall, parts, signature)


def spice_table(key: str, overall: Sequence[float], parts: dict[str, list[float]], signature: str) -> list[Measure]:
    breakdown = [Measure.mean(f"{key}_{name}", scores, signature, counts="images") for name, scores in parts.items()]
    return [Measure.mean(key, overall, signature), *breakdown]


def load_meanings() -> tuple[Meanings | None, str]:
    """WordNet's meanings of a word where it is installed, and its name for a signature."""
    wordnet = load_wordnet()
    return (functools.cache(wordnet.synsets), wordnet.name) if wordnet else (None, "none")


def f_score(candidate: Collection[Fact], reference: Collection[Fact], meanings: Meanings | None = None) -> float:
    """Two tuples match if, place by place, their words are the same or share a meaning."""
    found = _count_matched(candidate, reference, meanings)
    if not found:
        return 0.0
    precision, recall = found / len(candidate), _count_matched(reference, candidate, meanings) / len(reference)
    return 2 * precision * recall / (precision + recall)


def _count_matched(facts: Collection[Fact], others: Collection[Fact], meanings: Meanings | None) -> int:
    others = set(others)
    if meanings is None:
        return sum(fact in others for fact in facts)
    their_words = set(chain(*others))
    alike = {
        word: [other for other in their_words if other == word or not meanings(word).isdisjoint(meanings(other))]
        for word in set(chain(*facts))
    }
    return sum(not others.isdisjoint(product(*(alike[word] for word in fact))) for fact in facts)


def _part_score(
    candidate: list[Fact], reference: list[Fact], belongs: Callable[[Fact], bool], meanings: Meanings | None
) -> float:
    reference = list(filter(belongs, reference))
    return f_score(list(filter(belongs, candidate)), reference, meanings) if reference else math.nan


def _parse(corpus: Corpus) -> list[tuple[SceneGraph, SceneGraph]]:
    """Each image's candidate and merged references, parsed from the toolkit's tokens as the official SPICE's are."""
    images = [[ours, *theirs] for ours, theirs in zip(corpus.candidate_tokens, corpus.reference_tokens, strict=True)]
    if long := [id_ for id_, captions in zip(corpus.ids, images, strict=True) if max(map(len, captions)) > MAX_WORDS]:
        raise InputError(f"SPICE_approx takes captions of up to {MAX_WORDS} words; too long in images {a_few(long)}")
    graphs = iter(parse_captions(" ".join(tokens) for tokens in chain(*images)))
    return [(next(graphs), merge(islice(graphs, len(captions) - 1))) for captions in images]
