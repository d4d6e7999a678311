"""Text to a network's ids and back. Whatever needs a special id asks the tokeniser."""

from collections.abc import Callable, Iterable
from typing import Protocol

from mia.text.ptb import tokenize
from mia.text.vocabulary import SpecialIds, Vocabulary


class Tokenizer(Protocol):
    special: SpecialIds

    def __len__(self) -> int:
        """How many ids there are, the special ones included."""

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no `bos` or `eos`."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text before the first `eos` or `pad`."""


class WordTokenizer:
    """An id for each word of a vocabulary. `split` finds a text's words."""

    def __init__(self, vocabulary: Vocabulary, split: Callable[[str], list[str]] = tokenize) -> None:
        self.vocabulary, self.split, self.special = vocabulary, split, vocabulary.special

    def __len__(self) -> int:
        return len(self.vocabulary)

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(self.split(text))

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.vocabulary.decode(ids))
