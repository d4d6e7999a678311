"""From a recipe's name and overrides to its task and its checked settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mia.config import Recipe, read_recipe, resolve
from mia.errors import InputError, unknown
from mia.registry import refiners
from mia.tasks.base import RecipeTask, keyword_defaults
from mia.tasks.captioning.task import CaptioningTask
from mia.tasks.vqa.task import VQATask
from mia.training.run import CONFIG_NAME, Run

TASKS: dict[str, type[RecipeTask]] = {task.name: task for task in (CaptioningTask, VQATask)}
#: By release, size and objective: the built-in recipes' values that have been tuned since.
_FORMER_VALUES = {("0.1.0", "small", "scst"): {"epochs": 6, "lr": 1e-4}}


def resolve_recipe(name: str, overrides: Mapping[str, Any]) -> tuple[type[RecipeTask], Recipe]:
    """A run that starts from another (`init`) takes that one's network unless the overrides say otherwise."""
    file = read_recipe(name)
    if file.task not in TASKS:
        raise InputError(f"{name}: {unknown('task', file.task, TASKS)}")
    task = TASKS[file.task]
    defaults = keyword_defaults(task.models[file.model])
    recipe = resolve(task.recipe_type, file, defaults, overrides)
    if recipe.init:
        parent = Run.open(recipe.init)
        if parent.recipe.get("model") != file.model:
            raise InputError(f"init={recipe.init}: that run is a {parent.recipe.get('model')}, not a {file.model}")
        inherited = recipe_of(parent).network_keys()
        start = {"init": str(Path(recipe.init).resolve())}
        recipe = resolve(task.recipe_type, file, defaults, {**inherited, **overrides, **start})
    refiners[recipe.refiner]
    return task, recipe


def former_values(run: Run) -> dict[str, Any]:
    """The overrides under which the command that began `run` still means the same run."""
    former = _FORMER_VALUES.get((run.release, str(run.recipe.get("size")), str(run.recipe.get("objective"))), {})
    return {key: value for key, value in former.items() if run.recipe.get(key) == value}


def recipe_of(run: Run) -> Recipe:
    """The recipe that a run saved. Keys that are newer than the run take their defaults."""
    try:
        task = TASKS[run.task]
        return task.recipe_type.from_keys(keyword_defaults(task.models[run.recipe["model"]]) | run.recipe)
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{run.folder / CONFIG_NAME}: its recipe cannot be used: {error}") from error
