"""VQA as a task: what is built, trained, predicted and scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch.nn import functional as F

from mia.config import Recipe, setting
from mia.data.dataset import PreparedData
from mia.data.records import SPLITS, Id, Question
from mia.errors import InputError
from mia.metrics import Scores, score_answers
from mia.registry import answerers
from mia.structures import Images
from mia.tasks.base import RecipeTask, Source, build_refiner, call_with
from mia.tasks.embeddings import start_from_word_vectors
from mia.tasks.vqa.answerer import Answerer
from mia.tasks.vqa.examples import QuestionBatch, QuestionExamples
from mia.tasks.vqa.text import AnswerList, frequent_answers, question_tokens, question_words
from mia.text.ptb import tokenize
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss


@dataclass(frozen=True, kw_only=True)
class VQARecipe(Recipe):
    min_answer_count: int = setting(9, least=1)
    shuffle_photos: bool = False


def questions_of(data: PreparedData, split: str, *, answered: bool = True) -> list[Question]:
    rows = set(data.rows(split))
    return [question for question in data.questions if question.photo in rows and (question.answers or not answered)]


class VQATask(RecipeTask):
    name, recipe_type, models, criterion = "vqa", VQARecipe, answerers, "overall"
    model: Answerer

    def __init__(self, recipe: VQARecipe, feature_dim: int, vocabularies: Mapping[str, list[str]]) -> None:
        super().__init__(recipe, feature_dim, vocabularies)
        self.recipe, self.answers = recipe, AnswerList(vocabularies["answers"])
        self.vocabulary = Vocabulary(vocabularies["questions"])
        self.concept_vocabulary = Vocabulary(vocabularies["concepts"])
        constructor = answerers[recipe.model]
        parts = {
            "feature_dim": feature_dim,
            "question_words": len(self.vocabulary),
            "concept_words": len(self.concept_vocabulary),
            "answers": len(self.answers.answers),
            "refiner": build_refiner(recipe, constructor.streams),
            "width": recipe.width,
        }
        self.model = call_with(constructor, {**parts, **recipe.options})

    @classmethod
    def check(cls, recipe: VQARecipe, data: PreparedData) -> None:
        super().check(recipe, data)
        if not questions_of(data, "train"):
            advice = "prepare it with `mia prepare --questions FILE --answers FILE`"
            raise InputError(f"{data.folder}: no training photo has an answered question; {advice}")

    @classmethod
    def vocabularies(cls, recipe: VQARecipe, source: Source) -> dict[str, list[str]]:
        questions = questions_of(source.data, "train")
        if not (answers := frequent_answers(questions, recipe.min_answer_count)):
            cause = f"no answer is that of {recipe.min_answer_count} training questions"
            raise InputError(f"{source.data.folder}: {cause}; add min_answer_count=1")
        words = Vocabulary.from_sentences((question_words(each.text) for each in questions), recipe.min_count).words
        return {"questions": words, "concepts": source.concepts.words if source.concepts else [], "answers": answers}

    def initialise(self, source: Source, folder: Path, hardware: Hardware) -> None:
        data, model = source.data, self.model
        if self.recipe.word_vectors:
            # Word vectors train on a million words at most, so most of a large set need not be tokenised.
            questions, rows = questions_of(data, "train"), data.rows("train")
            questions, rows = questions[:: 1 + len(questions) // 75_000], rows[:: 1 + len(rows) // 10_000]
            text = [question_words(f"{question.text} {question.main_answer or ''}") for question in questions]
            text += [tokenize(caption) for row in rows for caption in data.captions[row]]
            start_from_word_vectors(model.question.embedding, self.vocabulary.words, text, self.recipe)
            model.question.start_from(model.question.embedding.weight)
            if model.regions.concepts:
                start_from_word_vectors(model.regions.concepts, self.concept_vocabulary.words, text, self.recipe)

    def encode(self, text: str) -> list[int]:
        return question_tokens(text, self.vocabulary, self.recipe.max_words)

    def training_examples(self, source: Source) -> QuestionExamples:
        return QuestionExamples(questions_of(source.data, "train"), self._images(source), self.encode, self.answers)

    def scored_examples(self, source: Source, split: str) -> QuestionExamples:
        return QuestionExamples(questions_of(source.data, split), self._images(source), self.encode)

    def all_examples(self, source: Source, split: str) -> QuestionExamples:
        return QuestionExamples(questions_of(source.data, split, answered=False), self._images(source), self.encode)

    def _images(self, source: Source) -> Callable[[Sequence[int]], Images]:
        shown = np.arange(len(source.data.photos))
        if self.recipe.shuffle_photos:
            # The blind control: each question gets another photo of its split.
            for split in SPLITS:
                rows = np.random.default_rng(self.recipe.seed).permutation(source.data.rows(split)).astype(int)
                shown[rows] = np.roll(rows, 1)
        return _Shown(source, self.concept_vocabulary, shown)

    def loss(self, batch: QuestionBatch, epoch: int) -> Loss:
        assert batch.targets is not None
        logits = self.model(batch.images, batch.questions).logits
        return Loss(F.binary_cross_entropy_with_logits(logits.float(), batch.targets, reduction="sum"), len(logits))

    def predict(self, batch: QuestionBatch) -> list[str]:
        best = self.model(batch.images, batch.questions).logits.argmax(1)
        return [self.answers.answers[index] for index in best.tolist()]

    def by_id(self, predictions: Sequence[str], examples: QuestionExamples) -> tuple[list[Question], dict[Id, str]]:
        return examples.questions, {one.id: text for one, text in zip(examples.questions, predictions, strict=True)}

    def scores(self, references: Sequence[Question], predictions: Mapping[Id, str]) -> Scores:
        return score_answers(references, predictions)


@dataclass(frozen=True)
class _Shown:
    """Rows to a batch. No closure, since a loader's workers may need it pickled."""

    source: Source
    vocabulary: Vocabulary
    rows: np.ndarray

    def __call__(self, rows: Sequence[int]) -> Images:
        return self.source.images(self.rows[list(rows)].tolist(), self.vocabulary)
