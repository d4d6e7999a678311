"""Captioning as a task: what is built, trained, predicted and scored."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding import Decoder
from mia.errors import InputError
from mia.metrics import Scores, score_captions
from mia.metrics.cider import Rarities
from mia.registry import captioners
from mia.structures import Images
from mia.tasks.base import RecipeTask, Source, build_refiner, call_with
from mia.tasks.captioning.captioner import Captioner, Objective, Setup
from mia.tasks.captioning.ciic.detector import DetectorHead, WithDetectorHead
from mia.tasks.captioning.ciic.labels import class_names, require_boxes
from mia.tasks.captioning.committee import Committee
from mia.tasks.captioning.examples import (
    CaptionBatch,
    CaptionedPhotos,
    Photos,
    captioned_rows,
    encoded_captions,
    training_sentences,
)
from mia.tasks.captioning.finetuning import WithBackbone, check_finetuning
from mia.tasks.captioning.objectives import CrossEntropy, Reward, SelfCritical
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.captioning.writing import save_rarities, search, training_rarities
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss
from mia.training.run import RARITIES_NAME, Run


def build_captioner(recipe: CaptioningRecipe, stored_dim: int, vocabularies: Mapping[str, list[str]]) -> Captioner:
    constructor = captioners[recipe.model]
    detector_dim = 0 if recipe.features == "bottom-up" else recipe.iod_width
    parts = {
        "feature_dim": detector_dim + (0 if recipe.features == "only-iod" else stored_dim),
        "stored_dim": stored_dim,
        "detector_dim": detector_dim,
        "vocab_size": len(Vocabulary(vocabularies["words"])),
        "vocabularies": vocabularies,
        "width": recipe.width,
        "refiner": build_refiner(recipe, constructor.streams),
    }
    captioner = call_with(constructor, {**parts, **recipe.options})
    if not detector_dim:
        return captioner
    head = DetectorHead(stored_dim, detector_dim, len(vocabularies["classes"]), recipe.iod_prior)
    return WithDetectorHead(captioner, head, recipe.features)


class CaptioningTask(RecipeTask):
    name, recipe_type, models, criterion = "captioning", CaptioningRecipe, captioners, "CIDEr"
    model: Captioner

    def __init__(self, recipe: CaptioningRecipe, feature_dim: int, vocabularies: Mapping[str, list[str]]) -> None:
        super().__init__(recipe, feature_dim, vocabularies)
        self.recipe = recipe
        #: The keys that `predict` decodes with: validation's, until a loaded run sets its own.
        self.decoding = dataclasses.replace(recipe, beam=recipe.validation_beam, temperature=0.0, consensus=0)
        self.rarities: Rarities | None = None
        self.vocabulary = self.concept_vocabulary = Vocabulary(vocabularies["words"])
        members = [build_captioner(recipe, feature_dim, vocabularies) for _ in range(recipe.ensemble)]
        self.model = Committee(members) if members[1:] else members[0]
        self.objective: Objective = CrossEntropy(
            recipe.smoothing, recipe.scheduled_sampling, recipe.scheduled_sampling_every
        )

    @classmethod
    def check(cls, recipe: CaptioningRecipe, data: PreparedData) -> None:
        super().check(recipe, data)
        if not captioned_rows(data, "train"):
            raise InputError(
                f"{data.folder}: no training photo has a caption; prepare it with `mia prepare --captions FILE`"
            )
        if recipe.finetune:
            check_finetuning(data)
        if not recipe.init:
            if recipe.features != "bottom-up":
                require_boxes(data, f"features={recipe.features}")
            captioners[recipe.model].check(recipe, data)

    @classmethod
    def vocabularies(cls, recipe: CaptioningRecipe, source: Source) -> dict[str, list[str]]:
        data = source.data
        words = Vocabulary.from_sentences(training_sentences(data), recipe.min_count).words
        if not words:
            raise InputError(f"{data.folder}: no word occurs {recipe.min_count} times in training; add min_count=1")
        classes = {} if recipe.features == "bottom-up" else {"classes": class_names(data)}
        return {"words": words, **classes, **captioners[recipe.model].vocabularies(recipe, data, words)}

    def use_extractor(self, spec: Mapping[str, Any]) -> None:
        if self.recipe.finetune and not isinstance(self.model, WithBackbone):
            self.model = WithBackbone(self.model, spec, self.recipe)

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        return self.model.extras_of_photos(photos)

    def initialise(self, source: Source, folder: Path, hardware: Hardware) -> None:
        self.model.initialise(Setup(source, self.recipe, self.vocabulary, folder, hardware))

    def keep_with(self, run: Run, source: Source) -> None:
        if self.recipe.consensus:
            save_rarities(training_rarities(source.data, self.vocabulary), run.folder / RARITIES_NAME, run.stamp)

    def lr_factor(self, parameter_name: str) -> float:
        return super().lr_factor(parameter_name) * self.model.lr_factor(parameter_name)

    def training_examples(self, source: Source) -> CaptionedPhotos:
        recipe, photos = self.recipe, self.scored_examples(source, "train")
        if recipe.objective == "scst":
            reward = Reward([encoded_captions(source.data, row, self.vocabulary) for row in photos.rows])
            self.objective = SelfCritical(
                reward, recipe.samples, recipe.baseline, recipe.max_length, recipe.sample_temperature
            )
        return CaptionedPhotos(photos, self.vocabulary, recipe.captions_per_image, recipe.max_words)

    def scored_examples(self, source: Source, split: str) -> Photos:
        return Photos(source.data, captioned_rows(source.data, split), functools.partial(self.images, source))

    def all_examples(self, source: Source, split: str) -> Photos:
        return Photos(source.data, source.data.rows(split), functools.partial(self.images, source))

    def images(self, source: Source, rows: Sequence[int]) -> Images:
        return dataclasses.replace(source.images(rows, self.vocabulary), extras=self.model.extras(source.data, rows))

    def loss(self, batch: CaptionBatch, epoch: int) -> Loss:
        return self.model.loss_under(self.objective, batch, epoch)

    def predict(self, batch: Images) -> list[str]:
        return self.spell(self.write(self.model, self.model.encode(batch)))

    def write(self, model: Decoder, context: Any) -> Tensor:
        return search(model, context, self.decoding, self.vocabulary, self.rarities)

    def spell(self, tokens: Tensor) -> list[str]:
        return [" ".join(self.vocabulary.decode(caption)) for caption in tokens.tolist()]

    def by_id(self, predictions: Sequence[str], examples: Photos) -> tuple[dict[Id, Sequence[str]], dict[Id, str]]:
        ids = [examples.data.photos[row].id for row in examples.rows]
        references = (examples.data.captions[row] for row in examples.rows)
        return dict(zip(ids, references, strict=True)), dict(zip(ids, predictions, strict=True))

    def scores(self, references: Mapping[Id, Sequence[str]], predictions: Mapping[Id, str]) -> Scores:
        return score_captions(references, predictions)
