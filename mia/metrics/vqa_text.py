"""How the official VQA scorer (Antol et al. 2015) rewrites an answer before comparing it, quirks included."""

import re
import unicodedata
from functools import lru_cache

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
    """`Two dogs.` gives `2 dogs`, `t-shirt` gives `t shirt`, and `A` gives the empty string."""
    words = strip_punctuation(clean(text)).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in _ARTICLES)


def for_exact_match(text: str) -> str:
    """As `normalize_answer`, but `-5`, `>10`, `1,5`, `B+` and `vitamin A` keep what tells them from other answers."""
    text = unicodedata.normalize("NFC", clean(text)).lower().translate(_TYPOGRAPHY)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    # Their full-width forms are marks that the official rules leave alone.
    marked = _MEANINGFUL.sub(lambda mark: f" {chr(ord(mark[0]) + _TO_FULL_WIDTH)} ", text)
    return normalize_answer(marked) or text.rstrip(".")
