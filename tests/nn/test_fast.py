"""Each faster route against torch's own. tests/tasks compares whole models too."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from mia import MIA
from mia.nn import fast, products
from mia.training import Hardware


@pytest.fixture(autouse=True, params=[False, True], ids=["torch's products", "oneDNN's"])
def either_library(request, monkeypatch):
    if request.param and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr("mia.nn.products._prefers_onednn", lambda: request.param)


def assert_both_agree(compute, leaves, **tolerance):
    found = []
    for kernels in (fast.fast_route(nn.Identity()), contextlib.nullcontext()):
        with kernels:
            result = compute()
        found.append([result, *torch.autograd.grad(result.float().sin().sum(), leaves)])
    assert_close(*found, **{"atol": 2e-4, "rtol": 1e-4} | tolerance)


@pytest.mark.parametrize("shape", [(), (3,), (70,), (7, 43)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_used_at_every_step(shape, bias):
    torch.manual_seed(0)
    layer, rows = fast.Linear(128, 128, bias=bias), torch.randn(*shape, 128, requires_grad=True)

    def compute():
        with torch.no_grad():
            unseen = layer(rows)
        layer(rows)  # a use that never reaches the loss
        return layer(layer(layer(rows).relu_()) + unseen) + rows @ layer.weight

    assert_both_agree(compute, [rows, *layer.parameters()])


def test_slices_of_wider_tensors_reach_onednn_without_gaps(monkeypatch):
    """With gaps it takes a thousand times as long, and CIIC cuts each region into two streams."""

    def note_the_gaps(rows, weight, *rest):
        gaps.append(weight.shape[0] * weight.stride(0) != weight.numel() != weight.shape[1] * weight.stride(1))
        return torch.ops.mkldnn._linear_pointwise.default(rows, weight, *rest)

    gaps = []
    monkeypatch.setattr(products, "_onednn", SimpleNamespace(_linear_pointwise=SimpleNamespace(default=note_the_gaps)))
    torch.manual_seed(0)
    regions, weight = torch.randn(1056, 200) / 9, torch.randn(40, 200, requires_grad=True)
    bias = torch.randn(80, requires_grad=True)
    assert_both_agree(lambda: fast.linear(regions[:, 72:], weight[:, :128], bias[::2]), [weight, bias])
    assert gaps == [False, False] * products._prefers_onednn()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_layer_that_is_packed_for_its_many_steps_of_changing_size(precision):
    torch.manual_seed(0)
    layer, rows = fast.Linear(200, 400), torch.randn(1100, 200, requires_grad=True)

    def compute():
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            steps = [layer(rows[:count]) for count in (1100, 70, 70, 70, 1030, 9, 1, 300)]
        return torch.cat(steps) / 50

    assert_both_agree(
        compute, [rows, *layer.parameters()], **{"atol": 0.02, "rtol": 0.03} if precision == "bf16" else {}
    )


def test_a_table_read_at_every_step_and_tied_to_a_layer():
    table, ids = fast.Embedding(9, 4), torch.tensor([[1, 1, 8], [0, 1, 3]])
    assert_both_agree(lambda: fast.linear(table(ids) * table(ids[0]), table.weight), [table.weight])


def test_a_frozen_layer_passes_gradients_on():
    layer, rows = fast.Linear(4, 4).requires_grad_(False), torch.randn(3, 4, requires_grad=True)
    assert_both_agree(lambda: layer(rows), [rows])


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy(smoothing):
    torch.manual_seed(0)
    logits, targets = (30 * torch.randn(70, 4000)).requires_grad_(), torch.randint(4000, (70,))
    assert_both_agree(lambda: fast.cross_entropy(logits, targets, smoothing) / 7000, [logits], atol=1e-8)


@pytest.mark.parametrize("options", [{"causal": True}, {"mask": torch.tensor([[True, False, True]])}, {}])
def test_attention(options):
    torch.manual_seed(0)
    leaves = [torch.randn(2, 2, 3, 8).bfloat16().requires_grad_() for _ in range(3)]
    assert_both_agree(lambda: fast.attention(*leaves, **{"mask": None} | options), leaves, atol=0.03)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    with fast.fast_route(nn.Identity()):
        dropped = fast.Dropout(0.3)(torch.ones(301, 997))
        assert fast.Dropout(0.3).eval()(dropped).equal(dropped)
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.004)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_users_model_that_checkpoints_gets_the_gradients_that_it_would_get_anywhere(reentrant):
    class Theirs(nn.Module):
        def __init__(self):
            super().__init__()
            self.own, self.ours = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5)), MIA(8, 2, dropout=0.3)

        def forward(self, rows):
            return self.ours(self.own(rows), rows).fused

    model, rows, found = Theirs(), torch.randn(2, 3, 8, requires_grad=True), []
    for in_trainer in (True, False):
        torch.manual_seed(0)
        model.zero_grad()
        with Hardware.choose("cpu", "fp32").forward_pass(model) if in_trainer else contextlib.nullcontext():
            output = checkpoint(model, rows, use_reentrant=reentrant) if in_trainer else model(rows)
        output.sin().sum().backward()
        found.append([weight.grad.clone() for weight in model.parameters()])
    assert_close(*found, rtol=0, atol=0)
