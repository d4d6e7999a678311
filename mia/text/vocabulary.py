"""Words to ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

PAD, BOS, EOS, UNK = range(4)
SPECIAL_WORDS = ("<pad>", "<bos>", "<eos>", "<unk>")


class Vocabulary:
    """`words` take the ids after PAD, BOS, EOS and UNK. A text that spells `<eos>` gets an ordinary id, or UNK."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._ids = {word: index for index, word in enumerate(self.words, len(SPECIAL_WORDS))}
        self._spellings = [*SPECIAL_WORDS, *self.words]

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], min_count: int = 1) -> Self:
        """The words seen at least `min_count` times, by falling count and then alphabetically."""
        counts = Counter(word for sentence in sentences for word in sentence)
        return cls(sorted((word for word in counts if counts[word] >= min_count), key=lambda w: (-counts[w], w)))

    def __len__(self) -> int:
        return len(self._spellings)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNK) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words before the first EOS or PAD."""
        words = []
        for index in ids:
            if index in (EOS, PAD):
                break
            words.append(self._spellings[index])
        return words
