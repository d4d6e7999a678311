"""Whether an English caption names one thing twice, as in `a television with a tv on top of it`."""

from collections import Counter
from collections.abc import Sequence

# Fang et al.'s list: these are in most captions, whatever the photo shows.
FUNCTION_WORDS = frozenset(["a", "an", "and", "are", "at", "in", "is", "next", "of", "on", "the", "to", "two", "with"])
_CLOSED_CLASSES = """
    there here this that these those it its 's they them their he him his she her itself which who what where while
    some any many much few several lot lots each every both all other others another one same no not only just very
    is was were be been being has have had do does can or but as so than also again by for from into onto about
    over under above below up down out off through across along around between among beside besides behind near
"""
#: These name nothing either. The papers' concepts hold them, so a noisy-OR head keeps them on a large data set.
CLOSED_CLASSES = frozenset(_CLOSED_CLASSES.split())
_ALIKE = """
    tv television, couch sofa, bike bicycle, plane airplane jet jetliner aircraft, refrigerator fridge, donut doughnut,
    phone cellphone smartphone, racket racquet, street road, ocean sea, tub bathtub, child children kid, man men,
    woman women, person people, knife knives, shelf shelves, cow cattle, luggage suitcase, laptop computer
"""
_SURELY_ENGLISH = frozenset(["a", "and", "of", "on", "the", "with"])
_USUAL_NAME = {word: group.split()[0] for group in _ALIKE.split(",") for word in group.split()}


def names_something(word: str) -> bool:
    return word.isalpha() and word not in FUNCTION_WORDS and word not in CLOSED_CLASSES


def usual_name(word: str) -> str:
    """The same for a word, its plural and its commonest synonyms."""
    singular = word[:-2] if word.endswith(("ches", "shes", "sses", "buses", "xes")) else word.removesuffix("s")
    return _USUAL_NAME.get(word) or _USUAL_NAME.get(singular) or singular.removesuffix("s")


def names_twice(words: Sequence[str]) -> bool:
    """A word may come again only as the first part of different names: `a tennis player on a tennis court`."""
    if _SURELY_ENGLISH.isdisjoint(words):  # another language's articles would count as names
        return False
    uses = [
        (usual_name(word), usual_name(after) if names_something(after) and not after.endswith("ing") else "")
        for word, after in zip(words, [*words[1:], ""], strict=True)
        if names_something(word) and (word, after) != ("laptop", "computer")
    ]
    times = Counter(name for name, _ in uses)
    return len(set(uses)) < len(uses) or any(times[name] > 1 for name, after in uses if not after)
