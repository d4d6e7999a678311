import math

import pytest
import torch
from torch.testing import assert_close

from mia.decoding import CiderScorer, Step, greedy, sample, step_through
from mia.models.captioning.objectives import CrossEntropy, SelfCritical, reward, smoothed_cross_entropy
from mia.nn.packing import Captions
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary
from tests.tasks.building import CAPTIONERS, CAPTIONS, SPECIAL, WORDS, batch, build

PAD, _, EOS, _ = SPECIAL
TOKENIZER = WordTokenizer(Vocabulary(WORDS))


def test_smoothing_spreads_over_the_other_words():
    loss = smoothed_cross_entropy(torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([0]), 0.1)
    assert float(loss) == pytest.approx(-0.9 * math.log(0.5) - 0.05 * math.log(0.3) - 0.05 * math.log(0.2))


def test_the_reward_counts_the_end_so_a_fragment_earns_less():
    toolkit = pytest.importorskip("pycocoevalcap.cider.cider")
    a, man, with_, dog, hat, cat = range(4, 10)
    references = [[[a, man, with_, a, dog, EOS], [a, man, with_, a, hat, EOS]], [[cat, EOS]]]
    samples = torch.tensor([[[a, man, with_, a, EOS, PAD], [a, man, with_, a, dog, EOS]]])
    [[fragment, whole]] = reward(CiderScorer.of(TOKENIZER, references), samples, references[:1]).tolist()
    texts = {image: [" ".join(map(str, caption)) for caption in own] for image, own in enumerate(references)}
    for found, caption in ((fragment, "4 5 6 4 2"), (whole, "4 5 6 4 7 2")):
        assert found == pytest.approx(toolkit.Cider().compute_score(texts, {0: [caption], 1: ["9"]})[1][0])
    assert fragment < whole


@pytest.mark.parametrize("baseline", ["mean", "greedy"])
@pytest.mark.parametrize("name", CAPTIONERS)
def test_self_critical_loss_and_gradients_equal_the_slow_sum(name, baseline):
    task, cider_scorer = build(name), CiderScorer.of(TOKENIZER, CAPTIONS)
    model, whole = task.network, batch(task)
    torch.manual_seed(3)
    found = SelfCritical(cider_scorer, samples=3, baseline=baseline, max_length=5)(model, whole, 0)

    torch.manual_seed(3)
    context = model.encode(whole.images)
    tokens, log_probs = sample(model, context, SPECIAL, 3, 5, unknown=True)
    rewards, expected = reward(cider_scorer, tokens, CAPTIONS), 0
    of_greedy = reward(cider_scorer, greedy(model, context, SPECIAL, 5)[:, None], CAPTIONS)
    for image in range(3):
        for k in range(3):
            others = [rewards[image, other] for other in range(3) if other != k]
            base = sum(others) / 2 if baseline == "mean" else of_greedy[image, 0]
            expected = expected - (rewards[image, k] - base) * log_probs[image, k].sum()
    assert expected != 0
    assert_close(tuple(found), (expected, (tokens != PAD).sum()), atol=1e-4, rtol=1e-4)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    assert_close(
        torch.autograd.grad(found.total, weights), torch.autograd.grad(expected, weights), atol=1e-4, rtol=1e-3
    )


class AlwaysNine:
    """Outputs the word that it was fed, and predicts word 9."""

    def start(self, context, per_image):
        return None

    def step(self, context, tokens, state):
        return Step(tokens[:, None], None)

    def logits(self, output):
        return (torch.arange(10) == 9).float().log().repeat(len(output), 1)


def test_scheduled_sampling_replaces_that_share_of_the_inputs_after_the_first():
    torch.manual_seed(0)
    fed = step_through(
        AlwaysNine(), None, Captions.from_tokens(torch.full((4000, 1, 2), 5), SPECIAL), sampling=0.25
    ).view(2, -1)
    assert fed[0].unique().tolist() == [1]
    assert float((fed[1] == 9).float().mean()) == pytest.approx(0.25, abs=0.02)


def test_scheduled_sampling_starts_in_its_epoch():
    task, objective = build("up-down"), CrossEntropy(sampling_cap=0.9, sampling_every=5)
    plain, early, late = (objective(task.network, batch(task), epoch).total for epoch in (0, 4, 90))
    assert plain == early != late
