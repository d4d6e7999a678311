"""The ways to cut a caption into tokens that need no model. docs/languages.md compares them."""

import unicodedata
from collections.abc import Sequence

import regex

from mia.text.ptb import tokenize, with_brackets

#: One character of a script that leaves no blank between words.
UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_IS_UNSPACED = regex.compile(UNSPACED).match
_LETTERS = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\p{Join_Control}]*"
_WORD = regex.compile(rf"{_LETTERS}(?:(?:['-]|(?<=\d)[.,](?=\d)){_LETTERS})*")
_CHARACTER = regex.compile(r"(?=[\p{L}\p{N}])(?!\p{GCB=SpacingMark})\X")  # Thai's AM is a letter and a mark
# NFKC throughout would also take Thai and Lao vowels apart.
_OTHER_WIDTH = regex.compile(r"[\p{Block=Halfwidth_and_Fullwidth_Forms}&&[\p{L}\p{N}]]+", regex.V1)
_SAME = str.maketrans({"’": "'", "\N{SOFT HYPHEN}": None})


def plain(text: str) -> str:
    """One spelling for what only looks different: composed accents, the usual width and one apostrophe."""
    text = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text.translate(_SAME))
    return unicodedata.normalize("NFC", text)


class Splitter:
    """The COCO toolkit's rules for English. A call gives the tokens that a captioner writes."""

    name, blank = "ptb", " "

    def __call__(self, text: str) -> list[str]:
        return tokenize(text)

    def scored(self, text: str) -> list[str]:
        """The tokens that scores count: in lower case, with no punctuation or blank."""
        return self(text)

    def join(self, tokens: Sequence[str]) -> str:
        return with_brackets(self.blank.join(tokens))


class Words(Splitter):
    """Runs of letters and digits of any script. `l'été`, `t-shirt` and `1,5` stay whole."""

    name = "words"

    def __call__(self, text: str) -> list[str]:
        return _WORD.findall(plain(text.lower()))

    def join(self, tokens: Sequence[str]) -> str:
        return self.blank.join(tokens)


class Characters(Words):
    """Each letter or digit with its marks. A captioner also writes the blanks, in scripts that have them."""

    name, blank = "characters", ""

    def __call__(self, text: str) -> list[str]:
        tokens: list[str] = []
        for word in super().__call__(text):
            if tokens and not (_IS_UNSPACED(tokens[-1]) or _IS_UNSPACED(word)):
                tokens.append(" ")
            tokens += _CHARACTER.findall(word)
        return tokens

    def scored(self, text: str) -> list[str]:
        return _CHARACTER.findall(plain(text.lower()))


PTB, WORDS, CHARACTERS = Splitter(), Words(), Characters()
SPLITTERS = {splitter.name: splitter for splitter in (PTB, WORDS, CHARACTERS)}
