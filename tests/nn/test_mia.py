import random

import pytest
import torch
from torch.testing import assert_close

from mia import MIA, InputError
from tests.fixtures.runs import python
from tests.nn.slow_mia import slow_mia


def randomised(*arguments, **options):
    torch.manual_seed(0)
    module = MIA(*arguments, **options).eval()
    for parameter in module.parameters():
        parameter.data.add_(0.2 * torch.randn_like(parameter))
    return module


def first(counts, length):
    return torch.arange(length) < torch.tensor(counts)[:, None]


@pytest.mark.parametrize("outer_skip", ["both", "visual", "none"])
@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("guide", ["concepts", "visual"])
@pytest.mark.parametrize("with_maps", [False, True])
def test_equals_the_slow_loop(guide, iterations, outer_skip, with_maps):
    module = randomised(8, 2, iterations, guide, outer_skip=outer_skip).double()
    regions, words = [4, 2, 5], [4, 6, 2]
    visual, concepts, places = (
        torch.randn(3, 5, 8).double(),
        torch.randn(3, 6, 8).double(),
        torch.rand(3, 6, 5).double(),
    )
    places[0, 1], places[1, :, 2:] = 0, torch.nan  # a concept that has no map, and padding
    given = {"concept_maps": places} if with_maps else {}
    out = module(visual, concepts, first(regions, 5), first(words, 6), return_attention=True, **given)
    for image, (n, m) in enumerate(zip(regions, words, strict=True)):
        own = places[image, :m, :n] if with_maps else None
        *sets, maps = slow_mia(module, visual[image, :n], concepts[image, :m], guide, iterations, outer_skip, own)
        for found, expected in zip(out[:3], sets, strict=True):
            assert_close(found[image, :n], expected)
            assert not found[image, n:].any()
        for iteration, expected_maps in zip(out.attention, maps, strict=True):
            for found, expected in zip(iteration, expected_maps, strict=True):
                assert_close(found[image], torch.nn.functional.pad(expected, (0, 5 - expected.shape[2], 0, 5 - n)))


@pytest.mark.parametrize(("outer_skip", "count"), [("both", 6_307_840), ("visual", 6_306_816), ("none", 6_305_792)])
def test_parameter_count(outer_skip, count):
    # A block: 4(512² + 512) + 2·512·2048 + 2048 + 512 and two or three norms of 1,024; then one more norm.
    assert sum(parameter.numel() for parameter in MIA(outer_skip=outer_skip).parameters()) == count


@pytest.mark.parametrize("seed", range(8))
def test_padding_changes_nothing_wherever_it_is_and_whatever_it_holds(seed):
    choose, module = random.Random(seed), randomised(8, 2, visual_dim=6, concept_dim=5)
    sets, padded, masks = [torch.randn(1, choose.randint(1, 10), width) for width in (6, 5)], [], []
    for rows in sets:
        masks.append(torch.zeros(1, 100, dtype=torch.bool))
        masks[-1][0, choose.sample(range(100), rows.shape[1])] = True
        padded.append(torch.full((1, 100, rows.shape[2]), choose.choice([1e30, torch.nan, torch.inf])))
        padded[-1][masks[-1]] = rows[0]
    out = module(*padded, *masks)
    assert_close(out.fused[masks[0]], module(*sets).fused[0], atol=1e-4, rtol=1e-4)
    out.fused.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_the_same_permutation_of_both_sets_permutes_the_result():
    module, visual, concepts, order = randomised(8, 2), torch.randn(1, 5, 8), torch.randn(1, 5, 8), [3, 0, 4, 1, 2]
    assert_close(module(visual[:, order], concepts[:, order]).fused, module(visual, concepts).fused[:, order])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_with_padding_and_no_concepts(dtype):
    module, inputs = (
        randomised(16, 2),
        (torch.randn(2, 4, 16), torch.randn(2, 3, 16), first([4, 2], 4), first([3, 0], 3)),
    )
    with torch.autocast("cpu", dtype):
        fused = module(*inputs).fused
    fused.float().square().sum().backward()
    assert_close(fused.float(), module(*inputs).fused, atol=0.15, rtol=0)
    assert all(weight.grad.isfinite().all() and weight.dtype == torch.float32 for weight in module.parameters())


def test_an_empty_set_of_concepts_counts_as_one_of_zeros():
    module, visual = randomised(8, 2), torch.randn(2, 3, 8)
    assert_close(module(visual, torch.zeros(2, 0, 8)).fused, module(visual, torch.zeros(2, 1, 8)).fused)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((torch.ones(1, 2, 9), torch.ones(1, 2, 8)), "visual_dim=9"),
        ((torch.ones(2, 8), torch.ones(1, 2, 8)), r"\[batch, rows, width\]"),
        ((torch.ones(1, 2, 8), torch.ones(3, 2, 8)), "1 images and concepts has 3"),
        ((torch.ones(2, 2, 8), torch.ones(2, 2, 8), first([1, 0], 2)), "image 1 has no region"),
        ((torch.ones(1, 2, 8), torch.ones(1, 2, 8), torch.zeros(1, 2)), "boolean"),
    ],
)
def test_bad_input(inputs, message):
    with pytest.raises(InputError, match=message):
        MIA(8, 2)(*inputs)


@pytest.mark.parametrize("options", [{"heads": 3}, {"iterations": 0}, {"guide": "text"}, {"outer_skip": "all"}])
def test_bad_settings(options):
    with pytest.raises(InputError):
        MIA(8, **options)


def test_importing_loads_torch_and_nothing_else_heavy():
    heavy = ["torchvision", "accelerate", "gensim", "nltk", "matplotlib", "transformers", "PIL", "scipy"]
    code = "import sys, mia, mia.cli; mia.cli.build_parser(); print('torch' in sys.modules); mia.MIA; "
    code += f"print([m for m in {heavy} if m in sys.modules])"
    assert python("-c", code).split() == ["False", "[]"]


@pytest.mark.parametrize("guide", ["concepts", "visual"])
def test_attention_starts_on_the_maps_and_can_learn_to_leave_them(guide):
    torch.manual_seed(0)
    module, visual, concepts = MIA(16, 2, 1, guide, dropout=0), torch.randn(1, 6, 16), torch.randn(1, 6, 16)
    places, wanted = torch.tensor([3, 0, 5, 1, 2, 4]), torch.tensor([0, 1, 2, 3, 4, 5])

    def attention():
        out = module(visual, concepts, concept_maps=torch.eye(6)[None, places], return_attention=True)
        return [part[0].mean(0) for part in out.attention[0]]

    to_visual, to_concepts = attention()
    assert to_visual.argmax(1).tolist() == places.tolist() and to_concepts.argmax(1)[places].tolist() == wanted.tolist()
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        (-attention()[0].diagonal().log().sum()).backward()
        optimizer.step()
    assert attention()[0].argmax(1).tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        (torch.ones(1, 5, 3), r"must be \[1, 3, 5\].*maps_over"),
        (-torch.ones(1, 3, 5), "softmax"),
        (torch.full((1, 3, 5), torch.nan), "weights of 0 or more"),
    ],
)
def test_wrong_maps_are_refused(maps, message):
    with pytest.raises(InputError, match=message):
        MIA(8, 2)(torch.ones(1, 5, 8), torch.ones(1, 3, 8), concept_maps=maps)


def test_it_is_saved_and_loaded_with_all_its_settings(tmp_path):
    module = randomised(8, 2, 3, "visual", feedforward=5, outer_skip="none", visual_dim=6, concept_dim=7)
    module.save_pretrained(tmp_path)
    inputs = torch.randn(2, 4, 6), torch.randn(2, 3, 7)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mia.json", "mia.safetensors"]
    assert_close(MIA.from_pretrained(tmp_path)(*inputs), module(*inputs), rtol=0, atol=0)
