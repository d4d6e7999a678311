"""Searches over a toy model, whose next word depends on the image and on the last two words."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from mia.decoding import Judge, Step, attention_along, beam_search, consensus, greedy, sample
from mia.decoding.consensus import even_points
from mia.metrics.cider import CiderD
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.ensemble import Ensemble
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
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_best_of_all_captions(seed, penalty):
    captions = [[*words, EOS] for length in range(4) for words in itertools.product(WORDS, repeat=length)]
    captions += map(list, itertools.product(WORDS, repeat=4))
    divisor = {"none": lambda n: 1, "wu": lambda n: ((5 + n) / 6) ** 0.7, "average": lambda n: n}[penalty]
    context = tables(4, seed)
    best = beam_search(Toy(), context, SPECIAL, beam=120, max_length=4, length_penalty=penalty)
    for table, tokens, found in zip(context, *best, strict=True):
        expected = max((score(table, caption) / divisor(len(caption)), caption) for caption in captions)
        assert (float(found), spelt(tokens)) == (pytest.approx(expected[0], abs=1e-4), expected[1])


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


@pytest.mark.parametrize("seed", range(3))
def test_the_consensus_is_the_draw_with_the_best_mean_cider_against_all_draws(seed):
    table, points = tables(5, seed), even_points(200, 6)
    corpus = [[[4, 5, EOS], [4, 6, 6, EOS]], [[5, 5, 4, 6, EOS]], [[4, 5, 6, EOS]], [[6, EOS]]]
    found, cider = (
        consensus(Toy(), table, Judge.of(WordTokenizer(Vocabulary("abc")), corpus), 200, 6, 0.8),
        CiderD(corpus),
    )
    for image in range(5):
        drawn = list(map(spelt, sample(Toy(), table[image, None], SPECIAL, 200, 6, 0.8, points=points).tokens[0]))
        means = {caption: cider.score([caption], [drawn])[0] for caption in set(map(tuple, drawn))}
        assert len(means) > 1
        assert means[tuple(spelt(found[image]))] == pytest.approx(max(means.values()))


def test_even_points_give_each_first_word_its_exact_share():
    chances = torch.tensor([0, 0, 0.2, 0, 0.5, 0.3, 0])
    tokens = sample(Toy(), chances.log().expand(1, 7, 7, 7), SPECIAL, 10, 3, points=even_points(10, 3)).tokens
    assert tokens[0, :, 0].bincount(minlength=7).tolist() == [0, 0, 2, 0, 5, 3, 0]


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
