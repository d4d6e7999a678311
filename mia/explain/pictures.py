"""Attention drawn on a photo, for grid cells and for boxes that overlap: as a PNG, or in an HTML page."""

from __future__ import annotations

import base64
import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

if TYPE_CHECKING:
    from mia.explain.explanation import Explanation, Maps, Move

TILE, DIMMEST, OUTLINE = 168, 0.25, (255, 214, 0)
MOST_LABELS, COLUMNS, CONCEPTS_DRAWN = 49, 6, 8


def thumbnail(photo: Image.Image, side: int = TILE) -> Image.Image:
    scale = side / max(photo.size)
    return ImageOps.fit(photo, (max(1, round(photo.width * scale)), max(1, round(photo.height * scale))))


def spotlight(photo: Image.Image, boxes: np.ndarray, weights: np.ndarray, side: int = TILE) -> Image.Image:
    """The photo, as bright at each point as the weight of the regions there, with the heaviest one outlined."""
    small = thumbnail(photo, side)
    corners = (boxes * (small.size * 2)).round().astype(int)
    light = np.zeros((small.height, small.width, 1))
    for (left, top, right, bottom), weight in zip(corners, weights, strict=True):
        light[top:bottom, left:right] += weight
    shade = DIMMEST + (1 - DIMMEST) * light / max(light.max(), 1e-12)
    picture = Image.fromarray((np.asarray(small) * shade).round().astype(np.uint8))
    ImageDraw.Draw(picture).rectangle(corners[weights.argmax()].tolist(), outline=OUTLINE, width=2)
    return picture


class Label(NamedTuple):
    """The concept that a region weighs most, at the region's centre."""

    x: float
    y: float
    concept: str
    weight: float


def region_labels(explanation: Explanation, maps: Maps) -> list[Label]:
    """One for each region, except where it would cover that of an earlier one."""
    labels: list[Label] = []
    for box, weights in zip(explanation.boxes, maps.concepts_of_regions, strict=True):
        x, y = ((box[:2] + box[2:]) / 2).tolist()
        if len(labels) < MOST_LABELS and all(abs(x - old.x) > 0.13 or abs(y - old.y) > 0.06 for old in labels):
            labels.append(Label(x, y, explanation.concepts[weights.argmax()], float(weights.max())))
    return labels


def word_tiles(explanation: Explanation) -> list[tuple[str, Image.Image | None, str]]:
    """Each word with its picture or, where the model attends to concepts, with the one that it weighs most."""
    if explanation.looked is None or not explanation.looked.size:
        return []
    pairs = zip(explanation.words, explanation.looked, strict=True)
    if explanation.attends == "concepts":
        return [(word, None, f"{explanation.concepts[row.argmax()]} {row.max():.0%}") for word, row in pairs]
    return [(word, spotlight(explanation.photo, explanation.boxes, row), f"{row.max():.0%}") for word, row in pairs]


def concept_tiles(explanation: Explanation, maps: Maps, count: int) -> list[tuple[str, Image.Image | None, str]]:
    pairs = list(zip(explanation.concepts, maps.regions_of_concepts, strict=True))[:count]
    return [(word, spotlight(explanation.photo, explanation.boxes, row), f"{row.max():.0%}") for word, row in pairs]


def save_png(explanation: Explanation, path: Path | IO[bytes], concepts: int) -> None:
    from matplotlib.figure import Figure

    photo = thumbnail(explanation.photo, 4 * TILE)
    heading = " ".join(filter(None, [explanation.question, explanation.text]))
    sections = [(heading, [("the photo", photo, ""), *word_tiles(explanation)], None)]
    for number, maps in enumerate(explanation.iterations, 1):
        title = f"MIA, iteration {number}: each region's main concept, and the regions that each concept gathers"
        sections.append((title, concept_tiles(explanation, maps, concepts), region_labels(explanation, maps)))  # type: ignore[arg-type]
    heights = [max(math.ceil(len(tiles) / _columns(labels)), 2 if labels else 1) for _, tiles, labels in sections]
    figure = Figure(figsize=(2 * COLUMNS, sum(2.1 * height + 0.3 for height in heights)), layout="constrained")
    panels = figure.subfigures(len(sections), 1, height_ratios=[height + 0.15 for height in heights], squeeze=False)
    for panel, (title, tiles, labels), height in zip(panels.flat, sections, heights, strict=True):
        panel.suptitle(title, parse_math=False, fontweight="bold", wrap=False)
        grid, columns = panel.add_gridspec(height, COLUMNS), _columns(labels)
        for at, (word, picture, detail) in enumerate(tiles):
            axes = panel.add_subplot(grid[at // columns, COLUMNS - columns + at % columns])
            axes.set_axis_off()
            axes.set_title(f"{word} ({detail})" if detail else word, parse_math=False, fontsize=10)
            if picture:
                axes.imshow(picture)
        if labels:
            axes = panel.add_subplot(grid[:2, :2])
            axes.set_axis_off()
            axes.imshow(photo)
            style = {"ha": "center", "va": "center", "fontsize": 7, "parse_math": False}
            for x, y, concept, _ in labels:
                axes.text(
                    x * photo.width,
                    y * photo.height,
                    concept,
                    bbox={"fc": "white", "alpha": 0.8, "lw": 0, "pad": 1},
                    **style,
                )
    if explanation.moves:
        _draw_moves(panels[0, 0], explanation.moves[:concepts])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # letters that the font lacks
        figure.savefig(path, format="png", dpi=100)


def _draw_moves(panel: Any, moves: Sequence[Move]) -> None:
    """Bars in the room that an answer's two tiles leave."""
    axes = panel.add_subplot(panel.axes[0].get_gridspec()[0, 3:])
    axes.barh(range(len(moves)), [move.moved for move in moves], color=["C0" if m.moved > 0 else "C3" for m in moves])
    axes.set_yticks(range(len(moves)), [f"{move.word[:30]} ({move.role})" for move in moves], parse_math=False)
    axes.invert_yaxis()
    axes.set_title("what each word's scores add to the answer's lead", fontsize=10)


def _columns(labels: list[Label] | None) -> int:
    return COLUMNS - 2 if labels else COLUMNS


def as_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _inline(picture: Image.Image, side: int | None = None) -> str:
    file = io.BytesIO()
    (thumbnail(picture, side) if side else picture).save(file, "JPEG", quality=85)
    return as_address(file.getvalue(), "jpeg")


def render(template: str, **values: Any) -> str:
    """A page that holds its own pictures, runs no script and asks for nothing from outside."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader("mia.explain"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters["inline"] = _inline
    pages.globals |= {draw.__name__: draw for draw in (word_tiles, concept_tiles, region_labels)}
    return pages.get_template(template).render(**values)
