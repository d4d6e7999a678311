"""Captioning as a task: what is built, trained, predicted and scored."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from mia.config.settings import part_of
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.decoding import Decoding, Judge, search
from mia.encoding import EncodedData
from mia.errors import InputError
from mia.metrics import Scores, score_captions
from mia.models.captioning.backbone import WithBackbone
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.ciic.detector import WithDetectorHead
from mia.models.captioning.ensemble import Ensemble
from mia.models.captioning.language_model.model import TUNED
from mia.models.captioning.wrapping import Wrapped
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.runs.run import NGRAMS_NAME, SPELLING_NAME, Run
from mia.structures import Images
from mia.tasks.base import RecipeTask
from mia.tasks.captioning.ciic.detector import train_head
from mia.tasks.captioning.ciic.labels import require_boxes
from mia.tasks.captioning.examples import (
    CaptionBatch,
    CaptionedPhotos,
    Uncaptioned,
    captioned_rows,
    training_captions,
)
from mia.tasks.captioning.hooks import with_plan
from mia.tasks.captioning.inputs import Inputs, photos_to_finetune_on
from mia.tasks.captioning.networks import behind_backbone, build_network, innermost, members_of
from mia.tasks.captioning.ngrams import judge_of_run, save_judge
from mia.tasks.captioning.objectives import CrossEntropy, Objective, SelfCritical
from mia.tasks.captioning.plan import CaptionerPlan, Setup
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.captioning.stand_ins import blinded
from mia.tasks.captioning.text_stage import learn_from_text, recipe_for_text
from mia.tasks.captioning.tokenizing import save_spelling, spelling_of
from mia.tasks.captioning.vocabularies import usage_of_words, vocabularies_for
from mia.tasks.splitting import splitter_of
from mia.tasks.transfer import Usage
from mia.text.languages import Language
from mia.text.pieces import Pieces
from mia.text.spelling import Spelling
from mia.text.tokenizers import Tokenizer, WordTokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss


class CaptioningTask(RecipeTask):
    name, recipe_type, criterion, criterion_scale = "captioning", CaptioningRecipe, "CIDEr", 100
    model: Captioner
    recipe: CaptioningRecipe

    def __init__(
        self, recipe: CaptioningRecipe, feature_dim: int, vocabularies: Mapping[str, list[str]], run: Run | None = None
    ) -> None:
        super().__init__(recipe, feature_dim, vocabularies, run)
        self.run, self.vocabulary = run, Vocabulary(vocabularies["words"])
        kind, self.plan = with_plan(captioners[recipe.model])
        self.tokenizer, self.concept_vocabulary = self.plan.tokenizer(recipe, vocabularies), self.vocabulary
        self.split = splitter_of(vocabularies)
        self.model = build_network(kind, recipe, feature_dim, self.concept_dim, len(self.tokenizer), vocabularies)
        if recipe.finetune and run:
            self.model = WithBackbone(self.model, run.extractor)

    @classmethod
    def check(cls, recipe: CaptioningRecipe, data: PreparedData) -> None:
        super().check(recipe, data)
        if not captioned_rows(data, "train"):
            raise InputError(
                f"{data.folder}: no training photo has a caption; prepare it with `mia prepare --captions FILE`"
            )
        if recipe.text and not Path(recipe.text).is_file():
            raise InputError(f"text={recipe.text}: no such file")
        if recipe.no_broken_endings:
            Language(training_captions(data)).warn_unless_english("no_broken_endings=true")
        if recipe.finetune:
            photos_to_finetune_on(data)
        if not recipe.init:
            if recipe.features != "bottom-up":
                require_boxes(data, f"features={recipe.features}")
            _plan_of(recipe).check(recipe, data)

    @classmethod
    def vocabularies(
        cls, recipe: CaptioningRecipe, encoded: EncodedData, inherited: Mapping[str, list[str]] | None = None
    ) -> dict[str, list[str]]:
        return vocabularies_for(recipe, _plan_of(recipe), encoded, inherited)

    @classmethod
    def usage(
        cls, recipe: CaptioningRecipe, encoded: EncodedData, inherited: Mapping[str, list[str]]
    ) -> dict[str, Usage]:
        return {"words": usage_of_words(recipe, _plan_of(recipe), encoded, inherited)}

    def pretrained_parts(self) -> list[tuple[str, str | None]]:
        return self.plan.pretrained_parts(self.recipe, self._vocabularies)

    @classmethod
    def run_files(cls, run: Run, data: PreparedData) -> None:
        recipe = cls.recipe_type.from_keys(run.recipe)
        tokenizer = _plan_of(recipe).tokenizer(recipe, run.vocabularies)
        if not (run.folder / NGRAMS_NAME).exists():
            save_judge(run, data, tokenizer)
        if _writes_bare_tokens(tokenizer) and not (run.folder / SPELLING_NAME).exists():
            save_spelling(run, data)

    @functools.cached_property
    def spelling(self) -> Spelling:
        assert self.run is not None
        return spelling_of(self.run)

    @functools.cached_property
    def judge(self) -> Judge | None:
        return judge_of_run(self.run, self.tokenizer) if self.run else None

    @functools.cached_property
    def objective(self) -> Objective:
        recipe = self.recipe
        if recipe.objective == "xe":
            return CrossEntropy.of(recipe)
        assert self.judge is not None
        return SelfCritical(self.judge, recipe.samples, recipe.baseline, recipe.max_length, recipe.sample_temperature)

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        recipe = self.recipe
        is_new = not parent or any(parent.recipe.get(key) != getattr(recipe, key) for key in ("text", "refiner"))
        if not (recipe.text and is_new):
            return self._start(encoded, parent, folder, hardware)
        assert self.run is not None
        torch.manual_seed(recipe.seed)
        earlier = CaptioningTask(recipe_for_text(recipe), self.run.feature_dim, self.run.vocabularies, self.run)
        earlier._start(encoded, parent, folder, hardware)
        if recipe.freeze_host:
            earlier.freeze_host()
        learn_from_text(earlier, encoded, hardware)
        return self.take_weights(behind_backbone(self.model), earlier.model.state_dict(), Path(recipe.text))

    def _start(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        if parent:
            self.start_from(parent, self.model if parent.recipe.get("finetune") else behind_backbone(self.model))
            return
        members = members_of(self.model)
        for number, member in enumerate(members, 1):
            own = folder / f"member-{number}" if members[1:] else folder
            setup = Setup(encoded, self.recipe, self.vocabulary, self.tokenizer, own, hardware, self.split)
            if isinstance(member, WithDetectorHead):
                train_head(member.head, setup, intervenes=member.variant != "+ent")
            self.plan.initialise(innermost(member), setup)

    def take_weights(self, network: nn.Module, weights: Mapping[str, Tensor], place: Path) -> None:
        """A language model that the other network kept frozen starts as it was pretrained."""
        pretrained = {name: tensor for name, tensor in network.state_dict().items() if TUNED in name.split(".")}
        super().take_weights(network, pretrained | dict(weights), place)

    @property
    def _first(self) -> Captioner:
        return innermost(members_of(self.model)[0])

    def blank_rows(self, regions: int) -> int:
        """How many blank regions stand in for a photo: one, unless each concept needs a region to go with."""
        refiner: Refiner | None = getattr(self._first, "refiner", None)
        alone = not self.recipe.reads_concepts or (refiner and refiner.joins and self.recipe.concept_count)
        return 1 if alone else min(regions, self.recipe.concept_count or regions)

    def lr_factor(self, parameter_name: str) -> float:
        if parameter_name.startswith("trunk.") and isinstance(self.model, WithBackbone):
            return self.recipe.finetune_lr / (self.recipe.lr or 1)
        prefixes = {module: name for name, module in self.model.named_modules()}
        for network in map(innermost, members_of(self.model)):
            if parameter_name.startswith(prefix := prefixes[network] and f"{prefixes[network]}."):
                return super().lr_factor(parameter_name) * self.plan.lr_factor(
                    network, parameter_name.removeprefix(prefix)
                )
        return 1.0

    @property
    def inputs(self) -> Inputs:
        network = self._first if self.plan.has_extras else None
        pixels = self.model.pixels if isinstance(self.model, WithBackbone) else None
        return Inputs(self.vocabulary, self.plan, network, pixels)

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        return self.inputs.extras_of_photos(photos)

    def images(self, encoded: EncodedData, rows: Sequence[int]) -> Images:
        return self.inputs.images(encoded, rows)

    def training_examples(self, encoded: EncodedData) -> CaptionedPhotos:
        photos, recipe = self.examples(encoded, "train"), self.recipe
        return CaptionedPhotos(photos, self.tokenizer, recipe.captions_per_image, recipe.max_words)

    def examples(self, encoded: EncodedData, split: str, *, scored: bool = True) -> Uncaptioned:
        rows = captioned_rows(encoded.data, split) if scored else encoded.data.rows(split)
        return Uncaptioned(encoded.data, rows, functools.partial(self.inputs.images, encoded))

    def loss(self, batch: CaptionBatch, epoch: int) -> Loss:
        """The members of an ensemble each learn by their own loss."""
        if self.recipe.blind_share and self.training:
            rows = self.blank_rows(batch.images.boxes.shape[1])
            batch = dataclasses.replace(batch, images=blinded(batch.images, self.recipe.blind_share, rows))
        members = members_of(self.model) if isinstance(self.model, Ensemble) else [self.model]
        totals, terms = zip(*(self._loss_of(member, batch, epoch) for member in members), strict=True)
        return Loss(sum(totals[1:], totals[0]), sum(terms[1:], terms[0]))

    def _loss_of(self, network: Captioner, batch: CaptionBatch, epoch: int) -> Loss:
        while isinstance(network, Wrapped):
            # Of what stands in front of a captioner only a backbone trains, and only from this epoch on.
            with torch.set_grad_enabled(torch.is_grad_enabled() and epoch >= self.recipe.finetune_after):
                batch = dataclasses.replace(batch, images=network.transform(batch.images))
            network = network.captioner
        return self.plan.loss(network, self.objective, batch, epoch)

    def predict(self, batch: Images) -> list[str]:
        """As validation decodes: by a search, with its own beam."""
        keys = part_of(Decoding, self.recipe, beam=self.recipe.validation_beam, temperature=0, consensus=0)
        return self.write(self.model, keys, None, batch)

    def write(self, network: Captioner, keys: Decoding, judge: Judge | None, images: Any) -> list[str]:
        tokens = search(network, network.encode(images), keys, self.tokenizer, judge, self.voters(images, keys))
        return [self.text_of(caption, keys) for caption in tokens.tolist()]

    def voters(self, images: Images | Sequence[Images], keys: Decoding) -> list[dict[str, float]]:
        """Each image's concepts, if they have a say in the consensus. Of an ensemble's, those of its first run."""
        first = images if isinstance(images, Images) else images[0]
        if not (keys.needs_judge and keys.consensus_concepts) or first.concept_scores is None:
            return []
        words, special = self.concept_vocabulary.spellings, self.concept_vocabulary.special
        return [
            {words[id_]: score for id_, score in own if id_ not in (special.pad, special.unk)}
            for own in map(zip, first.concepts.tolist(), first.concept_scores.tolist())
        ]

    def text_of(self, ids: Sequence[int], keys: Decoding) -> str:
        if keys.written and _writes_bare_tokens(self.tokenizer):
            return self.spelling.write(self.vocabulary.decode(ids), self.split)
        return self.tokenizer.decode(ids)

    def by_id(self, predictions: Sequence[str], examples: Uncaptioned) -> tuple[dict[Id, Sequence[str]], dict[Id, str]]:
        ids = [examples.data.photos[row].id for row in examples.rows]
        references = (examples.data.captions[row] for row in examples.rows)
        return dict(zip(ids, references, strict=True)), dict(zip(ids, predictions, strict=True))

    def scores(self, references: Mapping[Id, Sequence[str]], predictions: Mapping[Id, str]) -> Scores:
        return score_captions(references, predictions)

    def score(self, predictions: Sequence[str], examples: Uncaptioned) -> Mapping[str, float]:
        """As `scores`, without announcing the tokeniser at every validation."""
        references, by_id = self.by_id(predictions, examples)
        splitter = Language(chain.from_iterable(references.values())).splitter
        return score_captions(references, by_id, tokenizer=splitter.name).values


def _plan_of(recipe: CaptioningRecipe) -> CaptionerPlan:
    return with_plan(captioners[recipe.model])[1]


def _writes_bare_tokens(tokenizer: Tokenizer) -> bool:
    """Pieces have capitals and punctuation of their own."""
    return isinstance(tokenizer, WordTokenizer) and not isinstance(tokenizer.split, Pieces)
