import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from mia.metrics import CiderD
from mia.metrics.ngrams import NgramWeights, Overlap
from tests.metrics.toolkit import CIDER_BY_IMAGE, PREDICTIONS, REFERENCES

CORPUS = [[text.split() for text in texts] for texts in REFERENCES.values()]
CANDIDATES = [text.split() for text in PREDICTIONS.values()]


def slow_cider(candidate, references, corpus):
    def grams(sentence, n):
        return Counter(tuple(sentence[start : start + n]) for start in range(len(sentence) - n + 1))

    def vector(sentence, n):
        def images_with(gram):
            return sum(any(gram in grams(other, n) for other in image) for image in corpus)

        return {gram: k * math.log(len(corpus) / max(1, images_with(gram))) for gram, k in grams(sentence, n).items()}

    total = 0.0
    for reference in references:
        for n in (1, 2, 3, 4):
            ours, theirs = vector(candidate, n), vector(reference, n)
            shared = sum(min(ours[gram], theirs[gram]) * theirs[gram] for gram in ours.keys() & theirs.keys())
            norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
            total += shared / (norms or 1) * math.exp(-((len(candidate) - len(reference)) ** 2) / 72)
    return 10 * total / 4 / len(references)


def test_scores_are_the_toolkits_whatever_else_is_in_the_call():
    scorer = CiderD(CORPUS)
    assert scorer.score(CANDIDATES, CORPUS) == pytest.approx(CIDER_BY_IMAGE, abs=1e-6)
    assert scorer.score_rows(CANDIDATES[2:], [2]) == pytest.approx(CIDER_BY_IMAGE[2:], abs=1e-6)
    assert scorer.score_rows([], []).shape == (0,)


@pytest.mark.parametrize("seed", range(12))
def test_token_ids_agree_with_a_slow_loop(seed):
    chance = random.Random(seed)

    def sentences(count, words, longest=8):
        return [chance.choices(words, k=chance.randint(0, longest)) for _ in range(count)]

    known, any_word = [0, 1, 2, 10**12], [0, 1, 2, 10**12, -1, 7]
    corpus = [sentences(chance.randint(1, 3), known, longest=1 + seed) for _ in range(5)]
    candidates, rows = sentences(8, any_word), chance.choices(range(5), k=8)
    unseen = [sentences(2, any_word) for _ in candidates]
    scorer = CiderD(corpus)
    assert scorer.score_rows(candidates, rows) == pytest.approx(
        [slow_cider(candidate, corpus[row], corpus) for candidate, row in zip(candidates, rows, strict=True)]
    )
    assert scorer.score(candidates, unseen) == pytest.approx(
        [slow_cider(candidate, theirs, corpus) for candidate, theirs in zip(candidates, unseen, strict=True)]
    )


def test_arrays_count_as_lists_of_ids():
    scorer = CiderD([[np.array([1, 2, 3, 4])], [np.array([5, 6])]])
    assert scorer.score_rows(np.array([[1, 2, 3, 4]]), np.array([0])) == pytest.approx([10])


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="tokenize it first"):
        CiderD(list(REFERENCES.values()))
    with pytest.raises(ValueError, match="3 candidates, but references for 2"):
        CiderD(CORPUS).score(CANDIDATES, CORPUS[:2])
    with pytest.raises(ValueError, match="at least one reference"):
        CiderD(CORPUS).score(CANDIDATES[:1], [[]])


@pytest.mark.parametrize("images", [1, 2, 40])
def test_stored_rarities_drop_what_one_image_holds_and_score_the_same(images):
    generator = random.Random(images)

    def sentences(count):
        return [generator.choices(range(30), [1 / rank**2 for rank in range(1, 31)], k=6) for _ in range(count)]

    corpus, candidates, references = (
        [sentences(2) for _ in range(images)],
        sentences(50),
        [sentences(3) for _ in range(50)],
    )
    arrays = NgramWeights.of(corpus).to_arrays({word: word for word in range(99)})
    pairs = Counter(pair for own in corpus for pair in {pair for words in own for pair in itertools.pairwise(words)})
    assert len(arrays["keys2"]) == sum(count > 1 for count in pairs.values())
    found = NgramWeights.from_arrays(arrays, range(99)).score(Overlap(candidates, references))
    assert found == pytest.approx(CiderD(corpus).score(candidates, references), abs=1e-12)
