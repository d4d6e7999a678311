"""Loaded VQA models."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from mia.api.model import Model
from mia.encoding import opened_in_batches
from mia.errors import InputError

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

QUESTIONS_AT_ONCE = 256


class VQAModel(Model):
    """What `mia.load` gives for a run that answers questions."""

    def ask(self, photo: "PhotoLike", question: str) -> str:
        """The best answer to one question about a photo."""
        return self.answers(photo, question, top=1)[0][0]

    def answers(self, photo: "PhotoLike", question: str, top: int = 5) -> list[tuple[str, float]]:
        """The `top` answers, each with the accuracy that the model expects it to earn, from 0 to 1."""
        return self.answer_all([photo], [[question]], top)[0][0]

    def answer_all(
        self, photos: "Sequence[PhotoLike]", questions: Sequence[Sequence[str]], top: int = 1
    ) -> list[list[list[tuple[str, float]]]]:
        """`answers` for each photo's list of questions. A photo's features are extracted once."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        if len(photos) != len(questions) or any(isinstance(own, str) for own in questions):
            raise InputError("give one list of questions for each photo")
        if not all(isinstance(text, str) for own in questions for text in own):
            raise InputError("a question must be one string; for several photos or questions, use answer_all")
        if not all(text.strip() for own in questions for text in own):
            raise InputError("a question is empty")
        ranked, waiting = [], iter(questions)
        for batch in opened_in_batches(photos, "Answering"):
            images, _ = self.read_photos(batch)
            asked = [
                (text, row) for row, own in enumerate(itertools.islice(waiting, len(batch.images))) for text in own
            ]
            for start in range(0, len(asked), QUESTIONS_AT_ONCE):
                texts, rows = zip(*asked[start : start + QUESTIONS_AT_ONCE], strict=True)
                tokens = self.task.read_questions(texts, rows)
                with self.predicting():
                    ranked += self._ranked(self.task.model(images, tokens.to(self.hardware.device)).logits, top)
        each = iter(ranked)
        return [list(itertools.islice(each, len(own))) for own in questions]

    def _ranked(self, logits: Tensor, top: int) -> list[list[tuple[str, float]]]:
        logits, best = (part[:, :top] for part in logits.float().sort(dim=1, descending=True, stable=True))
        names = self.task.answers.answers
        return [
            [(names[index], score) for index, score in zip(indices, scores, strict=True)]
            for indices, scores in zip(best.tolist(), logits.sigmoid().tolist(), strict=True)
        ]
