"""Searches over a toy model, whose next word depends on the image and on the last two words."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mia.decoding import CiderScorer, Constraints, Step, attention_along, beam_search, consensus, greedy, sample
from mia.decoding.consensus import agreement, coverage, doubt, draw_captions, even_points
from mia.metrics.ngrams import CiderD, NgramWeights
from mia.models.captioning.captioner import Captioner, Ensemble
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import SpecialIds, Vocabulary

PAD, BOS, EOS, UNK = SPECIAL = Vocabulary.special
WORDS = (4, 5, 6)


class Toy(Captioner):
    """The context is [B, V, V, V] logits, and the state is the word before last."""

    def start(self, context, per_image):
        return torch.zeros(len(context) * per_image, dtype=torch.long)

    def step(self, context, tokens, state):
        images = torch.arange(len(context)).repeat_interleave(len(tokens) // len(context))
        return Step(context[images, state, tokens], tokens, tokens[:, None].float())

    def logits(self, output):
        return output.clone()


def tables(images, seed=0):
    return 2 * torch.randn(images, 7, 7, 7, generator=torch.Generator().manual_seed(seed))


def score(table, caption):
    history = [PAD, BOS, *caption]
    return sum(float(table[history[at], history[at + 1]].log_softmax(0)[word]) for at, word in enumerate(caption))


def spelt(tokens):
    return [token for token in tokens.tolist() if token != PAD]


@pytest.mark.parametrize("penalty", ["none", "wu", "average"])
@pytest.mark.parametrize(
    ("seed", "top", "prompt", "min_length"),
    [(0, 1, [], 0), (1, 6, [], 0), (2, 3, [5], 0), (3, 4, [], 2), (4, 2, [6], 3)],
)
def test_a_wide_beam_finds_the_best_of_all_captions(seed, top, prompt, min_length, penalty):
    captions = [[*words, EOS] for length in range(min_length, 4) for words in itertools.product(WORDS, repeat=length)]
    captions += map(list, itertools.product(WORDS, repeat=4))
    captions = [caption for caption in captions if caption[: len(prompt)] == prompt]
    divisor = {"none": lambda n: 1, "wu": lambda n: ((5 + n) / 6) ** 0.7, "average": lambda n: n}[penalty]
    context, constraints = tables(4, seed), Constraints(prompt, min_length)
    best = beam_search(Toy(), context, SPECIAL, 120, 4, length_penalty=penalty, constraints=constraints, top=top)
    for table, tokens, found in zip(context, best.tokens.split(top), best.scores.split(top), strict=True):
        scored = [((score(table, each) - score(table, prompt)) / divisor(len(each)), each) for each in captions]
        scores, expected = zip(*sorted(scored, reverse=True)[:top], strict=True)
        assert (found.tolist(), tuple(map(spelt, tokens))) == (pytest.approx(scores, abs=1e-4), expected)


def test_captions_that_cannot_be_found_score_minus_infinity():
    found = beam_search(Toy(), tables(1), SPECIAL, beam=6, max_length=1, top=6)
    assert sorted(found.tokens[:4, 0].tolist()) == [EOS, *WORDS]
    assert found.scores.isfinite().tolist() == [True] * 4 + [False] * 2


def test_a_beam_of_one_is_greedy():
    context = tables(20)
    assert [*map(spelt, beam_search(Toy(), context, SPECIAL, 1, 6).tokens)] == [
        *map(spelt, greedy(Toy(), context, SPECIAL, 6))
    ]


def test_the_rest_of_the_batch_changes_nothing():
    context = tables(12)
    alone = [beam_search(Toy(), table[None], SPECIAL, 3, 8).tokens[0] for table in context]
    assert_close(beam_search(Toy(), context, SPECIAL, 3, 8).tokens, torch.stack(alone))


def test_a_model_that_never_ends_gives_its_best_unfinished_caption_with_attention():
    context = torch.zeros(1, 7, 7, 7)
    context[..., EOS], context[..., UNK], context[..., 5] = -torch.inf, 9, 3
    tokens = beam_search(Toy(), context, SPECIAL, 3, 5).tokens
    assert tokens.tolist() == [[5] * 5]
    assert attention_along(Toy(), context, SPECIAL, tokens).flatten().tolist() == [BOS, 5, 5, 5, 5]


def test_repeats_and_endings_can_be_forbidden():
    context = torch.full((1, 7, 7, 7), -9.0)
    context[:, :, BOS, 4] = context[:, PAD, 4, 4] = context[:, BOS, 4, 4] = context[:, :, 5, EOS] = 9
    context[:, 4, 4, EOS], context[:, :, 4, 5] = 9, 5
    assert spelt(beam_search(Toy(), context, SPECIAL, 2).tokens[0]) == [4, 4, EOS]
    assert spelt(beam_search(Toy(), context, SPECIAL, 2, no_repeats=True).tokens[0]) == [4, 5, EOS]
    assert spelt(beam_search(Toy(), context, SPECIAL, 2, bad_endings=[4]).tokens[0])[-2:] == [5, EOS]


def test_samples_follow_the_softmax_and_stop_at_the_end():
    torch.manual_seed(0)
    chances = torch.tensor([0, 0, 0.2, 0, 0.5, 0.3, 0])
    tokens, log_probs = sample(Toy(), chances.log().expand(1, 7, 7, 7), SPECIAL, per_image=20_000, max_length=3)
    assert_close(tokens[0, :, 0].bincount(minlength=7) / 20_000, chances, atol=0.01, rtol=0)
    assert_close(log_probs, torch.where(tokens == PAD, 0, chances.log()[tokens]))
    assert ((tokens[..., 1] == PAD) == (tokens[..., 0] == EOS)).all()


def test_samples_continue_a_prompt_to_the_least_length():
    torch.manual_seed(0)
    chances = torch.tensor([0, 0, 0.9, 0, 0.1, 0, 0])
    context, constraints = chances.log().expand(1, 7, 7, 7), Constraints((6, 5), 3)
    tokens, log_probs = sample(Toy(), context, SPECIAL, per_image=50, max_length=6, constraints=constraints)
    assert tokens[0, :, :3].tolist() == [[6, 5, 4]] * 50
    assert EOS in tokens[0, :, 3]
    assert not log_probs[..., :3].any()


def test_a_samples_gradient_is_that_of_its_log_probability_at_its_temperature():
    torch.manual_seed(0)
    table, weights = torch.randn(2, 7, 7, 7, requires_grad=True), torch.randn(2, 6)
    tokens, log_probs = sample(Toy(), table, SPECIAL, per_image=6, max_length=5, temperature=0.5, unknown=True)
    expected = torch.zeros(())
    for image, row in itertools.product(range(2), range(6)):
        before, last = PAD, BOS
        for word in [word for word in tokens[image, row].tolist() if word != PAD]:
            allowed = (table[image, before, last, EOS:] / 0.5).log_softmax(0)
            expected = expected + weights[image, row] * allowed[word - EOS]
            before, last = last, word
    found = (weights * log_probs.sum(2)).sum()
    assert (tokens[..., -1] == PAD).any()
    assert_close((found, torch.autograd.grad(found, table)), (expected, torch.autograd.grad(expected, table)))


def drawn_slowly(table, points, temperature, prompt=(), min_length=0):
    """Each draw alone, a word at a time."""
    captions = []
    for own in points:
        caption = [PAD, BOS, *prompt]
        while caption[-1] != EOS and (step := len(caption) - 2) < len(own):
            allowed = [EOS, *WORDS] if step >= min_length else list(WORDS)
            reached = (table[caption[-2], caption[-1], allowed] / temperature).softmax(0).cumsum(0)
            caption.append(allowed[int((reached < own[step]).sum())])
        captions.append(caption[2:])
    return captions


@pytest.mark.parametrize("constraints", [Constraints(), Constraints((5, 4)), Constraints((6,), 4)])
def test_draws_that_share_their_beginnings_are_those_drawn_alone(constraints):
    context, points = tables(6), even_points(24, 7)
    context[1, ..., EOS] = 30  # this image leaves the batch early
    for table, drawn in zip(context, draw_captions(Toy(), context, SPECIAL, points, 0.8, constraints)[0], strict=True):
        assert [*map(spelt, drawn)] == drawn_slowly(table, points, 0.8, *constraints)


def test_a_beginning_is_stepped_once_however_many_draws_have_it():
    rows = []

    class Counting(Toy):
        def step(self, context, tokens, state):
            rows.append(len(tokens))
            return super().step(context, tokens, state)

    chances = torch.tensor([0, 0, 0, 0, 0.5, 0.5, 0])
    draw_captions(Counting(), chances.log().expand(1, 7, 7, 7), SPECIAL, even_points(200, 4))
    assert rows == [1, 2, 4, 8]


@pytest.mark.parametrize("seed", range(20))
def test_agreement_is_the_mean_cider_against_all_captions(seed):
    chance = random.Random(seed)

    def sentences(count):
        return [chance.choices("abcd", k=chance.randrange(12)) for _ in range(count)]

    corpus, captions = [sentences(2) for _ in range(6)], sentences(chance.randint(1, 9))
    times = [chance.randint(1, 3) for _ in captions]
    every = [caption for caption, count in zip(captions, times, strict=True) for _ in range(count)]
    found = agreement(captions, np.array(times) / len(every), NgramWeights.of(corpus))
    assert found == pytest.approx(CiderD(corpus).score(captions, [every] * len(captions)))


def scorer_and_cider():
    corpus = [[[4, 5, EOS], [4, 6, 6, EOS]], [[5, 5, 4, 6, EOS]], [[4, 5, 6, EOS]], [[6, EOS]]]
    return CiderScorer.of(WordTokenizer(Vocabulary("abc")), corpus), CiderD(corpus)


@pytest.mark.parametrize("seed", range(3))
def test_the_consensus_is_the_draws_with_the_best_mean_cider_against_all_draws(seed):
    context, points = tables(5, seed), even_points(200, 6)
    cider_scorer, cider = scorer_and_cider()
    found = consensus(Toy(), context, cider_scorer, 200, 6, 0.8, top=2)
    for table, tokens, scores in zip(context, found.tokens.split(2), found.scores.split(2), strict=True):
        drawn = drawn_slowly(table, points, 0.8)
        means = {caption: cider.score([caption], [drawn])[0] for caption in set(map(tuple, drawn))}
        assert scores.tolist() == pytest.approx(sorted(means.values(), reverse=True)[:2])
        assert scores.tolist() == pytest.approx([means[tuple(spelt(caption))] for caption in tokens])


def test_a_draw_earns_its_log_probability_at_the_models_own_temperature():
    context, (cider_scorer, cider) = tables(3) / 2, scorer_and_cider()
    found = consensus(Toy(), context, cider_scorer, 50, 5, 0.6, top=3, likelihood_weight=0.7)
    for table, scores in zip(context, found.scores.split(3), strict=True):
        drawn = drawn_slowly(table, even_points(50, 5), 0.6)
        earned = (cider.score([own], [drawn])[0] + 0.7 * score(table, own) for own in set(map(tuple, drawn)))
        assert scores.tolist() == pytest.approx(sorted(earned, reverse=True)[:3], abs=1e-5)


def test_coverage_is_the_cosine_of_rarity_weighted_words_and_scores():
    # The weights are 0 for "a", log 2 for "cat", and twice that for the rest.
    corpus = [[["a", "dog"]], [["a", "cat", "sofa"]], [["a", "cat"]], [["a", "bus"]]]
    captions = [["a", "dog"], ["dog", "cat"], ["dog", "dog"], ["cat", "emu"], ["a"], ["sofa"], []]
    weights = NgramWeights.of(corpus)
    # The concepts' vector is (dog 0.4 x 2, cat 0.6 x 1), of length 1.
    expected = [0.8, (0.8 * 2 + 0.6) / 5**0.5, 0.4, 0.6 / 5**0.5, 0, 0, 0]
    for scale in (1, 1e-6):
        concepts = {"a": 0.9 * scale, "cat": 0.6 * scale, "dog": 0.4 * scale}
        assert coverage(captions, concepts, weights) == pytest.approx(expected)
    assert coverage(captions, {"dog": 0.0}, weights).tolist() == [0] * 7


@pytest.mark.parametrize("seed", range(3))
def test_each_images_own_concepts_add_their_vote(seed):
    context, points, (cider_scorer, cider) = tables(3, seed) / 3, even_points(300, 5), scorer_and_cider()
    rarity = {4: np.log(4 / 3), 5: np.log(4 / 3), 6: 0, EOS: 0}
    concepts = [{"a": 0.2}, {}, {"b": 0.9}]
    found = consensus(Toy(), context, cider_scorer, 300, 5, top=3, concepts=concepts, concept_weight=2.5)
    for table, word, scores in zip(context, (4, None, 5), found.scores.split(3), strict=True):
        drawn, earned = drawn_slowly(table, points, 1), []
        for caption in set(map(tuple, drawn)):
            length = sum((caption.count(each) * weight) ** 2 for each, weight in rarity.items()) ** 0.5
            earned.append(cider.score([caption], [drawn])[0] + (2.5 * rarity[word] / length if word in caption else 0))
        assert scores.tolist() == pytest.approx(sorted(earned, reverse=True)[:3])


def test_even_points_give_each_first_word_its_exact_share():
    chances = torch.tensor([0, 0, 0.2, 0, 0.5, 0.3, 0])
    tokens = draw_captions(Toy(), chances.log().expand(1, 7, 7, 7), SPECIAL, even_points(10, 3))[0]
    assert np.bincount(tokens[0, :, 0], minlength=7).tolist() == [0, 0, 2, 0, 5, 3, 0]


@pytest.mark.parametrize(("floor", "counts"), [(0.15, [4, 10, 6]), (0.25, [0, 12, 8]), (0.9, [0, 20, 0])])
def test_words_below_the_floor_leave_their_share_to_the_others_and_the_likeliest_stays(floor, counts):
    chances = torch.tensor([0, 0, 0.2, 0, 0.48, 0.32, 0])
    tokens = draw_captions(Toy(), chances.log().expand(1, 7, 7, 7), SPECIAL, even_points(20, 3), floor=floor)[0]
    assert np.bincount(tokens[0, :, 0], minlength=7)[[EOS, 4, 5]].tolist() == counts


def test_an_ensemble_averages_probabilities():
    first, second = tables(5, 1), tables(5, 2)
    mean = ((first.softmax(3) + second.softmax(3)) / 2).log()
    assert_close(
        beam_search(Ensemble([Toy(), Toy()]), [first, second], SPECIAL, 3, 6), beam_search(Toy(), mean, SPECIAL, 3, 6)
    )


def test_any_ids_may_be_the_special_ones():
    order = torch.tensor([6, 2, 5, 0, 1, 4, 3])  # each id's new number
    special, back = SpecialIds(*order[:4].tolist()), order.argsort()

    class Renumbered(Toy):
        def start(self, context, per_image):
            return super().start(context, per_image) + special.pad

    context = tables(9)
    renumbered = context[:, back][:, :, back][..., back]
    assert_close(
        beam_search(Renumbered(), renumbered, special, 3, 6).tokens,
        order[beam_search(Toy(), context, SPECIAL, 3, 6).tokens],
    )
    assert_close(greedy(Renumbered(), renumbered, special, 6), order[greedy(Toy(), context, SPECIAL, 6)])


class OwnCache:
    def __init__(self, words):
        self.words = words

    def select_rows(self, rows):
        return OwnCache(self.words[rows])


def transformers_cache(words):
    cache = pytest.importorskip("transformers").DynamicCache()
    cache.update(*[words.view(-1, 1, 1, 1).float()] * 2, 0)
    return cache


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [(OwnCache, lambda cache: cache.words), (transformers_cache, lambda cache: cache.layers[0].keys.flatten().long())],
)
def test_a_state_may_be_a_cache_that_picks_its_own_rows(wrap, unwrap):
    class Cached(Toy):
        def start(self, context, per_image):
            return {"past": wrap(super().start(context, per_image))}

        def step(self, context, tokens, state):
            return Step(super().step(context, tokens, unwrap(state["past"])).output, {"past": wrap(tokens)})

    context = tables(12)
    assert_close(beam_search(Cached(), context, SPECIAL, 3, 8), beam_search(Toy(), context, SPECIAL, 3, 8))


def test_doubt_by_hand():
    # "cats" is borne out by two concepts together. "dog" has none, and "sitting" and "a" name nothing.
    captions, concepts = [["cats", "sitting"], ["a", "dog", "a", "tv"]], {"cat": 0.15, "cats": 0.15, "television": 0.09}
    assert doubt(captions, concepts).tolist() == pytest.approx([0, np.log(0.2 / 0.01) + np.log(0.2 / 0.1)])
