"""Captioning as a task: what is trained on, predicted and scored. A user's own captioner subclasses `Captioner`."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from pathlib import Path

import torch

from mia.concepts import EncodedData
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding import Step
from mia.errors import InputError
from mia.metrics import Scores, score_captions
from mia.models.captioning.batches import CaptionedPhotos, PhotoRows, captioned_rows
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.model import CaptionerModel
from mia.models.captioning.plan import CaptionerPlan
from mia.runs.run import STAGES_NAME, Run
from mia.tasks.base import Task
from mia.tasks.captioning.bare_text import CaptioningRecipe, learn_from_text, read_groups, recipe_for_text
from mia.text.languages import Language
from mia.training import Hardware

__all__ = ["Captioner", "CaptionerPlan", "Step"]


class PhotosToCaption(PhotoRows):
    def by_id(self, predictions: Sequence[str]) -> tuple[dict[Id, Sequence[str]], dict[Id, str]]:
        ids = [self.data.photos[row].id for row in self.rows]
        references = (self.data.captions[row] for row in self.rows)
        return dict(zip(ids, references, strict=True)), dict(zip(ids, predictions, strict=True))

    def validate(self, predictions: Sequence[str]) -> Mapping[str, float]:
        """The tokeniser is named, so that it is not announced at every validation."""
        references, by_id = self.by_id(predictions)
        return score_captions(references, by_id, tokenizer=Language(chain(*references.values())).splitter.name).values


class Captioning(Task):
    name, recipe_type, model_type = "captioning", CaptioningRecipe, CaptionerModel

    def check(self, recipe: CaptioningRecipe, data: PreparedData) -> None:
        if not captioned_rows(data, "train"):
            advice = "prepare it with `mia prepare --captions FILE`"
            raise InputError(f"{data.folder}: no training photo has a caption; {advice}")
        if recipe.min_length > recipe.max_length:
            raise InputError(
                f"min_length={recipe.min_length} is above max_length={recipe.max_length}; raise max_length"
            )
        super().check(recipe, data)

    def bare_text(self, recipe: CaptioningRecipe, data: PreparedData) -> list[list[str]]:
        return read_groups(recipe.text, data)

    def start_with_text(
        self,
        model: CaptionerModel,
        text: Sequence[Sequence[str]],
        encoded: EncodedData,
        parent: Run | None,
        hardware: Hardware,
    ) -> None:
        recipe, run = model.recipe, model.run
        assert run is not None and isinstance(recipe, CaptioningRecipe)
        torch.manual_seed(recipe.seed)
        earlier = CaptionerModel(recipe_for_text(recipe), run.feature_dim, run.vocabularies, run)
        earlier.initialise(encoded, parent, run.folder / STAGES_NAME, hardware)
        if recipe.freeze_host:
            earlier.freeze_host()
        learn_from_text(earlier, text, encoded, hardware)
        model.take_weights(model.behind_backbone, earlier.network.state_dict(), Path(recipe.text))

    def training_examples(self, model: CaptionerModel, encoded: EncodedData) -> CaptionedPhotos:
        return model.with_captions(self.examples(model, encoded, captioned_rows(encoded.data, "train"), scored=True))

    def rows_with_references(self, data: PreparedData, split: str) -> list[int]:
        return captioned_rows(data, split)

    def examples(
        self, model: CaptionerModel, encoded: EncodedData, rows: Collection[int], *, scored: bool
    ) -> PhotosToCaption:
        return PhotosToCaption(encoded.data, list(rows), model.stored_photos(encoded))

    def scores(self, references: Mapping[Id, Sequence[str]], predictions: Mapping[Id, str]) -> Scores:
        return score_captions(references, predictions)
