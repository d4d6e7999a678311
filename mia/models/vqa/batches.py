"""Questions as tokens, and answers as classes."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.data.records import Question
from mia.metrics.vqa import normalize_answer, soft_score
from mia.models.vqa.layers import Questions
from mia.models.words import Vocabularies, splitter_of
from mia.structures import Batch, Images
from mia.text.languages import PTB
from mia.text.questions import ReadQuestion, question_words, read_question
from mia.text.vocabulary import Vocabulary


def questions_of(data: PreparedData, split: str) -> list[Question]:
    """Those that have answers."""
    rows = set(data.rows(split))
    return [question for question in data.questions if question.photo in rows and question.answers]


def question_splitter(vocabularies: Vocabularies) -> Callable[[str], list[str]]:
    """For English questions, the rule of the published models takes the place of PTB's."""
    return question_words if (split := splitter_of(vocabularies)) is PTB else split


@dataclass(frozen=True)
class QuestionBatch(Batch):
    """`targets` [Q, A] holds the accuracy that each answer would earn; None in a batch that is to be scored."""

    images: Images
    questions: Questions
    targets: Tensor | None = None


@dataclass(frozen=True)
class QuestionReader:
    """Questions as a batch, of at most `max_words` each. An empty one gets an unknown word, as a GRU needs a step."""

    vocabulary: Vocabulary
    max_words: int
    split: Callable[[str], list[str]] = question_words

    def read(self, text: str) -> ReadQuestion:
        return read_question(
            text, self.vocabulary, self.max_words, None if self.split is question_words else self.split
        )

    def __call__(self, texts: Sequence[str], image: Sequence[int], images: int) -> Questions:
        """`image` has each question's row in a batch of `images` photos."""
        special = self.vocabulary.special
        tokens = [self.vocabulary.encode(self.read(text).tokens) or [special.unk] for text in texts]
        return Questions.of(tokens, image, images)


@functools.lru_cache(maxsize=2**16)
def meaning(answer: str) -> str:
    """What spellings of one answer share. The letter `A` normalises to nothing, and must stay an answer."""
    return normalize_answer(answer) or answer.strip().lower()


def answer_counts(questions: Iterable[Question], listed: Iterable[str] = ()) -> Counter[str]:
    """How many questions have each main answer, under its `listed` spelling or else its commonest.

    Where all ten people agree, the official scorer normalises nothing, so `t shirt` would lose to `t-shirt`.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for question in questions:
        if answer := (question.main_answer or max(question.answers, key=question.answers.count)).strip():
            spellings[meaning(answer)][answer] += 1
    chosen = {meaning: min(own, key=lambda one: (-own[one], one)) for meaning, own in spellings.items()}
    chosen |= {meaning(answer): answer for answer in listed}
    return Counter({chosen[meaning]: own.total() for meaning, own in spellings.items()})


def frequent_answers(questions: Iterable[Question], min_count: int, listed: Iterable[str] = ()) -> list[str]:
    """The main answers of at least `min_count` questions, most frequent first."""
    counts = answer_counts(questions, listed)
    return sorted((answer for answer in counts if counts[answer] >= min_count), key=lambda one: (-counts[one], one))


class AnswerList:
    """The answers that a model chooses from. A question's own are people's `votes`, or else each is accepted."""

    def __init__(self, answers: Sequence[str], votes: bool = True) -> None:
        self.answers, self._votes = list(answers), votes
        self._indices = {meaning(answer): index for index, answer in enumerate(answers)}

    def targets(self, given: Sequence[str]) -> dict[int, float]:
        """The accuracy that each listed answer would earn against those that people gave. It may be empty."""
        votes = Counter(self._indices[meaning] for meaning in map(meaning, given) if meaning in self._indices)
        shared = self._votes and len(given) > 1
        return {index: soft_score(count, len(given)) if shared else 1.0 for index, count in votes.items()}

    def target_matrix(self, questions: Sequence[Question]) -> Tensor:
        """[Q, A]."""
        targets = torch.zeros(len(questions), len(self.answers))
        cells = targets.numpy()  # many times faster to set one by one
        for row, question in enumerate(questions):
            for column, score in self.targets(question.answers).items():
                cells[row, column] = score
        return targets
