"""METEOR 1.5's normaliser for English: `t-shirt` -> `t shirt`, `n't` -> `n 't`, `a/b` -> `a / b`, `U.S.` -> `us`.

The rules were worked out from what the official scorer prints. Each consumes its neighbours, as the scorer's do, so
that `a-b-c` becomes `a b-c`.
"""

import re
from collections.abc import Mapping
from itertools import zip_longest

# Latin and Cyrillic. Any other character, a Greek or Chinese one too, is a word by itself.
_LETTERS = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017e\u0400-\u0527\u1d00-\u1d7f\ua640-\ua66e\ua67e-\ua697"
_BLANKS = " \t\n\r\f\xa0\u2000-\u200a\u202f\u205f\u3000"
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (f"[^{_LETTERS}0-9 \t\n\v\r\f.,'`\u2018\u2019-]|\\.\\.+", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`\u2018\u2019]", "'"),
        ("''|[\u201c\u201d]", ' " '),
        ("--|\u2013", "-"),
        (f"([{_LETTERS}0-9.])-([{_LETTERS}0-9])", r"\1 \2"),
        (f"([^{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        (f"([^{_LETTERS}0-9])'([{_LETTERS}])", r"\1 ' \2"),
        (f"([{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        (f"([{_LETTERS}])'([{_LETTERS}])", r"\1 '\2"),
        ("([0-9])'(s)", r"\1 '\2"),
    ]
]
_is_plain = re.compile("[a-z0-9 ]*").fullmatch
_has_letter = re.compile(f"[{_LETTERS}]").search
_words = re.compile(f"[^{_BLANKS}]+").findall
_pieces = re.compile("[^ \t\n\r\f]+").findall


def normalise(text: str, abbreviations: Mapping[str, bool]) -> list[str]:
    """The words that METEOR aligns. `abbreviations` keep their full stop; those marked True, only before a number."""
    if _is_plain(text):
        return text.split()
    text = f" {text} "
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    pieces = _pieces(text)
    settled = (
        _full_stop(piece, after, abbreviations) for piece, after in zip_longest(pieces, pieces[1:], fillvalue=" ")
    )
    return _words(" ".join(settled).lower())


def _full_stop(word: str, following: str, abbreviations: Mapping[str, bool]) -> str:
    """Drop an acronym's full stops, keep an abbreviation's, and split off one that ends a sentence."""
    if not word.endswith(".") or not word.strip("."):
        return word
    body = word[:-1]
    if "." in body and _has_letter(body):
        return body.replace(".", "")
    abbreviated = body in abbreviations and (not abbreviations[body] or "0" <= following[0] <= "9")
    return word if abbreviated or "a" <= following[0] <= "z" else f"{body} ."
