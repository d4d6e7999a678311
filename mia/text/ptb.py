"""The COCO toolkit's tokens without Java: Stanford's PTB tokeniser, lower-cased, with punctuation removed."""

import re
import unicodedata
from functools import lru_cache

from mia.text.ptb_rules import BRACKETS, END, OTHER_DIGIT, OTHER_LETTER, PLAIN_TOKEN, RULES

# The toolkit lists its brackets in capitals and compares them with lower-cased tokens, so `-lrb-` stays.
_PUNCTUATION = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
# "1 1/2", "(555) 123-4567", "No. 5", "B. The", a last "B." and "<a b>": the only places where rules look past a blank.
_LOOKS_PAST_A_BLANK = re.compile(r"[\d).<](?:\s+[\d.A-Z]|(?<=<)|(?<=\.)(?<![A-Za-z]{2}\.)(?<!\s\.)\s*$)")
# No rule looks further than this, which keeps the time linear in a caption's length.
LONGEST_TOKEN = 200
_BRACKET_NAME = re.compile("-l[rsc]b- ?| ?-r[rsc]b-", re.IGNORECASE | re.ASCII)
BRACKET_NAMED = {name: bracket for bracket, name in BRACKETS.items()}


def tokenize(text: str) -> list[str]:
    """`A man's T-shirt (red).` gives `a`, `man`, `'s`, `t-shirt`, `-lrb-`, `red`, `-rrb-`.

    Line breaks are blanks like any other. A token that spans a blank, such as `1 1/2`, holds a no-break space.
    """
    if _LOOKS_PAST_A_BLANK.search(text):
        return list(_scan(re.sub(r"\s", " ", text) + " " + END))
    tokens: list[str] = []
    for word in text.split():
        tokens += _scan_word(word)
    return tokens


def with_brackets(text: str) -> str:
    """`a robin -lrb- male -rrb-` gives `a robin (male)`, with blanks inside only where the tokens would change."""
    spaced, count = _BRACKET_NAME.subn(lambda name: name[0].replace(name[0].strip(), _bracket(name)), text)
    if not count:
        return text
    tight = _BRACKET_NAME.sub(_bracket, text)
    return tight if tokenize(tight) == tokenize(spaced) else spaced


def _bracket(name: re.Match[str]) -> str:
    return BRACKET_NAMED[name[0].strip().lower()]


def _scan(text: str) -> tuple[str, ...]:
    text += " "
    shape = text if text.isascii() else "".join(map(_shape_of, text))
    tokens, start = [], 0
    while start < len(text):
        token, start = _token_at(text, shape, start)
        if token not in _PUNCTUATION:
            tokens.append(token)
    return tuple(tokens)


_scan_word = lru_cache(maxsize=1 << 17)(_scan)


def _token_at(text: str, shape: str, start: int) -> tuple[str, int]:
    """The token that begins at `start`, empty where none does, and the place after it."""
    if text[start] == " ":
        return "", start + 1
    if plain := PLAIN_TOKEN.match(shape, start, start + LONGEST_TOKEN):
        return plain[0].lower(), plain.end()
    best, reach, end = None, start, start + 1
    for rule in RULES:
        match = rule.pattern.match(shape, start, start + LONGEST_TOKEN)
        if match and match.end() > reach:
            best, reach, end = rule, match.end(), match.end(1)
    if best is None:
        return "", end
    token = text[start:end] if best.becomes is None else best.becomes
    for old, new in best.respell.items():
        token = token.replace(old, new)
    return token.lower().replace(" ", "\xa0"), end


def _shape_of(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    # Variation selectors are marks, but belong to the emoji before them.
    if category[0] == "L" or (category in ("Mn", "Mc") and not "\ufe00" <= character <= "\ufe0f"):
        return OTHER_LETTER
    return OTHER_DIGIT if category == "Nd" else character
