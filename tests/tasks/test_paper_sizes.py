"""The recipes at the papers' sizes: they take steps, and have the parameter counts that their equations give."""

import re
from collections import defaultdict

import pytest
import torch

from mia.api.recipes import resolve_recipe
from mia.training import Hardware
from mia.training.updates import Updater
from tests.fixtures.runs import ROOT
from tests.tasks.building import ANSWERERS, CAPTIONERS, FEATURES, WORDS, batch

SIZES = {"words": 9487, "questions": 19_901, "answers": 3129, "concepts": 986, "classes": 80}
SIZES |= {"labels": 1000, "objects": 300, "attributes": 100, "predicates": 60}
SPECIAL = 4  # PAD, BOS, EOS and UNK
V, F = 9487 + SPECIAL, 2048
OF_THE_PAPERS = [name for name in (*CAPTIONERS, *ANSWERERS) if name != "language-model"]  # its size is its model's

# The counts below are worked out from the papers' equations, with two departures that change no function: an LSTM has
# one bias and not two, and most biases that only a softmax would read are left out.


def linear(inputs, outputs):
    return inputs * outputs + outputs


def norm(d):
    return 2 * d


def lstm(inputs, d):
    return 4 * linear(inputs + d, d)


def words(d):
    """The embedding and the output layer, which are not tied."""
    return V * d + linear(d, V)


def attention(d):
    """Queries, keys, values and the output, with the LayerNorm of that sub-layer."""
    return 4 * linear(d, d) + norm(d)


def feedforward(d):
    return linear(d, 2048) + linear(2048, d) + norm(d)


def mia(d):
    """Two blocks, each with an outer skip's LayerNorm, and the LayerNorm of their sum."""
    return 2 * (attention(d) + feedforward(d) + norm(d)) + norm(d)


def additive(d, inner):
    """w · tanh(W_x X + W_h h)"""
    return 2 * d * inner + inner


def one_lstm(refined, attends=True):
    return linear(F, 512) + words(512) + lstm(512, 512) + attends * additive(512, 49) + refined * mia(512)


def regional(refined):
    return linear(F, 512) + words(512) + 2 * lstm(2 * 512, 512) + additive(512, 49) + refined * mia(512)


def up_down(refined, d=1000):
    """With MIA, the global feature is the mean of its output, and has no projection of its own."""
    decoder = lstm(3 * d, d) + additive(d, 512) + 512 + lstm(2 * d, d)
    return linear(F, d) + (mia(d) if refined else linear(F, d)) + words(d) + decoder


def aoanet(refined, d=1024):
    gate = linear(2 * d, 2 * d)
    encoder = 6 * (norm(d) + 3 * linear(d, d) + gate) + norm(d)
    decoder = linear(d, 2 * d) + lstm(2 * d, d) + norm(d) + linear(d, d) + gate
    return linear(F, d) + encoder + decoder + words(d) + refined * mia(d)


def transformer(refined, d=512):
    stacks = 6 * (attention(d) + feedforward(d)) + 6 * (2 * attention(d) + feedforward(d)) + 2 * norm(d)
    return linear(F, d) + stacks + words(d) + refined * mia(d)


def ciic(refined, d=512):
    """The frozen dictionaries count as parameters, and the frozen word vectors do not."""
    detector = linear(F, 1024) + linear(1024, 1024) + linear(1024, 80) + 2 * 1024 * 80
    second_stream = linear(1024, d) + 6 * attention(d)
    dictionaries = sum(500 * width + width * d + linear(width, d) + linear(d, d) for width in (F, 300))
    return transformer(refined) - V * d + linear(300, d) + detector + second_stream + dictionaries


def sgae(refined, d=1000):
    """`graphs` is our own predictor: a noisy-OR head, and a classifier of relations from names and boxes."""
    convolution = 2 * linear(d, d) + 3 * linear(3 * d, d) + linear(2 * d, d)
    dictionary = 10_000 * d + 3 * linear(d, d)
    decoder = linear(d, d) + 2 * lstm(3 * d, d) + linear(d, 512) + 2 * (d * 512 + 512)
    graphs = linear(F, 300 + 100) + 300 * 32 + linear(2 * 32 + 10, 128) + linear(128, 60 + 1)
    return linear(F, d) + words(d) + 1000 * d + convolution + dictionary + decoder + graphs + refined * mia(d)


def normed(inputs, outputs):
    """Weight normalisation adds one scalar."""
    return linear(inputs, outputs) + 1


def vqa_ends(refined, word_width, h):
    """The question's embedding and GRU, and the classifier; with MIA, also a projection and the concepts' table."""
    question = (19_901 + SPECIAL) * 300 + 3 * (linear(word_width, h) + linear(h, h))
    refiner = linear(F, 512) + (986 + SPECIAL) * 512 + mia(512)
    return question + normed(h, 2 * h) + normed(2 * h, 3129) + refined * refiner


def vqa_up_down(refined, h=1024):
    return vqa_ends(refined, 300, h) + 2 * normed(512 if refined else F, h) + 2 * normed(h, h) + h + 1


def ban(refined, h=1280):
    regions = 512 if refined else F
    maps = normed(regions, 3 * h) + normed(h, 3 * h) + normed(3 * h, 8)
    glimpse = normed(regions, h) + 2 * normed(h, h) + normed(10 + 1, h)
    return vqa_ends(refined, 600, h) + maps + 8 * glimpse + 8 * 16  # the counter's eight maps of sixteen pieces


BY_HAND = {
    "visual-attention": one_lstm,
    "concept-attention": one_lstm,
    "visual-condition": lambda refined: one_lstm(refined, attends=False),
    "concept-condition": lambda refined: one_lstm(refined, attends=False),
    "regional-attention": regional,
    "up-down": up_down,
    "aoanet": aoanet,
    "transformer": transformer,
    "sgae": sgae,
    "ciic": ciic,
    "vqa-up-down": vqa_up_down,
    "vqa-ban": ban,
}


def parameters(name, refiner):
    kind, recipe = resolve_recipe(name, {"refiner": refiner})
    with torch.device("meta"):
        task = kind.model_type(recipe, F, {key: [f"{key}{n}" for n in range(size)] for key, size in SIZES.items()})
    return sum(weight.numel() for weight in task.parameters())


@pytest.mark.parametrize("name", OF_THE_PAPERS)
def test_the_model_and_the_docs_have_the_count_of_the_equations(name):
    expected = [BY_HAND[name](refined) for refined in (False, True)]
    assert [parameters(name, refiner) for refiner in ("none", "mia")] == expected
    row = re.search(
        rf"^\| `{name}` \|.*\| ([\d.]+) \| ([\d.]+) \|$", (ROOT / "docs/models.md").read_text("utf-8"), re.M
    )
    assert row.groups() == tuple(f"{count / 1e6:.1f}" for count in expected)


def test_two_sizes_are_those_of_the_standard_implementation():
    assert [round(parameters(name, "none") / 1e6) for name in ("up-down", "transformer")] == [52, 55]


@pytest.mark.parametrize("name", OF_THE_PAPERS)
def test_a_few_steps_lower_the_loss(name):
    kind, recipe = resolve_recipe(name, {})
    torch.manual_seed(0)
    task = kind.model_type(recipe, FEATURES, defaultdict(lambda: WORDS, labels=[])).eval()
    update, whole = Updater(task, recipe, Hardware.choose("cpu", "fp32")), batch(task)
    losses = [float(update([(whole, True)], 0, 1e-6)) for _ in range(3)]
    assert losses[2] < losses[0]
