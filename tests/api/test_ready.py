"""The models that come inside the package."""

import re
import shlex

import pytest
import torch
from huggingface_hub import ModelCard

import mia
from mia.api.recipes import recipe_of, resolve_recipe
from mia.config import parse_overrides
from mia.hub import READY, find_run
from mia.runs.run import Run
from mia.training.trainable import MACHINE_KEYS
from tests.fixtures.runs import python

NAMES = ["coco-captions", "coco-vqa"]


def test_they_are_listed_with_no_torch(cli):
    listed = python("-c", "import sys, mia.cli; mia.cli.main(['models']); assert 'torch' not in sys.modules")
    assert [line.split()[0] for line in listed.splitlines()] == NAMES
    assert cli("models", "coco-vqa").startswith("# coco-vqa\n")
    assert "Did you mean 'coco-captions'?" in cli("models", "coco-caption", fails=True)


def test_together_they_take_30_mb_at_most():
    assert sum(path.stat().st_size for path in READY.rglob("*") if path.is_file()) <= 30e6


@pytest.mark.parametrize("name", NAMES)
def test_each_is_in_half_precision_and_loads_with_no_network(name):
    model = mia.load(name)
    assert {tensor.dtype for tensor in model.run.weights().values() if tensor.is_floating_point()} == {torch.float16}
    assert not re.search(r'": "/', (READY / name / "config.json").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_the_cards_command_gives_the_models_recipe(name):
    card = ModelCard.load(READY / name / "README.md").text.replace("\\\n", "")
    words = shlex.split(next(line for line in card.splitlines() if line.startswith("mia train")))
    asked, saved = resolve_recipe(words[2], parse_overrides(words[7:]))[1].keys(), recipe_of(Run.open(name)).keys()
    assert {key for key in saved if saved[key] != asked[key]} <= {*MACHINE_KEYS, "text"}
    assert asked["text"].endswith(saved["text"])


@pytest.mark.parametrize("name", NAMES)
def test_each_has_concepts_with_their_vectors_and_no_function_words(name):
    source = mia.PhotoEncoder.load(name).source
    assert "dog" in source.words and {"that", "his", "their"}.isdisjoint(source.words)
    assert source.vectors.keys() >= {*source.words}


def test_a_list_of_questions_is_not_taken_for_one():
    with pytest.raises(mia.InputError, match="one string"):
        mia.load("coco-vqa").ask("photo.jpg", ["Who?", "Where?"])


def test_only_a_folder_that_mia_made_hides_a_ready_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coco-vqa").mkdir()
    assert find_run("coco-vqa") == READY / "coco-vqa"
    (tmp_path / "coco-vqa/manifest.json").touch()
    assert find_run("coco-vqa").resolve() == tmp_path / "coco-vqa"
    with pytest.raises(mia.InputError, match=r"no such folder.*Did you mean 'coco-captions'"):
        mia.load("coco-caption")


def test_they_see_what_is_in_full_size_photos(downloads, shared_data):
    bus, pizza = (shared_data / f"photos/COCO_val2014_000000{number}.jpg" for number in (516143, 473237))
    of_bus, of_pizza = mia.load("coco-captions").caption([bus, pizza])
    assert re.fullmatch(r"[A-Z].* bus\b.*\.", of_bus)
    assert "pizza" in of_pizza
    answerer = mia.load("coco-vqa")
    assert answerer.ask(bus, "What color is the bus?") == "green"
    assert answerer.ask(pizza, "What is she eating?") == "pizza"
