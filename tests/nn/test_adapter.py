import json
import random

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from mia import Adapter, InputError
from tests.fixtures.adapters import trained_adapter
from tests.fixtures.runs import python
from tests.nn.slow_adapter import slow_adapter

BOTH = ("visual", "concepts")


def batch(regions=(4, 2, 5), words=(4, 6, 0)):
    """visual, concepts, their masks, and scores from 1e-7 to 1."""
    torch.manual_seed(1)
    masks = [torch.arange(max(counts)) < torch.tensor(counts)[:, None] for counts in (regions, words)]
    rows = [torch.randn(*mask.shape, width) for mask, width in zip(masks, (6, 5), strict=True)]
    return *rows, *masks, 10 ** (-7 * torch.rand(masks[1].shape))


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("guide", ["concepts", "visual"])
@pytest.mark.parametrize("with_maps", [False, True])
def test_equals_the_slow_loop(guide, iterations, with_maps):
    module = trained_adapter(iterations=iterations, guide=guide, streams=BOTH).double()
    regions, words = (4, 2, 5, 0), (4, 6, 0, 2)
    visual, concepts, _, _, scores = inputs = [
        x.double() if x.is_floating_point() else x for x in batch(regions, words)
    ]
    places = torch.rand(4, 6, 5).double()
    given = {"concept_maps": places} if with_maps else {}
    out = module.refine(*inputs, return_attention=True, **given)
    for image, (n, c) in enumerate(zip(regions, words, strict=True)):
        real = visual[image, :n], concepts[image, :c], scores[image, :c]
        own = places[image, :c, :n] if with_maps else None
        slow_visual, slow_concepts, maps = slow_adapter(module, *real, guide, iterations, own)
        assert_close(out.visual[image], torch.stack([*slow_visual, *visual[image, n:]]))
        assert_close(out.concepts[image], torch.stack([*slow_concepts, *concepts[image, c:]]))
        for found, (to_visual, to_concepts) in zip(out.attention, maps, strict=True):
            assert_close(found.to_visual[image], F.pad(to_visual, (0, 5 - n, 0, 6 - c)))
            assert_close(found.to_concepts[image], F.pad(to_concepts, (0, 6 - c, 0, 5 - n)))
    assert_close(module(*inputs, **given), out.visual)
    assert_close(module.refine(*inputs, **given), (out.visual, out.concepts, ()))


@pytest.mark.parametrize("own", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("hosts", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_a_new_adapter_changes_no_bit(hosts, own):
    visual, concepts, *rest = batch()
    visual, concepts = (1000 * visual).to(hosts), concepts.to(hosts)
    out = Adapter(6, 5, streams=BOTH).to(own).refine(visual, concepts, *rest)
    assert_close(out[:2], (visual, concepts), rtol=0, atol=0)


@pytest.mark.parametrize("scale", [0.05, 6.4, 1000])
def test_the_correction_follows_the_hosts_scale_and_not_the_concepts(scale):
    module, (visual, concepts, *rest) = trained_adapter(), batch()
    assert_close(
        module(scale * visual, 7 * concepts, *rest) / scale, module(visual, concepts, *rest), atol=0.01, rtol=0
    )


@pytest.mark.parametrize("streams", [["visual"], ["concepts"], BOTH])
@pytest.mark.parametrize("iterations", [1, 2])
@pytest.mark.parametrize("guide", ["concepts", "visual"])
def test_every_weight_learns_even_without_scores(guide, iterations, streams):
    module, inputs = Adapter(6, 5, 8, 2, iterations, guide, streams=streams), batch()[:4]
    before = {name: weight.clone() for name, weight in module.named_parameters()}
    optimizer = torch.optim.SGD(module.parameters(), 0.01)
    for _ in range(2):  # the first step can move only the layers that start at zero
        out = module.refine(*inputs, return_attention=True)
        (out.visual.square().sum() + out.concepts.square().sum()).backward()
        optimizer.step()
    assert [name for name, weight in module.named_parameters() if torch.equal(weight, before[name])] == []
    assert [(each.to_visual.shape, each.to_concepts.shape) for each in out.attention] == [
        ((3, 2, 6, 5), (3, 2, 5, 6))
    ] * iterations
    assert [name for name, rows in zip(BOTH, inputs, strict=False) if getattr(out, name) is not rows] == list(streams)


def test_forward_skips_what_only_the_concepts_need():
    module, ran = trained_adapter(iterations=1, guide="visual", streams=BOTH), []
    for name, part in module.named_modules():
        part.register_forward_hook(lambda *_, name=name: ran.append(name))
    module(*batch())
    assert {"turns.visual", "turns.concepts", "up.visual", "up.concepts"} & set(ran) == {"turns.visual", "up.visual"}


@pytest.mark.parametrize("seed", range(8))
def test_padding_changes_nothing_wherever_it_is_and_whatever_it_holds(seed):
    choose, module = random.Random(seed), trained_adapter()
    visual, concepts, _, _, scores = batch([choose.randint(1, 10)], [choose.randint(1, 10)])
    masks = [torch.randperm(100)[None] < rows.shape[1] for rows in (visual, concepts)]
    padded = []
    for rows, mask in zip((visual, concepts, scores), (*masks, masks[1]), strict=True):
        padded.append(torch.full((1, 100, *rows.shape[2:]), choose.choice([1e30, torch.nan, torch.inf])))
        padded[-1][mask] = rows[0]
    out = module(*padded[:2], *masks, padded[2])[masks[0]]
    assert_close(out, module(visual, concepts, concept_scores=scores)[0], atol=1e-4, rtol=1e-4)
    out.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_the_order_of_the_concepts_is_no_matter():
    module, (visual, concepts, _, _, scores), order = trained_adapter(), batch([3], [5]), [3, 0, 4, 1, 2]
    shuffled = module(visual, concepts[:, order], concept_scores=scores[:, order])
    assert_close(shuffled, module(visual, concepts, concept_scores=scores))


def test_no_concepts_are_as_concepts_that_are_all_padding():
    module, (visual, concepts, _, mask, _) = trained_adapter(), batch()
    out = module(visual, concepts[:, :0], concept_scores=torch.zeros(3, 0))
    assert_close(out, module(visual, concepts, concept_mask=mask & False))
    out.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_absent_scores_are_ones_and_tiny_ones_still_differ():
    module, (visual, concepts, *_) = trained_adapter(), batch([3], [2])
    ones, first, second, zeros = (
        module(visual, concepts, concept_scores=torch.tensor([scores]))
        for scores in ([1.0, 1.0], [1e-6, 1e-8], [1e-8, 1e-6], [0.0, 0.0])
    )
    assert_close(module(visual, concepts), ones)
    assert (first - second).abs().max() > 0.05
    assert zeros.isfinite().all()


def test_rows_of_zeros_have_finite_gradients():
    inputs = [torch.zeros(1, 2, width, requires_grad=True) for width in (6, 5)]
    trained_adapter()(*inputs).sum().backward()
    assert all(rows.grad.isfinite().all() for rows in inputs)


@pytest.mark.parametrize("autocast", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_with_padding_and_no_concepts(dtype, autocast):
    module, (visual, *rest) = trained_adapter(), batch()
    with torch.autocast("cpu", dtype, enabled=autocast):
        out = module(visual.to(dtype), *rest)
        assert module(visual, *rest).dtype == torch.float32
    out.float().square().sum().backward()
    assert out.dtype == dtype
    assert_close(out.float(), module(visual, *rest), atol=0.1, rtol=0)
    assert all(weight.grad.isfinite().all() and weight.dtype == torch.float32 for weight in module.parameters())


def test_refine_never_looks_at_a_value():
    # A meta tensor has none, so whatever would make a host wait for its GPU fails here.
    out = Adapter(6, 5, streams=BOTH).to("meta").refine(*(x.to("meta") for x in batch()), return_attention=True)
    assert out.visual.shape == (3, 5, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"visual": torch.ones(1, 2, 9)}, "visual_dim=9"),
        ({"concepts": torch.ones(2, 5)}, r"\[batch, rows, width\]"),
        ({"concepts": torch.ones(3, 2, 5)}, "1 images and concepts has 3"),
        ({"concept_mask": torch.ones(1, 2)}, "boolean"),
        ({"concept_scores": torch.ones(1, 3)}, r"must be \[1, 2\]"),
        ({"concept_scores": torch.tensor([[0.5, -3]])}, "concept 1 of image 0 has the score -3"),
        ({"concept_scores": torch.tensor([[torch.nan, 1]])}, "score nan"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        Adapter(6, 5)(**{"visual": torch.ones(1, 2, 6), "concepts": torch.ones(1, 2, 5)} | change)


@pytest.mark.parametrize(
    "options", [{"heads": 3}, {"iterations": 0}, {"guide": "text"}, {"streams": []}, {"streams": "visual"}]
)
def test_bad_settings(options):
    with pytest.raises(InputError):
        Adapter(6, 5, **options)


def test_saving_and_loading(tmp_path):
    module = trained_adapter(iterations=3, guide="visual", dropout=0.2, streams=BOTH)
    (tmp_path / "README.md").write_text("mine")
    module.save_pretrained(tmp_path)
    loaded = Adapter.from_pretrained(str(tmp_path))
    assert_close(loaded.refine(*batch()), module.refine(*batch()), rtol=0, atol=0)
    assert repr(loaded) == repr(module)
    assert all(weight.requires_grad for weight in loaded.parameters())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "adapter.json", "adapter.safetensors"]


def test_loading_from_the_hub(hub, tmp_path):
    trained_adapter().save_pretrained(tmp_path / "adapter")
    hub.upload("owner/adapter", tmp_path / "adapter")
    assert_close(Adapter.from_pretrained("owner/adapter").state_dict(), trained_adapter().state_dict())
    with pytest.raises(InputError, match="owner/other: not a folder here"):
        Adapter.from_pretrained("owner/other")
    with pytest.raises(InputError, match="no such folder"):
        Adapter.from_pretrained("./other")


def settings(**changes):
    return json.dumps({"format": 1, "settings": {"visual_dim": 6, "concept_dim": 5, "dim": 8} | changes})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("adapter.json", None, "has no adapter.json"),
        ("adapter.json", '{"format": 2}', "upgrade mia"),
        ("adapter.json", '{"format": 1, "settings": []}', "settings are wrong"),
        ("adapter.json", settings(depth=2), "settings are wrong.*depth"),
        ("adapter.json", settings(heads=2.0), "settings are wrong"),
        ("adapter.json", settings(iterations=10**9), "1 to 100 iterations"),
        ("adapter.json", settings(dim=10**6), "does not fit adapter.json: size mismatch"),
        ("adapter.safetensors", None, "cannot be read"),
        ("adapter.safetensors", "cut short", "not a whole safetensors file"),
    ],
)
def test_a_damaged_folder(tmp_path, name, text, message):
    trained_adapter().save_pretrained(tmp_path)
    (tmp_path / name).unlink()
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        Adapter.from_pretrained(tmp_path)


def test_importing_loads_torch_and_nothing_else_heavy():
    heavy = ["torchvision", "transformers", "huggingface_hub", "safetensors", "pydantic", "PIL", "scipy"]
    assert (
        python("-c", f"import sys; from mia import Adapter; print([m for m in {heavy} if m in sys.modules])") == "[]\n"
    )
