"""The ways to cut a caption into tokens, and which of them fits its language. docs/languages.md compares them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import regex

from mia.errors import InputError, import_extra, log, unknown
from mia.files import read_text, short_digest
from mia.hub import download_file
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

FILE_NAME = "tokenizer.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(@.+)?")
_BLANK_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}) | (?={UNSPACED})")

AUTO = "auto"
_SAMPLE, _LONGEST = 2000, 400
# Words of these scripts have about two to four letters, and clauses many more.
_LETTERS_TO_A_BLANK = 5
_UNSPACED_LETTER = regex.compile(rf"(?=\p{{L}}){UNSPACED}")
_UNSPACED_CHARACTER = regex.compile(rf"(?={_UNSPACED_LETTER.pattern})\X")
_PARTING_BLANK = regex.compile(rf"{UNSPACED}\s+(?={UNSPACED})")
_ENGLISH = "a an the of with and is are on in at to"
# Frequent words of other languages that are written mostly in English letters.
_OTHER = """
    ein eine einem einer einen der die das und mit auf im  een het van op met  en ett och og som med
    un une le la les de des du et dans sur avec  una unos el los las del con y  um uma com em na da  il di che della
    bir ve ile  seorang sebuah seekor yang dan dengan sedang  w z ze se je u  ja  ang ng sa  wa ya kwenye
"""
_IS_FOREIGN = dict.fromkeys(_OTHER.split(), True) | dict.fromkeys(_ENGLISH.split(), False)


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


class Mixed(Words):
    """Characters in the scripts that leave no blank between words, and words in the others."""

    name = "mixed"

    def __call__(self, text: str) -> list[str]:
        tokens = super().__call__(_UNSPACED_CHARACTER.sub(r" \g<0> ", plain(text)))
        return list(filter(_CHARACTER.match, tokens))  # a stray mark would join its neighbour

    def join(self, tokens: Sequence[str]) -> str:
        return _BLANK_IN_UNSPACED.sub("", super().join(tokens))


PTB, WORDS, CHARACTERS, MIXED = Splitter(), Words(), Characters(), Mixed()
SPLITTERS = {splitter.name: splitter for splitter in (PTB, WORDS, CHARACTERS, MIXED)}


class Pieces(Splitter):
    """A Hugging Face tokeniser's pieces of words. Capitals and punctuation stay, if the tokeniser keeps them.

    `definition` is the text of its `tokenizer.json`, which is all that is read: no torch, and no code.
    """

    def __init__(self, definition: str, name: str = "pieces") -> None:
        tokenizers = import_extra("tokenizers", "backbones", "a Hugging Face tokenizer")
        try:
            self.backend = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{name}: not a Hugging Face {FILE_NAME}: {error}") from error
        self.definition, self.name = definition, f"{name}:{short_digest(definition)[:8]}"
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # a caption that spells one is only text
        self._adds_blanks = self.ids("中 文") == self.ids("中文")  # as BERT's does

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # a pickle of it leaves this out

    @classmethod
    def open(cls, name: str) -> Self:
        """By a folder, a file or a hub name, which may end in `@revision`."""
        path = Path(name).expanduser()
        if name and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            if path.is_dir() and not (path / FILE_NAME).is_file():
                raise _no_file(name)
            return cls(read_text(path / FILE_NAME if path.is_dir() else path), path.resolve().name)
        if (on_hub := _HUB_NAME.fullmatch(name)) and path.suffix != ".json":
            if not (file := download_file(name, [FILE_NAME])):
                raise _no_file(name)
            return cls(read_text(file), on_hub[1])
        if re.search(r"[/\\]|\.json$", name):
            raise InputError(f"{name}: no such file or folder")
        choices = unknown("tokenizer", name, ["auto", *SPLITTERS])
        raise InputError(f"{choices}; or give a Hugging Face tokenizer's hub name (owner/model) or folder")

    def ids(self, text: str) -> list[int]:
        return self.backend.encode(_one_line(text), add_special_tokens=False).ids

    def text(self, ids: Iterable[int]) -> str:
        text = _one_line(self.backend.decode(list(ids)))
        return _BLANK_IN_UNSPACED.sub("", text) if self._adds_blanks else text

    def __call__(self, text: str) -> list[str]:
        return list(map(self.backend.id_to_token, self.ids(text)))

    def scored(self, text: str) -> list[str]:
        """The pieces of the text's words. An unknown piece is its own letters, or all such would match each other."""
        text, special = " ".join(WORDS(text)), self.backend.get_added_tokens_decoder()
        found = self.backend.encode(text, add_special_tokens=False)
        pieces = zip(found.ids, found.tokens, found.offsets, strict=True)
        return [text[start:end] if id_ in special else piece for id_, piece, (start, end) in pieces]

    def join(self, tokens: Sequence[str]) -> str:
        return self.text(id_ for id_ in map(self.backend.token_to_id, tokens) if id_ is not None)


def _one_line(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())  # JSON may hold half of a surrogate pair


def _no_file(name: str) -> InputError:
    advice = "transformers writes one with AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"
    return InputError(f"{name}: has no {FILE_NAME}; {advice}")


class Language:
    """Judged from an even sample of `texts`. They count as English unless more of their words say otherwise."""

    def __init__(self, texts: Iterable[str]) -> None:
        texts = sorted(texts)
        self._texts = [text[:_LONGEST] for text in texts[:: 1 + len(texts) // _SAMPLE]]

    @cached_property
    def is_english(self) -> bool:
        words = WORDS(" ".join(self._texts))
        votes = [_IS_FOREIGN.get(word) if word.isascii() else True for word in words]
        # A few loan words among tags, which have no function words, prove nothing.
        return votes.count(True) <= max(votes.count(False), len(words) / 10)

    @cached_property
    def unspaced_share(self) -> float:
        """The share of the texts whose words are not parted by blanks."""
        letters = {at: len(_UNSPACED_LETTER.findall(text)) for at, text in enumerate(self._texts) if not text.isascii()}
        theirs = [at for at, count in letters.items() if 4 * count > sum(map(str.isalpha, self._texts[at]))]
        blanks = sum(len(_PARTING_BLANK.findall(self._texts[at])) for at in theirs)
        segmented = blanks * _LETTERS_TO_A_BLANK >= sum(letters[at] for at in theirs)
        return 0.0 if segmented else len(theirs) / len(self._texts)

    @cached_property
    def splitter(self) -> Splitter:
        """The one that fits."""
        if self.unspaced_share > 0.01:
            return CHARACTERS if self.unspaced_share >= 0.5 else MIXED
        return PTB if self.is_english else WORDS

    def announce(self, what: str, option: str) -> None:
        """Say why `splitter` is not the usual one. `option` is how a user would name another."""
        if self.splitter is not PTB:
            unspaced = "have no blanks between their words"
            causes = {WORDS.name: "are not in English", CHARACTERS.name: unspaced, MIXED.name: f"partly {unspaced}"}
            cause = causes[name := self.splitter.name]
            log.warning("The %s %s, so their tokens are %s (%s%s)", what, cause, name, option, name)

    def warn_unless_split(self, splitter: Splitter, what: str, option: str) -> None:
        if splitter in (PTB, WORDS) and self.splitter in (CHARACTERS, MIXED):
            log.warning(
                "%.0f%% of the %s have no blanks between their words, so %s takes a whole clause for one word; use %s",
                *(100 * self.unspaced_share, what, option + splitter.name, option + self.splitter.name),
            )

    def warn_unless_english(self, made_for_english: str) -> None:
        if not self.is_english:
            log.warning("The captions are not in English, and this is made for English alone: %s", made_for_english)


def open_splitter(name: str) -> Splitter:
    return SPLITTERS.get(name.lower()) or Pieces.open(name)


def check_tokenizer(name: str) -> str:
    """Call this before long work: it fails at once if `name` cannot be opened."""
    if name.lower() != AUTO:
        open_splitter(name)
    return name
