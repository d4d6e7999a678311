"""A question's words gather their regions."""

import pytest
import torch
from torch.testing import assert_close

from mia.models.vqa.gathering import Gathering
from mia.models.vqa.layers import QuestionEncoder, Questions

WHAT, BUS, CAR, RED, BLUE = range(4, 9)


def gathered(questions, shuffle=False):
    """The first photo has a red bus on the left and a blue car on the right; the second has the colours swapped."""
    gathering, axes = Gathering(QuestionEncoder(9, 4, 4), 2, 4, shuffle=shuffle), torch.eye(4)
    gathering.words.set(torch.cat([torch.zeros(BUS, 4), axes]))
    patches = torch.zeros(2, 14, 14, 5)
    for photo, (left, right) in zip(patches, ((2, 3), (3, 2)), strict=True):
        photo[:, :7, :4], photo[:, 7:, :4] = 0.6 * axes[0] + 0.8 * axes[left], 0.6 * axes[1] + 0.8 * axes[right]
    tokens, photos = zip(*questions, strict=True)
    return gathering(patches.flatten(1, 2), Questions.of(tokens, photos, 2))


def test_each_word_sees_the_colour_of_its_own_thing():
    found = gathered([([WHAT, BUS], 0), ([CAR], 0), ([BUS, WHAT], 1)])
    assert found.counts.tolist() == [[False, True], [True, False], [True, False]]
    expected = torch.tensor([[0.6, 0, 0.8, 0], [0, 0.6, 0, 0.8], [0.6, 0, 0, 0.8]])
    assert_close(found.seen[found.counts], expected, atol=1e-3, rtol=0)
    across = found.facts[found.counts][:, 2]
    assert across[0] < -0.5 < 0.5 < across[1] and not found.facts[~found.counts].any()


def test_the_other_words_are_held_against_what_it_saw():
    red, blue = gathered([([BUS, RED], 0), ([BUS, RED], 1)]).facts[:, 1, -1].tolist()
    assert (red, blue) == pytest.approx((25 * 0.8, 0), abs=0.05)


def test_shuffling_keeps_the_place_and_loses_the_colour():
    aligned, shuffled = (gathered([([BUS], 0)], shuffle) for shuffle in (False, True))
    assert_close(shuffled.facts[..., :5], aligned.facts[..., :5])
    assert_close(shuffled.seen[0, 0, 2:], torch.tensor([0.4, 0.4]), atol=0.1, rtol=0)
