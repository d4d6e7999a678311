"""MIA and the adapter under torch.compile, torch.export and ONNX: traced at one size, and run at others."""

import pytest
import torch
from torch.testing import assert_close

from mia import MIA, Adapter
from tests.fixtures.adapters import trained_adapter


def inputs(module, images, regions, words):
    masks = [torch.arange(length) < torch.randint(1, length + 1, (images, 1)) for length in (regions, words)]
    scores = [torch.rand(images, words) ** 8] if isinstance(module, Adapter) else []
    return torch.randn(images, regions, 12), torch.randn(images, words, 8), *masks, *scores


@pytest.fixture(scope="module", params=["mia", "adapter"])
def module(request):
    torch.manual_seed(0)
    if request.param == "adapter":
        return trained_adapter(12, 8, iterations=1)
    return MIA(8, 2, iterations=1, visual_dim=12).eval()


@pytest.fixture(scope="module")
def exported(module):
    images, regions, words = (torch.export.Dim(name) for name in ("images", "regions", "words"))
    example = inputs(module, 2, 5, 3)
    shapes = [{0: images, 1: rows} for rows in (regions, words, regions, words, words)]
    return torch.export.export(module, example, dynamic_shapes=shapes[: len(example)])


def test_export(module, exported):
    for other in (inputs(module, 3, 4, 9), inputs(module, 5, 7, 2)):
        assert_close(exported.module()(*other), module(*other))


def test_onnx(module, exported, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    torch.onnx.export(exported, f=tmp_path / "mia.onnx", verbose=False)
    session = runtime.InferenceSession(tmp_path / "mia.onnx")
    for other in (inputs(module, 3, 4, 9), inputs(module, 1, 7, 2)):
        found = session.run(
            None, {slot.name: each.numpy() for slot, each in zip(session.get_inputs(), other, strict=True)}
        )
        expected = [module(*other)] if isinstance(module, Adapter) else list(module(*other)[:4])
        assert_close([torch.from_numpy(part) for part in found], expected, atol=1e-5, rtol=1e-4)


def test_compiles_to_one_graph_for_all_sizes(module, compiler):
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    with torch.no_grad():
        compiled(*inputs(module, 2, 5, 3))
        with torch.compiler.set_stance("fail_on_recompile"):
            other = inputs(module, 3, 4, 9)
            assert_close(compiled(*other), module(*other), atol=1e-5, rtol=1e-4)
