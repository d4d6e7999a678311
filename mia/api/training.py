"""`mia train`: from a recipe and a data set to a run's folder."""

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from mia.api.recipes import (
    RECIPES_OF_HOSTS,
    as_read_by,
    input_digests,
    keys_for_small_set,
    parent_of,
    recipe_of,
    resolve_recipe,
    takes_parents_concepts,
    with_copies,
)
from mia.concepts import EncodedData, concepts_for
from mia.concepts.choosing import concepts_of_run
from mia.concepts.table import table_of_run
from mia.config.settings import keys_of
from mia.data.dataset import PreparedData
from mia.decoding.search import ConsensusSettings
from mia.errors import InputError, log
from mia.files import StrPath, check_destination, locked, read_json, write_json
from mia.models.base import TextModel
from mia.models.recipe import Recipe
from mia.models.transfer import grown_vocabularies
from mia.runs.learnt import Learnt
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
from mia.tasks.base import Task
from mia.tasks.hosted import has_only_questions
from mia.training import Hardware, fit
from mia.training.hardware import deterministic_kernels
from mia.training.log import CURVES_NAME, LOG_NAME, Callback, followed, trackers_named
from mia.training.trainable import MACHINE_KEYS
from mia.training.trainer import note_stage, noted_stages

#: What a run's folder may hold before anything has been learnt.
_HEAD = (CONFIG_NAME, VOCABULARIES_NAME, CONCEPTS_NAME, NGRAMS_NAME, SPELLING_NAME, TRAINED_ON_NAME)
_LOGS = (LOG_NAME, CURVES_NAME)


def train(
    recipe: str, data: StrPath | PreparedData, out: StrPath, *, callback: Callback | None = None, **overrides: Any
) -> dict[str, Any]:
    """Train a recipe into the folder `out`, or go on where the same call stopped. Returns the run's result.json.

    Under torchrun or accelerate, every process makes this call. In the main one, `callback` gets each line of the log.
    """
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function, given to mia.train in Python, not {callback!r}")
    data = data if isinstance(data, PreparedData) else PreparedData(data)
    name = RECIPES_OF_HOSTS["vqa"] if recipe == RECIPES_OF_HOSTS["captioning"] and has_only_questions(data) else recipe
    job = _Job(str(name), overrides, data, Path(out))
    hardware = Hardware.choose(job.recipe.device, job.recipe.precision).with_other_processes()
    if job.begun and job.begun.finished:
        job.begun.weights()
        log.info("%s is trained already", job.out)
        return read_json(job.out / RESULT_NAME)
    job.check(hardware)
    with (
        locked(job.out) if hardware.is_main else contextlib.nullcontext(),
        torch.random.fork_rng(devices=[]),
        deterministic_kernels(job.recipe.deterministic),
    ):
        hardware.wait()
        if first := job.first_stage():
            first.carry_out(hardware)
            job.parent = Run.open(first.out)
        return job.carry_out(hardware, callback)


def check_trainable(task: Task, recipe: Recipe, data: PreparedData, hardware: Hardware) -> None:
    """Refuse a data set that lacks something, and build the model once to find a fault such as too many heads."""
    task.check(recipe, data)
    if task.model_type.starts_trained:
        return

    def build() -> TextModel:
        with torch.random.fork_rng(devices=[]):
            return task.model_type(recipe, data.features.dim, defaultdict(lambda: ["word"]))

    weights = 0
    with contextlib.suppress(Exception), torch.device("meta"):  # a user's model may need real tensors
        weights = sum(parameter.numel() for parameter in build().parameters())
    hardware.check_room(weights)
    build()


class _Job:
    """One run to train. `begun` is what `out` holds of it, and `parent` the run that it starts from."""

    def __init__(self, name: str, overrides: Mapping[str, Any], data: PreparedData, out: Path) -> None:
        self.name, self.overrides, self.out, self.begun = name, overrides, out, _begun(out)
        self.goes_on = self.begun is not None and self.begun.has_weights
        self.task, self.recipe = resolve_recipe(name, overrides, self.begun)
        # A begun run keeps those that it began with, since its parent may be gone.
        self.small_set_keys = (
            self.begun.data["small_set_keys"] if self.begun else keys_for_small_set(name, overrides, self.recipe, data)
        )
        if self.small_set_keys:
            _, self.recipe = resolve_recipe(name, {**self.small_set_keys, **overrides}, self.begun)
        self.parent = parent_of(self.recipe.init, self.begun) if self.recipe.init else None
        self.data = as_read_by(self.parent, data) if self.parent else data
        self.inputs, self.text = self._inputs(), list[Any]()
        if self.begun:
            self._check_same_run(self.begun)

    def _inputs(self) -> dict[str, str]:
        try:
            return input_digests(self.recipe, self.overrides, self.data, self.parent)
        except InputError:
            if not self.goes_on:
                raise
            return self.recipe.file_digests()  # a run with weights stands alone

    def _check_same_run(self, run: Run) -> None:
        """Refuse a recipe, a data set or a file that would not make `run` again. A file counts by its content."""
        saved, asked, known = recipe_of(run).keys(), self.recipe.keys(), run.inputs or {}
        free = {*MACHINE_KEYS, *keys_of(ConsensusSettings).keys() - self.overrides.keys()}
        free |= {key for key, digest in self.inputs.items() if digest and digest == known.get(key)}
        if run.inputs is None and self.parent and not Path(saved["init"] or ".").exists():
            free.add("init")  # it has moved, and only its age can be checked
        if differing := [key for key in asked if key not in free and saved.get(key) != asked[key]]:
            keys = ["model"] if "model" in differing else differing[:5]
            changes = "; ".join(f"{key}={saved.get(key)}, not {asked[key]}" for key in keys)
            advice = "use a new folder" if "model" in keys else "give its own values to go on, or use a new folder"
            raise InputError(f"{run.folder}: holds a run of another recipe ({changes}); {advice}")
        if not run.was_trained_on(self.data.fingerprint):
            raise InputError(f"{run.folder}: holds a run on other data ({run.data.get('path')}); use a new folder")
        for key, digest in self.inputs.items():
            if self._seems_changed(run, key) if run.inputs is None else known.get(key, digest) != digest:
                what = f"{key}={asked[key]} has" if asked[key] else f"the concepts of {self.data.folder} have"
                raise InputError(f"{run.folder}: {what} changed since this run began; use a new folder")

    def _seems_changed(self, run: Run, key: str) -> bool:
        """For a run that kept no digests of its inputs."""
        if key == "concepts":
            at_hand = self.inputs[key] or table_of_run(self.data, run)
            return bool(at_hand) and self._own_concepts("cpu").fingerprint != run.data["concepts"]
        path = Path(self.recipe.keys()[key]).expanduser() / (WEIGHTS_NAME if key == "init" else "")
        newest = max((file.stat().st_mtime for file in run.folder.glob("*.safetensors")), default=0)
        return path.exists() and path.stat().st_mtime > newest

    def check(self, hardware: Hardware) -> None:
        """All that can be refused before any work."""
        trackers_named(self.recipe.track)
        if not self.begun:
            is_ours = (self.out / CONFIG_NAME).exists()  # the log is written after that
            check_destination(self.out, "a run", allowed=[*_HEAD, STAGES_NAME, *(_LOGS if is_ours else ())])
        if not self.goes_on:
            check_trainable(self.task, self._recipe_to_build(), self.data, hardware)
            self.text = list(self.task.bare_text(self.recipe, self.data)) if getattr(self.recipe, "text", "") else []
        if self.small_set_keys and not self.begun:
            used = " ".join(f"{key}={value}" for key, value in self.small_set_keys.items())
            log.info("With only %d training photos, using %s", len(self.data.rows("train")), used)

    def first_stage(self) -> "_Job | None":
        """The run that must come first, if this one needs something to start from and names nothing."""
        recipe = self.recipe
        if recipe.init or self.goes_on or not (earlier := recipe.earlier_stage()):
            return None
        keys = {**recipe.network_keys(), **recipe.machine_and_seed(), "track": "", **earlier}
        first = _Job(self.name, keys, self.data, self.out / STAGES_NAME / "first")
        first.text = self.text
        return first

    def carry_out(self, hardware: Hardware, callback: Callback | None = None) -> dict[str, Any]:
        encoded = self._encoded(str(hardware.device))
        run = self.begun or self._new_run(encoded)
        if run.data["concepts"] != (encoded.table and encoded.table.fingerprint):
            raise InputError(
                f"{self.out}: was begun with other concepts than {self.data.folder} has now; use a new folder"
            )
        torch.manual_seed(self.recipe.seed)
        model = self.task.model_type(self._recipe_to_build(), run.feature_dim, run.vocabularies, run)
        model.check_keys()
        model.run_on(hardware)
        if hardware.is_main:
            if not self.begun:
                self._write_head(run, encoded)
            model.write_files(run, self.data, self.text)
        hardware.wait()
        with contextlib.ExitStack() as stack:
            callbacks = (
                stack.enter_context(followed(self.out, self.recipe.keys(), callback)) if hardware.is_main else []
            )
            return self._fit(model, run, encoded, hardware, callbacks)

    def _fit(
        self, model: TextModel, run: Run, encoded: EncodedData, hardware: Hardware, callbacks: Sequence[Callback]
    ) -> dict[str, Any]:
        if self.recipe.freeze_host:
            model.freeze_host()
        with noted_stages() as stages:
            host = None if self.goes_on else self._start(model, encoded, hardware)
        rows = self.task.rows_with_references(self.data, "val")
        learnt = self.task.learnt_rows(run, self.data, "val")
        validation = self.task.examples(model, encoded, [row for row in rows if row not in learnt], scored=True)
        if hardware.is_main:
            log.info("Training %s on %s", self.recipe.model, hardware.describe())
            if learnt:
                log.warning("Validation leaves out %d of its %d photos, which have been learnt", len(learnt), len(rows))
            if not len(validation):
                log.warning("%s has nothing to validate on, so the last epoch's weights are kept", self.data.folder)
        return fit(
            model,
            self.recipe,
            self.task.training_examples(model, encoded),
            validation,
            folder=run.folder,
            hardware=hardware,
            trained_with=run.trained_with,
            name=self.recipe.model,
            weights_to_beat=host,
            stages=stages,
            callbacks=callbacks,
        )

    def _start(self, model: TextModel, encoded: EncodedData, hardware: Hardware) -> Mapping[str, Any] | None:
        """Set `model`'s first weights. Returns any that are a candidate: a host's, or a parent's with a new refiner."""
        parent, folder = self.parent, self.out / STAGES_NAME
        if parent and not self.recipe.init:
            note_stage(parent.folder.name, read_json(parent.folder / RESULT_NAME))
        adds_refiner = parent is not None and parent.recipe["refiner"] != self.recipe.refiner
        if self.text and (adds_refiner or not self._parent_has_learnt_text()):
            self.task.start_with_text(model, self.text, encoded, parent, hardware)
            if not adds_refiner:
                return None
            model = type(model)(model.recipe, model.feature_dim, model.vocabularies, model.run)
        model.initialise(encoded, parent, folder, hardware)
        return model.stored_state() if adds_refiner or model.starts_trained else None

    def _parent_has_learnt_text(self) -> bool:
        if self.parent and self.parent.inputs is None:
            return self.parent.recipe["text"] == self.recipe.keys()["text"] and not self._seems_changed(
                self.parent, "text"
            )
        return bool(self.parent and self.parent.inputs and self.parent.inputs.get("text") == self.inputs.get("text"))

    def _recipe_to_build(self) -> Recipe:
        return with_copies(self.recipe, self.parent) if self.parent else self.recipe

    def _encoded(self, device: str) -> EncodedData:
        recipe, parent = self.recipe, self.parent
        if not recipe.reads_concepts:
            return EncodedData(self.data)
        has_its_concepts = parent and (not recipe.init or takes_parents_concepts(recipe, self.overrides, parent))
        if run := self.begun or (parent if has_its_concepts else None):
            grow = not recipe.keep_vocabulary
            table = concepts_of_run(self.data, run, recipe.concept_folds, device, grow=grow, to_train=True)
        else:
            table = self._own_concepts(device)
        return EncodedData.of(self.data, table, recipe, device, maps=recipe.reads_maps)

    def _own_concepts(self, device: str) -> Any:
        recipe = self.recipe
        return concepts_for(
            self.data, recipe.concept_folds, device=device, source=recipe.concepts, options=recipe.options
        )

    def _new_run(self, encoded: EncodedData) -> Run:
        data, table, parent, recipe = self.data, encoded.table, self.parent, self._recipe_to_build()
        about = {
            "path": str(data.folder.resolve()),
            "fingerprint": data.fingerprint,
            "concepts": table and table.fingerprint,
            "concept_table": table.folder.name if table else "",
            "concept_precision_at_10": table and table.precision,
            "concept_dim": encoded.vectors.width if encoded.vectors else 0,
            "small_set_keys": self.small_set_keys,
        }
        kind = self.task.model_type
        lists = kind.word_lists(recipe, encoded, self.text, parent.vocabularies if parent else None)
        if parent and (lists != parent.vocabularies or not parent.was_trained_on(data.fingerprint)):
            lists = grown_vocabularies(lists, kind.usage(recipe, encoded, lists), keep=recipe.keep_vocabulary)
        return Run(
            self.out, self.task.name, self.recipe.keys(), about, data.extractor, data.features.dim, lists, self.inputs
        )

    def _write_head(self, run: Run, encoded: EncodedData) -> None:
        for path in (run.folder / name for name in (*_HEAD, *_LOGS)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        learnt = self.parent.learnt() if self.parent else Learnt()
        if encoded.table:
            encoded.table.source.save(run.folder / CONCEPTS_NAME)
            learnt |= encoded.table.source.learnt
        write_json(run.folder / TRAINED_ON_NAME, learnt.including(self.data).marks)
        run.write()


def _begun(out: Path) -> Run | None:
    """The run in `out`. One that has learnt nothing yet does not count, so that a corrected command can replace it."""
    if not (out / CONFIG_NAME).exists():
        return None
    run = Run.open(out)
    return run if run.has_weights or any((out / name).exists() for name in (WEIGHTS_NAME, STAGES_NAME)) else None
