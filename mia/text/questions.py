"""A question as the tokens that a model reads, whatever its punctuation, capitals and spelling."""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import regex

from mia.text.vocabulary import Vocabulary

_APOSTROPHES_AND_HYPHENS = str.maketrans("’‘ʼ`´‐‑", "'''''--")
_UNREAD = regex.compile(r"[\p{Cf}\p{Variation_Selector}]|(?<=\d),(?=\d)|(?<=\w)\(s\)")
_QUOTED = regex.compile(r"(?<![\w'])'(?!s\b(?!'))([^']*(?:(?<=\w)'(?=\w)[^']*)*)'")
_PART = r"[\p{L}\p{M}\p{N}\p{Sc}#%&+@°]+"
# `'s`, `u.s.`, or a word such as `t-shirt`, `isn't`, `-1.5` or `dogs'`.
_TOKEN = regex.compile(
    rf"'s\b|(?:[a-z]\.){{2,}}(?!\w)|(?:(?<!\S)[-.](?=\d))?{_PART}"
    rf"(?:(?:[-/_]|'(?!s\b)|(?<=\d)[.:](?=\d)|(?<=\b[a-z])\.){_PART})*(?:(?<=s)'(?!\w))?"
)
_BRITISH_WORDS = """
    aeroplane:airplane aluminium:aluminum cheque:check cosy:cozy grey:gray jewellery:jewelry kerb:curb mould:mold
    moustache:mustache odour:odor plough:plow programme:program pyjama:pajama storey:story sulph:sulf tyre:tire
    yoghurt:yogurt
"""
# They make British and American spellings alike. The result is only compared, so it need not be a word.
_RESPELLINGS = [
    (regex.compile(british), american)
    for british, american in [
        *(rf"\b{pair}".split(":") for pair in _BRITISH_WORDS.split()),
        (r"(?<=\w{3})our", "or"),
        (r"(?<=[tb])re(?=s?$)|(?<=[tb])r(?=ed$|ing$)", "er"),
        (r"(?<=\w{3}[iy])s(?=e[sdr]?s?$|ing$|ations?$)", "z"),
        (r"(?<=\w{3}[ae]l)l(?=ed$|ing$|ers?$)", ""),
        (r"(?<=\w{3}en)c(?=es?$)", "s"),
        (r"(?<=\w{3}og)ue(?=s?$)", ""),
        (r"ae(?=\w{3})|oe(?=[dst]\w{2})", "e"),
        (r"(?<=\.[a-z])\.$", ""),
    ]
]
_SENTENCE_END = regex.compile(r"""(?<=[?!。？！\n]|\w\w\.["”')]?(?=\s))(?![?!？！])""")
_CLAUSE_END = regex.compile(r"(?<=[,;:–—，；：]|\s-)(?!\d)")
_OPENER = regex.compile(
    r"\W*(?:wh(?:at|ich|o|ose|ere|en|y)|how|is|are|was|were|do|does|did|has|have|can|could|will|would|should)\b",
    regex.IGNORECASE,
)
_LONGEST_QUESTION = 24  # of VQA v2's; a sentence of up to so many words is taken to be all question


class ReadQuestion(NamedTuple):
    """`tokens` are read, and `unknown` are those of them that the model has no id for. `cut` are not read."""

    tokens: list[str]
    cut: list[str]
    unknown: list[str]


def question_words(text: str, known: Vocabulary | None = None) -> list[str]:
    """`What's that, a "dog"?` gives what, 's, that, a, dog. Each is spelt as `known` most often has it."""
    text = unicodedata.normalize("NFKC", text.translate(_APOSTROPHES_AND_HYPHENS)).lower()
    words: list[str] = _TOKEN.findall(_QUOTED.sub(r" \1 ", _UNREAD.sub("", text)))
    if known is None:
        return words
    spellings = _spellings(known)
    return [spellings.get(_any_spelling(word), word) for word in words]


def read_question(
    text: str, known: Vocabulary, max_words: int, split: Callable[[str], list[str]] | None = None
) -> ReadQuestion:
    """At most `max_words` tokens, which `split` finds if the model's are not English words.

    A text that is too long loses its end, unless the question is there: then it loses what leads up to the question.
    """
    split = split or functools.partial(question_words, known=known)
    words = split(text)
    start, end = _question_in(text, split, max_words) if len(words) > max_words else (0, max_words)
    tokens = words[start:end]
    return ReadQuestion(tokens, words[:start] + words[end:], [token for token in tokens if token not in known])


def _question_in(text: str, split: Callable[[str], list[str]], most: int) -> tuple[int, int]:
    """Where the tokens to read start and end: in the last sentence that asks something."""
    sentences = _SENTENCE_END.split(text)
    worded = [at for at, sentence in enumerate(sentences) if split(sentence)]
    marked = [at for at in worded if sentences[at].endswith(("?", "？"))]
    at = (marked or [at for at in worded if _OPENER.match(sentences[at])] or worded)[-1]
    start, end = (len(split("".join(sentences[:until]))) for until in (at, at + 1))
    if end <= most:
        return 0, most
    if end - start > max(most, _LONGEST_QUESTION):
        clauses = _CLAUSE_END.split(sentences[at])
        asking = [place for place, clause in enumerate(clauses) if _OPENER.match(clause)]
        start = end - (len(split("".join(clauses[asking[-1] :]))) if asking else most)
    return start, min(end, start + most)


@functools.lru_cache(maxsize=1 << 16)
def _any_spelling(word: str) -> str:
    for british, american in _RESPELLINGS:
        word = british.sub(american, word)
    return word


@functools.lru_cache(maxsize=8)
def _spellings(known: Vocabulary) -> dict[str, str]:
    """The token for each word in any spelling. A vocabulary has its commonest first, and may hold `st.` or `sign!`."""
    words = {token: found[0] for token in known.words if len(found := question_words(token)) == 1}
    best_first = sorted(words, key=lambda token: words[token] != token)
    return {_any_spelling(words[token]): token for token in reversed(best_first)}
