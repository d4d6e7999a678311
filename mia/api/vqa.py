"""Loaded VQA models."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mia.api.model import Model
from mia.concepts import OpenedPhotos, opened_in_batches
from mia.concepts.photos import listed_photos
from mia.errors import InputError, a_few, log
from mia.models.vqa.batches import QuestionBatch

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

QUESTIONS_AT_ONCE = 256
_LEAST_SCORE, _LEAST_LEAD = 0.3, 0.1


class VQAModel(Model):
    """What `mia.load` gives for a run that answers questions."""

    def ask(self, photo: "PhotoLike", question: str) -> str:
        """The best answer to one question about a photo."""
        return self.answers(photo, question, top=1)[0][0]

    def answers(self, photo: "PhotoLike", question: str, top: int = 5) -> list[tuple[str, float]]:
        """The `top` answers, each with the accuracy that the model expects it to earn, from 0 to 1."""
        if not isinstance(question, str) or len(listed_photos([photo])) != 1:
            raise InputError("give one photo, and a question as one string; for several of either, use answer_all")
        return self.answer_all([photo], [question], top)[0][0]

    @staticmethod
    def is_guess(answers: Sequence[tuple[str, float]]) -> bool:
        """Whether the best of these `answers` scores under 0.3, or leads the next by under 0.1."""
        best, second, *_ = (*(score for _, score in answers), 0.0)
        return best < _LEAST_SCORE or best - second < _LEAST_LEAD

    def enough_to_judge(self, top: int) -> int:
        """How many answers to ask for, so as to show `top` and tell a guess."""
        return max(top, 2)

    def answer_all(
        self, photos: "Iterable[PhotoLike]", questions: Sequence[Any], top: int = 1
    ) -> list[list[list[tuple[str, float]]]]:
        """`answers` for each photo and each question. A photo's features are extracted once.

        `questions` is one list for all the photos, or a list for each.
        """
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        count = len(listed := listed_photos(photos))
        if all(isinstance(text, str) for text in questions):
            questions = [[questions] if isinstance(questions, str) else questions] * count
        if len(questions) != count or not all(isinstance(own, list | tuple) for own in questions):
            raise InputError("give one list of questions for all the photos, or a list for each")
        if not all(isinstance(text, str) for own in questions for text in own):
            raise InputError("a question must be one string")
        self.check_questions([text for own in questions for text in own])
        waiting, batches = iter(questions), opened_in_batches(listed, "Answering")
        return [
            own for batch in batches for own in self.answer_opened(batch, [next(waiting) for _ in batch.images], top)
        ]

    def answer_opened(
        self, batch: OpenedPhotos, questions: Sequence[Sequence[str]], top: int
    ) -> list[list[list[tuple[str, float]]]]:
        """The same for one batch, whose questions have been checked."""
        (images, _), ranked = self.read_photos(batch), []
        asked = [(text, row) for row, own in enumerate(questions) for text in own]
        for start in range(0, len(asked), QUESTIONS_AT_ONCE):
            texts, rows = zip(*asked[start : start + QUESTIONS_AT_ONCE], strict=True)
            tokens = self.text_model.read_questions(texts, rows, len(batch.images)).to(self.hardware.device)
            with self.predicting():
                ranked += self.text_model.write(QuestionBatch(images, tokens), top)
        each = iter(ranked)
        return [list(itertools.islice(each, len(own))) for own in questions]

    def check_questions(self, texts: Sequence[str]) -> None:
        """Refuse a question of which the model knows no word, and say which words of the others it does not read."""
        if not all(text.strip() for text in texts):
            raise InputError("a question is empty")
        read = {text: self.text_model.read_questions.read(text) for text in texts}
        if unread := [text for text, own in read.items() if len(own.unknown) == len(own.tokens)]:
            example = " ".join(self.text_model.vocabulary.words[:5])
            raise InputError(
                f"{self.run.folder}: knows no word of {a_few(unread, 3)}; "
                f"ask in the language that it has learnt ({example} ...)"
            )
        if cut := [own.cut for own in read.values() if own.cut]:
            message = "The model reads %d words of a question. Cut from %d of these %d: %s"
            log.warning(message, self.recipe.max_words, len(cut), len(read), a_few(map(" ".join, cut), 3))
        if unknown := dict.fromkeys(word for own in read.values() for word in own.unknown):
            log.warning("The model does not know, and so cannot read: %s", a_few(unknown))
