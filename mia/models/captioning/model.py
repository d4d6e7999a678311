"""Any of our captioners as a task sees it: from photos and captions to a loss, and from photos to text."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from mia.concepts import EncodedData
from mia.config.settings import call_with, part_of
from mia.data.dataset import PreparedData
from mia.decoding import Best, CiderScorer, Decoding, search
from mia.errors import InputError
from mia.files import write_json
from mia.models.base import TextModel
from mia.models.captioning.batches import CaptionBatch, CaptionedPhotos, PhotoRows, training_captions
from mia.models.captioning.captioner import Captioner, Ensemble
from mia.models.captioning.fronts import FeatureHead, WithBackbone
from mia.models.captioning.objectives import CrossEntropy, Objective, SelfCritical, blinded
from mia.models.captioning.plan import CaptionerPlan, Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.captioning.statistics import cider_scorer_of_run, learn_spelling, save_cider_scorer, spelling_of_run
from mia.models.transfer import Usage
from mia.models.words import Vocabularies, least_count, report_cuts, splitter_of, with_tokenizer
from mia.registry import captioners
from mia.runs.run import NGRAMS_NAME, SPELLING_NAME, Run
from mia.structures import Images
from mia.text.languages import Language, Pieces
from mia.text.tokenizers import Spelling, WordTokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss


class ScoredCaption(NamedTuple):
    caption: str
    score: float


class _Member(NamedTuple):
    """One captioner of a network, which has several if it is an ensemble, and any head in front of it."""

    captioner: Captioner
    head: FeatureHead | None


class CaptionerModel(TextModel):
    """`vocabulary` numbers its concepts and, unless its plan brings a tokeniser with ids of its own, its tokens."""

    criterion, criterion_scale = "CIDEr", 100
    network: Captioner
    recipe: CaptionerRecipe

    def __init__(
        self, recipe: CaptionerRecipe, feature_dim: int, vocabularies: Vocabularies, run: Run | None = None
    ) -> None:
        super().__init__(recipe, feature_dim, vocabularies, run)
        self.plan, self.split = _plan_of(recipe), splitter_of(vocabularies)
        self.vocabulary = self.concept_vocabulary = Vocabulary(vocabularies["words"])
        self.tokenizer = self.plan.tokenizer(recipe, vocabularies)
        self._members = [self._new_member() for _ in range(recipe.ensemble)]
        whole = [member.head or member.captioner for member in self._members]
        self.network = Ensemble(whole) if whole[1:] else whole[0]
        if recipe.finetune and run:
            self.network = WithBackbone(self.network, run.extractor)

    def _new_member(self) -> _Member:
        recipe, kind, head = self.recipe, captioners[self.recipe.model], self.recipe.feature_head
        feature_dim, head_dim = head.widths(recipe, self.feature_dim) if head else (self.feature_dim, 0)
        offered = {
            "feature_dim": feature_dim,
            "stored_dim": self.feature_dim,
            "detector_dim": head_dim,
            "features": recipe.features,
            "vocab_size": len(self.tokenizer),
            "vocabularies": self.vocabularies,
            "width": recipe.width,
            "refiner": recipe.build_refiner(recipe.width),
            **recipe.options,
        }
        captioner = call_with(kind, offered)
        gathered_dim = self.feature_dim if recipe.concept_colours else 0
        captioner.concept_embedding = recipe.build_concept_embedding(recipe.width, self.concept_dim, gathered_dim)
        return _Member(captioner, head and call_with(head, offered | {"captioner": captioner}))

    @property
    def backbone(self) -> WithBackbone | None:
        return self.network if isinstance(self.network, WithBackbone) else None

    @property
    def behind_backbone(self) -> Captioner:
        return self.backbone.captioner if self.backbone else self.network

    # Before training

    @classmethod
    def check(cls, recipe: CaptionerRecipe, data: PreparedData) -> None:
        super().check(recipe, data)
        if recipe.concept_colours and (recipe.feature_head or not (recipe.reads_maps or recipe.init)):
            needs = "stored features, concept_maps=aligned and refiner=adapter or mia"
            raise InputError(f"concept_colours=true needs {needs}; give those, or concept_colours=false")
        if recipe.no_broken_endings:
            Language(training_captions(data)).warn_unless_english("no_broken_endings=true")
        if recipe.finetune:
            WithBackbone.check(data)
        if not recipe.init:
            _plan_of(recipe).check(recipe, data)
            if recipe.feature_head:
                recipe.feature_head.check(recipe, data)

    @classmethod
    def word_lists(
        cls,
        recipe: Any,
        encoded: EncodedData,
        bare_text: Sequence[Sequence[str]] = (),
        inherited: Vocabularies | None = None,
    ) -> dict[str, list[str]]:
        data, plan = encoded.data, _plan_of(recipe)
        lists = with_tokenizer(recipe.tokenizer, training_captions(data), "training captions", inherited)
        sentences = list(map(split := splitter_of(lists), training_captions(data)))
        tokenizer = plan.tokenizer(recipe, {"words": [], **lists})
        has_own_ids = not isinstance(tokenizer, WordTokenizer)
        tokens = list(map(tokenizer.encode, training_captions(data))) if has_own_ids else sentences
        report_cuts(tokens, "captions", recipe.max_words, "max_length")
        if inherited:
            return lists
        words = Vocabulary.from_sentences(sentences, least_count(recipe.min_count, lists)).words
        if bare_text:
            words += Vocabulary.from_sentences(map(split, chain(*bare_text)), recipe.text_min_count).words
        if not words:
            raise InputError(f"{data.folder}: no word occurs {recipe.min_count} times in training; add min_count=1")
        if lists or has_own_ids:  # the concepts may be of another language or kind than the tokens
            words += encoded.concept_words
        words, of_head = (
            list(dict.fromkeys(words)),
            recipe.feature_head.vocabularies(data) if recipe.feature_head else {},
        )
        return {"words": words, **lists, **of_head, **plan.vocabularies(recipe, data, words)}

    @classmethod
    def usage(cls, recipe: CaptionerRecipe, encoded: EncodedData, inherited: Vocabularies) -> dict[str, Usage]:
        if not isinstance(_plan_of(recipe).tokenizer(recipe, inherited), WordTokenizer):
            return {"words": Usage(Counter(encoded.concept_words))}
        counts = Counter(chain(*map(splitter_of(inherited), training_captions(encoded.data))))
        return {"words": Usage(counts, least_count(recipe.min_count, inherited))}

    @classmethod
    def pretrained_parts(cls, recipe: CaptionerRecipe, vocabularies: Vocabularies) -> list[tuple[str, str | None]]:
        return _plan_of(recipe).pretrained_parts(recipe, vocabularies)

    def check_keys(self) -> None:
        self.recipe.constraints(self.tokenizer)

    def write_files(self, run: Run, data: PreparedData, bare_text: Sequence[Sequence[str]] = ()) -> None:
        if not (run.folder / NGRAMS_NAME).exists():
            save_cider_scorer(run, data, self.tokenizer)
        if self._writes_bare_tokens and not (run.folder / SPELLING_NAME).exists():
            write_json(run.folder / SPELLING_NAME, dataclasses.asdict(learn_spelling(run, data, chain(*bare_text))))

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        if self.recipe.concept_colours and encoded.maps and not (parent and parent.recipe["concept_colours"]):
            views = encoded.views(self.recipe.concept_count)
            for member in self._members:
                assert member.captioner.concept_embedding.probe
                member.captioner.concept_embedding.probe.fit(views)
        if parent:
            self.start_from(parent, self.network if parent.recipe["finetune"] else self.behind_backbone)
            return
        for number, member in enumerate(self._members, 1):
            own = folder / f"member-{number}" if self._members[1:] else folder
            setup = Setup(encoded.data, self.recipe, self.vocabulary, self.tokenizer, own, hardware, self.split)
            if member.head:
                member.head.initialise(setup)
            self.plan.initialise(member.captioner, setup)

    def may_be_new(self, tensor_name: str) -> bool:
        pretrained = self._members[0].captioner.pretrained_modules
        return super().may_be_new(tensor_name) or any(part in pretrained for part in tensor_name.split("."))

    # Training

    def is_pretrained(self, tensor_name: str) -> bool:
        return bool(self.backbone and self.backbone.is_frozen(tensor_name))

    def lr_factor(self, parameter_name: str) -> float:
        if self.backbone and parameter_name.startswith("trunk."):
            return self.recipe.finetune_lr / (self.recipe.lr or 1)
        prefixes = {module: name and f"{name}." for name, module in self.network.named_modules()}
        for captioner, _ in self._members:
            if parameter_name.startswith(prefixes[captioner]):
                own = self.plan.lr_factor(captioner, parameter_name.removeprefix(prefixes[captioner]))
                return own * super().lr_factor(parameter_name)
        return 1.0

    @property
    def inputs(self) -> "_Inputs":
        captioner = self._members[0].captioner if self.plan.has_extras else None
        return _Inputs(self.vocabulary, self.plan, captioner, self.backbone.pixels if self.backbone else None)

    def stored_photos(self, encoded: EncodedData) -> Callable[[Sequence[int]], Images]:
        return functools.partial(self.inputs.images, encoded)

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        return self.inputs.extras_of_photos(photos)

    def with_captions(self, photos: PhotoRows) -> CaptionedPhotos:
        return CaptionedPhotos(photos, self.tokenizer, self.recipe.captions_per_image, self.recipe.max_words)

    def blank_rows(self, regions: int) -> int:
        """How many blank regions stand in for a photo: one, unless each concept needs a region to go with."""
        refiner = getattr(self._members[0].captioner, "refiner", None)
        alone = not self.recipe.reads_concepts or (refiner and refiner.joins and self.recipe.concept_count)
        return 1 if alone else min(regions, self.recipe.concept_count or regions)

    @functools.cached_property
    def objective(self) -> Objective:
        recipe = self.recipe
        if recipe.objective == "xe":
            return CrossEntropy.of(recipe)
        assert self.cider_scorer is not None
        return SelfCritical(
            self.cider_scorer, recipe.samples, recipe.baseline, recipe.max_length, recipe.sample_temperature
        )

    def loss(self, batch: CaptionBatch, epoch: int) -> Loss:
        """The members of an ensemble each learn by their own loss."""
        images, losses = batch.images, []
        if self.recipe.blind_share and self.training:
            images = blinded(images, self.recipe.blind_share, self.blank_rows(images.boxes.shape[1]))
        if self.backbone:
            with torch.set_grad_enabled(torch.is_grad_enabled() and epoch >= self.recipe.finetune_after):
                images = self.backbone.transform(images)
        for captioner, head in self._members:
            own = dataclasses.replace(batch, images=head.transform(images) if head else images)
            losses.append(self.plan.loss(captioner, self.objective, own, epoch))
        totals, terms = zip(*losses, strict=True)
        return Loss(sum(totals[1:], totals[0]), sum(terms[1:], terms[0]))

    # Writing

    @functools.cached_property
    def cider_scorer(self) -> CiderScorer | None:
        return cider_scorer_of_run(self.run, self.tokenizer) if self.run else None

    def encode(self, images: Images) -> Any:
        return self.network.encode(images)

    def predict(self, batch: Images) -> list[str]:
        """As validation decodes: by a search, with its own beam."""
        keys = part_of(Decoding, self.recipe, beam=self.recipe.validation_beam, temperature=0, consensus=0)
        return [own[0].caption if own else "" for own in self.write(batch, keys)]

    def write(
        self, images: Any, keys: Decoding, top: int = 1, network: Captioner | None = None
    ) -> list[list[ScoredCaption]]:
        """Each photo's best captions. Another `network` may be an ensemble of runs, with `images` for each."""
        network = network or self.network
        best = self.search(network, network.encode(images), images, keys, top)
        tokens, scores = (part.unflatten(0, (-1, top)).tolist() for part in best)
        return [
            [ScoredCaption(self.text_of(ids, keys), score) for ids, score in own if score > -math.inf]
            for own in map(zip, tokens, scores)
        ]

    def search(self, network: Captioner, context: Any, images: Any, keys: Decoding, top: int = 1) -> Best:
        first = images if isinstance(images, Images) else images[0]
        votes = self._votes(first) if keys.consensus_concepts or keys.consensus_doubt else []
        return search(
            network, context, keys, self.tokenizer, self.cider_scorer if keys.by_consensus else None, top, votes
        )

    def _votes(self, images: Images) -> list[dict[str, float]]:
        words, special = self.concept_vocabulary.spellings, self.concept_vocabulary.special
        assert images.concept_scores is not None
        return [
            {words[id_]: score for id_, score in own if id_ not in (special.pad, special.unk)}
            for own in map(zip, images.concepts.tolist(), images.concept_scores.tolist())
        ]

    def text_of(self, ids: Sequence[int], keys: Decoding) -> str:
        if keys.written and self._writes_bare_tokens:
            return self._spelling.write(self.vocabulary.decode(ids), self.split)
        return self.tokenizer.decode(ids)

    @functools.cached_property
    def _spelling(self) -> Spelling:
        assert self.run is not None
        return spelling_of_run(self.run)

    @property
    def _writes_bare_tokens(self) -> bool:
        """Pieces have capitals and punctuation of their own."""
        return isinstance(self.tokenizer, WordTokenizer) and not isinstance(self.tokenizer.split, Pieces)


@dataclass(frozen=True)
class _Inputs:
    """Each of a loader's workers gets a copy, so this holds the `captioner` only if the plan's extras may read it.

    `pixels` is for a backbone that trains.
    """

    concept_vocabulary: Vocabulary
    plan: CaptionerPlan
    captioner: Captioner | None
    pixels: Callable[[Sequence[Image.Image]], Tensor] | None

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        pixels = {"pixels": self.pixels(photos)} if self.pixels else {}
        return {**self.plan.extras_of_photos(self.captioner, photos), **pixels}

    def extras_of_blanks(self, count: int) -> Mapping[str, Any]:
        return self.extras_of_photos([Image.new("RGB", (32, 32))] * count)

    def images(self, encoded: EncodedData, rows: Sequence[int]) -> Images:
        extras = dict(self.plan.extras(self.captioner, encoded.data, rows))
        if self.pixels:
            extras |= self.extras_of_photos(list(map(encoded.data.open_photo, rows)))
        return dataclasses.replace(encoded.images(rows, self.concept_vocabulary), extras=extras)


def _plan_of(recipe: CaptionerRecipe) -> CaptionerPlan:
    kind = captioners[recipe.model]
    if ignored := [name for name in ("loss_under", "initialise", "lr_factor", "extras") if hasattr(kind, name)]:
        raise InputError(f"{recipe.model}: nothing calls a captioner's {ignored[0]}; move it to a CaptionerPlan")
    return CaptionerPlan.of(kind)
