"""Questions grouped by photo, so that a batch encodes and refines each photo once."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor

from mia.data.collate import pad_rows
from mia.data.records import Question
from mia.models.vqa.structures import Questions
from mia.structures import Batch, Images
from mia.tasks.vqa.text import AnswerList
from mia.text.tokenizers import Tokenizer

MOST_QUESTIONS = 32  # a photo with more is several items, which bounds a batch's memory


@dataclass(frozen=True)
class QuestionBatch(Batch):
    """`targets` [Q, A] holds the accuracy that each answer would earn; None in a batch that is to be scored."""

    images: Images
    questions: Questions
    targets: Tensor | None = None


@dataclass(frozen=True)
class QuestionReader:
    """Questions as a batch. Each is cut at `max_words`; an empty one gets an unknown word, as a GRU needs a step."""

    tokenizer: Tokenizer
    max_words: int

    def __call__(self, texts: Sequence[str], image: Sequence[int]) -> Questions:
        special = self.tokenizer.special
        tokens = [self.tokenizer.encode(text)[: self.max_words] or [special.unk] for text in texts]
        return Questions(pad_rows(tokens, special.pad), torch.tensor(image))


class QuestionExamples:
    """An item is a photo with its questions. `questions` lists them in the order that batches give them.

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
        asked = self._read([question.text for question in questions], image)
        targets = self._answers.target_matrix(questions) if self._answers else None
        return QuestionBatch(self._images(list(positions)), asked, targets)
