"""The pointing game (Zhang et al., ECCV 2016): does a word's point lie in one of its true boxes?"""

from collections.abc import Mapping, Sequence

import numpy as np

from mia.data.records import Id
from mia.errors import InputError, a_few
from mia.metrics.scores import Measure, Scores, describe_references

Point = Sequence[float]
Box = Sequence[float]
CENTRE = (0.5, 0.5)


def score_pointing(boxes: Mapping[Id, Mapping[str, Sequence[Box]]], points: Mapping[Id, Mapping[str, Point]]) -> Scores:
    """`Pointing`, the share of words whose point is in one of their boxes, and `Centre`, that of the photo's centre.

    Both arguments go by photo, and then by word. A box is x1, y1, x2, y2 and a point x, y, as fractions of the photo.
    Every word that has a box needs a point. There is no margin around a box.
    """
    boxes = {id_: kept for id_, own in boxes.items() if (kept := {word: own[word] for word in own if len(own[word])})}
    if not boxes:
        raise InputError("no photo has a box to score against")
    if missing := [f"{word} in {id_}" for id_, own in boxes.items() for word in own if word not in points.get(id_, ())]:
        raise InputError(f"there are boxes but no point for {a_few(missing)}")
    ours, centre = np.zeros((2, len(boxes), 2))
    for row, (id_, own) in enumerate(boxes.items()):
        for word, true in own.items():
            corners = _fractions(true, (len(true), 4), f"the boxes of {word!r} in {id_!r}")
            point = _fractions(points[id_][word], (2,), f"the point of {word!r} in {id_!r}")
            ours[row] += _is_inside(point, corners), 1
            centre[row] += _is_inside(np.array(CENTRE), corners), 1
    listed = [[f"{word} {np.round(true, 4).tolist()}" for word, true in own.items()] for own in boxes.values()]
    signature = f"pointing margin=0 words={describe_references(list(boxes), listed)}"
    measures = [Measure(key, own, signature, counts="words") for key, own in (("Pointing", ours), ("Centre", centre))]
    return Scores(measures, list(boxes), "images", "Pointing in percent")


def _fractions(given: object, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    is_fraction = (values >= 0) & (values <= 1)
    if values.shape != shape or not is_fraction.all() or (values.ndim == 2 and (values[:, :2] > values[:, 2:]).any()):
        form = "x, y" if len(shape) == 1 else "a list of x1, y1, x2, y2"
        raise InputError(f"{what} must be {form}, as fractions of the photo's width and height, not {given!r}")
    return values


def _is_inside(point: np.ndarray, corners: np.ndarray) -> bool:
    return bool(((corners[:, :2] <= point) & (point <= corners[:, 2:])).all(1).any())
