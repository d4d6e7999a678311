"""Classes of English words, and spaCy's parts of speech and lemmas, corrected by them for the style of captions."""

import functools
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mia.errors import InputError, import_extra


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COUNTING = "one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {str(value): word for value, word in enumerate(_COUNTING.split(), start=1)}

COLOURS = _words(
    """beige black blond blonde blue bronze brown burgundy cyan gold golden gray green grey indigo ivory khaki lavender
    magenta maroon navy orange pink purple red silver tan teal turquoise violet white yellow"""
)
SHADES = _words("bright dark deep light neon pale")

ARTICLES = _words("a an the")
SINGULAR_DETERMINERS = _words("a an another each every one this")
RELATIVES = _words("that which who")
SUBORDINATORS = _words("although because if when where whereas while whilst")
# These start a clause ("as a dog watches") or a prepositional phrase ("as a pirate").
CLAUSE_OR_PREPOSITION = _words("after as before until")
NEGATIONS = _words("n't never not")
SPEAKERS = _words("i me us we you")
REFLEXIVES = _words("herself himself itself themselves")
INDEFINITE_PRONOUNS = _words("anyone anybody everybody everyone somebody someone something")

PREPOSITIONS = _words(
    """aboard about above across against along alongside amid amidst among amongst around at atop behind below beneath
    beside besides between beyond by down for from in inside into near nearby of off on onto out outside over past
    through throughout to toward towards under underneath up upon with within without"""
)
# After a verb's object these go on about the doer: "carries a toy through the grass".
PREPOSITIONS_OF_ACTION = _words("across along at beside down during near past through toward up with") | {
    "next to",
    "towards",
}
# These also end a verb ("sits down") or begin an infinitive, so that a noun need not follow.
PARTICLES = _words("down off out to up")
# Several words that work as one preposition, and the one that stands for them.
LONG_PREPOSITIONS = {
    **{
        tuple(phrase.split()): phrase
        for phrase in (
            "across from", "adjacent to", "ahead of", "away from", "close to", "in back of", "in front of", "next to",
            "on top of", "out of", "side by side",
        )
    },
    ("along", "side", "of"): "alongside",
    ("along", "side"): "alongside",
    ("along", "with"): "with",
    ("at", "the", "top", "of"): "on top of",
    ("in", "between"): "between",
    ("in", "the", "front", "of"): "in front of",
    ("infront", "of"): "in front of",
    ("inside", "of"): "inside",
    ("near", "by"): "near",
    ("near", "to"): "near",
    ("off", "of"): "off",
    ("on", "the", "top", "of"): "on top of",
    ("on", "to"): "onto",
    ("ontop", "of"): "on top of",
    ("outside", "of"): "outside",
}  # fmt: skip

# "A lot of X" is X. "A group of X" is a group too, but X is what acts and is acted on.
AMOUNTS = _words(
    """all alot both bunch couple dozen each few half hundred kind lot many most number one pair plenty several some
    sort thousand ton type variety"""
)
GROUPS = _words(
    "assortment cluster collection crowd family fleet flock group herd line pack pile row set stack team trio"
)
# What follows "a photo of" is the subject of the rest.
PICTURES = _words("closeup image photo photograph pic picture portrait scene shot view")

PEOPLE = _words(
    """adult athlete baby batter bicyclist biker boy bride catcher chef child climber couple crowd cyclist family father
    female friend gentleman girl groom guy hiker infant kid lady male man mother musician officer passenger pedestrian
    people person player racer rider runner skateboarder skater skier snowboarder soldier somebody someone spectator
    student surfer swimmer teen teenager toddler tourist umpire woman worker"""
)
# What can act. A verb prefers one of these to the noun just before it.
AGENTS = PEOPLE | _words("animal bear bird cat cow dog duck elephant giraffe horse kitten puppy sheep zebra")
# Verbs that hand their subject on to the next verb: "is trying to catch" is about catching.
LEADING_VERBS = _words("appear attempt begin get go prepare seem start try")
# After these, "by" gives a place and not a doer.
PLACING_VERBS = _words("dock locate park perch place position seat set sit situate stand stop")

# Things, though they look like participles.
NOUNS_IN_ING = _words(
    """awning bedding building carpeting carving clothing crossing drawing dressing dwelling fencing filling flooring
    frosting housing icing lettering lighting netting opening painting paneling railing seating setting siding
    topping wedding writing"""
)
UNCHANGING_NOUNS = _words(
    "binoculars christmas clothes gas goggles jeans pants people scissors series shorts sunglasses tennis"
)
# Where the lemmatiser's first guess is a rarer word.
LEMMAS = {
    ("'m", "VERB"): "be",
    ("'re", "VERB"): "be",
    ("'s", "VERB"): "be",
    ("'ve", "VERB"): "have",
    ("bases", "NOUN"): "base",
    ("lay", "VERB"): "lay",
    ("leaves", "NOUN"): "leaf",
    ("men", "NOUN"): "man",
    ("singing", "VERB"): "sing",
    ("skiing", "VERB"): "ski",
    ("swinging", "VERB"): "swing",
}


MAX_WORDS = 1000

_MODEL = "en_core_web_sm"
_HOW_TO_GET_IT = f"run `python -m spacy download {_MODEL}`, or set MIA_SPACY_MODEL to the model's folder"
# The COCO toolkit writes brackets as -lrb- and the like. Hyphenated words stay whole, as in that toolkit.
_BRACKET = re.compile(r"-[lr][rsc]b-|[()\[\]{}]")
_TOKEN = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|re|m|ve|ll|d)\b|\d+(?:[.,:]\d+)+|\w+(?:-\w+)*|[,;:.!?&]")
_CLOSE_UP = re.compile(r"\bclose[- ]up\b")
_SENTENCE_ENDS = frozenset(".!?;")
_PARTS_OF_SPEECH = {"NN": "NOUN", "VB": "VERB"}
_OPENS_NOUN_PHRASE = frozenset({"DT", "PRP$", "CD"})
_FOLLOWS_NOUN_PHRASE = frozenset({"IN", "TO", ".", "VBZ", "VBP", "WDT"})
_FOLLOWS_VERB = _OPENS_NOUN_PHRASE | {"IN", "TO", "RP", "RB", "PRP"}
# The tagger's probability of a verb from which a second opinion is enough to overrule it.
_PLAUSIBLE = 0.2


@dataclass(slots=True)
class Word:
    """`tag` is the Penn Treebank's. `verb_chance` is the tagger's probability that the word is a verb."""

    text: str
    tag: str
    verb_chance: float = 0.0
    lemma: str = ""

    @property
    def is_noun(self) -> bool:
        return self.tag.startswith("NN")

    @property
    def is_verb(self) -> bool:
        return self.tag.startswith("VB") or self.tag == "MD"

    @property
    def is_adjective(self) -> bool:
        return self.tag.startswith("JJ")


class Tagger:
    """spaCy's tagger and lemmatiser. Its dependency parser is left out: it misreads sentences that have no verb."""

    def __init__(self, model: str) -> None:
        spacy = import_extra("spacy", "graphs", "parsing captions into scene graphs")
        if model != _MODEL and not (Path(model) / "config.cfg").is_file():
            raise InputError(f"MIA_SPACY_MODEL={model}: not a spaCy model: name the folder that holds its config.cfg")
        try:
            pipeline = spacy.load(
                model if model == _MODEL else Path(model), exclude=["parser", "senter", "ner", "attribute_ruler"]
            )
            self._encoder, self._tagger, self._lemmatizer = map(pipeline.get_pipe, ("tok2vec", "tagger", "lemmatizer"))
        except (OSError, KeyError, ValueError) as error:
            cause = "is not installed" if model == _MODEL else f"cannot be loaded from {model} ({error})"
            raise InputError(f"scene graphs need spaCy's English model, which {cause}; {_HOW_TO_GET_IT}") from error
        self.name = "{lang}_{name}-{version}".format(**pipeline.meta)
        if pipeline.lang != "en":
            raise InputError(f"MIA_SPACY_MODEL={model}: {self.name} is not an English model; {_HOW_TO_GET_IT}")
        self._document = functools.partial(spacy.tokens.Doc, pipeline.vocab)
        index = self._lemmatizer.lookups.get_table("lemma_index")
        self._dictionary = {part: frozenset(index[part.lower()]) for part in ("NOUN", "VERB", "ADJ")}
        self._lemmas: dict[tuple[str, str], str] = {}

    def tag(self, captions: Iterable[list[str]]) -> Iterator[list[Word]]:
        """The tagger's own reading of each caption of a batch."""
        import numpy as np

        documents = [self._document(words=words) for words in captions]
        labels = self._tagger.labels
        verbs = [column for column, label in enumerate(labels) if label.startswith("VB")]
        encoded = list(self._encoder.pipe(documents, batch_size=len(documents)))
        for document, scores in zip(documents, self._tagger.model.predict(encoded), strict=True):
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            chances = odds[:, verbs].sum(axis=1) / odds.sum(axis=1)
            yield [
                Word(token.text, labels[best], chance)
                for token, best, chance in zip(document, scores.argmax(axis=1).tolist(), chances.tolist(), strict=True)
            ]

    def lemma(self, text: str, part: str) -> str:
        """The dictionary form of `text` read as a NOUN, a VERB or an ADJ, whatever its context."""
        if (text, part) not in self._lemmas:
            token = self._document(words=[text], pos=[part])[0]
            forms = self._lemmatizer.rule_lemmatize(token)
            stays = part == "NOUN" and (text in UNCHANGING_NOUNS or text.endswith(("ss", "us")))
            self._lemmas[text, part] = LEMMAS.get((text, part)) or (text if stays else forms[0])
        return self._lemmas[text, part]

    def can_be(self, word: Word, part: str) -> bool:
        return self.lemma(word.text, part) in self._dictionary[part]


def load_tagger() -> Tagger:
    return _tagger_for(os.environ.get("MIA_SPACY_MODEL") or _MODEL)


_tagger_for = functools.cache(Tagger)


def import_spacy_without_torch() -> None:
    """For commands. spaCy imports torch where it finds it, which takes seconds, and its English model uses none."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import_extra("spacy", "graphs", "parsing captions into scene graphs")
        finally:
            del sys.modules["torch"]


def split_words(caption: str) -> list[str]:
    """Lower-case words and the marks that part phrases, ending in one full stop, which the tagger expects."""
    if not isinstance(caption, str):
        raise InputError(f"a caption must be a string, not {caption!r:.60}")
    text = unicodedata.normalize("NFKC", caption).lower().replace("’", "'").replace("&", " and ")
    text = _CLOSE_UP.sub("closeup", text)
    words = ["." if word in _SENTENCE_ENDS else word for word in _TOKEN.findall(_BRACKET.sub(",", text))]
    if len(words) > MAX_WORDS:
        raise InputError(f"the caption that begins {caption[:40]!r} is too long to parse: over {MAX_WORDS} words")
    while words and words[-1] in {".", ","}:
        words.pop()
    return [*words, "."]


_EDGE = Word(".", ".")


def retag(words: list[Word], tagger: Tagger) -> None:
    """Correct the tags in place, and add lemmas. The tagger learnt from news, where "a man surfing" is rare."""
    for before, word, after in _with_neighbours(words):
        word.tag = _closed_class_tag(before, word, after) or _only_possible_tag(word, tagger) or word.tag
    for before, word, after in _with_neighbours(words):
        if _stands_for_noun(before, word, after, tagger):
            word.tag = _noun_tag(word, tagger)
        elif _is_participle(before, word, after, tagger):
            word.tag = "VBG"
    _find_main_verbs(words, tagger)
    for word in words:
        part = _PARTS_OF_SPEECH.get(word.tag[:2])
        word.lemma = tagger.lemma(word.text, part) if part else NUMBERS.get(word.text, word.text)


def _with_neighbours(words: list[Word]) -> Iterator[tuple[Word, Word, Word]]:
    return zip([_EDGE, *words], words, [*words[1:], _EDGE], strict=False)


def _noun_tag(word: Word, tagger: Tagger) -> str:
    return "NN" if tagger.lemma(word.text, "NOUN") == word.text else "NNS"


def _is_agent(word: Word, tagger: Tagger) -> bool:
    return tagger.lemma(word.text, "NOUN") in AGENTS


def _closed_class_tag(before: Word, word: Word, after: Word) -> str | None:
    if word.text in {".", ","}:
        return word.text
    if word.text in COLOURS:
        return "JJ"
    if word.text in PREPOSITIONS and word.tag not in {"TO", "NN", "JJ"}:
        return "JJ" if before.text in ARTICLES else "IN"
    if word.text == "her" and (after.is_noun or after.is_adjective):
        return "PRP$"
    if word.text in INDEFINITE_PRONOUNS or word.text == "closeup" or word.tag in {"FW", "UH", "XX", "ADD"}:
        return "NN"
    if word.tag == "TO" and ((before.text, word.text) in LONG_PREPOSITIONS):
        return "IN"
    return None


def _only_possible_tag(word: Word, tagger: Tagger) -> str | None:
    """`vest` is no superlative and `snowy` no noun: the dictionary knows these words in one class only."""
    noun, adjective = tagger.can_be(word, "NOUN"), tagger.can_be(word, "ADJ")
    if word.is_adjective and noun and not adjective and word.text not in AMOUNTS:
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
    determined = before.text in ARTICLES or before.tag in {"PRP$", "POS"}
    modified = before.is_adjective and before.text not in AGENTS
    ends_phrase = after.tag in _FOLLOWS_NOUN_PHRASE
    if word.tag in {"VB", "VBP", "VBZ"}:
        governed = before.tag == "VBG" or (before.tag == "IN" and before.text not in PARTICLES)
        # "A man in red runs": a colour often stands for clothes.
        return determined or before is _EDGE or governed or (modified and before.text not in COLOURS)
    if word.tag == "VBG" and (ends_phrase or after.tag in {"CC", "VBG"}):
        thing = word.text in NOUNS_IN_ING and not _is_agent(before, tagger) and not before.is_verb
        return determined or thing or (modified and before.text not in COLOURS)
    if word.tag == "RB":
        return (determined or modified) and (ends_phrase or after.is_verb) and not tagger.can_be(word, "ADJ")
    return word.is_adjective and determined and ends_phrase


def _is_participle(before: Word, word: Word, after: Word, tagger: Tagger) -> bool:
    """`a man surfing on`, `window resting against`, but neither `a brick building` nor `a metal cutting board`."""
    inflected = word.text.endswith("ing") and tagger.lemma(word.text, "VERB") != word.text
    if not (word.is_noun and inflected and tagger.can_be(word, "VERB")):
        return False
    if not before.is_noun:
        return before.text in {"is", "are"} and word.text not in NOUNS_IN_ING
    if _is_agent(before, tagger) or after.text in ARTICLES:
        return True
    return word.text not in NOUNS_IN_ING and (not after.is_noun or word.verb_chance > _PLAUSIBLE)


def _find_main_verbs(words: list[Word], tagger: Tagger) -> None:
    """`a boy skateboards across`, `two girls wrestle in`: a noun after a noun, in a clause that lacks its verb."""
    singular = has_verb = False
    for before, word, after in _with_neighbours(words):
        subject_ends = before.is_noun or (before.text in AGENTS and singular)
        if subject_ends and word.is_noun and not has_verb and not after.is_verb and tagger.can_be(word, "VERB"):
            word.tag = _tag_by_agreement(before, word, after, singular, tagger)
        if word.is_verb and before.is_adjective and before.text in AGENTS:
            before.tag = "NN"
        if word.tag in _OPENS_NOUN_PHRASE | {"IN", "CC", ",", "POS"} or word.is_verb or word.text in AMOUNTS:
            singular = word.text in SINGULAR_DETERMINERS
        if word.tag in {"VBZ", "VBP"}:
            has_verb = True
        elif word.tag in {".", "CC"} or word.text in SUBORDINATORS | CLAUSE_OR_PREPOSITION:
            has_verb = False


def _tag_by_agreement(before: Word, word: Word, after: Word, singular: bool, tagger: Tagger) -> str:
    plural_subject = before.tag.endswith("S") or before.text == "people"
    continues = after.tag in _FOLLOWS_VERB and after.text != "of"
    likely = continues and (word.verb_chance > _PLAUSIBLE or after.text in ARTICLES)
    agent = _is_agent(before, tagger)
    if word.text.endswith("s") and tagger.lemma(word.text, "VERB") != word.text:
        return "VBZ" if not plural_subject and (singular or likely or (agent and continues)) else word.tag
    return "VBP" if likely or (plural_subject and (agent or continues)) else word.tag
