"""What the readers give and a prepared data set holds."""

from dataclasses import dataclass

import numpy as np

Id = int | str
SPLITS = ("train", "val", "test")
#: The side of the grid of `Regions.patches`.
PATCH_GRID = 14


@dataclass(frozen=True, slots=True)
class Photo:
    """`id` keeps the type that the user gave it. `file_name` is relative to the folder of photos."""

    id: Id
    file_name: str
    split: str


@dataclass(frozen=True, slots=True)
class Question:
    """`photo` is a row of the data set. `answers` holds ten, one, or none for a test question."""

    id: Id
    photo: int
    text: str
    answers: tuple[str, ...] = ()
    main_answer: str | None = None
    question_type: str | None = None
    answer_type: str | None = None


@dataclass(frozen=True, slots=True)
class TrueBox:
    """A labelled object, for training and for CHAIR only. `box` is x1, y1, x2, y2 as fractions of the photo."""

    label: str
    box: tuple[float, float, float, float]


@dataclass(frozen=True)
class Regions:
    """One photo's features: values [N, F] in half precision, boxes [N, 4] as in `TrueBox`.

    A detector also gives labels [N] (indices into its label names) and scores [N]. A backbone such as SigLIP also
    gives the whole photo's embedding [E], of unit length, and its patches [P, E + 1]: for each cell of a finer square
    grid, a unit vector in the embedding's space and then the deviation of its pixels. Both are in half precision.
    """

    values: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray | None = None
    scores: np.ndarray | None = None
    embedding: np.ndarray | None = None
    patches: np.ndarray | None = None


def whole_photo_boxes(count: int = 1) -> np.ndarray:
    """[count, 4], for features that belong to no one part of the photo."""
    return np.tile(np.array([0, 0, 1, 1], np.float32), (count, 1))
