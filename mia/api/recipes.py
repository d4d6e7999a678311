"""From a recipe's name and overrides to its task and its checked settings."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mia.concepts.embedding import ConceptSettings
from mia.concepts.texts import SMALL_SET
from mia.config import read_recipe
from mia.config.former import former_values
from mia.config.recipes import FOLDER, entries
from mia.config.settings import keys_of
from mia.data.dataset import PreparedData
from mia.errors import InputError, unknown
from mia.hub import is_hub_id, is_ready_model
from mia.runs.run import CONFIG_NAME, Run
from mia.tasks.base import RecipeTask
from mia.tasks.captioning.task import CaptioningTask
from mia.tasks.recipe import Recipe
from mia.tasks.refining import RefinerSettings
from mia.tasks.vqa.task import VQATask

TASKS: dict[str, type[RecipeTask]] = {task.name: task for task in (CaptioningTask, VQATask)}
_PHOTOS_SEEN, _MOST_EPOCHS, _VALIDATIONS = 2500, 20, 4
_LEAST_SMALL_LR = 1.5e-3
_SMALL_SET_LIMITS = {"batch_size": 16, "min_count": 2, "min_answer_count": 1}


def resolve_recipe(
    name: str, overrides: Mapping[str, Any], begun: Run | None = None
) -> tuple[type[RecipeTask], Recipe]:
    """A run that starts from another (`init`) takes that one's network unless the overrides say otherwise.

    The command that made the run `begun` goes on meaning that run, though the recipe be tuned or the parent moved.
    """
    file = read_recipe(name)
    if file.task not in TASKS:
        raise InputError(f"{name}: {unknown('task', file.task, TASKS)}")
    task = TASKS[file.task]
    overrides = (former_values(file, begun.release, recipe_of(begun).keys()) if begun else {}) | dict(overrides)
    if not (init := task.recipe_type.peek(file, overrides, "init")):
        return task, task.recipe_type.resolve(file, overrides)
    start = init if is_ready_model(init) or is_hub_id(init) else str(Path(init).resolve())
    if begun and begun.has_weights and _is_out_of_reach(former := begun.recipe.get("init", ""), start):
        parent, start = begun, former
    else:
        parent = Run.open(init)
    if parent.recipe.get("model") != file.model:
        raise InputError(f"init={init}: that run is a {parent.recipe.get('model')}, not a {file.model}")
    inherited = _inherited(recipe_of(parent), str(overrides.get("refiner", parent.recipe.get("refiner"))))
    return task, task.recipe_type.resolve(file, overrides | {"init": start}, inherited)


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


def _is_out_of_reach(former: str, start: str) -> bool:
    """Whether a begun run's parent has moved, or else is known by a name, which may mean another model by now."""
    return not Path(former).exists() if Path(former).is_absolute() else former == start


def _inherited(parent: Recipe, refiner: str) -> dict[str, Any]:
    """A refiner that is new to the network takes its keys from the recipe, and so do concepts that are new to it."""
    new = {} if refiner == parent.refiner else keys_of(RefinerSettings)
    if new and not parent.reads_concepts:
        new |= keys_of(ConceptSettings)
    return {key: value for key, value in parent.network_keys().items() if key not in new}


def recipe_of(run: Run) -> Recipe:
    """The recipe that a run saved. Keys that are newer than the run take their defaults."""
    try:
        return TASKS[run.task].recipe_type.from_keys(run.recipe)
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{run.folder / CONFIG_NAME}: its recipe cannot be used: {error}") from error
