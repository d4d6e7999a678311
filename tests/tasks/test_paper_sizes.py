"""The recipes at the papers' sizes: they take steps, and have the parameter counts that the docs give."""

import re
from collections import defaultdict

import pytest
import torch

from mia.api.recipes import resolve_recipe
from mia.training import Hardware
from mia.training.updates import Updater
from tests.fixtures.runs import ROOT
from tests.tasks.building import ANSWERERS, CAPTIONERS, FEATURES, WORDS, batch

SIZES = {"words": 9487, "questions": 19_901, "answers": 3129, "concepts": 986, "classes": 80}
SIZES |= {"labels": 1000, "objects": 300, "attributes": 100, "predicates": 60}


def millions(name, refiner):
    kind, recipe = resolve_recipe(name, {"refiner": refiner})
    with torch.device("meta"):
        task = kind(recipe, 2048, {key: [f"{key}{n}" for n in range(size)] for key, size in SIZES.items()})
    return sum(weight.numel() for weight in task.parameters()) / 1e6


def test_two_sizes_are_those_of_the_standard_implementation():
    assert [round(millions(name, "none")) for name in ("up-down", "transformer")] == [52, 55]


@pytest.mark.parametrize("name", [*CAPTIONERS, *ANSWERERS])
def test_the_docs_give_the_parameter_count(name):
    row = re.search(
        rf"^\| `{name}` \|.*\| ([\d.]+) \| ([\d.]+) \|$", (ROOT / "docs/models.md").read_text("utf-8"), re.M
    )
    assert row.groups() == tuple(f"{millions(name, refiner):.1f}" for refiner in ("none", "mia"))


@pytest.mark.parametrize("name", [*CAPTIONERS, *ANSWERERS])
def test_a_few_steps_lower_the_loss(name):
    kind, recipe = resolve_recipe(name, {})
    torch.manual_seed(0)
    task = kind(recipe, FEATURES, defaultdict(lambda: WORDS, labels=[])).eval()
    update, whole = Updater(task, recipe, Hardware.choose("cpu", "fp32")), batch(task)
    losses = [float(update([(whole, True)], 0, 1e-6)) for _ in range(3)]
    assert losses[2] < losses[0]
