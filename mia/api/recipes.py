"""From a recipe's name and overrides to its task and its checked settings."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mia.concepts.choosing import concepts_digest
from mia.concepts.inputs import ConceptSettings
from mia.concepts.texts import SMALL_SET
from mia.config import FOLDER, entries, read_recipe
from mia.config.settings import keys_of
from mia.data.dataset import PreparedData
from mia.errors import InputError, unknown
from mia.extractors import check_same_extractor
from mia.hub import COPY, is_hub_id, is_ready_model, place_of_copy
from mia.models.hosts.recipe import PRETRAINED
from mia.models.recipe import Recipe, RefinerSettings
from mia.runs.run import CONFIG_NAME, Run
from mia.tasks.base import Task
from mia.tasks.captioning import Captioning
from mia.tasks.hosted import HostCaptioning, HostVQA
from mia.tasks.vqa import VQA

TASKS: dict[str, Task] = {task.name: task for task in (Captioning(), VQA())}
_TASKS_OF_HOSTS: dict[str, Task] = {task.name: task for task in (HostCaptioning(), HostVQA())}
RECIPES_OF_HOSTS = {"captioning": PRETRAINED, "vqa": f"{PRETRAINED}-vqa"}
_PHOTOS_SEEN, _MOST_EPOCHS, _VALIDATIONS = 2500, 20, 4
_LEAST_SMALL_LR = 1.5e-3
_SMALL_SET_LIMITS = {"batch_size": 16, "min_count": 2, "min_answer_count": 1}


def task_of(name: str, model: object) -> Task:
    return (_TASKS_OF_HOSTS if model == PRETRAINED else TASKS)[name]


def resolve_recipe(name: str, overrides: Mapping[str, Any], begun: Run | None = None) -> tuple[Task, Recipe]:
    """A run that starts from another (`init`) takes that one's network unless the overrides say otherwise.

    `begun` is the run that this command has begun, which knows that network if the parent is gone.
    """
    file = read_recipe(name)
    if file.task not in TASKS:
        raise InputError(f"{name}: {unknown('task', file.task, TASKS)}")
    task = task_of(file.task, file.model)
    if "init" in task.recipe_type.unused or not (init := task.recipe_type.peek(file, overrides, "init")):
        return task, task.recipe_type.resolve(file, overrides)
    init = init if is_ready_model(init) or is_hub_id(init) else str(Path(init).resolve())
    parent = parent_of(init, begun) or begun
    assert parent is not None
    if parent.recipe.get("model") != file.model:
        raise InputError(f"init={init}: that run is a {parent.recipe.get('model')}, not a {file.model}")
    inherited = _inherited(recipe_of(parent), str(overrides.get("refiner", parent.recipe.get("refiner"))))
    return task, task.recipe_type.resolve(file, {**overrides, "init": init}, inherited)


def parent_of(init: str, begun: Run | None = None) -> Run | None:
    """None if a `begun` run goes on without it: it is gone, or is known by a name that may mean another model now."""
    goes_on = begun is not None and begun.has_weights and begun.recipe.get("init") == init
    if begun and goes_on and not begun.finished and not Path(init).is_absolute():
        return None
    try:
        return Run.open(init)
    except InputError:
        if not goes_on:
            raise
        return None


def takes_parents_concepts(recipe: Recipe, overrides: Mapping[str, Any], parent: Run | None) -> bool:
    return bool(recipe.init and "concepts" not in overrides and (parent is None or parent.data["concepts"]))


def input_digests(
    recipe: Recipe, overrides: Mapping[str, Any], data: PreparedData, parent: Run | None
) -> dict[str, str]:
    """The content behind the keys that name a file, a parent or concepts. It tells a run from any other."""
    digests = recipe.file_digests() | ({"init": parent.digest} if parent else {})
    if recipe.reads_concepts and not takes_parents_concepts(recipe, overrides, parent):
        digests["concepts"] = concepts_digest(data, recipe.concepts, recipe.options)
    return digests


def keys_for_small_set(name: str, overrides: Mapping[str, Any], recipe: Recipe, data: PreparedData) -> dict[str, Any]:
    """What replaces the built-in values when a run goes on from another, on a small set that is new to it.

    Those are for thousands of photos. Here they would make a few dozen steps, and leave most new words out.
    """
    photos = len(data.rows("train"))
    if not recipe.init or recipe.keep_vocabulary or not 0 < photos < SMALL_SET:
        return {}
    if getattr(recipe, "objective", None) == "scst" or Run.open(recipe.init).was_trained_on(data.fingerprint):
        return {}
    file = read_recipe(name)
    own = replace(file, layers=tuple(layer for layer in file.layers if layer[0].parent != FOLDER))
    stated = {*overrides, *(key for _, key, _ in entries(own, recipe.size, [recipe.refiner, "xe"]))}
    epochs = (
        recipe.epochs if "epochs" in stated else max(recipe.epochs, min(_MOST_EPOCHS, math.ceil(_PHOTOS_SEEN / photos)))
    )
    keys: dict[str, Any] = {"epochs": epochs, "validate_every": math.ceil(epochs / _VALIDATIONS)}
    keys |= {key: min(most, getattr(recipe, key)) for key, most in _SMALL_SET_LIMITS.items() if hasattr(recipe, key)}
    if recipe.size == "small":  # a lower rate is for a network that has little left to learn
        keys["lr"] = max(recipe.lr, _LEAST_SMALL_LR)
    return {key: value for key, value in keys.items() if key not in stated and value != getattr(recipe, key)}


def _inherited(parent: Recipe, refiner: str) -> dict[str, Any]:
    """A refiner that is new to the network takes its keys from the recipe, and so do concepts that are new to it."""
    new = {} if refiner == parent.refiner else keys_of(RefinerSettings)
    if new and not parent.reads_concepts:
        new |= keys_of(ConceptSettings)
    return {key: value for key, value in parent.network_keys().items() if key not in new}


def recipe_of(run: Run) -> Recipe:
    try:
        return task_of(run.task, run.recipe.get("model")).recipe_type.from_keys(run.recipe)
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{run.folder / CONFIG_NAME}: its recipe cannot be used: {error}") from error


def with_copies(recipe: Recipe, run: Run) -> Recipe:
    """`recipe`, but a key that names a pretrained model of which `run` holds a copy names that copy."""
    parts = task_of(run.task, run.recipe.get("model")).model_type.pretrained_parts(recipe, run.vocabularies)
    places = {name: place_of_copy(run.folder, name, revision).absolute() for name, revision in parts}
    copies = {name: str(place) for name, place in places.items() if place.is_dir()}
    return replace(recipe, options={key: copies.get(value, value) for key, value in recipe.options.items()})


def as_read_by(run: Run, data: PreparedData) -> PreparedData:
    """`data`, whose features must be the run's. Its extractor is then found wherever the run's own is."""
    check_same_extractor(run.extractor, data.extractor, data.folder)
    if COPY in run.extractor:
        data = copy.copy(data)
        data.extractor = data.extractor | {COPY: run.extractor[COPY]}
    return data
