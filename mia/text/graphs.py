"""Captions as scene graphs: the objects that they name, their attributes and the relations between them."""

from collections.abc import Iterable
from dataclasses import dataclass

from tqdm import tqdm

from mia.errors import InputError
from mia.text import grammar
from mia.text.grammar import load_tagger, retag, split_words
from mia.text.phrases import Kind, Phrase, group_phrases

__all__ = ["SceneGraph", "merge", "parse_captions", "require_parser"]

# Raise this with any change to the rules: it is part of SPICE_approx's signature, and of the names of kept graphs.
RULES_VERSION = 1

_BATCH = 256
_STOP = Phrase(Kind.STOP)
_JOINERS = frozenset({Kind.AND, Kind.COMMA})


@dataclass(frozen=True, slots=True)
class SceneGraph:
    """Lemmas, without repeats, in order of mention.

    `attributes` holds (object, attribute) and `relations` holds (subject, predicate, object).
    """

    objects: tuple[str, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    relations: tuple[tuple[str, str, str], ...] = ()

    def tuples(self) -> list[tuple[str, ...]]:
        """Every fact, as SPICE counts them: objects have one element, attributes two and relations three."""
        return [*((noun,) for noun in self.objects), *self.attributes, *self.relations]


def require_parser() -> str:
    """Load the parser, or raise an InputError that says how to get it. Returns the names of its model and rules."""
    return f"{load_tagger().name}+rules-{RULES_VERSION}"


def parse_captions(texts: Iterable[str]) -> list[SceneGraph]:
    """One graph for each English caption, raw or tokenised. A caption that names nothing has an empty graph."""
    if isinstance(texts, str):
        raise InputError("parse_captions takes a list of captions, not one string")
    captions = [tuple(split_words(text)) for text in texts]
    tagger = load_tagger()
    distinct = list(dict.fromkeys(captions))
    graphs: dict[tuple[str, ...], SceneGraph] = {}
    with tqdm(total=len(distinct), desc="Parsing", unit=" captions", delay=2, disable=None, leave=False) as progress:
        for start in range(0, len(distinct), _BATCH):
            batch = distinct[start : start + _BATCH]
            for caption, words in zip(batch, tagger.tag(map(list, batch)), strict=True):
                retag(words, tagger)
                graphs[caption] = link_phrases(group_phrases(words))
            progress.update(len(batch))
    return [graphs[caption] for caption in captions]


def merge(graphs: Iterable[SceneGraph]) -> SceneGraph:
    """The union of several graphs, such as those of one image's captions. Objects of one name become one."""
    graphs = list(graphs)
    return SceneGraph(
        tuple(dict.fromkeys(noun for graph in graphs for noun in graph.objects)),
        tuple(dict.fromkeys(attribute for graph in graphs for attribute in graph.attributes)),
        tuple(dict.fromkeys(relation for graph in graphs for relation in graph.relations)),
    )


@dataclass
class _Link:
    """A relation that has its left side. `used` once it has had a right side; `and` may give it more."""

    sources: list[str]
    verb: Phrase | None = None
    preposition: str = ""
    used: bool = False
    # The relation that `and` returns to: "near a body of water and a post" is near the post.
    outer: "_Link | None" = None


def link_phrases(phrases: list[Phrase]) -> SceneGraph:
    return _Linker(phrases).graph()


def _acts(nouns: list[str]) -> bool:
    return any(noun in grammar.AGENTS for noun in nouns)


class _Linker:
    """Who does what to what: one pass over a caption's phrases that attaches each to the nouns before it.

    a tennis court                     (court, tennis)
    the man's dog                      (man, have, dog)
    a cart is being pulled by a horse  (horse, pull, cart)
    a herd of sheep crossing a road    (herd, of, sheep), (sheep, cross, road)
    a plate with food on it            (plate, with, food), (food, on, plate)

    A list that has lost its commas can read as one compound noun.
    """

    def __init__(self, phrases: list[Phrase]) -> None:
        self._phrases = phrases
        self._at = 0
        self._objects: list[str] = []
        self._attributes: list[tuple[str, str]] = []
        self._relations: list[tuple[str, str, str]] = []
        self._topic: list[str] = []  # the caption's first subject, which pronouns fall back on
        self._subject: list[str] = []
        self._latest: list[str] = []  # the last noun, with those joined to it by "and"
        self._link: _Link | None = None
        self._action: _Link | None = None  # the clause's last verb
        self._has_finite_verb = False

    def graph(self) -> SceneGraph:
        readers = {
            Kind.NOUN: self._read_noun,
            Kind.PRONOUN: self._read_pronoun,
            Kind.VERB: self._read_verb,
            Kind.PREPOSITION: self._read_preposition,
            Kind.ADJECTIVE: self._read_adjective,
        }
        while self._at < len(self._phrases):
            phrase = self._phrases[self._at]
            if phrase.kind in readers:
                readers[phrase.kind](phrase)
            elif phrase.kind in {Kind.STOP, Kind.SUBORDINATOR}:
                self._close_link()
            self._at += 1
        self._close_link()
        return merge([SceneGraph(tuple(self._objects), tuple(self._attributes), tuple(self._relations))])

    def _near(self, offset: int) -> Phrase:
        index = self._at + offset
        return self._phrases[index] if 0 <= index < len(self._phrases) else _STOP

    def _read_noun(self, phrase: Phrase) -> None:
        before, link = self._near(-1), self._link
        if link and link.used and link.preposition == "of" and link.outer and phrase.determiner:
            self._link = link.outer
        self._place([self._read_whole_noun(phrase)], before)

    def _read_whole_noun(self, phrase: Phrase) -> str:
        """Record `a man's dog` or `a group of dogs`, and give the noun that the rest of the sentence is about."""
        while True:
            joint, following = self._near(1), self._near(2)
            of = joint.kind is Kind.PREPOSITION and joint.head == "of" and following.kind is Kind.NOUN
            if joint.kind is Kind.POSSESSIVE and following.kind is Kind.NOUN:
                self._record(phrase)
                self._relations.append((phrase.head, "have", following.head))
            elif of and phrase.head in grammar.GROUPS | grammar.PICTURES:
                self._record(phrase)
                self._relations.append((phrase.head, "of", following.head))
            elif not (of and phrase.head in grammar.AMOUNTS):
                self._record(phrase)
                return phrase.head
            phrase = following
            self._at += 2

    def _record(self, phrase: Phrase) -> None:
        self._objects.append(phrase.head)
        self._attributes += [(phrase.head, attribute) for attribute in phrase.attributes]
        if phrase.acted_on_by:
            self._objects.append(phrase.acted_on_by[0])
            self._relations.append((*phrase.acted_on_by, phrase.head))
        if phrase.determiner and phrase.determiner.tag == "PRP$":
            doers = self._action.sources if self._action else self._subject
            owners = next(filter(_acts, [doers, self._subject, self._latest]), self._subject)
            self._relations += [(owner, "have", phrase.head) for owner in owners if owner != phrase.head]

    def _read_pronoun(self, phrase: Phrase) -> None:
        before = self._near(-1)
        waiting = self._link is not None and not self._link.used and before.kind not in _JOINERS
        if phrase.head in grammar.REFLEXIVES:
            meant = self._subject
        elif phrase.tag == "CD" and not waiting:
            meant = self._topic  # "two men, one in a hat"
        elif phrase.tag not in {"PRP", "PRP$"} or phrase.head in grammar.SPEAKERS:
            meant = []
        elif waiting and self._link:
            meant = self._antecedent(phrase.head, self._link.sources)
        else:
            meant = self._topic
        self._place(meant, before)
        if waiting and self._link and self._link.outer:
            self._link = self._link.outer

    def _antecedent(self, pronoun: str, sources: list[str]) -> list[str]:
        """`a plate with food on it`: what the relation's left side belongs to, or else the nearest noun that fits."""
        holders = [left for left, _, right in reversed(self._relations) if right in sources]
        nouns = [noun for noun in [*holders, *self._topic, *reversed(self._objects)] if noun not in sources]
        if pronoun in {"him", "her"}:
            return [noun for noun in nouns if noun in grammar.AGENTS][:1]
        return [noun for noun in nouns if pronoun != "it" or noun not in grammar.PEOPLE][:1]

    def _place(self, nouns: list[str], before: Phrase) -> None:
        """Make `nouns` the right side of the open relation, more of the last list, or a new subject."""
        link, joined = self._link, before.kind in _JOINERS
        if link and not link.used and not joined and not self._starts_clause_after(link):
            self._relate(link, nouns)
            self._latest = nouns
            if not self._subject and not link.preposition:
                self._start_clause(nouns)
        elif joined and link is None and not self._action:
            self._subject = self._latest = self._subject + nouns
            self._topic = self._topic or nouns
        elif (
            link and link.used and link.sources and before.kind is not Kind.RELATIVE and not self._starts_clause(nouns)
        ):
            self._relate(link, nouns)
            self._latest = self._latest + nouns
        else:
            self._start_clause(nouns)

    def _starts_clause_after(self, link: _Link) -> bool:
        verb = self._near(3) if self._near(1).kind is Kind.AND else self._near(1)
        return link.preposition in grammar.CLAUSE_OR_PREPOSITION and verb.kind is Kind.VERB

    def _starts_clause(self, nouns: list[str]) -> bool:
        """Whether the noun after `and` begins something new: `a man in a hat and a woman in a coat`."""
        after = self._near(1)
        if after.is_finite and self._has_finite_verb:
            return True
        return _acts(nouns) and not _acts(self._latest) and (after.kind is not Kind.STOP or _acts(self._subject))

    def _start_clause(self, nouns: list[str]) -> None:
        self._close_link()
        self._subject = self._latest = nouns
        self._topic = self._topic or nouns
        self._action, self._has_finite_verb = None, False

    def _read_verb(self, verb: Phrase) -> None:
        sources = self._doers_of(verb)
        self._close_link()
        self._link = self._action = _Link(sources, verb)
        self._has_finite_verb |= verb.is_finite and self._near(-1).kind is not Kind.RELATIVE

    def _doers_of(self, verb: Phrase) -> list[str]:
        before = self._near(-1)
        if before.kind is Kind.RELATIVE:
            return self._subject if before.head == "who" and not _acts(self._latest) else self._latest
        if before.kind is not Kind.NOUN:
            return self._action.sources if self._action and not verb.is_finite else self._subject
        if verb.is_finite:
            return self._latest if self._has_finite_verb else self._subject
        if _acts(self._latest) or self._link is None:
            return self._latest
        preposition = self._link.preposition
        if preposition == "of":
            return self._link.sources if verb.passive else self._subject
        if not verb.passive:
            # "A table with food sitting on it", but "a man with a hat standing".
            return self._latest if preposition == "with" and not _acts(self._subject) else self._subject
        # "A man in a hat surrounded by dogs", but "on a table covered with paper" and "with his eyes closed".
        owned = before.determiner is not None and before.determiner.tag == "PRP$"
        return self._subject if self._describes_dress(self._link) and not owned else self._latest

    def _describes_dress(self, link: _Link) -> bool:
        return link.preposition in {"in", "with"} and _acts(link.sources) and not self._action

    def _read_preposition(self, preposition: Phrase) -> None:
        link = self._link
        if link and not link.used and self._near(-1).kind not in _JOINERS:
            # "Sits down on": the last preposition is the one that governs the noun.
            link.preposition = preposition.head
        else:
            self._close_link()
            self._link = _Link(self._described_by(preposition.head, link), None, preposition.head, outer=link)

    def _described_by(self, preposition: str, last: _Link | None) -> list[str]:
        """The nouns that a prepositional phrase is about: the nearest, unless sense points further back."""
        if preposition == "of":
            return self._latest[-1:]
        if last is None:
            return self._latest
        if last.preposition == "of" and not last.verb:
            return last.sources  # "a slice of pizza on a plate"
        acting = last.verb and _acts(last.sources) and preposition in grammar.PREPOSITIONS_OF_ACTION
        if (acting or self._describes_dress(last)) and not _acts(self._latest):
            return last.sources  # "a dog swims in a lake with a stick", "a man in a hat on a bench"
        return self._latest

    def _read_adjective(self, adjective: Phrase) -> None:
        link = self._link
        if adjective.head in grammar.SHADES and self._near(1).head in grammar.COLOURS:
            return
        if link and link.verb and not link.preposition and (not link.used or link.verb.head == "be"):
            if not link.verb.negated:
                self._attributes += [(noun, adjective.head) for noun in link.sources]
        elif link and not link.used:
            # "A man in red": the colour stands for the clothes.
            self._objects.append(adjective.head)
            self._relate(link, [adjective.head])
        else:
            self._attributes += [(noun, adjective.head) for noun in self._latest[-1:]]

    def _relate(self, link: _Link, targets: list[str]) -> None:
        link.used = True
        verb = link.verb.head if link.verb and link.verb.head != "be" else ""
        if link.verb and link.verb.negated:
            return
        for source in link.sources:
            for target in targets:
                if link.verb and link.verb.passive and link.preposition == "by" and verb not in grammar.PLACING_VERBS:
                    self._relations.append((target, verb, source))
                elif verb or link.preposition:
                    self._relations.append((source, f"{verb} {link.preposition}".strip(), target))
                elif source != target:
                    self._attributes.append((source, target))

    def _close_link(self) -> None:
        """A verb that found no object says something of its subject alone: `a dog is sleeping`."""
        link, self._link = self._link, None
        if link and link.verb and not link.used and not link.verb.negated and link.verb.head not in {"be", "have"}:
            self._attributes += [(noun, link.verb.head) for noun in link.sources]
