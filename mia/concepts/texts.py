"""What people wrote about each photo: the labels of a head, and the measure of any concepts."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from mia.data.dataset import PreparedData
from mia.data.records import SPLITS
from mia.errors import InputError
from mia.text.languages import Language
from mia.text.naming import CLOSED_CLASSES, FUNCTION_WORDS
from mia.text.vocabulary import Vocabulary

CAPTIONS_USED = 5
PRECISION_AT = 10
VOCABULARY_SIZE = 1000
#: A data set with fewer training photos is small, and has defaults of its own.
SMALL_SET = 1000
_FEW_PHOTOS = 10

_ASKING = """
    what which who whose where when why how many much does do did can could would has have was were be there this that
    these those it its 's any kind type color picture photo image shown yes no
"""
# These are in most questions and answers, whatever the photo shows.
QUESTION_WORDS = FUNCTION_WORDS | frozenset(_ASKING.split())
_BRACKETS = frozenset(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"])  # as the tokeniser spells them


def concept_vocabulary(sentences: Iterable[Sequence[str]], left_out: Collection[str] = FUNCTION_WORDS) -> list[str]:
    """The 1,000 most frequent words, less those of them that are `left_out`. Punctuation is no word."""
    words = Vocabulary.from_sentences(sentences).words
    words = [word for word in words if word not in _BRACKETS and any(map(str.isalnum, word))]
    return [word for word in words[:VOCABULARY_SIZE] if word not in left_out]


class Texts:
    """Each photo's captions or, if the training split has none, its questions and answers."""

    def __init__(self, data: PreparedData) -> None:
        self.data = data
        self.from_captions = any(data.captions[row] for row in data.rows("train"))
        self._sentences: dict[int, list[list[str]]] = {}
        self.name = "captions" if self.from_captions else "questions and answers"

    @cached_property
    def _texts(self) -> Sequence[Sequence[str]]:
        if self.from_captions:
            return [captions[:CAPTIONS_USED] for captions in self.data.captions]
        texts: list[list[str]] = [[] for _ in self.data.photos]
        for question in self.data.questions:
            texts[question.photo] += [question.text, *([question.main_answer] if question.main_answer else [])]
        return texts

    @cached_property
    def language(self) -> Language:
        return Language(text for row in self.rows("train") or range(len(self._texts)) for text in self._texts[row])

    @cached_property
    def function_words(self) -> Collection[str]:
        """The lists are English. In another language, they are the words that most photos' texts hold."""
        rows = self.rows("train")
        if self.language.is_english:
            listed = FUNCTION_WORDS if self.from_captions else QUESTION_WORDS
            return listed | CLOSED_CLASSES if len(rows) < SMALL_SET else listed
        photos = Counter(word for row in rows for word in self.words(row))
        return {word for word, count in photos.items() if count > max(len(rows) / 2, _FEW_PHOTOS)}

    def rows(self, split: str) -> list[int]:
        """The split's photos that have any text."""
        return [row for row in self.data.rows(split) if self._texts[row]]

    def sentences(self, row: int) -> list[list[str]]:
        if row not in self._sentences:
            self._sentences[row] = list(map(self.language.splitter.scored, self._texts[row]))
        return self._sentences[row]

    def words(self, row: int) -> set[str]:
        return set().union(*self.sentences(row))

    def concept_words(self) -> list[str]:
        """The concept vocabulary, from the training split alone. It may be empty."""
        sentences = (sentence for row in self.rows("train") for sentence in self.sentences(row))
        return concept_vocabulary(sentences, self.function_words)

    def vocabulary(self) -> list[str]:
        """`concept_words`, for a source that cannot do without any."""
        if words := self.concept_words():
            return words
        raise InputError(
            f"{self.data.folder}: no training photo has captions or questions with words to learn concepts from; "
            "prepare it with --concepts and another run, a file of concepts or a word list"
        )

    def content_words(self) -> list[str]:
        """`vocabulary`, less the English words that name nothing, such as "that" and "his"."""
        words = self.vocabulary()
        return [word for word in words if word not in CLOSED_CLASSES] if self.language.is_english else words

    def precision(self, concepts_of: Callable[[int], Iterable[str]]) -> dict[str, float]:
        """For each split with text: the share of a photo's ten best concepts that its text holds, on average."""

        def hits(row: int) -> int:
            words = self.words(row)
            return sum(words.issuperset(concept.lower().split()) for concept in islice(concepts_of(row), PRECISION_AT))

        rows = {split: self.rows(split) for split in SPLITS}
        return {split: sum(map(hits, rows[split])) / (PRECISION_AT * len(rows[split])) for split in rows if rows[split]}


def word_shares(groups: Sequence[Sequence[Iterable[str]]], words: Sequence[str]) -> np.ndarray:
    """[groups, words]: the share of each group's sentences that hold each word."""
    indices = {word: index for index, word in enumerate(words)}
    shares = np.zeros((len(groups), len(words)), np.float32)
    for row, sentences in zip(shares, groups, strict=True):
        for sentence in sentences:
            row[[indices[word] for word in sentence if word in indices]] += 1 / len(sentences)
    return shares
