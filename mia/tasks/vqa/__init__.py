"""VQA as a task: what is trained on, predicted and scored. A user's own model subclasses `Answerer`."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from mia.concepts import EncodedData
from mia.config.settings import settings
from mia.data.dataset import PreparedData
from mia.data.records import Id, Question
from mia.errors import InputError
from mia.metrics import Scores, score_answers
from mia.metrics.vqa import are_votes
from mia.models.vqa.answerer import Answerer
from mia.models.vqa.batches import AnswerList, QuestionBatch, QuestionReader, questions_of
from mia.models.vqa.layers import Answers, Questions
from mia.models.vqa.model import AnswererModel, AnswererPlan, AnswererRecipe
from mia.runs.run import STAGES_NAME, Run
from mia.structures import Images
from mia.tasks.base import Task
from mia.tasks.vqa.bare_text import BareQuestions, TextSettings, bare_questions
from mia.training import Hardware, fit

__all__ = ["Answerer", "AnswererPlan", "Answers", "Questions"]


MOST_QUESTIONS = 32  # a photo with more is several items, which bounds a batch's memory
TEXT_WARMUP = 0.05


@settings
class VQARecipe(TextSettings, AnswererRecipe):
    pass


class QuestionExamples:
    """An item is a photo with its questions, so that it is encoded once. `questions` has them in the batches' order.

    `images` makes a batch of photos from their rows. Without `answers`, no targets.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        images: Callable[[Sequence[int]], Images],
        read: QuestionReader,
        answers: AnswerList | None = None,
    ) -> None:
        self.questions = sorted(questions, key=attrgetter("photo"))
        self._images, self._read, self._answers = images, read, answers
        by_photo = (list(group) for _, group in itertools.groupby(self.questions, attrgetter("photo")))
        self._items = [
            group[at : at + MOST_QUESTIONS] for group in by_photo for at in range(0, len(group), MOST_QUESTIONS)
        ]

    def __len__(self) -> int:
        return len(self._items)

    def batch(self, items: Sequence[int], epoch: int) -> QuestionBatch:
        questions = [question for item in items for question in self._items[item]]
        positions: dict[int, int] = {}
        image = [positions.setdefault(question.photo, len(positions)) for question in questions]
        asked = self._read([question.text for question in questions], image, len(positions))
        targets = self._answers.target_matrix(questions) if self._answers else None
        return QuestionBatch(self._images(list(positions)), asked, targets)

    def by_id(self, predictions: Sequence[str]) -> tuple[list[Question], dict[Id, str]]:
        return self.questions, {one.id: text for one, text in zip(self.questions, predictions, strict=True)}

    def validate(self, predictions: Sequence[str]) -> Mapping[str, float]:
        return score_answers(*self.by_id(predictions)).values


class VQA(Task):
    name, recipe_type, model_type, splits_may_share = "vqa", VQARecipe, AnswererModel, True

    def check(self, recipe: VQARecipe, data: PreparedData) -> None:
        if not questions_of(data, "train"):
            advice = "prepare it with `mia prepare --questions FILE --answers FILE`"
            raise InputError(f"{data.folder}: no training photo has an answered question; {advice}")
        super().check(recipe, data)

    def bare_text(self, recipe: VQARecipe, data: PreparedData) -> list[Question]:
        return bare_questions(recipe.text, data)

    def start_with_text(
        self,
        model: AnswererModel,
        text: Sequence[Question],
        encoded: EncodedData,
        parent: Run | None,
        hardware: Hardware,
    ) -> None:
        assert model.run is not None
        recipe: Any = model.recipe
        model.initialise(encoded, parent, folder := model.run.folder / STAGES_NAME, hardware)
        sizes = {"epochs": recipe.text_epochs, "lr": recipe.text_lr, "batch_size": recipe.text_batch_size}
        stage = replace(recipe, **sizes, schedule="one-cycle", warmup=TEXT_WARMUP)
        fit(model, stage, BareQuestions(model, text, encoded), folder=folder / "text", hardware=hardware, name="text")

    def training_examples(self, model: AnswererModel, encoded: EncodedData) -> QuestionExamples:
        questions = questions_of(encoded.data, "train")
        answers = AnswerList(model.answers.answers, are_votes(questions))
        return QuestionExamples(questions, model.stored_photos(encoded, to_train=True), model.read_questions, answers)

    def rows_with_references(self, data: PreparedData, split: str) -> list[int]:
        return sorted({question.photo for question in questions_of(data, split)})

    def examples(
        self, model: AnswererModel, encoded: EncodedData, rows: Collection[int], *, scored: bool
    ) -> QuestionExamples:
        questions = self.questions(encoded.data, rows, scored=scored)
        return QuestionExamples(questions, model.stored_photos(encoded), model.read_questions)

    @staticmethod
    def questions(data: PreparedData, rows: Collection[int], *, scored: bool) -> list[Question]:
        rows = set(rows)
        return [each for each in data.questions if each.photo in rows and (each.answers or not scored)]

    def scores(self, references: Sequence[Question], predictions: Mapping[Id, str]) -> Scores:
        return score_answers(references, predictions)
