import pytest

from mia import InputError
from mia.metrics import score_pointing

BOXES = {
    1: {"dog": [(0, 0, 0.2, 0.2), (0.4, 0.4, 0.6, 0.6)], "cat": [(0.8, 0.8, 1, 1)]},
    2: {"dog": [(0, 0, 1, 0.3)]},
    3: {},
}


def test_by_hand():
    # The first dog is in its first box, the cat outside, and the second dog on the edge. The centre hits one dog.
    points = {1: {"dog": (0.1, 0.1), "cat": (0.9, 0.7), "bird": (0, 0)}, 2: {"dog": (0.5, 0.3)}}
    scores = score_pointing(BOXES, points)
    assert scores.values == pytest.approx({"Pointing": 2 / 3, "Centre": 1 / 3})
    assert scores.each("Pointing") == {1: 0.5, 2: 1}


@pytest.mark.parametrize(
    ("boxes", "points", "message"),
    [
        (BOXES, {1: {"dog": (0, 0)}}, "no point for 'cat in 1'"),
        ({1: {"dog": [(10, 10, 50, 50)]}}, {1: {"dog": (0, 0)}}, "fractions"),
        ({1: {"dog": [(0.5, 0.5, 0.1, 0.1)]}}, {1: {"dog": (0, 0)}}, "x1, y1, x2, y2"),
        ({1: {"dog": (0, 0, 1, 1)}}, {1: {"dog": (0, 0)}}, "a list of"),
        ({1: {"dog": [(0, 0, 1, 1)]}}, {1: {"dog": (112, 112)}}, "the point of 'dog'"),
        ({1: {}}, {}, "no photo has a box"),
    ],
)
def test_refusals(boxes, points, message):
    with pytest.raises(InputError, match=message):
        score_pointing(boxes, points)
