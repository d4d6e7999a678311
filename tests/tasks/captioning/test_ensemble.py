import pytest
import torch
from torch.testing import assert_close

import mia
from mia.explain import explain
from tests.fixtures.runs import tiny
from tests.tasks.building import CAPTIONERS, SPECIAL, batch, build, images


@pytest.mark.parametrize("name", CAPTIONERS)
def test_each_member_learns_as_it_would_alone(name):
    together, alone = build(name, ensemble=2), build(name)
    total, terms = together.loss(batch(together), 0)
    total.backward()
    totals = []
    for member in together.network.members:
        alone.network.load_state_dict(member.state_dict())
        alone.zero_grad()
        totals.append(alone.loss(batch(alone), 0)[0])
        totals[-1].backward()
        assert_close(*([weight.grad for weight in model.parameters()] for model in (member, alone.network)))
    assert totals[0] != totals[1]
    assert_close((total, terms), (totals[0] + totals[1], 2 * 16))
    rates = [alone.lr_factor(name) for name, _ in alone.network.named_parameters()]
    assert [together.lr_factor(name) for name, _ in together.network.named_parameters()] == 2 * rates


def test_a_word_is_as_likely_as_the_members_find_it_on_average():
    def first_word(model):
        context = model.encode(images())
        return model.logits(model.step(context, torch.full((3,), SPECIAL.bos), model.start(context, 1)).output).softmax(
            1
        )

    ensemble = build("up-down", ensemble=3).network
    assert_close(first_word(ensemble), sum(map(first_word, ensemble.members)) / 3)


def test_members_keep_their_own_stages_through_both_objectives_and_can_be_explained(trained, photo):
    run = trained("transformer", ensemble=2, features="+iod", objective="scst", max_length=4)
    first, second = mia.load(run).network.members
    assert not first.head.means.equal(second.head.means)
    explanation = explain(mia.load(run), photo)
    assert (len(explanation.iterations), len(explanation.looked)) == (2, len(explanation.words))


def test_members_cannot_share_a_backbone(scenes, tmp_path):
    with pytest.raises(mia.InputError, match="needs ensemble=1"):
        mia.train("up-down", scenes, tmp_path, **tiny("up-down", ensemble=2, finetune=True))
