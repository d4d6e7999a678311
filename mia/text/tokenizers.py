"""Text to a network's ids and back. Whatever needs a special id asks the tokeniser."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Protocol

from mia.text.pieces import Pieces
from mia.text.ptb import tokenize
from mia.text.splitting import PTB, Splitter
from mia.text.vocabulary import SpecialIds, Vocabulary


class Tokenizer(Protocol):
    special: SpecialIds
    #: What each id stands for.
    spellings: Sequence[str]

    def __len__(self) -> int:
        """How many ids there are, the special ones included."""

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no `bos` or `eos`."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text before the first `eos` or `pad`."""

    def words(self, ids: Iterable[int]) -> list[str]:
        """That text as scores count it."""


class WordTokenizer:
    """An id for each token of a vocabulary. `split` finds a text's tokens, and `join` makes a text of them.

    Scores count those tokens, unless `scored` finds others in the text.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        split: Callable[[str], list[str]] = tokenize,
        join: Callable[[Sequence[str]], str] = PTB.join,
        scored: Callable[[str], list[str]] | None = None,
    ) -> None:
        self.vocabulary, self.split, self._join, self._scored = vocabulary, split, join, scored
        self.special = vocabulary.special
        self.spellings: Sequence[str] = vocabulary.spellings

    def __len__(self) -> int:
        return len(self.vocabulary)

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(self.split(text))

    def decode(self, ids: Iterable[int]) -> str:
        return self._join(self.vocabulary.decode(ids))

    def words(self, ids: Iterable[int]) -> list[str]:
        if self._scored:
            return self._scored(self.decode(ids))
        return [token for token in self.vocabulary.decode(ids) if token != " "]


class PretrainedTokenizer:
    """All of a language model's pieces, under its own ids. `splitter` finds the words that scores count."""

    def __init__(self, pieces: Pieces, special: SpecialIds, splitter: Splitter) -> None:
        self.pieces, self.special, self._splitter = pieces, special, splitter
        ids = pieces.backend.get_vocab()
        self.spellings: Sequence[str] = [pieces.backend.id_to_token(id_) or "" for id_ in range(max(ids.values()) + 1)]

    def __len__(self) -> int:
        return len(self.spellings)

    def encode(self, text: str) -> list[int]:
        return [id_ for id_ in self.pieces.ids(text) if id_ not in (self.special.pad, self.special.eos)]

    def decode(self, ids: Iterable[int]) -> str:
        return self.pieces.text(takewhile(lambda id_: id_ not in (self.special.eos, self.special.pad), ids))

    def words(self, ids: Iterable[int]) -> list[str]:
        return self._splitter.scored(self.decode(ids))
