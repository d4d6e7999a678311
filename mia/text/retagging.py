"""Corrections to a tagger that learnt from news, where "a dog runs" and "a man surfing" are rare shapes."""

from mia.text import grammar
from mia.text.tagging import Tagger, Word

_EDGE = Word("", ".")
_OPENS_NOUN_PHRASE = frozenset({"DT", "PRP$", "CD"})
_FOLLOWS_VERB = _OPENS_NOUN_PHRASE | {"IN", "TO", "RP", "RB", "PRP"}


def retag(words: list[Word], tagger: Tagger) -> None:
    """Correct the tags in place, from left to right."""
    for word in words:
        _tag_closed_classes(word)
    padded = [_EDGE, *words, _EDGE]
    for before, word, after in zip(padded, words, padded[2:], strict=False):
        _find_noun(before, word, after, tagger)
        _find_participle(before, word, after, tagger)
    _find_main_verb(words, tagger)


def _tag_closed_classes(word: Word) -> None:
    if word.text in grammar.COLOURS:
        word.tag = "JJ"
    elif word.text in grammar.PREPOSITIONS and word.tag not in {"TO", "NN", "JJ"}:
        word.tag = "IN"
    elif word.text in grammar.INDEFINITE_PRONOUNS or word.tag in {"FW", "UH", "XX", "ADD"}:
        word.tag = "NN"


def _find_noun(before: Word, word: Word, after: Word, tagger: Tagger) -> None:
    """`a sink in`, `sink in a room`, `a black and white bear on`: a verb or an adjective where a noun must stand."""
    if not tagger.can_be(word, "NOUN") or tagger.lemma(word.text, "VERB") in {"be", "have", "do"}:
        return
    determined = before.text in grammar.ARTICLES or before.tag in {"PRP$", "POS"}
    ends_phrase = after.tag in {"IN", "TO", ".", "VBZ", "VBP", "WDT"}
    noun = "NNS" if tagger.lemma(word.text, "NOUN") != word.text else "NN"
    if word.tag in {"VB", "VBP", "VBZ"}:
        after_preposition = before.tag == "IN" and before.text in grammar.PREPOSITIONS - {"to", "up", "down", "out"}
        if determined or before is _EDGE or before.is_adjective or after_preposition or before.tag == "VBG":
            word.tag = noun
    elif word.tag == "VBG" and (ends_phrase or after.tag in {"CC", "VBG"}):
        if determined or (before.is_adjective and before.text not in grammar.COLOURS | grammar.AGENTS):
            word.tag = noun
        elif before is _EDGE or (before.text in grammar.COLOURS and word.verb_chance < 0.9):
            word.tag = noun
    elif word.is_adjective and determined and ends_phrase and word.text != "close":
        word.tag = noun


def _find_participle(before: Word, word: Word, after: Word, tagger: Tagger) -> None:
    """`a man surfing on`, `window resting against`, but not `a brick building on`."""
    if not (word.is_noun and word.text.endswith("ing") and tagger.lemma(word.text, "VERB") != word.text):
        return
    if not tagger.can_be(word, "VERB"):
        return
    after_agent = before.is_noun and tagger.lemma(before.text, "NOUN") in grammar.AGENTS
    takes_object = before.is_noun and after.tag in _OPENS_NOUN_PHRASE
    likely = before.is_noun and word.verb_chance > 0.1 and not after.is_noun
    if after_agent or takes_object or likely or before.text in {"is", "are"} or not tagger.can_be(word, "NOUN"):
        word.tag = "VBG"


def _find_main_verb(words: list[Word], tagger: Tagger) -> None:
    """`a boy skateboards across`, `two girls wrestle in`: a second noun whose number the phrase rules out."""
    singular = False
    has_verb = False
    for before, word, after in zip([_EDGE, *words], words, [*words[1:], _EDGE], strict=False):
        if before.is_noun and word.is_noun and tagger.can_be(word, "VERB") and not has_verb:
            plural_before = before.tag.endswith("S") or before.text == "people"
            inflected = word.text.endswith("s") and tagger.lemma(word.text, "VERB") != word.text
            agent = tagger.lemma(before.text, "NOUN") in grammar.AGENTS
            continues = after.tag in _FOLLOWS_VERB and after.text != "of"
            likely = word.verb_chance > 0.2 or after.text in grammar.ARTICLES
            if (
                inflected
                and not plural_before
                and not after.is_verb
                and (singular or (continues and (agent or likely)))
            ):
                word.tag = "VBZ"
            elif (
                not inflected and not after.is_verb and (plural_before and (agent or continues) or likely and continues)
            ):
                word.tag = "VBP"
        if word.tag in _OPENS_NOUN_PHRASE or word.tag in {"IN", "CC", ",", "POS"} or word.is_verb:
            singular = word.text in grammar.SINGULAR_DETERMINERS
        elif word.text in {"few", "couple", "dozen"}:
            singular = False
        if word.tag in {"VBZ", "VBP"}:
            has_verb = True
        elif word.tag in {".", "CC"} or word.text in grammar.SUBORDINATORS | grammar.CLAUSE_OR_PREPOSITION:
            has_verb = False
