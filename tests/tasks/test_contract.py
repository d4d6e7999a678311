"""What every registered model must do."""

import contextlib
import functools

import pytest
import torch
from torch.testing import assert_close

from mia.decoding import attention_along, beam_search, greedy, step_through
from mia.nn.fast import fast_route
from mia.registry import refiners
from mia.runs.run import load_tensors, load_weights, save_tensors
from mia.training import Hardware
from mia.training.updates import Updater
from tests.tasks.building import ANSWERERS, CAPTIONERS, SPECIAL, batch, build, images, predictions

MODELS = [*CAPTIONERS, *ANSWERERS]
REFINERS = [{"refiner": name} for name in refiners.names()] + [{"guide": "visual"}]
VARIANTS = [(name, keys) for name in MODELS for keys in REFINERS] + [
    *(
        (name, {"features": kind})
        for name in ("up-down", "aoanet", "transformer", "ciic")
        for kind in ("only-iod", "+ent")
    ),
    ("ciic", {"fusion": "concat", "word_input": "learned", "dictionaries": "learned", "gate": True}),
    ("ciic", {"features": "bottom-up", "itd": False}),
    *((name, {"word_scores": "both", "whole_photo": True}) for name in ANSWERERS),
    *((name, {"concept_maps": "aligned"}) for name in MODELS),
    *((name, {"concept_maps": "shuffled", "refiner": "adapter"}) for name in ("transformer", "vqa-up-down")),
    *(("vqa-ban", {"refiner": refiner, "project": False}) for refiner in ("none", "adapter")),
    *(
        (name, {"refiner": "adapter", "output": "joined", "concept_count": 3, "concept_embedding": "vectors"})
        for name in ("concept-attention", "up-down", "ciic", "sgae", "vqa-ban")
    ),
]
every_variant = pytest.mark.parametrize(("name", "keys"), VARIANTS, ids=str)
every_model = pytest.mark.parametrize("name", MODELS)
every_captioner = pytest.mark.parametrize("name", CAPTIONERS)


@every_variant
def test_padding_and_batch_order_change_nothing(name, keys):
    task = build(name, **keys)
    expected = task.loss(batch(task), 0)
    assert_close(task.loss(batch(task, images(padding=20, filler=6e4)), 0), expected)
    assert_close(task.loss(batch(task, order=(2, 0, 1)), 0), expected)
    assert_close(sum(task.loss(batch(task, order=[image]), 0).total for image in range(3)), expected.total)


@every_variant
def test_every_trainable_weight_gets_a_gradient(name, keys):
    task = build(name, **keys)
    task.loss(batch(task), 0).total.backward()
    assert [key for key, weight in task.named_parameters() if weight.requires_grad and weight.grad is None] == []


@every_model
@pytest.mark.parametrize("output", ["visual", "concepts"])
def test_takes_each_of_mias_outputs(name, output):
    task, fused = build(name, output=output), build(name)
    loss = task.loss(batch(task), 0).total
    assert loss.isfinite()
    assert loss != fused.loss(batch(fused), 0).total


@every_model
def test_maps_reach_the_loss_and_shuffling_changes_it(name):
    tasks = [build(name, concept_maps=maps) for maps in ("none", "aligned", "shuffled")]
    assert len({float(task.loss(batch(task), 0).total.detach()) for task in tasks}) == 3


@every_model
def test_the_faster_kernels_give_the_plain_loss_and_gradients(name):
    found = []
    for route in (fast_route, contextlib.nullcontext):
        task = build(name)
        with route(task):
            total = task.loss(batch(task), 0).total
        total.backward()
        found.append([total, {key: weight.grad for key, weight in task.named_parameters() if weight.requires_grad}])
    assert_close(*found, atol=1e-4, rtol=1e-4)


@every_model
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("maps", ["none", "aligned"])
def test_half_precision_with_padding_and_no_concepts(name, precision, maps):
    task = build(name, concept_maps=maps)
    expected = task.loss(batch(task), 0).total
    with Hardware.choose("cpu", precision).forward_pass(task):
        total = task.loss(batch(task, images(padding=3, filler=6e4)), 0).total
    total.backward()
    assert_close(total, expected, rtol=0.05, atol=0)
    assert all(weight.grad.isfinite().all() for weight in task.parameters() if weight.requires_grad)


@every_model
@pytest.mark.parametrize("maps", ["none", "shuffled"])
def test_a_training_step_stays_on_its_device_and_never_waits_for_it(name, maps):
    # A meta tensor has no values, so reading one fails, as does mixing it with a tensor on the CPU.
    task = build(name, concept_maps=maps).to("meta").train()
    total = task.loss(batch(task).to("meta"), 0).total
    total.backward()
    assert total.is_meta


def test_an_update_never_waits_for_its_device():
    task = build("vqa-ban", optimizer="adamax").to("meta").train()
    update = Updater(task, task.recipe, Hardware(torch.device("meta"), "fp32"))
    assert update([(batch(task).to("meta"), True)] * 2, 0, 1e-3).is_meta


def test_a_compiled_update_equals_the_plain_one(monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    losses = []
    for compiled in (True, False):
        task = build("transformer", compile=compiled, layers=1, refiner="none")
        update = Updater(task, task.recipe, Hardware.choose("cpu", "fp32"))
        losses.append([update([(batch(task), True)], 0, 1e-2) for _ in range(2)])
    assert_close(*losses, atol=1e-4, rtol=1e-4)


@every_model
def test_saving_and_loading_keeps_the_outputs(name, tmp_path):
    task, other = build(name), build(name)
    for tensor in task.network.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(0.1 * torch.randn_like(tensor))
    save_tensors(tmp_path / "weights", task.network.state_dict(), {})
    load_weights(other.network, load_tensors(tmp_path / "weights")[0], tmp_path)
    assert other.loss(batch(other), 0).total == task.loss(batch(task), 0).total


@every_model
def test_overfits_three_images(name):
    task = build(name, **{"smoothing": 0} if name in CAPTIONERS else {})
    whole, optimizer = batch(task), torch.optim.Adam(task.parameters(), 0.02)
    for _ in range(150):
        total, terms = task.loss(whole, 0)
        if total / terms < 0.25:  # the floor for the captions is 4 ln 2 / 16 = 0.17
            break
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
    found = predictions(task, whole)
    if name in CAPTIONERS:
        assert (found[0] in ("a b c", "d"), found[1], found[2] in ("b", "c a")) == (True, "e f g h", True)
    else:
        assert found == ["a", "d", "e", "b", "c"]


@every_captioner
@pytest.mark.parametrize("refiner", ["none", "mia"])
def test_stepping_equals_teacher_forcing(name, refiner):
    task = build(name, refiner=refiner)
    model, captions = task.network, batch(task).captions
    context = model.encode(images())
    logits = model.logits(model(context, captions))
    assert logits.shape == (16, 12)
    assert_close(model.logits(step_through(model, context, captions)), logits, atol=1e-5, rtol=1e-4)


@every_captioner
def test_searching(name):
    model = build(name).network
    context = model.encode(images())
    tokens = greedy(model, context, SPECIAL, 5)
    assert_close(beam_search(model, context, SPECIAL, 1, 5).tokens[:, : tokens.shape[1]], tokens)
    assert_close(
        beam_search(model, model.encode(images(9, 6e4)), SPECIAL, 3, 5), beam_search(model, context, SPECIAL, 3, 5)
    )
    if (attention := attention_along(model, context, SPECIAL, tokens)) is not None:
        assert not attention[1, :, 2:5].any()
        assert_close(attention.sum(2), torch.ones(tokens.shape))


@every_model
@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_gpu_gives_the_cpus_loss(name):
    task = build(name)
    expected = task.loss(batch(task), 0).total
    whole = batch(task.to("cuda")).to("cuda")
    assert_close(task.loss(whole, 0).total.cpu(), expected, rtol=1e-2, atol=0)
    assert len(predictions(task, whole)) in (3, 5)
