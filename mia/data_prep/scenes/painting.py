"""A scene's picture and its shapes' boxes."""

import math
from collections.abc import Sequence
from random import Random

from PIL import Image, ImageDraw

from mia.data_prep.scenes.layout import COLOURS, SIDE, Shape

OVERSAMPLING = 2
SHADE_SPREAD = 12


def _ring(radii: Sequence[float]) -> list[tuple[float, float]]:
    """Corners at even angles, clockwise from the top."""
    step = 2 * math.pi / len(radii)
    return [(radius * math.sin(turn * step), -radius * math.cos(turn * step)) for turn, radius in enumerate(radii)]


_OUTLINES: dict[str, list[tuple[float, float]]] = {
    "circle": _ring([1] * 48),
    "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "triangle": [(0, -0.9), (1, 0.9), (-1, 0.9)],
    "diamond": _ring([1] * 4),
    "star": _ring([1, 0.45] * 5),
}


def paint(shapes: Sequence[Shape], random: Random) -> Image.Image:
    picture = Image.new("RGB", (SIDE * OVERSAMPLING,) * 2, (random.randint(225, 250),) * 3)
    brush = ImageDraw.Draw(picture)
    for shape in shapes:
        shade = tuple(level + random.randint(-SHADE_SPREAD, SHADE_SPREAD) for level in COLOURS[shape.colour])
        brush.polygon([(x * OVERSAMPLING, y * OVERSAMPLING) for x, y in _corners(shape)], fill=shade)
    return picture.reduce(OVERSAMPLING)


def box_of(shape: Shape) -> list[int]:
    """Left, top, width and height in pixels, as COCO writes a box."""
    xs, ys = zip(*_corners(shape), strict=True)
    left, top = round(min(xs)), round(min(ys))
    return [left, top, round(max(xs)) - left, round(max(ys)) - top]


def _corners(shape: Shape) -> list[tuple[float, float]]:
    return [(shape.x + x * shape.radius, shape.y + y * shape.radius) for x, y in _OUTLINES[shape.kind]]
