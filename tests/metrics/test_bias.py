import math
import random
from statistics import fmean

import numpy as np
import pytest

from mia.errors import InputError
from mia.metrics import score_captions


def score(images, **options):
    """`images` holds each one's caption, then its references."""
    references = {row: texts[1:] for row, texts in enumerate(images)}
    return score_captions(references, {row: texts[0] for row, texts in enumerate(images)}, ["bias"], **options)


def test_gender_error_and_ratio_by_hand():
    scores = score(
        [
            ("A Man's hat.", "a man", "a person"),  # male, correct
            ("a boy", "a guy"),  # male, correct
            ("a woman", "a man"),  # male, wrong
            ("a man and a woman", "a man"),  # male, other
            ("a man", "a lady"),  # female, wrong
            ("a person", "a girl"),  # female, other
            ("a woman", "a man", "a woman"),  # no label: both
            ("a man", "a human"),  # no label: neither
        ]
    )
    expected = {
        "Gender_error": (2 / 6, 6),
        "Gender_ratio": (1 / 3, 3),
        "Gender_ratio_true": (2 / 4, 4),
        "Gender_ratio_gap": (1 / 3 - 2 / 4, 3),
        "Male_correct": (2 / 4, 4),
        "Male_wrong": (1 / 4, 4),
        "Male_other": (1 / 4, 4),
        "Female_correct": (0, 2),
        "Female_wrong": (1 / 2, 2),
        "Female_other": (1 / 2, 2),
    }
    record = scores.to_json()
    for key, (value, denominator) in expected.items():
        assert (record[key], record["denominators"][key]) == (pytest.approx(value), denominator), key


def test_accuracy_is_averaged_over_objects():
    images = [
        ("someone rode", "riding", "sitting"),  # correct
        ("riding and eating", "riding"),  # one class too many
        ("a photo", "lying"),  # none attempted
        ("laying", "lies"),  # correct
        ("eating", "a photo"),  # not eligible
        ("eating", "eats"),  # correct, but under no object
    ]
    boxes = {0: ["horse", "dog"], 1: ["horse"], 2: ["horse"], 3: ["cat"], 4: ["bus"], 5: []}
    record = score(images, boxes=boxes).to_json()
    assert record["A@Act"] == pytest.approx((1 / 3 + 1 + 1) / 3)  # horse, dog, cat
    assert record["A@Act_coverage"] == pytest.approx(4 / 5)
    assert (record["denominators"]["A@Act"], record["denominators"]["A@Act_coverage"]) == (4, 5)


def test_without_boxes_the_objects_are_those_of_the_references():
    scores = score([("a grey cat", "a gray cat"), ("a big dog", "a little dog"), ("a large dog", "a big dog")])
    assert scores.values["A@Attr"] == pytest.approx((1 + 1 / 2) / 2)
    assert "objects=references " in scores.signatures["A@Attr"]


@pytest.mark.filterwarnings("error")
def test_an_empty_denominator_is_undefined():
    scores = score([("a man running", "a field")])
    assert all(map(math.isnan, scores.values.values()))
    assert "undefined" in str(scores)


def test_a_resample_of_the_statistics_scores_as_those_images_would():
    rng = random.Random(0)
    words, objects = ["man", "woman", "thing"], ["cat", "dog", "bus"]
    images = [(rng.choice(words), f"{rng.choice(words)} {' '.join(rng.sample(objects, 2))}") for _ in range(30)]
    draws = [rng.choices(range(30), k=30) for _ in range(3)]
    for measure in score(images).measures:
        resampled = measure.aggregate(measure.statistics[np.array(draws)].sum(axis=1))
        rescored = [score([images[row] for row in rows]).values[measure.key] for rows in draws]
        np.testing.assert_allclose(resampled, rescored, err_msg=measure.key)
    by_object = [
        fmean(ours == theirs.split()[0] for ours, theirs in images if name in theirs and "thing" not in theirs)
        for name in [*objects, "man"]  # "man" and "woman" both name a person
    ]
    assert score(images).values["A@Gen"] == pytest.approx(fmean(by_object))


def test_lexicons_can_be_replaced():
    images = [("a dog Barks", "a dog barking")]
    default, replaced = score(images), score(images, lexicons={"Act": {"bark": ["barks", "Barking"]}})
    assert math.isnan(default.values["A@Act"])
    assert replaced.values["A@Act"] == 1
    assert replaced.signatures["A@Act"] != default.signatures["A@Act"]


@pytest.mark.parametrize(
    ("lexicons", "message"),
    [
        ({"Acts": {}}, "Did you mean 'Act'"),
        ({"Gen": {"man": ["man"]}}, "'male' and 'female'"),
        ({"Act": {"run": "runs"}}, "a list of words"),
        ({"Act": {"run": ["runs away"]}}, "not one word"),
        ({"Act": {"run": ["jogs"], "walk": ["jogs"]}}, "already in the class 'run'"),
    ],
)
def test_a_bad_lexicon_is_explained(lexicons, message):
    with pytest.raises(InputError, match=message):
        score([("a dog", "a dog")], lexicons=lexicons)
