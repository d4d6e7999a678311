"""`mia train`: from a recipe and a data set to a run's folder."""

import contextlib
import dataclasses
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from mia.api.concepts import encode_data
from mia.api.recipes import keys_for_small_set, recipe_of, resolve_recipe
from mia.concepts.photos import names_of
from mia.data.dataset import PreparedData
from mia.encoding import EncodedData
from mia.errors import InputError, log
from mia.extractors import check_same_extractor
from mia.files import StrPath, check_destination, locked, read_json, write_json
from mia.runs.run import (
    CONCEPTS_NAME,
    CONFIG_NAME,
    NGRAMS_NAME,
    RESULT_NAME,
    SPELLING_NAME,
    STAGES_NAME,
    TRAINED_ON_NAME,
    VOCABULARIES_NAME,
    WEIGHTS_NAME,
    Run,
)
from mia.tasks.base import RecipeTask
from mia.tasks.recipe import Recipe
from mia.tasks.transfer import grown_vocabularies
from mia.training import Hardware, fit
from mia.training.following import followed, trackers_named
from mia.training.hardware import deterministic_kernels
from mia.training.log import CURVES_NAME, LOG_NAME, Callback
from mia.training.settings import MACHINE_KEYS
from mia.training.stages import note_stage, noted_stages

#: What a run's folder may hold before anything has been learnt.
_HEAD = (CONFIG_NAME, VOCABULARIES_NAME, CONCEPTS_NAME, NGRAMS_NAME, SPELLING_NAME, TRAINED_ON_NAME)
_LOGS = (LOG_NAME, CURVES_NAME)


def train(
    recipe: str, data: StrPath | PreparedData, out: StrPath, *, callback: Callback | None = None, **overrides: Any
) -> dict[str, Any]:
    """Train a recipe into the folder `out`, or go on where the same call stopped. Returns the run's result.json.

    Under torchrun or accelerate, every process makes this call. In the main one, `callback` gets each line of the log.
    """
    out = Path(out)
    begun = _begun(out)
    kind, settings = resolve_recipe(str(recipe), overrides, begun)
    data = data if isinstance(data, PreparedData) else PreparedData(data)
    hardware = Hardware.choose(settings.device, settings.precision).with_other_processes()
    trackers_named(settings.track)
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function, given to mia.train in Python, not {callback!r}")
    if fitted := _small_set_keys(str(recipe), overrides, settings, data, begun):
        _, settings = resolve_recipe(str(recipe), fitted | overrides, begun)
    if begun:
        _check_same_run(begun, settings, data)
        if begun.finished:
            begun.weights()
            log.info("%s is trained already", out)
            return read_json(out / RESULT_NAME)
    else:
        is_ours = (out / CONFIG_NAME).exists()  # the log is written after that
        check_destination(out, "a run", allowed=[*_HEAD, STAGES_NAME, *(_LOGS if is_ours else ())])
    goes_on = begun is not None and begun.has_weights
    if not goes_on:
        kind.check(settings, data)
        _check_buildable(kind, settings, data.features.dim, hardware)
    with (
        locked(out) if hardware.is_main else contextlib.nullcontext(),
        torch.random.fork_rng(devices=[]),
        deterministic_kernels(settings.deterministic),
    ):
        hardware.wait()
        start: StrPath = "" if goes_on else settings.init
        if not (settings.init or goes_on) and (earlier := settings.earlier_stage()):
            start = out / STAGES_NAME / "first"
            machine: dict[str, Any] = settings.machine_and_seed() | {"track": ""}
            train(recipe, data, start, **settings.network_keys(), **machine, **earlier)
        if parent := Run.open(start) if start else None:
            check_same_extractor(parent.extractor, data.extractor, data.folder)
        keeps_concepts = parent and parent.data.get("concepts") and not (settings.init and "concepts" in overrides)
        lender = begun or (parent if keeps_concepts else None)
        encoded = encode_data(data, settings, str(hardware.device), lender, to_train=True)
        run = begun or _new_run(kind, settings, encoded, out, parent, fitted)
        if run.data.get("concepts") != (encoded.concepts and encoded.concepts.fingerprint):
            raise InputError(f"{out}: was begun with other concepts than {data.folder} has now; use a new folder")
        if hardware.is_main:
            if not begun:
                _write_head(run, encoded, parent)
            kind.run_files(run, data)
        hardware.wait()
        with contextlib.ExitStack() as stack:
            callbacks = stack.enter_context(followed(out, settings.keys(), callback)) if hardware.is_main else []
            return _train(kind, settings, encoded, run, parent, hardware, callbacks)


def _train(
    kind: type[RecipeTask],
    recipe: Recipe,
    encoded: EncodedData,
    run: Run,
    parent: Run | None,
    hardware: Hardware,
    callbacks: list[Callback],
) -> dict[str, Any]:
    torch.manual_seed(recipe.seed)
    task = kind(recipe, run.feature_dim, run.vocabularies, run)
    if recipe.freeze_host:
        task.freeze_host()
    with noted_stages() as stages:
        if parent and not recipe.init:
            note_stage(parent.folder.name, read_json(parent.folder / RESULT_NAME))
        if not run.has_weights:
            task.initialise(encoded, parent, run.folder / STAGES_NAME, hardware)
    validation = task.examples(encoded, "val")
    if hardware.is_main:
        log.info("Training %s on %s", recipe.model, hardware.describe())
        if not len(validation):
            log.warning("%s has nothing to validate on, so the last epoch's weights are kept", encoded.data.folder)
    return fit(
        task,
        recipe,
        task.training_examples(encoded),
        validation,
        folder=run.folder,
        hardware=hardware,
        stamp=run.stamp,
        name=recipe.model,
        rival=_untouched_host(task, encoded, run, parent, hardware),
        stages=stages,
        callbacks=callbacks,
    )


def _untouched_host(
    task: RecipeTask, encoded: EncodedData, run: Run, parent: Run | None, hardware: Hardware
) -> dict[str, Any] | None:
    """The parent's weights with a fresh refiner, if the run adds one. A stage on text has changed the task's own."""
    if parent is None or parent.recipe.get("refiner") == task.recipe.refiner:
        return None
    if getattr(task.recipe, "text", ""):
        task = type(task)(dataclasses.replace(task.recipe, text=""), run.feature_dim, run.vocabularies, run)
        task.initialise(encoded, parent, run.folder / STAGES_NAME, hardware)
    return task.model.state_dict()


def _small_set_keys(
    name: str, overrides: dict[str, Any], recipe: Recipe, data: PreparedData, begun: Run | None
) -> dict[str, Any]:
    """A begun run keeps those that it began with, since its parent may be gone."""
    if begun:
        return begun.data.get("small_set_keys", {})
    if keys := keys_for_small_set(name, overrides, recipe, data):
        used = " ".join(f"{key}={value}" for key, value in keys.items())
        log.info("With only %d training photos, using %s", len(data.rows("train")), used)
    return keys


def _begun(out: Path) -> Run | None:
    """The run in `out`. One that has learnt nothing yet does not count, so that a corrected command can replace it."""
    if not (out / CONFIG_NAME).exists():
        return None
    run = Run.open(out)
    return run if run.has_weights or any((out / name).exists() for name in (WEIGHTS_NAME, STAGES_NAME)) else None


def _check_buildable(kind: type[RecipeTask], recipe: Recipe, feature_dim: int, hardware: Hardware) -> None:
    """Build the model once, to find a fault of the recipe (heads that do not divide the width) before any work."""

    def build() -> RecipeTask:
        with torch.random.fork_rng(devices=[]):
            return kind(recipe, feature_dim, defaultdict(lambda: ["word"]))

    weights = 0
    with contextlib.suppress(Exception), torch.device("meta"):  # a user's model may need real tensors
        weights = sum(parameter.numel() for parameter in build().parameters())
    hardware.check_room(weights)
    build()


def _new_run(
    kind: type[RecipeTask], recipe: Recipe, encoded: EncodedData, out: Path, parent: Run | None, fitted: dict[str, Any]
) -> Run:
    data, concepts = encoded.data, encoded.concepts
    about: dict[str, Any] = {"path": str(data.folder.resolve()), "fingerprint": data.fingerprint, "concepts": None}
    if concepts:
        about |= {"concepts": concepts.fingerprint, "concept_table": concepts.folder.name}
    about |= {"concept_precision_at_10": concepts and concepts.precision}
    if fitted:
        about |= {"small_set_keys": fitted}
    if encoded.vectors:
        about |= {"concept_dim": encoded.vectors.width}
    vocabularies = kind.vocabularies(recipe, encoded, parent.vocabularies if parent else None)
    if parent and (vocabularies != parent.vocabularies or not parent.was_trained_on(data.fingerprint)):
        usage = kind.usage(recipe, encoded, vocabularies)
        vocabularies = grown_vocabularies(vocabularies, usage, keep=recipe.keep_vocabulary)
    return Run(out, kind.name, recipe.keys(), about, data.extractor, data.features.dim, vocabularies)


def _write_head(run: Run, encoded: EncodedData, parent: Run | None) -> None:
    for path in (run.folder / name for name in (*_HEAD, *_LOGS)):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    if encoded.concepts:
        encoded.concepts.source.save(run.folder / CONCEPTS_NAME)
    learnt = {*names_of(encoded.data, encoded.data.rows("train")), *(parent.trained_on() if parent else ())}
    write_json(run.folder / TRAINED_ON_NAME, sorted(learnt))
    run.write()


def _check_same_run(run: Run, recipe: Recipe, data: PreparedData) -> None:
    """Refuse a recipe or a data set that would not make `run` again."""
    saved, asked = recipe_of(run).keys(), recipe.keys()
    differing = [key for key in asked if key not in MACHINE_KEYS and saved.get(key) != asked[key]]
    if differing:
        keys = ["model"] if "model" in differing else differing[:5]
        changes = "; ".join(f"{key}={saved.get(key)}, not {asked[key]}" for key in keys)
        raise InputError(f"{run.folder}: holds a run of another recipe ({changes}); use a new folder")
    if run.data.get("fingerprint") != data.fingerprint:
        raise InputError(f"{run.folder}: holds a run on other data ({run.data.get('path')}); use a new folder")
