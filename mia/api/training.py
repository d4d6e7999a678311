"""`mia train`: from a recipe and a data set to a run's folder."""

import contextlib
from pathlib import Path
from typing import Any

import torch

from mia.api.concepts import concepts_of_recipe, concepts_of_run
from mia.api.recipes import former_values, recipe_of, resolve_recipe
from mia.config import Recipe
from mia.config.settings import MACHINE_KEYS
from mia.data.dataset import PreparedData
from mia.errors import InputError, log
from mia.extractors import check_same_extractor
from mia.files import StrPath, check_destination, locked, read_json
from mia.tasks.base import RecipeTask, Source
from mia.training import Hardware, fit
from mia.training.run import CONCEPTS_NAME, CONFIG_NAME, RARITIES_NAME, STAGES_NAME, VOCABULARIES_NAME, Run
from mia.training.trainer import RESULT_NAME, RESUME_NAME

#: What a run's folder may hold before its config is written.
_BEFORE_CONFIG = {CONCEPTS_NAME, RARITIES_NAME, STAGES_NAME, VOCABULARIES_NAME}


def train(recipe: str, data: StrPath | PreparedData, out: StrPath, **overrides: Any) -> dict[str, Any]:
    """Train a recipe into the folder `out`, or go on where the same call stopped. Returns the run's result.json.

    Under torchrun or accelerate, every process makes this call.
    """
    out = Path(out)
    begun = (out / CONFIG_NAME).exists()
    kind, settings = resolve_recipe(str(recipe), (former_values(Run.open(out)) if begun else {}) | overrides)
    data = data if isinstance(data, PreparedData) else PreparedData(data)
    hardware = Hardware.choose(settings.device, settings.precision).with_other_processes()
    if begun:
        if _same_run(out, settings, data).finished:
            log.info("%s is trained already", out)
            return read_json(out / RESULT_NAME)
    else:
        check_destination(out, "a run", allowed=_BEFORE_CONFIG)
    kind.check(settings, data)
    with torch.random.fork_rng(devices=[]):
        kind.rehearse(settings, data.features.dim)
    with locked(out) if hardware.is_main else contextlib.nullcontext(), torch.random.fork_rng(devices=[]):
        hardware.wait()
        start = Path(settings.init) if settings.init else None
        if not start and (earlier := settings.earlier_stage()):
            start = out / STAGES_NAME / "first"
            train(recipe, data, start, **settings.network_keys(), **settings.machine_and_seed(), **earlier)
        return _train(kind, settings, data, out, Run.open(start) if start else None, hardware)


def _train(
    kind: type[RecipeTask], recipe: Recipe, data: PreparedData, out: Path, parent: Run | None, hardware: Hardware
) -> dict[str, Any]:
    if parent:
        check_same_extractor(parent.extractor, data.extractor, data.folder)
    source = _source(kind, recipe, data, parent, str(hardware.device))
    begun = (out / CONFIG_NAME).exists()
    run = _same_run(out, recipe, data) if begun else _new_run(kind, recipe, source, out, parent)
    if run.data.get("concepts") != (source.concepts and source.concepts.fingerprint):
        raise InputError(f"{out}: was begun with other concepts than {data.folder} has now; use a new folder")

    torch.manual_seed(recipe.seed)
    task = kind(recipe, run.feature_dim, run.vocabularies)
    if parent:
        if parent.recipe.get("finetune"):
            task.use_extractor(run.extractor)
        parent.load_into(task.model)
    task.use_extractor(run.extractor)
    hardware.wait()
    if hardware.is_main and not begun:
        if source.concepts:
            source.concepts.save_predictor(out / CONCEPTS_NAME)
        task.keep_with(run, source)
        run.write()
    if not parent and not (out / RESUME_NAME).exists():
        task.initialise(source, out / STAGES_NAME, hardware)

    validation = task.scored_examples(source, "val")
    if hardware.is_main:
        log.info("Training %s on %s", recipe.model, hardware.describe())
        if not len(validation):
            log.warning("%s has nothing to validate on, so the last epoch's weights are kept", data.folder)
    examples = task.training_examples(source)
    return fit(task, recipe, examples, validation, folder=out, hardware=hardware, stamp=run.stamp, name=recipe.model)


def _source(kind: type[RecipeTask], recipe: Recipe, data: PreparedData, parent: Run | None, device: str) -> Source:
    if not kind.reads_concepts(recipe):
        return Source(data)
    if parent and (parent.folder / CONCEPTS_NAME).exists():
        return Source(data, concepts_of_run(data, parent, recipe, device))
    return Source(data, concepts_of_recipe(data, recipe, device))


def _new_run(kind: type[RecipeTask], recipe: Recipe, source: Source, out: Path, parent: Run | None) -> Run:
    data, concepts = source.data, source.concepts
    about = {
        "path": str(data.folder.resolve()),
        "fingerprint": data.fingerprint,
        "concepts": concepts and concepts.fingerprint,
        "concept_precision_at_10": concepts and concepts.precision,
    }
    vocabularies = parent.vocabularies if parent else kind.vocabularies(recipe, source)
    return Run(out, kind.name, recipe.keys(), about, data.extractor, data.features.dim, vocabularies)


def _same_run(out: Path, recipe: Recipe, data: PreparedData) -> Run:
    """The run in `out`, if this recipe and this data set would make it again."""
    run = Run.open(out)
    saved, asked = recipe_of(run).keys(), recipe.keys()
    differing = [key for key in asked if key not in MACHINE_KEYS and saved.get(key) != asked[key]]
    if differing:
        keys = ["model"] if "model" in differing else differing[:5]
        changes = "; ".join(f"{key}={saved.get(key)}, not {asked[key]}" for key in keys)
        raise InputError(f"{out}: holds a run of another recipe ({changes}); use a new folder")
    if run.data.get("fingerprint") != data.fingerprint:
        raise InputError(f"{out}: holds a run on other data ({run.data.get('path')}); use a new folder")
    return run
