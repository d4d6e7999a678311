"""Words to ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self


class SpecialIds(NamedTuple):
    """The ids that stand for no text: padding, a text's beginning and end, and a word that has no id."""

    pad: int
    bos: int
    eos: int
    unk: int


class Vocabulary:
    """`words` take the ids after the special ones. A text that spells `<eos>` gets an ordinary id, or `unk`."""

    special = SpecialIds(*range(4))

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self.spellings = [*(f"<{name}>" for name in SpecialIds._fields), *self.words]
        self._ids = {word: index for index, word in enumerate(self.words, len(self.special))}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], min_count: int = 1) -> Self:
        """The words seen at least `min_count` times, by falling count and then alphabetically."""
        counts = Counter(word for sentence in sentences for word in sentence)
        return cls(sorted((word for word in counts if counts[word] >= min_count), key=lambda w: (-counts[w], w)))

    def __len__(self) -> int:
        return len(self.spellings)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def encode(self, words: Iterable[str]) -> list[int]:
        find, unknown = self._ids.get, self.special.unk
        return [find(word, unknown) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words before the first `eos` or `pad`."""
        words, ends = [], (self.special.eos, self.special.pad)
        for index in ids:
            if index in ends:
                break
            words.append(self.spellings[index])
        return words
