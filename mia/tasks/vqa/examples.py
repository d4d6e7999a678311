"""Questions grouped by photo, so that a batch encodes and refines each photo once."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mia.data.records import Question
from mia.structures import Batch, Images
from mia.tasks.vqa.structures import Questions
from mia.tasks.vqa.text import AnswerList
from mia.text.vocabulary import PAD

MOST_QUESTIONS = 32  # a photo with more is several items, which bounds a batch's memory


@dataclass(frozen=True)
class QuestionBatch(Batch):
    """`targets` [Q, A] holds the accuracy that each answer would earn; None in a batch that is to be scored."""

    images: Images
    questions: Questions
    targets: Tensor | None = None


def collate_questions(tokens: Sequence[Sequence[int]], image: Sequence[int]) -> Questions:
    padded = pad_sequence([torch.tensor(ids) for ids in tokens], batch_first=True, padding_value=PAD)
    return Questions(padded, torch.tensor(image))


class QuestionExamples:
    """An item is a photo with its questions. `questions` lists them in the order that batches give them.

    `images` makes a batch of photos from their rows, and `encode` a question's tokens. Without `answers`, no targets.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        images: Callable[[Sequence[int]], Images],
        encode: Callable[[str], list[int]],
        answers: AnswerList | None = None,
    ) -> None:
        self.questions = sorted(questions, key=attrgetter("photo"))
        self._images, self._encode, self._answers = images, encode, answers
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
        asked = collate_questions([self._encode(question.text) for question in questions], image)
        return QuestionBatch(self._images(list(positions)), asked, self._targets(questions))

    def _targets(self, questions: Sequence[Question]) -> Tensor | None:
        if self._answers is None:
            return None
        targets = torch.zeros(len(questions), len(self._answers.answers))
        cells = targets.numpy()  # many times faster to set one by one
        for row, question in enumerate(questions):
            for column, score in self._answers.targets(question.answers).items():
                cells[row, column] = score
        return targets
