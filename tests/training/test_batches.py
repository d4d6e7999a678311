"""Loading in workers, also where they are not forked and get a pickled copy of the examples."""

import multiprocessing
import os
import pickle
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import mia
from mia.structures import map_tensors
from mia.training import Hardware, Training, batches, fit
from mia.training.batches import Loader
from tests.training.toy import PROPORTIONAL, Points, Regression

CPU = Hardware.choose("cpu", "fp32")


@pytest.fixture
def spawn():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def test_a_spawned_worker_takes_a_local_class_a_lambda_and_many_views_and_serves_every_epoch(spawn):
    rows, double = list(torch.arange(600.0).view(300, 2)), lambda row: 2 * row

    class Doubled:
        def batch(self, items, epoch):
            return torch.stack([double(rows[item]) for item in items]) + epoch, os.getpid()

    load = Loader(Doubled(), CPU, 3, workers=1)
    (first, worker), (second, _) = load([[0, 299], [5]], 0)
    [(third, later_worker)] = load([[1]], 7)
    assert [first.tolist(), second.tolist(), third.tolist()] == [[[0, 2], [1196, 1198]], [[20, 22]], [[11, 13]]]
    assert worker == later_worker != os.getpid()


def test_a_worker_gets_only_the_shape_of_a_weight_that_trains():
    layer = nn.Linear(500, 500)
    layer.bias.requires_grad_(False)
    sent = pickle.dumps(batches._Pieces(layer))
    received = pickle.loads(sent).examples
    assert len(sent) < 5000
    assert received.weight.is_meta and received.weight.shape == (500, 500)
    assert received.bias.equal(layer.bias)


@pytest.mark.parametrize("recipe", ["aoanet", "ciic", "sgae", "vqa-ban"])
def test_a_copy_of_a_recipes_examples_gives_the_same_batch_and_needs_no_network(trained, scenes, recipe, request):
    if recipe == "sgae":
        request.getfixturevalue("spacy_model")
    model = mia.load(trained(recipe), device="cpu")
    examples = model.task.training_examples(model.text_model, model.encoded(scenes))
    sent, tensors = pickle.dumps(batches._Pieces(examples)), ([], [])
    for found, own in zip(tensors, (examples, pickle.loads(sent).examples), strict=True):
        map_tensors(found.append, own.batch([3, 1], 0))
    assert_close(*tensors, rtol=0, atol=0)
    assert type(model.text_model).__name__.encode() not in sent
    assert (b"MIA" in sent) == (recipe == "sgae")  # whose plan has extras, and is handed the network for them


def test_workers_change_no_bit_and_end_with_the_training():
    def children():
        return {child.pid for child in multiprocessing.active_children()}

    before, tasks = children(), [Regression(0.3), Regression(0.3)]
    for workers, task in enumerate(tasks):
        fit(task, Training(**PROPORTIONAL, workers=workers), Points(11), Points(4))
    assert_close(*(task.network.state_dict() for task in tasks), rtol=0, atol=0)
    assert children() <= before


@pytest.mark.parametrize(
    ("count", "cores", "gpus", "workers"), [(79, 64, 1, 0), (650, 64, 1, 3), (10**5, 64, 1, 8), (10**5, 16, 4, 2)]
)
def test_on_cuda_workers_follow_the_work_and_the_cores_allowed(monkeypatch, count, cores, gpus, workers):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(psutil, "Process", lambda: SimpleNamespace(cpu_affinity=lambda: range(cores)))
    monkeypatch.setattr(batches, "DataLoader", lambda dataset, **options: options)
    assert Loader(Points(1), Hardware(torch.device("cuda"), "bf16"), count)._loader["num_workers"] == workers
