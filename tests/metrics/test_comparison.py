import math
from dataclasses import replace

import numpy as np
import pytest

from mia.errors import InputError
from mia.metrics import Scores, compare_scores, score_captions
from mia.metrics.scores import Measure
from tests.metrics.toolkit import PREDICTIONS, REFERENCES


def system(values, ids=None):
    return Scores([Measure.mean("score", values, "mean")], ids or list(range(len(values))), "images", "Scores")


def difference(first, second, **options):
    return compare_scores(system(first), system(second), **options).differences["score"]


def test_the_interval_and_p_agree_with_the_normal_approximation():
    generator = np.random.default_rng(0)
    hardness, noise = generator.normal(size=400) * 10, generator.normal(size=400)
    gain = (noise - noise.mean()) / noise.std() + 0.1  # two standard errors, of 1 / 20 each
    found = difference(hardness, hardness + gain, resamples=10_000)
    assert found.difference == pytest.approx(0.1)
    assert (found.low, found.high) == pytest.approx((0.1 - 0.098, 0.1 + 0.098), abs=0.005)
    assert found.p == pytest.approx(math.erfc(2 / math.sqrt(2)), abs=0.01)


def test_equal_systems_look_different_one_time_in_twenty():
    generator = np.random.default_rng(0)
    trials = [difference(*generator.gamma(2, size=(2, 100)), resamples=200, seed=seed) for seed in range(500)]
    # Three standard errors either side of 5%.
    assert 0.02 <= np.mean([found.p < 0.05 for found in trials]) <= 0.08


def test_a_system_does_not_differ_from_itself():
    scores = score_captions(REFERENCES, PREDICTIONS)
    comparison = compare_scores(scores, scores)
    assert {found[2:] for found in comparison.differences.values()} == {(0, 0, 0, 1)}
    assert comparison.largest("CIDEr") == []


def test_three_images_prove_nothing(caplog):
    assert difference([0, 0, 0], [1, 1, 1]).p == 0.25
    assert "only 3 images" in caplog.text


def test_bleu_is_aggregated_again_for_each_resample():
    # Image 1 has 1 of 1 words right, image 2 has 0 of 9. Drawing one of each gives 1/10, where a mean gives 1/2.
    references = {id_: ["a"] if id_ % 2 else ["a " * 9] for id_ in range(200)}
    wrong = {id_: texts[0].replace("a", "b") for id_, texts in references.items()}
    partly = wrong | dict.fromkeys(range(1, 200, 2), "a")
    scores = [score_captions(references, predictions, ["bleu"]) for predictions in (wrong, partly)]
    found = compare_scores(*scores, resamples=200).differences["Bleu_1"]
    assert 0.07 < found.low < found.difference == pytest.approx(0.1)
    assert 0.1 < found.high < 0.14


def test_the_seed_decides_and_the_order_of_items_does_not():
    first, second = np.random.default_rng(0).random((2, 60))
    backwards = system(second[::-1], [str(id_) for id_ in range(59, -1, -1)])
    assert compare_scores(system(first), backwards).differences["score"] == pytest.approx(difference(first, second))
    assert difference(first, second, seed=1).low != difference(first, second).low


def test_largest_gains_come_before_largest_losses():
    comparison = compare_scores(system([0, 0, 0, 5, 0, np.nan]), system([1, 3, 2, 1, 0, 9]))
    assert comparison.largest("score", 2) == [1, 2, 3]


def test_an_undefined_figure_stays_undefined():
    comparison = compare_scores(system([np.nan, np.nan]), system([1, 2]))
    assert comparison.to_json()["score"] == dict.fromkeys(["first", "difference", "low", "high", "p"]) | {"second": 1.5}


def test_systems_must_be_scored_alike():
    with pytest.raises(InputError, match="1 images were scored for only one of the systems: '2'"):
        difference([1, 2], [1, 2, 3])
    with pytest.raises(InputError, match="Bleu_1 was not scored alike"):
        compare_scores(score_captions(REFERENCES, PREDICTIONS), score_captions(REFERENCES | {1: ["a"]}, PREDICTIONS))


def shifted(standard_errors):
    """400 items whose mean difference has a standard error of 0.05."""
    noise = np.random.default_rng(0).normal(size=400)
    return compare_scores(system(np.zeros(400)), system((noise - noise.mean()) / noise.std() + standard_errors / 20))


@pytest.mark.parametrize(
    ("standard_errors", "verdict"), [(3, "second is higher"), (-3, "first is higher"), (1, "could be noise")]
)
def test_the_verdict_is_in_words(standard_errors, verdict):
    comparison = shifted(standard_errors)
    assert comparison.to_json()["verdicts"] == {"score": verdict}
    assert str(comparison).splitlines()[2].endswith(verdict)
    assert any("Too small" in sentence for sentence in comparison.summary("score")) == (standard_errors == 1)


def test_the_size_that_a_difference_needs():
    # Power of 80% at the 5% level takes 1.96 + 0.84 standard errors, so 2.8 squared times the items.
    assert shifted(1).items_needed("score") == pytest.approx(400 * 2.8**2, rel=0.1)
    assert shifted(1).differences["score"].detectable == pytest.approx(2.8 / 20, rel=0.05)
    assert shifted(3).items_needed("score") is None


def test_a_handful_of_items_is_flagged_and_equal_systems_are_called_equal():
    few = compare_scores(system([0, 0, 0]), system([1, 1, 1]))
    assert few.items_needed("score") == 50 and "fewer than 50 images" in few.summary("score")[-1]
    assert compare_scores(system([1] * 60), system([1] * 60)).summary("score") == ["They are equal on score."]


def test_what_was_left_out_travels_with_the_score():
    whole = system([1, 2])
    part = replace(whole, left_out={"learnt photos": 7})
    for result in (part, compare_scores(whole, part), compare_scores(part, whole)):
        assert str(result).splitlines()[0] == "Scores, on 2 images (left out: 7 learnt photos)"
        assert result.to_json()["left_out"] == {"learnt photos": 7}
    assert "left_out" not in whole.to_json() | compare_scores(whole, whole).to_json()
