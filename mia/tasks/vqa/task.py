"""VQA as a task: what is built, trained, predicted and scored."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mia.config.settings import Size, call_with, settings
from mia.data.dataset import PreparedData
from mia.data.records import SPLITS, Id, Question
from mia.encoding import EncodedData
from mia.errors import InputError
from mia.metrics import Scores, score_answers
from mia.metrics.vqa import are_votes
from mia.models.vqa.answerer import Answerer, RegionEncoder
from mia.registry import answerers, refiners
from mia.structures import Images
from mia.tasks.base import RecipeTask, report_cuts
from mia.tasks.embeddings import start_from_word_vectors
from mia.tasks.recipe import Recipe
from mia.tasks.refining import build_concept_embedding, build_refiner
from mia.tasks.transfer import Usage
from mia.tasks.vqa.examples import QuestionBatch, QuestionExamples, QuestionReader
from mia.tasks.vqa.plan import AnswererPlan
from mia.tasks.vqa.text import AnswerList, answer_counts, frequent_answers, question_words
from mia.text.ptb import tokenize
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss
from mia.training.run import Run


@settings
class VQARecipe(Recipe):
    models = answerers

    min_answer_count: Size = 9
    shuffle_photos: bool = False


def questions_of(data: PreparedData, split: str, *, answered: bool = True) -> list[Question]:
    rows = set(data.rows(split))
    return [question for question in data.questions if question.photo in rows and (question.answers or not answered)]


class VQATask(RecipeTask):
    name, recipe_type, criterion = "vqa", VQARecipe, "overall"
    model: Answerer
    recipe: VQARecipe

    def __init__(
        self, recipe: VQARecipe, feature_dim: int, vocabularies: Mapping[str, list[str]], run: Run | None = None
    ) -> None:
        super().__init__(recipe, feature_dim, vocabularies, run)
        self.answers, self.vocabulary = AnswerList(vocabularies["answers"]), Vocabulary(vocabularies["questions"])
        self.read_questions = QuestionReader(WordTokenizer(self.vocabulary, question_words), recipe.max_words)
        self.concept_vocabulary = Vocabulary(vocabularies["concepts"])
        kind = answerers[recipe.model]
        reads_raw = refiners[recipe.refiner].keeps_regions and not recipe.options.get("project", True)
        parts = {
            "feature_dim": feature_dim,
            "question_words": len(self.vocabulary),
            "concept_words": len(self.concept_vocabulary) if recipe.concept_embedding == "table" else 0,
            "answers": len(self.answers.answers),
            "refiner": build_refiner(recipe, feature_dim if reads_raw else recipe.width, kind.streams),
            "width": recipe.width,
        }
        self.model, self.plan = call_with(kind, {**parts, **recipe.options}), AnswererPlan.of(kind)
        if isinstance(regions := getattr(self.model, "regions", None), RegionEncoder):
            regions.concept_embedding = build_concept_embedding(recipe, regions.dim, self.concept_dim)

    @classmethod
    def check(cls, recipe: VQARecipe, data: PreparedData) -> None:
        super().check(recipe, data)
        if not questions_of(data, "train"):
            advice = "prepare it with `mia prepare --questions FILE --answers FILE`"
            raise InputError(f"{data.folder}: no training photo has an answered question; {advice}")

    @classmethod
    def vocabularies(
        cls, recipe: VQARecipe, encoded: EncodedData, inherited: Mapping[str, list[str]] | None = None
    ) -> dict[str, list[str]]:
        questions, concepts = questions_of(encoded.data, "train"), encoded.concepts.words if encoded.concepts else []
        sentences = [question_words(each.text) for each in questions]
        report_cuts(sentences, "questions", recipe.max_words)
        if inherited:
            return {**inherited, "concepts": inherited["concepts"] or concepts}
        if not (answers := frequent_answers(questions, recipe.min_answer_count)):
            cause = f"no answer is that of {recipe.min_answer_count} training questions"
            raise InputError(f"{encoded.data.folder}: {cause}; add min_answer_count=1")
        words = Vocabulary.from_sentences(sentences, recipe.min_count).words
        return {"questions": words, "concepts": concepts, "answers": answers}

    @classmethod
    def usage(cls, recipe: VQARecipe, encoded: EncodedData, inherited: Mapping[str, list[str]]) -> dict[str, Usage]:
        questions = questions_of(encoded.data, "train")
        return {
            "questions": Usage(Counter(w for each in questions for w in question_words(each.text)), recipe.min_count),
            "answers": Usage(answer_counts(questions, inherited["answers"]), recipe.min_answer_count),
            "concepts": Usage(Counter(encoded.concepts.words if encoded.concepts else ())),
        }

    def is_added(self, parameter_name: str) -> bool:
        return super().is_added(parameter_name) or parameter_name.startswith("regions.concepts.")

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        data, model = encoded.data, self.model
        if parent:
            self.start_from(parent, model)
        elif self.recipe.word_vectors:
            # Word vectors train on a million words at most, so most of a large set need not be tokenised.
            questions, rows = questions_of(data, "train"), data.rows("train")
            questions, rows = questions[:: 1 + len(questions) // 75_000], rows[:: 1 + len(rows) // 10_000]
            text = [question_words(f"{question.text} {question.main_answer or ''}") for question in questions]
            text += [tokenize(caption) for row in rows for caption in data.captions[row]]
            start_from_word_vectors(model.question.embedding, self.vocabulary, text, self.recipe)
            model.question.start_from(model.question.embedding.weight)
            if model.regions.concepts:
                start_from_word_vectors(model.regions.concepts, self.concept_vocabulary, text, self.recipe)

    def training_examples(self, encoded: EncodedData) -> QuestionExamples:
        questions = questions_of(encoded.data, "train")
        answers = AnswerList(self.answers.answers, are_votes(questions))
        return QuestionExamples(questions, self._images(encoded), self.read_questions, answers)

    def examples(self, encoded: EncodedData, split: str, *, scored: bool = True) -> QuestionExamples:
        questions = questions_of(encoded.data, split, answered=scored)
        return QuestionExamples(questions, self._images(encoded), self.read_questions)

    def _images(self, encoded: EncodedData) -> Callable[[Sequence[int]], Images]:
        shown = np.arange(len(encoded.data.photos))
        if self.recipe.shuffle_photos:
            # The blind control: each question gets another photo of its split.
            for split in SPLITS:
                rows = np.random.default_rng(self.recipe.seed).permutation(encoded.data.rows(split)).astype(int)
                shown[rows] = np.roll(rows, 1)
        return _Shown(encoded, self.concept_vocabulary, shown)

    def loss(self, batch: QuestionBatch, epoch: int) -> Loss:
        return self.plan.loss(self.model, batch, epoch)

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

    encoded: EncodedData
    vocabulary: Vocabulary
    rows: np.ndarray

    def __call__(self, rows: Sequence[int]) -> Images:
        return self.encoded.images(self.rows[list(rows)].tolist(), self.vocabulary)
