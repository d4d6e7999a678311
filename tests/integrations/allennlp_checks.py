"""Run by `make test-allennlp`, in an environment of its own, since allennlp-light conflicts with other extras."""

import pytest
import torch
from allennlp_light.modules.attention import AdditiveAttention as TheirAdditive
from allennlp_light.modules.matrix_attention import DotProductMatrixAttention
from allennlp_light.nn.util import masked_softmax, weighted_sum
from tango.common import FromParams, Params
from tango.common.exceptions import ConfigurationError
from torch.testing import assert_close

from mia import MIA
from mia.integrations.allennlp import MutualEncoder
from mia.nn.attention import AdditiveAttention, attend

MASK = torch.tensor([[True, True, False], [True, True, True]])


class Host(FromParams):
    def __init__(self, encoder: MutualEncoder):
        self.encoder = encoder


def test_a_config_builds_mia_inside_another_model():
    settings = {"dim": 8, "heads": 2, "iterations": 3, "guide": "visual", "visual_dim": 12}
    encoder, plain = Host.from_params(Params({"encoder": {"type": "mia", **settings}})).encoder, MIA(**settings)
    plain.load_state_dict(encoder.state_dict())
    inputs = torch.randn(2, 3, 12), torch.randn(2, 5, 8), MASK
    assert_close(encoder.eval()(*inputs), plain.eval()(*inputs))
    assert encoder.get_output_dim() == 8


def test_an_unknown_key_is_refused():
    with pytest.raises(ConfigurationError):
        MutualEncoder.from_params(Params({"dim": 8, "head": 2}))


def test_dot_product_attention_equals_allennlps():
    queries, keys, values = torch.randn(3, 2, 3, 4)
    weights = masked_softmax(DotProductMatrixAttention()(queries, keys) / 2, MASK)
    assert_close(attend(queries[:, None], keys[:, None], values[:, None], MASK), weighted_sum(values, weights))


def test_additive_attention_equals_allennlps():
    ours, theirs, query, rows = AdditiveAttention(4, 4), TheirAdditive(4, 4), torch.randn(2, 4), torch.randn(2, 3, 4)
    ours.query.weight.data, ours.key.weight.data = theirs._w_matrix.data.T, theirs._u_matrix.data.T
    ours.score.weight.data = theirs._v_vector.data.T
    assert_close(ours(query[:, None], ours.keys(rows), rows, MASK)[1][:, 0], theirs(query, rows, MASK))
