import pytest
import torch
from torch import nn
from torch.nn.functional import layer_norm
from torch.testing import assert_close

from mia.concepts.inputs import ConceptEmbedding
from mia.nn.attention import AdditiveAttention, EncoderLayer, sinusoids
from mia.nn.layers import LSTMCell, Memory
from mia.nn.packing import Captions
from mia.nn.refiners import Adapted, Joined, MutualAttention, NoRefinement, Normalised, SelfAttention, Summed
from mia.structures import Features, Images
from mia.text.vocabulary import Vocabulary
from tests.nn.slow_mia import block


@pytest.fixture
def sets():
    torch.manual_seed(0)
    return [Features(torch.randn(1, 3, 8), torch.ones(1, 3, dtype=torch.bool)) for _ in range(2)]


def pair(streams):
    return [streams.visual, streams.concepts]


def test_the_controls(sets):
    visual, concepts = (layer_norm(each.values, [8]) for each in sets)
    assert pair(NoRefinement()(*sets)) == sets
    assert_close([each.values for each in pair(Normalised(8)(*sets))], [visual, concepts])
    assert_close([each.values for each in pair(Summed(8)(*sets))], [layer_norm(visual + concepts, [8])] * 2)


def test_self_attention_refines_each_set_by_itself(sets):
    refiner = SelfAttention(8, heads=2).eval()
    for name, before, after in zip(("visual", "concepts"), sets, pair(refiner(*sets)), strict=True):
        rows = list(before.values[0])
        for _ in range(2):
            rows, _ = block(refiner.blocks[name], rows, rows, 3, outer_skip=True, factors=torch.ones(3, 3))
        assert_close(after.values[0], torch.stack(rows))


@pytest.mark.parametrize("output", ["fused", "visual", "concepts"])
def test_mia_hands_on_the_chosen_output(sets, output):
    refiner = MutualAttention(8, heads=2, output=output).eval()
    visual, concepts = (each.values for each in sets)
    out = refiner.mia(visual, concepts)
    expected = {"fused": [out.fused] * 2, "visual": [out.visual, concepts], "concepts": [visual, out.concepts]}
    assert_close([each.values for each in pair(refiner(*sets))], expected[output])


def test_an_image_gets_as_many_concepts_as_regions_and_at_least_one():
    regions = torch.tensor([[True, True, False], [True, True, True]])
    found = ConceptEmbedding()(
        Images(None, None, torch.tensor([[7, 8, 9, 5], [0, 0, 0, 0]])), lambda ids: ids[..., None], regions
    )
    assert found.zero_padding()[..., 0].tolist() == [[7, 8, 0], [3, 0, 0]]


def test_lstm_cell_equals_torchs():
    ours, theirs = LSTMCell(3, 4), nn.LSTMCell(3, 4)
    order = [*range(8), *range(12, 16), *range(8, 12)]  # torch has the new content before the output gate
    ours.gates.weight.data = torch.cat([theirs.weight_ih, theirs.weight_hh], 1)[order]
    ours.gates.bias.data = (theirs.bias_ih + theirs.bias_hh)[order]
    inputs, memory = torch.randn(2, 3), Memory(torch.randn(2, 4), torch.randn(2, 4))
    assert_close(tuple(ours([inputs], memory)), theirs(inputs, memory))


def test_additive_attention_equals_its_formula():
    layer, values, query = AdditiveAttention(4, 3), torch.randn(1, 3, 4), torch.randn(1, 1, 4)
    scores = [layer.score(torch.tanh(layer.key(row) + layer.query(query[0, 0]))) for row in values[0, :2]]
    expected = torch.cat(scores).softmax(0)
    seen, weights = layer(query, layer.keys(values), values, torch.tensor([[True, True, False]]))
    assert_close(weights[0, 0], torch.cat([expected, torch.zeros(1)]))
    assert_close(seen[0, 0], expected @ values[0, :2])


def test_encoder_layer_equals_torchs_pre_norm_layer():
    ours, theirs = (
        EncoderLayer(8, 2, 16, 0.0),
        nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=True),
    )
    parts = (ours.attention.query, ours.attention.key, ours.attention.value)
    theirs.self_attn.in_proj_weight.data = torch.cat([part.weight for part in parts])
    theirs.self_attn.in_proj_bias.data = torch.cat([part.bias for part in parts])
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.attention.merge, *ours.feedforward[::3]
    rows, mask = torch.randn(2, 3, 8), torch.tensor([[True, True, False], [True, True, True]])
    assert_close(ours(rows, mask), theirs(rows, src_key_padding_mask=~mask))


def test_sinusoids():
    angles = torch.tensor([3.0, 0.03])  # 3 / 10000^0 and 3 / 10000^(2/4)
    assert_close(sinusoids(torch.tensor([3]), 4)[0], torch.stack([angles.sin(), angles.cos()], 1).flatten())


def test_captions_are_packed_step_by_step_with_the_longest_first():
    captions = Captions.from_tokens(
        torch.tensor([[[4, 2, 0, 0], [0, 0, 0, 0]], [[5, 6, 2, 0], [2, 0, 0, 0]]]), Vocabulary.special
    )
    assert captions.live == (3, 2, 1)
    assert captions.targets.tolist() == [5, 4, 2, 6, 2, 2]
    assert captions.inputs.tolist() == [1, 1, 1, 5, 4, 6]
    assert captions.by_image.pad(captions.targets).tolist() == [[4, 2, 0, 0], [5, 6, 2, 2]]


def test_join_and_a_fresh_adapter_leave_every_row_as_it_is(sets):
    visual, concepts = (each.values for each in sets)
    both = torch.cat([visual, concepts], 1)
    expected = [
        (Joined(), [both, both]),
        (Adapted(8), [visual, concepts]),
        (Adapted(8, output="joined"), [both, concepts]),
    ]
    for refiner, streams in expected:
        assert_close([each.values for each in pair(refiner(*sets))], streams, rtol=0, atol=0)


def test_attention_comes_with_the_streams_except_in_training(sets):
    refiner = MutualAttention(8, heads=2)
    assert refiner(*sets).attention == ()
    expected = refiner.eval().mia(*(each.values for each in sets), return_attention=True).attention
    assert_close(refiner(*sets).attention, expected)


def test_a_count_of_concepts_does_not_depend_on_the_regions_and_scores_come_along():
    images = Images(None, None, torch.tensor([[7, 8, 9]]), concept_scores=torch.tensor([[0.5, 0.25, 0.1]]))
    found = ConceptEmbedding(1, 2, scored=True)(images, lambda ids: ids[..., None].float(), torch.tensor([[True]]))
    assert (found.zero_padding().flatten().tolist(), found.scores.tolist()) == ([7, 8], [[0.5, 0.25]])
