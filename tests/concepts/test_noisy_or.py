"""The concept head and its vocabulary, against hand arithmetic."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mia.concepts.heads import NoisyOrHead
from mia.concepts.scorers import NoisyOr, noisy_or_loss, probability
from mia.concepts.texts import concept_vocabulary
from mia.structures import Features


def head_with(weight, bias, centre):
    head = NoisyOr(len(centre), len(bias))
    state = {"linear.weight": weight, "linear.bias": bias, "centre": centre}
    head.load_state_dict({name: torch.as_tensor(values, dtype=torch.float) for name, values in state.items()})
    return head


def test_a_word_is_there_if_any_real_region_has_it():
    # Centred and of unit length, the regions are (1, 0) and (0, 1). They give the first word 3/4 and 1/2, and the
    # second 1/2 and 1/5.
    head = head_with([[math.log(3), 0], [0, -math.log(4)]], [0, 0], centre=[1, 1])
    values = torch.tensor([[[6.0, 1], [1, 3]], [[6, 1], [math.inf, math.nan]]])
    found = probability(head(Features(values, torch.tensor([[True, True], [True, False]]))))
    assert_close(found, torch.tensor([[1 - 1 / 4 * 1 / 2, 1 - 1 / 2 * 4 / 5], [3 / 4, 1 / 2]]))


def test_the_loss_is_binary_cross_entropy():
    evidence = -torch.log(1 - torch.tensor([[0.875, 0.6], [0.75, 0.5]]))
    loss = noisy_or_loss(evidence, torch.tensor([[True, False], [False, True]]))
    assert loss.item() == pytest.approx(-math.log(0.875 * 0.4 * 0.25 * 0.5))


@pytest.mark.parametrize("label", [True, False])
def test_certainty_leaves_the_loss_and_its_gradient_finite(label):
    head = head_with([[0], [0]], [200, -200], centre=[0])
    evidence = head(Features(torch.ones(1, 100, 1), torch.ones(1, 100, dtype=torch.bool)))
    loss = noisy_or_loss(evidence, torch.full((1, 2), label))
    loss.backward()
    assert loss.isfinite() and head.linear.bias.grad.isfinite().all()


def test_training_starts_at_each_words_frequency():
    sample, frequencies = Features(torch.rand(3, 49, 4), torch.ones(3, 49, dtype=torch.bool)), torch.tensor([0.01, 0.9])
    head = NoisyOr(4, 2)
    head.calibrate(sample, frequencies)
    assert_close(probability(head(sample)), frequencies.expand(3, 2))


def test_the_best_hundred_are_ranked_though_their_probabilities_round_to_one():
    words = [f"word{number}" for number in range(120)]
    head = NoisyOrHead("a test", words, head_with(np.zeros((120, 1)), np.arange(120) + 50, [0]), {}, embedded=False)
    [found] = head.best_of(head.scorer(Features(torch.ones(1, 2, 1), torch.ones(1, 2, dtype=torch.bool))))
    assert list(found) == words[:19:-1]


def test_the_vocabulary_is_the_thousand_most_frequent_words_less_function_words():
    rare = [f"w{number:04}" for number in range(1100)]
    sentences = [["a", "dog", "-lrb-", "&"]] * 3 + [["the", "cat"]] * 2 + [rare]
    assert concept_vocabulary(sentences) == ["dog", "cat", *rare[:996]]


@pytest.mark.parametrize("scale", [1, 30, 300])
def test_the_evidence_and_its_gradient_are_those_of_summed_softplus(scale):
    torch.manual_seed(scale)
    head = head_with(scale * torch.randn(5, 3), torch.randn(5) - 12, centre=[0, 0, 0])
    regions = Features(torch.randn(4, 36, 3), torch.arange(36) < torch.tensor([[36], [20], [2], [1]]))
    weight = head.linear.weight.detach().double().requires_grad_()
    logits = torch.nn.functional.normalize(regions.values.double(), dim=2) @ weight.T + head.linear.bias.detach()
    expected = (logits.logaddexp(torch.zeros(())) * regions.mask[..., None]).sum(1)
    (found := head(regions)).sum().backward(), expected.sum().backward()
    assert_close(found, expected.float(), rtol=1e-3, atol=1e-13)
    assert_close(head.linear.weight.grad, weight.grad.float(), rtol=1e-3, atol=1e-4)


def test_tied_words_keep_the_vocabularys_order():
    words = [f"word{number}" for number in range(300)]
    outputs = torch.stack([torch.ones(300), torch.arange(300.0)])
    found = NoisyOrHead("", words, NoisyOr(1, 300), {}, embedded=False).best_of(outputs)
    assert found.words == [words[:100], words[:199:-1]]
