"""Capitals and punctuation for a captioner's bare tokens, as its training captions have them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from mia.text.ptb import BRACKET_NAMED
from mia.text.splitting import Splitter, plain

#: Marks that stand alone. Quotes come in pairs, which one neighbour cannot tell.
_INNER_MARKS, _FINAL_MARKS = ",;:-'，、；：،", ".!。！।۔"
_LEAST_FOR_A_PAIR = 2


@dataclass(frozen=True)
class Spelling:
    """A token's form is its spelling with what stands before it, such as `, Während`.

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
