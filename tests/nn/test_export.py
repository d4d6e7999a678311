"""MIA under torch.compile, torch.export and ONNX: traced at one size, and run at others."""

import shutil

import pytest
import torch
from torch.testing import assert_close

from mia import MIA


def inputs(images, regions, words):
    masks = [torch.arange(length) < torch.randint(1, length + 1, (images, 1)) for length in (regions, words)]
    return torch.randn(images, regions, 12), torch.randn(images, words, 8), *masks


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return MIA(8, 2, iterations=1, visual_dim=12).eval()


@pytest.fixture(scope="module")
def exported(module):
    images, regions, words = (torch.export.Dim(name) for name in ("images", "regions", "words"))
    return torch.export.export(
        module, inputs(2, 5, 3), dynamic_shapes=[{0: images, 1: regions}, {0: images, 1: words}] * 2
    )


def test_export(module, exported):
    for other in (inputs(3, 4, 9), inputs(5, 7, 2)):
        assert_close(exported.module()(*other), module(*other))


def test_onnx(module, exported, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    torch.onnx.export(exported, f=tmp_path / "mia.onnx", verbose=False)
    session = runtime.InferenceSession(tmp_path / "mia.onnx")
    for other in (inputs(3, 4, 9), inputs(1, 7, 2)):
        found = session.run(
            None, {slot.name: each.numpy() for slot, each in zip(session.get_inputs(), other, strict=True)}
        )
        assert_close([torch.from_numpy(part) for part in found], list(module(*other)[:4]), atol=1e-5, rtol=1e-4)


def test_compiles_to_one_graph_for_all_sizes(module):
    if not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    with torch.no_grad():
        compiled(*inputs(2, 5, 3))
        with torch.compiler.set_stance("fail_on_recompile"):
            other = inputs(3, 4, 9)
            assert_close(compiled(*other), module(*other), atol=1e-5, rtol=1e-4)
