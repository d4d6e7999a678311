"""What captions get wrong, by word lists: invented objects, and the gender, actions and attributes that they give.

CHAIR is that of Rohrbach et al. (EMNLP 2018), gender error and ratio those of Hendricks et al. (ECCV 2018), and A@Gen,
A@Act and A@Attr follow Liu et al. (CVPR 2022).
Gender is read from the words of captions, as a binary. It says nothing about the people shown.
"""

import functools
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from itertools import chain
from typing import Any

import numpy as np

from mia.errors import InputError, unknown
from mia.files import short_digest
from mia.metrics.scores import Corpus, Measure, ratio
from mia.text.ptb import tokenize

# A class, such as "ride", to the words that stand for it.
Lexicon = Mapping[str, Iterable[str]]
# The labels of each image's boxes, if there are boxes.
Labels = Sequence[frozenset[str]] | None

_GENDERS = ("male", "female")
_IRREGULAR = {"busses": "bus", "children": "child", "geese": "goose", "mice": "mouse", "grandchildren": "grandchild"}
# Tried in turn. "-es" comes off after a hiss or an o only, or "skies" would be skis.
_PLURAL_ENDINGS = [("s", ""), ("ies", "y"), ("(?<=[sxzho])es", ""), ("ves", "f"), ("ves", "fe"), ("men", "man")]


@functools.cache
def _word_lists(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files("mia.metrics").joinpath(name).read_text(encoding="utf-8"))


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
    table = _word_lists("chair_words.toml")
    phrases: dict[str, str | None] = dict.fromkeys(table["no_object"])
    phrases |= {f"{age} {animal}": animal for age in table["ages"] for animal in table["animals"]}
    phrases |= {phrase: name for name, synonyms in table["synonyms"].items() for phrase in [name, *synonyms]}
    return {tuple(phrase.split()): name for phrase, name in phrases.items()}


def _find_true_objects(corpus: Corpus, boxes: Labels) -> tuple[ObjectFinder, list[set[str]], str]:
    """A finder that knows the corpus's labels, each image's true objects, and a signature's word on their source."""
    labels = boxes or [frozenset()] * len(corpus.candidates)
    finder = ObjectFinder(frozenset().union(*labels))
    objects = list(map(finder.true_objects, labels, corpus.references))
    if boxes is None:
        return finder, objects, "objects=references"
    by_image = {str(id_): sorted(names) for id_, names in zip(corpus.ids, labels, strict=True)}
    return finder, objects, f"objects=references+boxes:{short_digest(by_image)[:8]}"


def chair_measures(corpus: Corpus, boxes: Labels) -> list[Measure]:
    """CHAIR_i = invented mentions / all mentions; CHAIR_s = captions with an invented mention / all captions."""
    if boxes is None:
        raise InputError("CHAIR needs each photo's true objects: give --boxes FILE, such as COCO's instances file")
    finder, true_objects, source = _find_true_objects(corpus, boxes)
    counts = np.zeros((len(true_objects), 2))
    for row, (tokens, true) in enumerate(zip(corpus.candidates, true_objects, strict=True)):
        mentions = finder.mentions(tokens)
        counts[row] = sum(name not in true for name in mentions), len(mentions)
    signature = f"chair {source} tokenizer=ptb"
    return [
        Measure("CHAIR_i", counts, signature, counts="mentions"),
        Measure.mean("CHAIR_s", counts[:, 0] > 0, signature, counts="captions"),
    ]


def bias_measures(corpus: Corpus, boxes: Labels, lexicons: Mapping[str, Lexicon]) -> list[Measure]:
    """`lexicons` replaces any of the word lists Gen (whose classes are male and female), Act and Attr."""
    classes_of = _classes_by_word(lexicons)
    _, true_objects, source = _find_true_objects(corpus, boxes)
    signature = f"bias words={short_digest(classes_of)[:8]} {source} tokenizer=ptb"
    objects = sorted(set().union(*true_objects))
    holds = np.array([[name in own for name in objects] for own in true_objects], dtype=bool)  # [images, objects]
    measures = []
    for name, classes in classes_of.items():
        said = [_classes_in(tokens, classes) for tokens in corpus.candidates]
        true = [_classes_in(chain(*references), classes) for references in corpus.references]
        if name == "Gen":
            measures += _gender_measures(said, true, signature)
        measures += _accuracy_measures(f"A@{name}", said, true, holds, signature)
    return measures


def _classes_by_word(replacements: Mapping[str, Lexicon]) -> dict[str, dict[str, str]]:
    defaults = _word_lists("bias_words.toml")
    for name in replacements.keys() - defaults.keys():
        raise unknown("lexicon", name, defaults)
    lexicons = {**defaults, **replacements}
    if set(lexicons["Gen"]) != set(_GENDERS):
        raise InputError(f"the lexicon Gen must have the classes 'male' and 'female', not {list(lexicons['Gen'])}")
    return {name: _invert(name, lexicon) for name, lexicon in lexicons.items()}


def _invert(name: str, lexicon: Lexicon) -> dict[str, str]:
    classes: dict[str, str] = {}
    for label, words in lexicon.items():
        place = f"the lexicon {name}, class {label!r}"
        if isinstance(words, str):
            raise InputError(f"{place}: give a list of words, not the one string {words!r}")
        for word in words:
            tokens = tokenize(word)
            if len(tokens) != 1:
                raise InputError(f"{place}: {word!r} is not one word, so no caption's token could match it")
            if classes.setdefault(tokens[0], label) != label:
                raise InputError(f"{place}: {word!r} is already in the class {classes[tokens[0]]!r}")
    return classes


def _classes_in(tokens: Iterable[str], classes: Mapping[str, str]) -> set[str]:
    return {classes[token] for token in tokens if token in classes}


def _gender_measures(said: Sequence[set[str]], true: Sequence[set[str]], signature: str) -> list[Measure]:
    """A caption, or an image's references together, has a gender if it has words of exactly one list."""
    label = {gender: np.array([found == {gender} for found in true]) for gender in _GENDERS}
    labelled = label["male"] | label["female"]
    guess = {gender: labelled & np.array([found == {gender} for found in said]) for gender in _GENDERS}
    gendered = guess["male"] | guess["female"]
    wrong = (label["male"] & guess["female"]) | (label["female"] & guess["male"])

    def measure(key: str, counted: np.ndarray, among: np.ndarray, counts: str, scale: float = 100) -> Measure:
        return Measure(key, np.column_stack([counted, among]).astype(float), signature, counts=counts, scale=scale)

    ratios = [
        measure("Gender_ratio", guess["female"], guess["male"], "male captions", scale=1),
        measure("Gender_ratio_true", label["female"], label["male"], "male images", scale=1),
    ]
    both = np.hstack([one.statistics for one in ratios])
    gap = Measure("Gender_ratio_gap", both, signature, ratio_gap, counts="male captions", scale=1)
    by_gender = [
        measure(f"{gender.title()}_{outcome}", label[gender] & happened, label[gender], f"{gender} images")
        for gender in _GENDERS
        for outcome, happened in {"correct": guess[gender], "wrong": wrong, "other": ~gendered}.items()
    ]
    return [measure("Gender_error", wrong, labelled, "labelled images"), *ratios, gap, *by_gender]


def ratio_gap(sums: np.ndarray) -> np.ndarray:
    return ratio(sums[..., :2]) - ratio(sums[..., 2:])


def _accuracy_measures(
    key: str, said: Sequence[set[str]], true: Sequence[set[str]], holds: np.ndarray, signature: str
) -> list[Measure]:
    """An image is eligible if its references have a class; correct if its caption has some, all among those."""
    eligible = np.array([bool(classes) for classes in true])
    attempted = eligible & np.array([bool(classes) for classes in said])
    correct = attempted & np.array([mine <= theirs for mine, theirs in zip(said, true, strict=True)])
    pairs = np.column_stack([correct, eligible])
    # Pairs of (correct, eligible): first for images with any object, which is the denominator, then for each object.
    among = np.column_stack([holds.any(axis=1), holds])
    statistics = (among[:, :, None] & pairs[:, None, :]).reshape(len(pairs), -1).astype(float)
    coverage = np.column_stack([attempted, eligible]).astype(float)
    return [
        Measure(key, statistics, signature, mean_over_objects, counts="eligible images with an object"),
        Measure(f"{key}_coverage", coverage, signature, counts="eligible images"),
    ]


def mean_over_objects(sums: np.ndarray) -> np.ndarray:
    accuracies = ratio(np.stack([sums[..., 2::2], sums[..., 3::2]], axis=-1))
    return ratio(np.stack([np.nansum(accuracies, axis=-1), (~np.isnan(accuracies)).sum(axis=-1)], axis=-1))
