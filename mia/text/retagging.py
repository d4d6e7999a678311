"""Corrections to a tagger that learnt from news, where "a dog runs" and "a man surfing" are rare shapes."""

from collections.abc import Iterator

from mia.text import grammar
from mia.text.tagging import Tagger, Word

_EDGE = Word(".", ".")
_OPENS_NOUN_PHRASE = frozenset({"DT", "PRP$", "CD"})
_FOLLOWS_NOUN_PHRASE = frozenset({"IN", "TO", ".", "VBZ", "VBP", "WDT"})
_FOLLOWS_VERB = _OPENS_NOUN_PHRASE | {"IN", "TO", "RP", "RB", "PRP"}
# The tagger's probability of a verb from which a second opinion is enough to overrule it.
_PLAUSIBLE = 0.2


def retag(words: list[Word], tagger: Tagger) -> None:
    """Correct the tags in place."""
    for before, word, after in _with_neighbours(words):
        word.tag = _closed_class_tag(before, word, after) or _only_possible_tag(word, tagger) or word.tag
    for before, word, after in _with_neighbours(words):
        if _stands_for_noun(before, word, after, tagger):
            word.tag = _noun_tag(word, tagger)
        elif _is_participle(before, word, after, tagger):
            word.tag = "VBG"
    _find_main_verbs(words, tagger)


def _with_neighbours(words: list[Word]) -> Iterator[tuple[Word, Word, Word]]:
    return zip([_EDGE, *words], words, [*words[1:], _EDGE], strict=False)


def _noun_tag(word: Word, tagger: Tagger) -> str:
    return "NN" if tagger.lemma(word.text, "NOUN") == word.text else "NNS"


def _is_agent(word: Word, tagger: Tagger) -> bool:
    return tagger.lemma(word.text, "NOUN") in grammar.AGENTS


def _closed_class_tag(before: Word, word: Word, after: Word) -> str | None:
    if word.text in {".", ","}:
        return word.text
    if word.text in grammar.COLOURS:
        return "JJ"
    if word.text in grammar.PREPOSITIONS and word.tag not in {"TO", "NN", "JJ"}:
        return "JJ" if before.text in grammar.ARTICLES else "IN"
    if word.text == "her" and (after.is_noun or after.is_adjective):
        return "PRP$"
    if word.text in grammar.INDEFINITE_PRONOUNS or word.text == "closeup" or word.tag in {"FW", "UH", "XX", "ADD"}:
        return "NN"
    if word.tag == "TO" and ((before.text, word.text) in grammar.LONG_PREPOSITIONS):
        return "IN"
    return None


def _only_possible_tag(word: Word, tagger: Tagger) -> str | None:
    """`vest` is no superlative and `snowy` no noun: the dictionary knows these words in one class only."""
    noun, adjective = tagger.can_be(word, "NOUN"), tagger.can_be(word, "ADJ")
    if word.is_adjective and noun and not adjective and word.text not in grammar.AMOUNTS:
        return _noun_tag(word, tagger)
    if word.is_verb and word.tag != "MD" and noun and not tagger.can_be(word, "VERB"):
        return _noun_tag(word, tagger)
    if word.is_noun and adjective and not noun and not tagger.can_be(word, "VERB"):
        return "JJ"
    return None


def _stands_for_noun(before: Word, word: Word, after: Word, tagger: Tagger) -> bool:
    """`a sink in`, `sink in a room`, `an orange on`: a verb or an adjective where only a noun can stand."""
    if word.is_noun or not tagger.can_be(word, "NOUN") or tagger.lemma(word.text, "VERB") in {"be", "have", "do"}:
        return False
    determined = before.text in grammar.ARTICLES or before.tag in {"PRP$", "POS"}
    modified = before.is_adjective and before.text not in grammar.AGENTS
    ends_phrase = after.tag in _FOLLOWS_NOUN_PHRASE
    if word.tag in {"VB", "VBP", "VBZ"}:
        governed = before.tag == "VBG" or (before.tag == "IN" and before.text not in grammar.PARTICLES)
        # "A man in red runs": a colour often stands for clothes.
        return determined or before is _EDGE or governed or (modified and before.text not in grammar.COLOURS)
    if word.tag == "VBG" and (ends_phrase or after.tag in {"CC", "VBG"}):
        thing = word.text in grammar.NOUNS_IN_ING and not _is_agent(before, tagger) and not before.is_verb
        return determined or thing or (modified and before.text not in grammar.COLOURS)
    if word.tag == "RB":
        return (determined or modified) and (ends_phrase or after.is_verb) and not tagger.can_be(word, "ADJ")
    return word.is_adjective and determined and ends_phrase


def _is_participle(before: Word, word: Word, after: Word, tagger: Tagger) -> bool:
    """`a man surfing on`, `window resting against`, but neither `a brick building` nor `a metal cutting board`."""
    inflected = word.text.endswith("ing") and tagger.lemma(word.text, "VERB") != word.text
    if not (word.is_noun and inflected and tagger.can_be(word, "VERB")):
        return False
    if not before.is_noun:
        return before.text in {"is", "are"} and word.text not in grammar.NOUNS_IN_ING
    if _is_agent(before, tagger) or after.text in grammar.ARTICLES:
        return True
    return word.text not in grammar.NOUNS_IN_ING and (not after.is_noun or word.verb_chance > _PLAUSIBLE)


def _find_main_verbs(words: list[Word], tagger: Tagger) -> None:
    """`a boy skateboards across`, `two girls wrestle in`: a noun after a noun, in a clause that lacks its verb."""
    singular = has_verb = False
    for before, word, after in _with_neighbours(words):
        subject_ends = before.is_noun or (before.text in grammar.AGENTS and singular)
        if subject_ends and word.is_noun and not has_verb and not after.is_verb and tagger.can_be(word, "VERB"):
            word.tag = _tag_by_agreement(before, word, after, singular, tagger)
        if word.is_verb and before.is_adjective and before.text in grammar.AGENTS:
            before.tag = "NN"
        if word.tag in _OPENS_NOUN_PHRASE | {"IN", "CC", ",", "POS"} or word.is_verb or word.text in grammar.AMOUNTS:
            singular = word.text in grammar.SINGULAR_DETERMINERS
        if word.tag in {"VBZ", "VBP"}:
            has_verb = True
        elif word.tag in {".", "CC"} or word.text in grammar.SUBORDINATORS | grammar.CLAUSE_OR_PREPOSITION:
            has_verb = False


def _tag_by_agreement(before: Word, word: Word, after: Word, singular: bool, tagger: Tagger) -> str:
    plural_subject = before.tag.endswith("S") or before.text == "people"
    continues = after.tag in _FOLLOWS_VERB and after.text != "of"
    likely = continues and (word.verb_chance > _PLAUSIBLE or after.text in grammar.ARTICLES)
    agent = _is_agent(before, tagger)
    if word.text.endswith("s") and tagger.lemma(word.text, "VERB") != word.text:
        return "VBZ" if not plural_subject and (singular or likely or (agent and continues)) else word.tag
    return "VBP" if likely or (plural_subject and (agent or continues)) else word.tag
