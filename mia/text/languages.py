"""What some captions' script and language mean for tokenising them, and for whatever was made for English."""

from collections.abc import Iterable
from functools import cached_property

import regex

from mia.errors import log
from mia.text.pieces import Pieces
from mia.text.splitting import CHARACTERS, PTB, SPLITTERS, UNSPACED, WORDS, Splitter

AUTO = "auto"
_SAMPLE, _LONGEST = 2000, 400
# Words of these scripts have about two to four letters, and clauses many more.
_LETTERS_TO_A_BLANK = 5
_UNSPACED_LETTER = regex.compile(rf"(?=\p{{L}}){UNSPACED}")
_PARTING_BLANK = regex.compile(rf"{UNSPACED}\s+(?={UNSPACED})")
_ENGLISH = "a an the of with and is are on in at to"
# Frequent words of other languages that are written mostly in English letters.
_OTHER = """
    ein eine einem einer einen der die das und mit auf im  een het van op met  en ett och og som med
    un une le la les de des du et dans sur avec  una unos el los las del con y  um uma com em na da  il di che della
    bir ve ile  seorang sebuah seekor yang dan dengan sedang  w z ze se je u  ja  ang ng sa  wa ya kwenye
"""
_IS_FOREIGN = dict.fromkeys(_OTHER.split(), True) | dict.fromkeys(_ENGLISH.split(), False)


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
        return CHARACTERS if self.unspaced_share >= 0.5 else PTB if self.is_english else WORDS

    def announce(self, what: str, option: str) -> None:
        """Say why `splitter` is not the usual one. `option` is how a user would name another."""
        if self.splitter is not PTB:
            cause = "have no blanks between their words" if self.splitter is CHARACTERS else "are not in English"
            name = self.splitter.name
            log.warning("The %s %s, so their tokens are %s (%s%s)", what, cause, name, option, name)

    def warn_unless_split(self, splitter: Splitter, what: str, option: str) -> None:
        if splitter in (PTB, WORDS) and self.unspaced_share > 0.01:
            log.warning(
                "%.0f%% of the %s have no blanks between their words, so %s takes a whole clause for one word; use %s",
                *(100 * self.unspaced_share, what, option + splitter.name, option + CHARACTERS.name),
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
