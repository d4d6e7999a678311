"""CHAIR (Rohrbach et al., EMNLP 2018): how often captions name objects that their photos do not hold."""

import functools
import hashlib
import json
import re
import tomllib
from collections.abc import Iterable, Sequence
from importlib import resources

import numpy as np

from mia.errors import InputError
from mia.metrics.corpus import Corpus
from mia.metrics.scores import Measure
from mia.text.ptb import tokenize

_IRREGULAR = {"busses": "bus", "children": "child", "geese": "goose", "mice": "mouse", "grandchildren": "grandchild"}
# Tried in turn. "-es" comes off after a hiss or an o only, or "skies" would be skis.
_PLURAL_ENDINGS = [("s", ""), ("ies", "y"), ("(?<=[sxzho])es", ""), ("ves", "f"), ("ves", "fe"), ("men", "man")]


class ObjectFinder:
    """Finds COCO's objects in tokenised captions. Each of `labels` that is none of them is an object of its own."""

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self._phrases = dict(_coco_phrases())
        self._words = {word for phrase in self._phrases for word in phrase}
        self._objects_of_labels: dict[str, str] = {}
        for label in sorted(labels, key=lambda label: (len(label), label)):
            words = self._known_forms(tokenize(label.replace("_", " ")))
            if self._phrases.get(words) is None:
                self._phrases[words] = " ".join(words)
                self._words.update(words)
            self._objects_of_labels[label] = self._phrases[words] or label
        self._longest = max(map(len, self._phrases))

    def mentions(self, tokens: Sequence[str]) -> list[str]:
        """The objects named, in order and with repeats. The longest phrase wins: a hot dog is no dog."""
        words = self._known_forms(tokens)
        found, start = [], 0
        while start < len(words):
            phrase = words[start : start + self._longest] if words[start] in self._words else ()
            while phrase and phrase not in self._phrases:
                phrase = phrase[:-1]
            name = self._phrases.get(phrase) if phrase else None
            if name and not (phrase == ("seat",) and "toilet" in words):
                found.append(name)
            start += len(phrase) or 1
        return found

    def true_objects(self, labels: Iterable[str], references: Iterable[Sequence[str]]) -> set[str]:
        """What the boxes show, and what the references name."""
        boxed = {self._objects_of_labels[label] for label in labels}
        return boxed.union(*map(self.mentions, references))

    def _known_forms(self, tokens: Sequence[str]) -> tuple[str, ...]:
        """Each word as it stands if the table has it, or else as a singular that the table has."""
        return tuple(next(filter(self._words.__contains__, _forms_of(word)), word) for word in tokens)


@functools.lru_cache(maxsize=1 << 16)
def _forms_of(word: str) -> tuple[str, ...]:
    singulars = (re.sub(f"{ending}$", singular, word) for ending, singular in _PLURAL_ENDINGS)
    return tuple(dict.fromkeys([word, _IRREGULAR.get(word, word), *singulars]))


@functools.cache
def _coco_phrases() -> dict[tuple[str, ...], str | None]:
    table = tomllib.loads(resources.files("mia.metrics").joinpath("chair_words.toml").read_text(encoding="utf-8"))
    phrases: dict[str, str | None] = dict.fromkeys(table["no_object"])
    phrases |= {f"{age} {animal}": animal for age in table["ages"] for animal in table["animals"]}
    phrases |= {phrase: name for name, synonyms in table["synonyms"].items() for phrase in [name, *synonyms]}
    return {tuple(phrase.split()): name for phrase, name in phrases.items()}


def find_true_objects(corpus: Corpus) -> tuple[ObjectFinder, list[set[str]], str]:
    """A finder that knows the corpus's labels, each image's true objects, and a signature's word on their source."""
    labels = corpus.objects or [frozenset()] * len(corpus.candidates)
    finder = ObjectFinder(frozenset().union(*labels))
    objects = list(map(finder.true_objects, labels, corpus.reference_tokens))
    if corpus.objects is None:
        return finder, objects, "objects=references"
    by_image = {str(id_): sorted(names) for id_, names in zip(corpus.ids, labels, strict=True)}
    return finder, objects, f"objects=references+boxes:{short_digest(by_image)}"


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def chair_measures(corpus: Corpus) -> list[Measure]:
    """CHAIR_i = invented mentions / all mentions; CHAIR_s = captions with an invented mention / all captions."""
    if corpus.objects is None:
        raise InputError("CHAIR needs each photo's true objects: give --boxes FILE, such as COCO's instances file")
    finder, true_objects, source = find_true_objects(corpus)
    counts = np.zeros((len(true_objects), 2))
    for row, (tokens, true) in enumerate(zip(corpus.candidate_tokens, true_objects, strict=True)):
        mentions = finder.mentions(tokens)
        counts[row] = sum(name not in true for name in mentions), len(mentions)
    signature = f"chair {source} tokenizer=ptb"
    return [
        Measure("CHAIR_i", counts, signature, counts="mentions"),
        Measure.mean("CHAIR_s", counts[:, 0] > 0, signature, counts="captions"),
    ]
