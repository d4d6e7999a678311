"""Text to a network's ids, and ids back to a written text. Whatever needs a special id asks the tokeniser."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Protocol, Self

from mia.text.languages import PTB, Pieces, Splitter, plain
from mia.text.ptb import BRACKET_NAMED, tokenize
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


#: Marks that stand alone. Quotes come in pairs, which one neighbour cannot tell.
_INNER_MARKS, _FINAL_MARKS = ",;:-'，、；：،", ".!。！।۔"
_LEAST_FOR_A_PAIR = 2


@dataclass(frozen=True)
class Spelling:
    """Capitals and punctuation for a captioner's bare tokens, as its training captions have them.

    A token's form is its spelling with what stands before it, such as `, Während`.

    `forms` holds each token's commonest one, if that is not the bare token, and under `previous token` any that is
    commoner after that neighbour. `capital` says whether most captions start with one, and `end` how most end.
    """

    forms: Mapping[str, str]
    capital: bool
    end: str

    @classmethod
    def learn(cls, captions: Iterable[str], split: Splitter, known: Container[str]) -> Self:
        """The forms of the `known` tokens."""
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        starts, ends = Counter[bool](), Counter[str]()
        for caption in captions:
            text, tokens = " ".join(plain(caption).split()), split(caption)
            starts[text[:1].isupper()] += 1
            ends[text[-1:] if text[-1:] in _FINAL_MARKS else ""] += 1
            for previous, token, form in _forms_in(text, tokens):
                if previous in known and token in known:
                    seen[token][form] += 1
                    seen[f"{previous} {token}"][form] += 1
        best = {key: counts.most_common(1)[0] for key, counts in seen.items()}
        forms = {}
        for key, (form, count) in best.items():
            _, is_pair, token = key.rpartition(" ")
            usual = best[token][0] if is_pair else split.blank + token
            if form != usual and (not is_pair or count >= max(_LEAST_FOR_A_PAIR, seen[key][usual] + 1)):
                forms[key] = form
        return cls(forms, starts[True] > starts[False], max(ends, key=ends.__getitem__, default=""))

    def write(self, tokens: Sequence[str], split: Splitter) -> str:
        """`a`, `man`, `'s`, `tv` gives `A man's TV.` No score can tell that from the bare caption."""
        if not (bare := split.join(tokens)):
            return bare
        first = self.forms.get(tokens[0], tokens[0]).lstrip(f" {_INNER_MARKS}")
        rest = (
            self.forms.get(f"{previous} {token}") or self.forms.get(token) or split.blank + token
            for previous, token in pairwise(tokens)
        )
        for text in (split.join([first + "".join(rest)]), bare):
            written = (text[:1].title() + text[1:] if self.capital else text) + self.end
            if split.scored(written) == split.scored(bare):
                return written
        return bare


def _forms_in(text: str, tokens: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each token but the first, whose capital says nothing, with the one before it and its form in `text`."""
    lower, end, previous = text.lower(), 0, None
    for token in tokens if len(lower) == len(text) else ():
        if token == " ":  # the characters' own blank needs no form, and gives none to its neighbour
            end, previous = lower.find(token, end) + 1, token
            continue
        if (start := lower.find(BRACKET_NAMED.get(token, token), end)) < 0:  # respelt by the tokeniser
            return
        gap, end = text[end:start], start + len(BRACKET_NAMED.get(token, token))
        if previous and not BRACKET_NAMED.keys() & {previous, token} and not gap.strip(f" {_INNER_MARKS}"):
            # Some data sets are stored tokenised, as in `a man 's hat , red`.
            tight = gap.strip() == "," or token.startswith("'") or token == "n't"
            yield previous, token, (gap.lstrip() if tight else gap) + text[start:end]
        previous = token
