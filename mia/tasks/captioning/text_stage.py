"""Training a captioner on bare text. The data set keeps the result, for every run that would make the same."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mia.config.settings import keys_of
from mia.digests import short_digest
from mia.encoding import EncodedData
from mia.extractors.weights import digest_of
from mia.files import locked
from mia.runs.run import RESULT_NAME
from mia.tasks.captioning.bare_text import BareCaptions, read_groups
from mia.tasks.captioning.objectives import ObjectiveSettings
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.captioning.stand_ins import BlankRegions, ImaginedConcepts, SimilarRegions
from mia.tasks.refining import RefinerSettings
from mia.training import Hardware, fit

if TYPE_CHECKING:
    from mia.tasks.captioning.task import CaptioningTask

WARMUP, WEIGHT_DECAY = 0.05, 0.01
#: With the network's own keys, these decide what the stage learns.
_SHAPE_THE_STAGE = (
    *("model", "seed", "epochs", "lr", "batch_size", "smoothing", "captions_per_image", "max_words", "text_noise"),
    *("refiner_lr_factor", "freeze_host", "optimizer", "beta1", "beta2", "eps", "clip_norm", "clip_value"),
)


def recipe_for_text(recipe: CaptioningRecipe) -> CaptioningRecipe:
    """Cross-entropy on a one-cycle schedule, and no dropout, since the text is seen only a few times."""
    keys: dict[str, Any] = {name: key.default for name, key in keys_of(ObjectiveSettings).items()}
    keys |= {"epochs": recipe.text_epochs, "lr": recipe.text_lr, "batch_size": recipe.text_batch_size}
    keys |= {"schedule": "one-cycle", "warmup": WARMUP, "weight_decay": WEIGHT_DECAY, "finetune": False}
    keys |= {"smoothing": recipe.smoothing}
    options = {key: 0.0 if key.endswith("dropout") else value for key, value in recipe.options.items()}
    has_nothing_to_align = recipe.text_regions == "blank" and recipe.output == "joined" and not recipe.init
    if recipe.refiner == "join" or (recipe.refiner == "adapter" and has_nothing_to_align):
        # Both then have `join`'s stage, and the adapter starts at zero on the photos.
        options = {key: value for key, value in options.items() if key != "adapter_width"}
        keys |= {name: key.default for name, key in keys_of(RefinerSettings).items() if name != "freeze_host"}
        keys |= {"refiner": "join"}
    keys["refiner_dropout"] = 0.0
    return dataclasses.replace(recipe, **keys, options=options)


def learn_from_text(task: "CaptioningTask", encoded: EncodedData, hardware: Hardware) -> None:
    """Train `task`, whose recipe is a `recipe_for_text`, or go on with that, or load the finished weights."""
    recipe, folder = task.recipe, encoded.data.derived_path(f"text-stage-{_digest(task, encoded)}")
    with locked(folder, wait=True) if hardware.is_main else contextlib.nullcontext():
        hardware.wait()
        examples: Any = () if (folder / RESULT_NAME).exists() else _examples(task, encoded)
        fit(task, recipe, examples, folder=folder, hardware=hardware, name="text")


def _digest(task: "CaptioningTask", encoded: EncodedData) -> str:
    recipe = task.recipe
    with Path(recipe.text).open("rb") as file:
        text = hashlib.file_digest(file, "sha256").hexdigest()
    keys = {key: getattr(recipe, key) for key in _SHAPE_THE_STAGE} | recipe.network_keys()
    keys["concepts"] = encoded.concepts and encoded.concepts.fingerprint
    if recipe.text_regions != "blank":  # a key that 0.3.0's stages were named without
        keys["text_regions"] = recipe.text_regions
    return short_digest([text, keys, digest_of(task.model.state_dict()), task.vocabulary.words])


def _examples(task: "CaptioningTask", encoded: EncodedData) -> BareCaptions:
    recipe, features = task.recipe, encoded.data.features
    blank = BlankRegions(task.blank_rows(features.max_regions), features.dim)
    return BareCaptions(
        read_groups(recipe.text, encoded.data),
        ImaginedConcepts(encoded, recipe.text_noise) if encoded.concepts and encoded.concepts.words else None,
        SimilarRegions(encoded.data) if recipe.text_regions == "similar" else blank,
        task.inputs.extras_of_blanks,
        encoded,
        task.tokenizer,
        task.concept_vocabulary,
        recipe.captions_per_image,
        recipe.max_words,
    )
