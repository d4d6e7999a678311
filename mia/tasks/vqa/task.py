"""VQA as a task: what is built, trained, predicted and scored."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mia.config.settings import call_with
from mia.data.dataset import PreparedData
from mia.data.records import SPLITS, Id, Question
from mia.encoding import EncodedData
from mia.errors import InputError, log
from mia.metrics import Scores, score_answers
from mia.metrics.vqa import are_votes
from mia.models.vqa.answerer import Answerer, RegionEncoder
from mia.models.vqa.layers import QuestionEncoder
from mia.models.vqa.word_scores import MENTIONS, WordScorer, WordScores
from mia.registry import answerers, refiners
from mia.runs.run import Run
from mia.structures import Images
from mia.tasks.base import RecipeTask, report_cuts
from mia.tasks.refining import build_concept_embedding, build_refiner
from mia.tasks.splitting import least_count, with_tokenizer
from mia.tasks.transfer import Usage
from mia.tasks.vqa.bare_text import BareQuestions, bare_questions
from mia.tasks.vqa.examples import QuestionBatch, QuestionExamples, QuestionReader
from mia.tasks.vqa.mentions import MentionTable
from mia.tasks.vqa.plan import AnswererPlan
from mia.tasks.vqa.recipe import VQARecipe
from mia.tasks.vqa.scoring import check_embeddings, fit_scorer
from mia.tasks.vqa.text import AnswerList, answer_counts, frequent_answers, question_splitter
from mia.tasks.vqa.word_vectors import TOWER, start_words
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss, fit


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
        self.split = question_splitter(vocabularies)
        self.read_questions = QuestionReader(WordTokenizer(self.vocabulary, self.split), recipe.max_words)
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
        self._table: MentionTable | None = None
        if recipe.fits_scorer:
            self._add_word_scores(feature_dim)

    def _add_word_scores(self, feature_dim: int) -> None:
        model, recipe = self.model, self.recipe
        if type(model).forward is not Answerer.forward or not isinstance(model.question, QuestionEncoder):
            raise InputError(f"{recipe.model} reads its inputs in its own way; leave out word_scores= and whole_photo=")
        scorer = WordScorer(feature_dim, recipe.word_score_rank, len(self.vocabulary), len(self.answers.answers))
        region_dim = model.regions.dim if recipe.whole_photo else 0
        model.word_scores = WordScores(scorer, model.question, recipe.word_scores, region_dim)

    @property
    def scorer(self) -> WordScorer | None:
        return self.model.word_scores.scorer if self.recipe.fits_scorer else None

    @classmethod
    def check(cls, recipe: VQARecipe, data: PreparedData) -> None:
        super().check(replace(recipe, word_vectors="") if recipe.word_vectors == TOWER else recipe, data)
        if recipe.text and not Path(recipe.text).is_file():
            raise InputError(f"text={recipe.text}: no such file")
        if not questions_of(data, "train"):
            advice = "prepare it with `mia prepare --questions FILE --answers FILE`"
            raise InputError(f"{data.folder}: no training photo has an answered question; {advice}")

    @classmethod
    def vocabularies(
        cls, recipe: VQARecipe, encoded: EncodedData, inherited: Mapping[str, list[str]] | None = None
    ) -> dict[str, list[str]]:
        questions, concepts = questions_of(encoded.data, "train"), encoded.concepts.words if encoded.concepts else []
        lists = with_tokenizer(recipe.tokenizer, (each.text for each in questions), "training questions", inherited)
        split = question_splitter(lists)
        sentences = [split(each.text) for each in questions]
        report_cuts(sentences, "questions", recipe.max_words)
        if inherited:
            return {**lists, "concepts": inherited["concepts"] or concepts}
        if not (answers := frequent_answers(questions, recipe.min_answer_count)):
            cause = f"no answer is that of {recipe.min_answer_count} training questions"
            raise InputError(f"{encoded.data.folder}: {cause}; add min_answer_count=1")
        words = Vocabulary.from_sentences(sentences, least_count(recipe.min_count, lists)).words
        if recipe.text:
            bare, least = bare_questions(recipe.text, encoded.data), recipe.text_min_count
            theirs = Vocabulary.from_sentences((split(each.text) for each in bare), least).words
            words = list(dict.fromkeys([*words, *theirs]))
            answers = list(dict.fromkeys([*answers, *frequent_answers(bare, least, answers)]))
        return {"questions": words, "concepts": concepts, "answers": answers, **lists}

    @classmethod
    def usage(cls, recipe: VQARecipe, encoded: EncodedData, inherited: Mapping[str, list[str]]) -> dict[str, Usage]:
        questions, split = questions_of(encoded.data, "train"), question_splitter(inherited)
        counts = Counter(word for each in questions for word in split(each.text))
        return {
            "questions": Usage(counts, least_count(recipe.min_count, inherited)),
            "answers": Usage(answer_counts(questions, inherited["answers"]), recipe.min_answer_count),
            "concepts": Usage(Counter(encoded.concepts.words if encoded.concepts else ())),
        }

    def is_added(self, parameter_name: str) -> bool:
        return super().is_added(parameter_name) or parameter_name.startswith("regions.concepts.")

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        data, recipe, device = encoded.data, self.recipe, str(hardware.device)
        if parent:
            self.start_from(parent, self.model)
        elif recipe.word_vectors:
            start_words(self, data, questions_of(data, "train"), device)
        if self.scorer:
            check_embeddings(self.scorer, data)
            before = parent.vocabularies if parent else {"questions": [], "answers": []}
            inherited = (len(Vocabulary(before["questions"])), len(before["answers"]))
            fit_scorer(self.scorer, self._mentions(data), device, inherited)
        if recipe.text and not (parent and parent.recipe.get("text") == recipe.text):
            fit(self, recipe.for_text(), self._bare(encoded), folder=folder / "text", hardware=hardware, name="text")

    def _mentions(self, data: PreparedData) -> MentionTable:
        if self._table is None or self._table.data is not data:
            self._table = MentionTable(data, self.vocabulary, self.answers.answers)
        return self._table

    def _bare(self, encoded: EncodedData) -> BareQuestions:
        given = bare_questions(self.recipe.text, encoded.data)
        answers = AnswerList(self.answers.answers, are_votes(given))
        if not (questions := [question for question in given if answers.targets(question.answers)]):
            advice = "leave out text=" if self.recipe.init else "add text_min_count=1"
            raise InputError(f"{self.recipe.text}: none of its answers is among the model's; {advice}")
        message = "%s: learning from the %s of its %s questions whose answers the model lists"
        log.info(message, self.recipe.text, f"{len(questions):,}", f"{len(given):,}")
        return BareQuestions(
            questions,
            encoded,
            self._mentions(encoded.data),
            read=self.read_questions,
            answers=answers,
            concept_vocabulary=self.concept_vocabulary,
            photos=self.recipe.text_photos,
        )

    def training_examples(self, encoded: EncodedData) -> QuestionExamples:
        questions = questions_of(encoded.data, "train")
        answers = AnswerList(self.answers.answers, are_votes(questions))
        images = self._images(encoded, self._mentions(encoded.data) if self.scorer else None)
        return QuestionExamples(questions, images, self.read_questions, answers)

    def examples(self, encoded: EncodedData, split: str, *, scored: bool = True) -> QuestionExamples:
        questions = questions_of(encoded.data, split, answered=scored)
        return QuestionExamples(questions, self._images(encoded), self.read_questions)

    def _images(self, encoded: EncodedData, table: MentionTable | None = None) -> Callable[[Sequence[int]], Images]:
        if self.scorer:
            check_embeddings(self.scorer, encoded.data)
        shown = np.arange(len(encoded.data.photos))
        if self.recipe.shuffle_photos:
            # The blind control: each question gets another photo of its split.
            for split in SPLITS:
                rows = np.random.default_rng(self.recipe.seed).permutation(encoded.data.rows(split)).astype(int)
                shown[rows] = np.roll(rows, 1)
        return _Shown(encoded, self.concept_vocabulary, shown, table)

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
    table: MentionTable | None

    def __call__(self, rows: Sequence[int]) -> Images:
        images = self.encoded.images(shown := self.rows[list(rows)].tolist(), self.vocabulary)
        return replace(images, extras={MENTIONS: self.table.of(shown)}) if self.table else images
