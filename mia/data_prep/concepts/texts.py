"""What people wrote about each photo: the labels of the concept extractor, and the measure of any concepts."""

from collections.abc import Callable, Sequence
from functools import cached_property

from mia.data.dataset import PreparedData
from mia.data.records import SPLITS
from mia.errors import InputError
from mia.extractors.concepts.words import FUNCTION_WORDS, QUESTION_WORDS, concept_vocabulary
from mia.text.ptb import tokenize

CAPTIONS_USED = 5
PRECISION_AT = 10


class Texts:
    """Each photo's captions or, if the training split has none, its questions and answers."""

    def __init__(self, data: PreparedData) -> None:
        self.data = data
        self.from_captions = any(data.captions[row] for row in data.rows("train"))
        self.name = "captions" if self.from_captions else "questions and answers"

    @cached_property
    def _texts(self) -> Sequence[Sequence[str]]:
        if self.from_captions:
            return [captions[:CAPTIONS_USED] for captions in self.data.captions]
        texts: list[list[str]] = [[] for _ in self.data.photos]
        for question in self.data.questions:
            texts[question.photo] += [question.text, *([question.main_answer] if question.main_answer else [])]
        return texts

    def rows(self, split: str) -> list[int]:
        """The split's photos that have any text."""
        return [row for row in self.data.rows(split) if self._texts[row]]

    def words(self, row: int) -> set[str]:
        return {word for text in self._texts[row] for word in tokenize(text)}

    def vocabulary(self) -> list[str]:
        """The concept vocabulary, from the training split alone."""
        sentences = (tokenize(text) for row in self.rows("train") for text in self._texts[row])
        if words := concept_vocabulary(sentences, FUNCTION_WORDS if self.from_captions else QUESTION_WORDS):
            return words
        raise InputError(
            f"{self.data.folder}: no training photo has captions or questions with words to learn concepts from; "
            "prepare it with --concepts and another run, a file of concepts or a word list"
        )

    def precision(self, concepts_of: Callable[[int], Sequence[str]]) -> dict[str, float]:
        """For each split with text: the share of a photo's ten best concepts that its text holds, on average."""

        def hits(row: int) -> int:
            words = self.words(row)
            return sum(words.issuperset(concept.lower().split()) for concept in concepts_of(row)[:PRECISION_AT])

        rows = {split: self.rows(split) for split in SPLITS}
        return {split: sum(map(hits, rows[split])) / (PRECISION_AT * len(rows[split])) for split in rows if rows[split]}
