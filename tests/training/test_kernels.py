"""Every operation of training and decoding, against what torch says that other devices can do."""

import functools
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mia.decoding import CiderScorer, beam_search
from mia.models.captioning.fronts import grid_cells
from mia.models.captioning.objectives import CrossEntropy, SelfCritical
from mia.training import Hardware
from tests.tasks.building import ANSWERERS, CAPTIONERS, CAPTIONS, SPECIAL, batch, build, images

#: What the documentation of `torch.use_deterministic_algorithms` refuses on CUDA, by the start of its name.
VARY_ON_CUDA = (
    *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "adaptive_max_pool2d_backward"),
    *("avg_pool3d_backward", "fractional_max_pool", "max_unpool", "grid_sampler_2d_backward", "nll_loss2d"),
    *("upsample_linear1d_backward", "upsample_bicubic2d_backward", "_upsample_bicubic2d_aa_backward"),
    *("reflection_pad1d_backward", "reflection_pad2d_backward", "_ctc_loss_backward", "histc", "median", "put"),
)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.names.add(operation.name().removeprefix("aten::"))
        return operation(*arguments, **keywords or {})


def objectives(task):
    """Those that run the model without gradients before they run it with them."""
    cider_scorer = CiderScorer.of(task.tokenizer, CAPTIONS)
    return [CrossEntropy(0.1, 0.5, 1, epochs_before=10), SelfCritical(cider_scorer, 2, "greedy", 4)]


@functools.cache
def operations(name):
    """Off the CPU's fast route, and with attention spelt out, since each device has a fused kernel of its own."""
    task = build(name, **{"refiner": "adapter"} if name == "transformer" else {}).train()
    whole, inputs = batch(task), images()
    with Operations() as seen, sdpa_kernel(SDPBackend.MATH):
        task.loss(whole, 0).total.backward()
        if name in CAPTIONERS:
            for objective in objectives(task):
                objective(task.network, whole, 0).total.backward()
            beam_search(
                task.network.eval(), task.network.encode(inputs), SPECIAL, 3, 4, no_repeats=True, bad_endings=[4]
            )
    return seen.names


@functools.cache
def missing_on_mps():
    """By the table that this torch was built from, which its wheel holds on every system."""
    table = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def runs(entry):
        if any("MPS" in keys.split(", ") or "Composite" in keys for keys in entry.get("dispatch", {})):
            return True
        return (
            runs(entries[entry["structured_delegate"]]) if "structured_delegate" in entry else "dispatch" not in entry
        )

    return {name for name, entry in entries.items() if not runs(entry)}


@pytest.mark.parametrize("name", [*CAPTIONERS, *ANSWERERS])
def test_every_operation_exists_on_mps(name):
    assert "mkldnn_linear" in missing_on_mps()
    assert "addmm" in operations(name)
    assert operations(name) & missing_on_mps() == set()


@pytest.mark.parametrize("name", [*CAPTIONERS, *ANSWERERS])
def test_every_operation_has_a_deterministic_kernel_on_cuda(name):
    assert [operation for operation in operations(name) if operation.startswith(VARY_ON_CUDA)] == []


@pytest.mark.parametrize("side", [2, 7, 10, 14])
def test_a_trained_backbones_cells_are_adaptive_averages_with_a_deterministic_gradient(side):
    maps = torch.randn(2, 3, side, side, requires_grad=True)
    with Operations() as seen:
        grid_cells(maps).sum().backward()
    assert not any(operation.startswith(VARY_ON_CUDA) for operation in seen.names)
    assert_close(grid_cells(maps), torch.nn.functional.adaptive_avg_pool2d(maps, 7).flatten(2).mT)


@pytest.mark.parametrize("name", CAPTIONERS)
def test_in_16_bits_a_weight_that_is_first_used_without_gradients_still_trains(name, monkeypatch):
    # On older torch, autocast kept such a weight's cast. The CPU's fast route casts for itself.
    monkeypatch.setenv("MIA_PLAIN_KERNELS", "1")
    task = build(name).train()
    for objective in objectives(task):
        task.zero_grad()
        with Hardware.choose("cpu", "bf16").forward_pass(task):
            total = objective(task.network, batch(task), 0).total
        total.backward()
        assert [key for key, weight in task.named_parameters() if weight.requires_grad and weight.grad is None] == []
