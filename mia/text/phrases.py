"""Tagged words, grouped into the flat sequence of phrases that a scene graph is read from."""

from dataclasses import dataclass, field
from enum import Enum, auto

from mia.text import grammar
from mia.text.grammar import Word

_END = Word("", ".")
_LONGEST_PREPOSITION = max(map(len, grammar.LONG_PREPOSITIONS))
_DETERMINERS = frozenset({"DT", "PDT", "PRP$", "WP$"})
_PARTICIPLES = frozenset({"VBG", "VBN", "VBD"})
_FINITE = frozenset({"VBZ", "VBP", "MD"})


class Kind(Enum):
    NOUN = auto()
    PRONOUN = auto()
    VERB = auto()
    PREPOSITION = auto()
    ADJECTIVE = auto()
    AND = auto()
    COMMA = auto()
    POSSESSIVE = auto()
    RELATIVE = auto()
    SUBORDINATOR = auto()
    STOP = auto()


@dataclass(slots=True)
class Phrase:
    """`head` is a lemma. `tag` is the head's, or for a verb group its first word's, which carries the tense."""

    kind: Kind
    head: str = ""
    tag: str = ""
    determiner: Word | None = None
    attributes: list[str] = field(default_factory=list)
    # ("snow", "cover") in "a snow covered hill".
    acted_on_by: tuple[str, str] | None = None
    passive: bool = False
    negated: bool = False

    @property
    def is_finite(self) -> bool:
        return self.kind is Kind.VERB and self.tag in _FINITE


def group_phrases(words: list[Word]) -> list[Phrase]:
    return _Grouper(words).phrases()


class _Grouper:
    def __init__(self, words: list[Word]) -> None:
        self._words = words
        self._at = 0
        self._found: list[Phrase] = []

    def phrases(self) -> list[Phrase]:
        while self._at < len(self._words):
            phrase = self._long_preposition() or self._noun_phrase() or self._verb_group() or self._single_word()
            if phrase:
                self._found.append(phrase)
        return self._found

    def _word(self, index: int) -> Word:
        return self._words[index] if index < len(self._words) else _END

    def _long_preposition_at(self, index: int) -> tuple[str, ...]:
        ahead = tuple(word.text for word in self._words[index : index + _LONGEST_PREPOSITION])
        return next((ahead[:n] for n in range(len(ahead), 1, -1) if ahead[:n] in grammar.LONG_PREPOSITIONS), ())

    def _long_preposition(self) -> Phrase | None:
        words = self._long_preposition_at(self._at)
        self._at += len(words)
        return Phrase(Kind.PREPOSITION, grammar.LONG_PREPOSITIONS[words]) if words else None

    def _noun_phrase(self) -> Phrase | None:
        start = self._at
        while self._word(start).tag in _DETERMINERS:
            start += 1
        determiner = self._words[start - 1] if start > self._at else None
        end, head = start, None
        while not self._long_preposition_at(end) and self._continues_noun_phrase(start, end, head, determiner):
            if self._words[end].is_noun:
                head = end
            end += 1
        if head is None:
            return None
        self._at = head + 1
        phrase = Phrase(Kind.NOUN, self._words[head].lemma, self._words[head].tag, determiner)
        _add_modifiers(phrase, self._words[start:head])
        return phrase

    def _continues_noun_phrase(self, start: int, index: int, head: int | None, determiner: Word | None) -> bool:
        word, after = self._word(index), self._word(index + 1)
        before = self._words[index - 1] if index > start else None
        follows_noun = head == index - 1
        if word.is_noun:
            # "Carrots bananas and rice", a list that has lost its commas.
            return not (follows_noun and before and before.lemma != before.text and after.tag == "CC")
        if word.is_adjective:
            return not (follows_noun and before and before.tag.endswith("S"))
        if word.tag == "CD":
            return head is None
        if word.tag.startswith("RB"):
            return head is None and word.text not in grammar.NEGATIONS and (after.is_adjective or after.tag == "VBN")
        if word.tag in {"CC", ","}:
            modifies = after.is_adjective or after.tag in {"CC", "VBN"} or (before and before.text in grammar.COLOURS)
            return bool(before and not follows_noun and modifies and self._lists_adjectives(start, index, determiner))
        if word.tag in _PARTICIPLES and word.lemma not in {"be", "have"} and (after.is_noun or after.is_adjective):
            if follows_noun and before:
                return word.tag != "VBG" and before.tag == "NN" and before.lemma not in grammar.AGENTS
            preceding = self._found[-1] if self._found else Phrase(Kind.STOP)
            if before is not None:
                clothes = before.text in grammar.COLOURS and not determiner and preceding.head in {"in", "wear"}
                return not (clothes and word.tag == "VBG")  # "a man in red holding flowers"
            previous = preceding.kind
            opens = previous in {Kind.STOP, Kind.PREPOSITION, Kind.POSSESSIVE}
            return bool(determiner) or opens or (word.tag != "VBG" and previous in {Kind.AND, Kind.VERB, Kind.COMMA})
        return False

    def _lists_adjectives(self, start: int, index: int, determiner: Word | None) -> bool:
        """True of `a black and white dog`, but not of `the sky is blue and birds fly`."""
        after_be = bool(self._found) and self._found[-1].kind is Kind.VERB and self._found[-1].head == "be"
        return determiner is not None or not after_be

    def _verb_group(self) -> Phrase | None:
        """`is being held`, `is trying to catch`: the last verb is the one that means something."""
        first = self._word(self._at)
        if not first.is_verb:
            return None
        phrase = Phrase(Kind.VERB, first.lemma, first.tag)
        last = first
        self._at += 1
        while True:
            ahead = self._at
            while self._word(ahead).tag.startswith("RB") and not self._long_preposition_at(ahead):
                phrase.negated |= self._words[ahead].text in grammar.NEGATIONS
                ahead += 1
            leads = last.lemma == "be" or last.lemma in grammar.LEADING_VERBS
            if leads and self._word(ahead).text in {"ready", "about"} and self._word(ahead + 1).tag == "TO":
                ahead += 1
            if leads and self._word(ahead).tag == "TO":
                ahead += 1
            following = self._word(ahead)
            helps = (
                leads or last.tag == "MD" or last.lemma == "do" or (last.lemma == "have" and following.lemma == "be")
            )
            if not (helps and following.is_verb):
                break
            last, self._at = following, ahead + 1
        phrase.head, phrase.passive = last.lemma, last.tag in {"VBN", "VBD"}
        return phrase

    def _single_word(self) -> Phrase | None:
        word, after = self._words[self._at], self._word(self._at + 1)
        self._at += 1
        if word.text in {"each", "one"} and after.text in {"other", "another"}:
            self._at += 1
            return Phrase(Kind.PRONOUN, "themselves")
        if word.tag == "TO" and after.tag == "VB":
            return Phrase(Kind.SUBORDINATOR, "to")
        if word.tag in {"CD", "DT", "JJ", "JJS"} and after.text == "of" and word.lemma in _COUNTS_AND_AMOUNTS:
            self._at += 1
            return None
        kind = _kind_of(word)
        return Phrase(kind, word.lemma, word.tag) if kind else None


_COUNTS_AND_AMOUNTS = grammar.AMOUNTS | set(grammar.NUMBERS.values())
_KINDS = {
    "CC": Kind.AND, ",": Kind.COMMA, ":": Kind.COMMA, ".": Kind.STOP, "POS": Kind.POSSESSIVE, "PRP": Kind.PRONOUN,
    "IN": Kind.PREPOSITION, "TO": Kind.PREPOSITION, "RP": Kind.PREPOSITION, "CD": Kind.PRONOUN, "DT": Kind.PRONOUN,
    "EX": Kind.PRONOUN, "PRP$": Kind.PRONOUN,
}  # fmt: skip


def _kind_of(word: Word) -> Kind | None:
    if word.text in grammar.RELATIVES:
        return Kind.RELATIVE
    if word.text in grammar.SUBORDINATORS:
        return Kind.SUBORDINATOR
    if word.text in grammar.PREPOSITIONS:
        return Kind.PREPOSITION
    if word.text in grammar.ARTICLES:
        return None
    return Kind.ADJECTIVE if word.is_adjective else _KINDS.get(word.tag)


def _add_modifiers(phrase: Phrase, modifiers: list[Word]) -> None:
    for before, word, after in zip([_END, *modifiers], modifiers, [*modifiers[1:], _END], strict=False):
        if word.tag in {"VBN", "VBD"} and before.is_noun:
            phrase.acted_on_by = (phrase.attributes.pop(), word.lemma)
        elif word.text in grammar.SHADES and after.text in grammar.COLOURS:
            continue
        elif word.is_noun or word.is_adjective or word.tag == "CD":
            phrase.attributes.append(word.lemma)
        elif word.is_verb:
            # "Stuffed" and "cutting" are the same attribute whether they are tagged as verbs or not.
            phrase.attributes.append(word.text)
