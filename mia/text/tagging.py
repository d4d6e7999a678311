"""Words with parts of speech and lemmas, from spaCy's English model, corrected for the style of captions."""

import functools
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mia.errors import InputError, import_extra
from mia.text import grammar

MAX_WORDS = 1000

_MODEL = "en_core_web_sm"
_HOW_TO_GET_IT = f"run `python -m spacy download {_MODEL}`, or set MIA_SPACY_MODEL to the model's folder"
# The COCO toolkit writes brackets as -lrb- and the like. Hyphenated words stay whole, as in that toolkit.
_BRACKET = re.compile(r"-[lr][rsc]b-|[()\[\]{}]")
_TOKEN = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|re|m|ve|ll|d)\b|\d+(?:[.,:]\d+)+|\w+(?:-\w+)*|[,;:.!?&]")
_CLOSE_UP = re.compile(r"\bclose[- ]up\b")
_SENTENCE_ENDS = frozenset(".!?;")
_PARTS_OF_SPEECH = {"NN": "NOUN", "VB": "VERB"}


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
            stays = part == "NOUN" and (text in grammar.UNCHANGING_NOUNS or text.endswith(("ss", "us")))
            self._lemmas[text, part] = grammar.LEMMAS.get((text, part)) or (text if stays else forms[0])
        return self._lemmas[text, part]

    def can_be(self, word: Word, part: str) -> bool:
        return self.lemma(word.text, part) in self._dictionary[part]

    def add_lemmas(self, words: list[Word]) -> None:
        for word in words:
            part = _PARTS_OF_SPEECH.get(word.tag[:2])
            word.lemma = self.lemma(word.text, part) if part else grammar.NUMBERS.get(word.text, word.text)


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
