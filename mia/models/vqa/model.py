"""Any of our VQA networks as a task sees it: from photos and questions to a loss, and to answers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mia.concepts import EncodedData
from mia.concepts.photos import with_patches
from mia.concepts.vectors import kept_text_vectors
from mia.config.settings import Network, Size, call_with, settings
from mia.data.dataset import PreparedData
from mia.data.records import Question
from mia.data.store import FeatureStore
from mia.errors import InputError, log
from mia.metrics import score_answers
from mia.models.base import Plan, TextModel
from mia.models.recipe import Recipe
from mia.models.transfer import Usage
from mia.models.vqa.answerer import Answerer, RegionEncoder
from mia.models.vqa.batches import (
    AnswerList,
    QuestionBatch,
    QuestionReader,
    answer_counts,
    frequent_answers,
    question_splitter,
    questions_of,
)
from mia.models.vqa.calibration import Answer, Calibration
from mia.models.vqa.gathering import Gathering
from mia.models.vqa.layers import QuestionEncoder
from mia.models.vqa.word_scores import MENTIONS, MentionTable, WordScorer, WordScores, check_embeddings, fit_scorer
from mia.models.words import (
    TRAINED,
    Vocabularies,
    at_width,
    fitted_vectors,
    least_count,
    report_cuts,
    start_from_word_vectors,
    with_tokenizer,
)
from mia.registry import answerers, refiners
from mia.runs.run import Run
from mia.structures import Images
from mia.text.ptb import tokenize
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss

#: The value of `word_vectors` that takes them from the backbone's text tower.
TOWER = "tower"


@settings
class AnswererRecipe(Recipe):
    """The keys that all our VQA networks have. docs/reference/keys.md explains each."""

    task = "vqa"
    models = answerers

    min_answer_count: Size = 9
    shuffle_photos: bool = False
    word_scores: Network[Literal["none", "question", "answers", "both"]] = "none"
    word_score_rank: Network[Size] = 256
    whole_photo: Network[bool] = False
    calibrate: Network[bool] = False

    @property
    def fits_scorer(self) -> bool:
        return self.word_scores != "none" or self.whole_photo


class AnswererPlan(Plan):
    """The plan of any VQA model that has none of its own."""

    def loss(self, network: Any, batch: QuestionBatch, epoch: int) -> Loss:
        """A sum, and the number of its terms. `batch.targets` [Q, A] holds the accuracy that each answer would earn."""
        assert batch.targets is not None
        logits = network(batch.images, batch.questions).logits
        return Loss(F.binary_cross_entropy_with_logits(logits.float(), batch.targets, reduction="sum"), len(logits))


class AnswererModel(TextModel):
    """It chooses from a list of `answers`."""

    criterion = "overall"
    network: Answerer
    recipe: AnswererRecipe

    def __init__(
        self, recipe: AnswererRecipe, feature_dim: int, vocabularies: Vocabularies, run: Run | None = None
    ) -> None:
        super().__init__(recipe, feature_dim, vocabularies, run)
        self.answers, self.vocabulary = AnswerList(vocabularies["answers"]), Vocabulary(vocabularies["questions"])
        self.read_questions = QuestionReader(self.vocabulary, recipe.max_words, question_splitter(vocabularies))
        self.concept_vocabulary = Vocabulary(vocabularies["concepts"])
        kind = answerers[recipe.model]
        reads_raw = refiners[recipe.refiner].keeps_regions and not recipe.options.get("project", True)
        offered: dict[str, Any] = {
            "feature_dim": feature_dim,
            "question_words": len(self.vocabulary),
            "concept_words": len(self.concept_vocabulary) if recipe.concept_embedding == "table" else 0,
            "answers": len(self.answers.answers),
            "refiner": recipe.build_refiner(feature_dim if reads_raw else recipe.width),
            "width": recipe.width,
        }
        self.network, self.plan = call_with(kind, {**offered, **recipe.options}), AnswererPlan.of(kind)
        if isinstance(regions := getattr(self.network, "regions", None), RegionEncoder):
            regions.concept_embedding = recipe.build_concept_embedding(regions.dim, self.concept_dim)
        self._mentions: MentionTable | None = None
        if recipe.fits_scorer:
            self._add_word_scores()
        if recipe.calibrate:
            self.network.calibration = Calibration()
        if self.finds_words(recipe, run.extractor if run else {"kind": "siglip"}):
            shuffle, self.reads_patches = recipe.concept_maps == "shuffled", True
            self.network.gathering = Gathering(self.network.question, offered["answers"], feature_dim, shuffle=shuffle)

    @classmethod
    def finds_words(cls, recipe: AnswererRecipe, extractor: Mapping[str, Any]) -> bool:
        is_ours = answerers[recipe.model].forward is Answerer.forward
        return recipe.concept_maps != "none" and extractor["kind"] == "siglip" and is_ours

    def _add_word_scores(self) -> None:
        network, recipe = self.network, self.recipe
        if type(network).forward is not Answerer.forward or not isinstance(network.question, QuestionEncoder):
            raise InputError(f"{recipe.model} reads its inputs in its own way; leave out word_scores= and whole_photo=")
        scorer = WordScorer(self.feature_dim, recipe.word_score_rank, len(self.vocabulary), len(self.answers.answers))
        region_dim = network.regions.dim if recipe.whole_photo else 0
        network.word_scores = WordScores(scorer, network.question, recipe.word_scores, region_dim)

    @property
    def scorer(self) -> WordScorer | None:
        return self.network.word_scores.scorer if self.recipe.fits_scorer else None

    @classmethod
    def check(cls, recipe: AnswererRecipe, data: PreparedData) -> None:
        super().check(replace(recipe, word_vectors="") if recipe.word_vectors == TOWER else recipe, data)

    @classmethod
    def word_lists(
        cls,
        recipe: Any,
        encoded: EncodedData,
        bare_text: Sequence[Question] = (),
        inherited: Vocabularies | None = None,
    ) -> dict[str, list[str]]:
        questions = questions_of(encoded.data, "train")
        lists = with_tokenizer(recipe.tokenizer, (each.text for each in questions), "training questions", inherited)
        split = question_splitter(lists)
        sentences = [split(each.text) for each in questions]
        report_cuts(sentences, "questions", recipe.max_words)
        if inherited:
            return {**lists, "concepts": inherited["concepts"] or encoded.concept_words}
        if not (answers := frequent_answers(questions, recipe.min_answer_count)):
            cause = f"no answer is that of {recipe.min_answer_count} training questions"
            raise InputError(f"{encoded.data.folder}: {cause}; add min_answer_count=1")
        words = Vocabulary.from_sentences(sentences, least_count(recipe.min_count, lists)).words
        if bare_text:
            theirs = Vocabulary.from_sentences((split(each.text) for each in bare_text), recipe.text_min_count).words
            words = list(dict.fromkeys([*words, *theirs]))
            answers = list(dict.fromkeys([*answers, *frequent_answers(bare_text, recipe.text_min_count, answers)]))
        return {"questions": words, "concepts": encoded.concept_words, "answers": answers, **lists}

    @classmethod
    def usage(cls, recipe: AnswererRecipe, encoded: EncodedData, inherited: Vocabularies) -> dict[str, Usage]:
        questions, split = questions_of(encoded.data, "train"), question_splitter(inherited)
        counts = Counter(word for each in questions for word in split(each.text))
        return {
            "questions": Usage(counts, least_count(recipe.min_count, inherited)),
            "answers": Usage(answer_counts(questions, inherited["answers"]), recipe.min_answer_count),
            "concepts": Usage(Counter(encoded.concept_words)),
        }

    def is_added(self, parameter_name: str) -> bool:
        return super().is_added(parameter_name) or parameter_name.startswith("regions.concepts.")

    def may_be_new(self, tensor_name: str) -> bool:
        return super().may_be_new(tensor_name) or tensor_name.startswith("calibration.")

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        data, device = encoded.data, str(hardware.device)
        if parent:
            self.start_from(parent, self.network)
        elif self.recipe.word_vectors:
            self._start_words(data, device)
        if self.scorer:
            check_embeddings(self.scorer, data)
            before = parent.vocabularies if parent else {"questions": [], "answers": []}
            inherited = (len(Vocabulary(before["questions"])), len(before["answers"]))
            fit_scorer(self.scorer, self.mentions(data), device, inherited)
        if self.reads_patches:
            self.network.gathering.fill(data, self.vocabulary, self.answers.answers, device)

    @torch.no_grad()
    def _start_words(self, data: PreparedData, device: str) -> None:
        """Set the vectors of its words, answers and concepts."""
        network, recipe, first = self.network, self.recipe, len(Vocabulary.special)
        possible = [(network.question.embedding, self.vocabulary), (network.regions.concepts, self.concept_vocabulary)]
        tables = [(table, vocabulary) for table, vocabulary in possible if table]
        scored = network.word_scores.to_answers if self.scorer else None
        parts = [(table.weight[first : len(vocabulary)], vocabulary.words) for table, vocabulary in tables]
        parts += [(scored.vectors, self.answers.answers)] if scored else []
        entries = [word for _, words in parts for word in words]
        if recipe.word_vectors == TOWER and (found := kept_text_vectors(data, entries, device)) is not None:
            for (rows, _), vectors in zip(parts, found.split([len(words) for _, words in parts]), strict=True):
                _take(rows, at_width(vectors - vectors.mean(0), rows.shape[1]))
        else:
            if recipe.word_vectors == TOWER:
                log.info("%s has no SigLIP embeddings, so word vectors are trained on its text", data.folder)
                recipe = replace(recipe, word_vectors=TRAINED)
            text = _sentences(data, questions_of(data, "train"), self.read_questions.split)
            for table, vocabulary in tables:
                start_from_word_vectors(table, vocabulary, text, recipe)
            if scored:
                _take(scored.vectors, fitted_vectors(self.answers.answers, text, recipe, scored.vectors.shape[1]))
        network.question.start_from(network.question.embedding.weight)

    def mentions(self, data: PreparedData) -> MentionTable:
        if self._mentions is None or self._mentions.data is not data:
            self._mentions = MentionTable(data, self.vocabulary, self.answers.answers)
        return self._mentions

    def stored_photos(self, encoded: EncodedData, *, to_train: bool = False) -> Callable[[Sequence[int]], Images]:
        if self.scorer:
            check_embeddings(self.scorer, encoded.data)
        patches = with_patches(encoded.data, encoded.data.extractor, None) if self.reads_patches else None
        data, is_blind = encoded.data, self.recipe.shuffle_photos
        shown = data.other_photos(self.recipe.seed) if is_blind else np.arange(len(data.photos))
        mentions = self.mentions(encoded.data) if to_train and self.scorer else None
        return _Shown(encoded, self.concept_vocabulary, shown, mentions, patches)

    def encode(self, images: Images) -> Any:
        return self.network.regions(images)

    def loss(self, batch: QuestionBatch, epoch: int) -> Loss:
        return self.plan.loss(self.network, batch, epoch)

    def predict(self, batch: QuestionBatch) -> list[str]:
        logits, best = self.network(batch.images, batch.questions).logits.float().max(1)
        return [
            Answer.of(self.answers.answers[index], logit)
            for index, logit in zip(best.tolist(), logits.tolist(), strict=True)
        ]

    def score(self, predictions: Sequence[Any], examples: Any) -> Mapping[str, float]:
        """Each validation also fits the calibration, which is then kept with these weights."""
        if self.recipe.calibrate:
            percent = score_answers(*examples.by_id(predictions)).each("overall")
            accuracies = [percent[question.id] / 100 for question in examples.questions]
            self.network.calibration.fit([each.logit for each in predictions], accuracies)
        return super().score(predictions, examples)

    def write(self, batch: QuestionBatch, top: int) -> list[list[tuple[str, float]]]:
        """Each question's best answers, with the accuracy that each is expected to earn."""
        logits = self.network(batch.images, batch.questions).logits.float()
        logits, best = (part[:, :top] for part in logits.sort(dim=1, descending=True, stable=True))
        logits = self.network.calibration(logits) if self.recipe.calibrate else logits
        return [
            [(self.answers.answers[index], score) for index, score in own]
            for own in map(zip, best.tolist(), logits.sigmoid().tolist())
        ]


@dataclass(frozen=True)
class _Shown:
    """Rows to a batch. No closure, since a loader's workers may need it pickled."""

    encoded: EncodedData
    vocabulary: Vocabulary
    rows: np.ndarray
    table: MentionTable | None
    patches: FeatureStore | None

    def __call__(self, rows: Sequence[int]) -> Images:
        images = self.encoded.images(shown := self.rows[list(rows)].tolist(), self.vocabulary, patches=self.patches)
        return replace(images, extras={MENTIONS: self.table.of(shown)}) if self.table else images


def _take(rows: Tensor, vectors: Tensor) -> None:
    """At the scale that the model chose for `rows`."""
    rows.copy_(vectors * rows.norm() / vectors.norm().clamp(min=1e-12))


def _sentences(data: PreparedData, questions: Sequence[Question], split: Callable[[str], list[str]]) -> list[list[str]]:
    # Word vectors train on a million words at most, so most of a large set need not be tokenised.
    rows = data.rows("train")
    questions, rows = questions[:: 1 + len(questions) // 75_000], rows[:: 1 + len(rows) // 10_000]
    text = [split(f"{question.text} {question.main_answer or ''}") for question in questions]
    return text + [tokenize(caption) for row in rows for caption in data.captions[row]]
