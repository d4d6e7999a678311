"""When two answers are the same: to the official VQA scorer, by exact match, and in a generative model's reply."""

import re
import unicodedata
from functools import lru_cache

from mia.text.grammar import COLOURS, PREPOSITIONS
from mia.text.markers import unwrapped

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_GROUPED_DIGITS = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
# The official scorer passes a regular-expression flag, whose value is 32, where the count belongs.
_MOST_FULL_STOPS = 32
_ARTICLES = ("a", "an", "the")
_NUMBERS = "zero one two three four five six seven eight nine ten"
# Its entries for I'm, I've and I'd've never apply to lower-cased text, and it leaves "lets" and "shes" alone.
_CONTRACTIONS = """
    ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's how'd how'll how's isn't
    it'd it'll ma'am mightn't might've mustn't must've needn't not've o'clock oughtn't shan't should've shouldn't
    somebody'll somebody's someone'd someone'll someone's something'd something'll that's there'd there're there's
    they'd they'll they're they've 'twas wasn't we've weren't what'll what're what's what've when's where'd where's
    where've who'd who'll who's who've why'll why're why's won't would've wouldn't y'all you'd you'll you're you've
    couldn't've hadn't've he'd've it'd've mightn't've she'd've shouldn't've somebody'd've someone'd've something'd've
    there'd've they'd've we'd've who'd've wouldn't've y'all'll you'd've y'all'd've 'ow's'at
"""
_SPELLINGS = {
    **{
        word[:at] + word[at + 1 :]: word for word in _CONTRACTIONS.split() for at in range(len(word)) if word[at] == "'"
    },
    **{word: str(number) for number, word in enumerate(_NUMBERS.split())},
    "none": "0",
    "somebody'd": "somebodyd",  # the official table has this one backwards
}
_TYPOGRAPHY = str.maketrans("−–‘’“”", "--''\"\"")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?!,?\d)")
_MEANINGFUL = re.compile(r"[<>=+]|(?<![^\W\d])-(?=[$.]?\d)|(?<=\w)-(?![\w-])|(?<=\d)[,/](?=\d)|\ba(?=\W*$)")
_TO_FULL_WIDTH = 0xFEE0

# Raise this with any change to how replies are read: it is part of the signature.
REPLY_RULE = "first-statement-1"
_ANSWER_IS = re.compile(r"\banswer(?: is\b:?| ?:)|\\boxed\b", re.IGNORECASE)
_LEAD_IN = re.compile(r"\A\W*(?:(?:in|from|based on|looking at|according to) [^,.]{1,40}|sure|well), |\Aoption ")
_YES_OR_NO = re.compile(r"\W*(yes|no)(?:\W*$|\s*[,.;:!(–—\n]|\s+-|\s+(?=(?:it|there|i|the|this|that|he|she|they)\b))")
_LONE_YES_OR_NO = re.compile(r"(?:[.!,;\n]|\band|\bbut|\bor) *(yes|no) *(?=[.!,;\n]|$)")
_STATEMENT_END = re.compile(
    r"[.!;:)](?:\s|$)|[\n(—。，]|\s[-–]\s|,? (?:because|since|which|while|and (?:it|they|he|she|is|are|has))\b"
    r"|, (?=not\b|as\b|with\b|\w+ing\b)"
)
_DOUBT = re.compile(
    r"(?:not|n't|unable to|hard to|difficult to|impossible to) (?:\w+ ){0,2}(?:sure|certain|tell|say|know|determine)\b"
    r"|\b(?:unsure|uncertain|unclear|no idea)\b"
)
_HEDGE = re.compile(
    r"\b(?:or|either|maybe|perhaps|possibly|probably|likely|might|may|could|if|whether|guess|doubt)\b|\?"
)
_SECOND_THOUGHT = re.compile(r"[.!;\n] *(?:or|maybe|perhaps|actually|wait)\b|, or\b")
_NEGATION = re.compile(r"\b(?:no|not|never|neither|nor|cannot|without|except|but|than|instead|unlike)\b|n't\b")
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|see|shows|appears|looks|seems)\b|\b(?:it|that|there|he|she)'s\b")
_NUMBER = re.compile(
    r"\W?\d.*|eleven|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|dozen|hundred|thousand"
)
_AFTER_A_PHRASE = PREPOSITIONS | {
    "is",
    "are",
    "was",
    "were",
    "that",
    "here",
    "there",
    "next",
    "can",
    "shown",
    "visible",
}
_NOT_ITS_LAST_WORD = ("hot dog", "teddy bear")


def clean(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=1 << 16)
def strip_punctuation(text: str) -> str:
    """A mark is deleted if it touches a blank anywhere, or the text has a number like 1,000; else it is a blank."""
    stripped, has_number = text, _GROUPED_DIGITS.search(text)
    for mark in _PUNCTUATION:
        if mark in text:
            stripped = stripped.replace(mark, "" if has_number or f"{mark} " in text or f" {mark}" in text else " ")
    return _FULL_STOP.sub("", stripped, count=_MOST_FULL_STOPS)


@lru_cache(maxsize=1 << 16)
def normalize_answer(text: str) -> str:
    """The official rules, quirks included: `Two dogs.` gives `2 dogs`, `t-shirt` `t shirt`, and `A` nothing."""
    words = strip_punctuation(clean(text)).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in _ARTICLES)


@lru_cache(maxsize=1 << 16)
def for_exact_match(text: str) -> str:
    """As `normalize_answer`, but `-5`, `>10`, `1,5`, `B+` and `vitamin A` keep what tells them from other answers."""
    text = unicodedata.normalize("NFC", clean(text)).lower().translate(_TYPOGRAPHY)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    # Their full-width forms are marks that the official rules leave alone.
    marked = _MEANINGFUL.sub(lambda mark: f" {chr(ord(mark[0]) + _TO_FULL_WIDTH)} ", text)
    return normalize_answer(marked) or text.rstrip(".")


class Reply:
    """What a model said to a question. A bare answer gives only itself, and a sentence what it first states."""

    def __init__(self, text: str, question: str = "") -> None:
        self._asked = for_exact_match(question).split()
        *lead, bare = map(str.strip, _ANSWER_IS.split(unwrapped(text)))
        said = _LEAD_IN.sub("", bare.lower().translate(_TYPOGRAPHY))
        opening = _YES_OR_NO.match(said)
        self.yes_or_no = opening[1] if opening else None
        self._statement = _STATEMENT_END.split(said[opening.end() if opening else 0 :].lstrip("( "), maxsplit=1)[0]
        # "I do not think the answer is": a clause, where "Question: Is it? Answer:" has none.
        clause = re.split(r"[.?!\n]", "".join(lead[-1:]).lower())[-1]
        is_withdrawn = _HEDGE.search(clause) or _DOUBT.search(clause) or _NEGATION.search(clause.rpartition(",")[2])
        self._whole = [text] if is_withdrawn else [text, bare]
        self.hedges = bool(
            is_withdrawn
            or _DOUBT.search(said)
            or _HEDGE.search(self._statement)
            or _SECOND_THOUGHT.search(said)
            or (opening and set(_LONE_YES_OR_NO.findall(said)) - {opening[1]})
        )
        is_written = bare[:1].isupper() and bare.endswith((".", "!"))
        self._is_fragment = is_written and len(self._statement.split()) < 4 and not _VERB.search(self._statement)
        self.is_sentence = is_written or bool(_VERB.search(self._statement))

    def gives(self, answer: str) -> bool:
        wanted = for_exact_match(answer)
        if wanted in map(for_exact_match, self._whole):
            return True
        if self.hedges:
            return False
        if wanted in ("yes", "no"):
            return wanted == self.yes_or_no
        if wanted == for_exact_match(self._statement):
            return True
        is_letter = len(wanted) == 1 and wanted.isalpha()
        return self.is_sentence and not is_letter and self._states(wanted.split())

    def _states(self, wanted: list[str]) -> bool:
        """Whether these words stand in the statement as a whole phrase, not denied and with no rival beside them."""
        text = re.sub(r"\b(there (?:is|are)) no\b", r"\1 0", self._statement) if wanted == ["0"] else self._statement
        words = for_exact_match(text.replace(", ", " and ")).split()
        at = next((at for at in range(len(words)) if words[at : at + len(wanted)] == wanted), None)
        if at is None or not wanted:
            return False
        others = words[:at] + words[at + len(wanted) :]
        new = [word for word in others if word not in self._asked or (_kind_of(word) and "or" in self._asked)]
        before, after = "".join(words[:at][-1:]), "".join(others[at:][:1])
        kind = _kind_of(wanted[-1])
        if _NEGATION.search(" ".join(others)) or (kind and kind in map(_kind_of, new)):
            return False
        if any(word == "and" or (word and not word[0].isalnum()) for word in (before, after)):  # a list, or a sign
            return False
        if kind == "number":
            return before not in ("least", "most", "over", "under")
        if self._is_fragment:
            return set(new) <= PREPOSITIONS
        ends = kind or after not in new or after in _AFTER_A_PHRASE or after.endswith(("ing", "ed", "s"))
        return bool(ends) and f"{before} {wanted[0]}" not in _NOT_ITS_LAST_WORD


def _kind_of(word: str) -> str | None:
    """Two words of one kind are rival answers."""
    if _NUMBER.fullmatch(word):
        return "number"
    return "colour" if word in COLOURS else "side" if word in ("left", "right") else None
