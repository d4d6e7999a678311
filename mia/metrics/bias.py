"""Gender error and ratio (Hendricks et al., ECCV 2018), and A@Gen, A@Act and A@Attr (after Liu et al., CVPR 2022).

Gender is read from the words of captions, as a binary. It says nothing about the people shown.
"""

import functools
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from itertools import chain

import numpy as np

from mia.errors import InputError, unknown
from mia.metrics.chair import find_true_objects, short_digest
from mia.metrics.corpus import Corpus
from mia.metrics.scores import Measure, ratio
from mia.text.ptb import tokenize

# A class, such as "ride", to the words that stand for it.
Lexicon = Mapping[str, Iterable[str]]

_GENDERS = ("male", "female")


def bias_measures(corpus: Corpus, lexicons: Mapping[str, Lexicon] | None = None) -> list[Measure]:
    """`lexicons` replaces any of the word lists Gen (whose classes are male and female), Act and Attr."""
    classes_of = _classes_by_word(lexicons or {})
    _, true_objects, source = find_true_objects(corpus)
    signature = f"bias words={short_digest(classes_of)} {source} tokenizer=ptb"
    holds = _holds(true_objects)
    measures = []
    for name, classes in classes_of.items():
        said = [_classes_in(tokens, classes) for tokens in corpus.candidate_tokens]
        true = [_classes_in(chain(*references), classes) for references in corpus.reference_tokens]
        if name == "Gen":
            measures += _gender_measures(said, true, signature)
        measures += _accuracy_measures(f"A@{name}", said, true, holds, signature)
    return measures


@functools.cache
def _default_lexicons() -> dict[str, Lexicon]:
    return tomllib.loads(resources.files("mia.metrics").joinpath("bias_words.toml").read_text(encoding="utf-8"))


def _classes_by_word(replacements: Mapping[str, Lexicon]) -> dict[str, dict[str, str]]:
    for name in replacements.keys() - _default_lexicons().keys():
        raise unknown("lexicon", name, _default_lexicons())
    lexicons = {**_default_lexicons(), **replacements}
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


def _holds(true_objects: Sequence[set[str]]) -> np.ndarray:
    """[images, objects]: True where the image holds the object."""
    columns = {name: column for column, name in enumerate(sorted(set().union(*true_objects)))}
    holds = np.zeros((len(true_objects), len(columns)), dtype=bool)
    for row, names in enumerate(true_objects):
        holds[row, [columns[name] for name in names]] = True
    return holds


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
