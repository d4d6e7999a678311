"""From words' maps to a point and a box for each, and to a picture of them. B photos, W words."""

import io
import itertools
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from mia.concepts.maps import Mapped, smoothed
from mia.data.records import PATCH_GRID
from mia.extractors import grid_boxes
from mia.structures import Batch
from mia.text.naming import CLOSED_CLASSES, FUNCTION_WORDS

#: A box holds the cells around the peak that are at least this far up from the map's mean logarithm to the peak's.
BOX_LEVEL = 0.4
PEAK_WIDTH = 1.5 / PATCH_GRID
_LEAST_SHARE = 0.01
#: A word with a lower score is drawn with its map, and no point.
SURE_ENOUGH = 0.25
MOST_PHOTOS_DRAWN, MOST_WORDS_DRAWN = 12, 16
_SIDE, _DIMMEST, _LETTERS = 672, 0.25, 24
_DETERMINERS = frozenset(["a", "an", "the", "some", "his", "her", "its", "their", "this"])
_NO_THINGS = """
    three four five six group couple bunch pair herd piece picture photo image view close top front side middle back
    together inside outside full ready sit sits stand stands lay lays lies hold holds ride rides fly flies look looks
    walk walks play plays eat eats wear wears pose poses
"""
_BETWEEN_THINGS = FUNCTION_WORDS | CLOSED_CLASSES | _DETERMINERS | frozenset(_NO_THINGS.split())
_NOUNS_LIKE_VERBS = frozenset(["building", "ceiling", "clothing", "painting", "wing", "ring", "bed", "red", "sled"])


@dataclass(frozen=True)
class Located(Batch):
    """What `locate` gives. Places are fractions of the upright photo, from its top left.

    points [B, W, 2], boxes [B, W, 4]   x, y of the likeliest place; x1, y1, x2, y2 around it
    scores [B, W]                       how sure it is that the word is there at all, from 0 to 1
    maps [B, W, 196]                    weights over a 14 x 14 grid, row by row, each map summing to 1
    words, photos                       what was looked for; small copies of the first twelve photos, for pictures
    """

    points: Tensor
    boxes: Tensor
    scores: Tensor
    maps: Tensor = field(repr=False)
    words: Sequence[str] = ()
    photos: Sequence[Image.Image] = field(default=(), repr=False)

    @classmethod
    def of(cls, found: Sequence[Mapped], words: Sequence[str] = (), photos: Sequence[Image.Image] = ()) -> Self:
        maps = torch.stack(list(map(_on_the_grid, found)))
        boxes = torch.tensor([_box_around_peak(own) for own in maps.flatten(0, 1)]).view(*maps.shape[:2], 4)
        points = _middle_of_peak(maps).clamp(boxes[..., :2], boxes[..., 2:])
        scales = [_SIDE / max(photo.size) for photo in photos]
        small = [
            one.resize([math.ceil(side * scale) for side in one.size])
            for one, scale in zip(photos, scales, strict=True)
        ]
        return cls(points, boxes, torch.stack([own.scores for own in found]), maps, words, small)

    def highlighted(self, photo: int = 0, word: int = 0) -> Image.Image:
        """One photo, lit by one word's map, with its point."""
        plain, cells = self.photos[photo], Image.fromarray(heights(self.maps[photo, word].cpu()).numpy())
        light = np.asarray(cells.resize(plain.size, Image.Resampling.BICUBIC))[..., None]
        lit = Image.fromarray((np.asarray(plain) * np.interp(light, (0.2, 0.7), (_DIMMEST, 1))).astype(np.uint8))
        if self.scores[photo, word] >= SURE_ENOUGH:
            x, y = self.points[photo, word].tolist()
            ImageDraw.Draw(lit).circle((x * lit.width, y * lit.height), 14, "gold", "black", 3)
        return lit

    def picture(self) -> Image.Image:
        """A row for each of its `photos`: the photo with the first sixteen words on it, and then each one's map."""
        return stacked([_row(self, photo) for photo in range(len(self.photos))])

    def _repr_png_(self) -> bytes:
        self.picture().save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def heights(weights: Tensor) -> Tensor:
    """[14, 14]: one map's logarithms, scaled so that their mean is 0 and the peak 1."""
    logs = weights.clamp(min=1e-12).log().view(PATCH_GRID, PATCH_GRID)
    return 1 - (logs.max() - logs) / (logs.max() - logs.mean()).clamp(min=1e-6)


def _on_the_grid(photo: Mapped) -> Tensor:
    if (weights := photo.over(grid_boxes(PATCH_GRID))) is photo.weights:
        return weights
    # A region covers several cells evenly, and its neighbours decide among them.
    return smoothed((weights + _LEAST_SHARE * weights.amax(1, keepdim=True) + 1e-12).log()).softmax(1)


def _middle_of_peak(maps: Tensor) -> Tensor:
    """[..., 2]: the weighted mean of the cells near the highest, which alone often lies on an object's edge."""
    centres = torch.from_numpy(grid_boxes(PATCH_GRID)).view(-1, 2, 2).mean(1)
    distances = (centres[maps.argmax(-1), None] - centres).square().sum(-1)
    return (maps.log() / 2 - distances / (2 * PEAK_WIDTH**2)).softmax(-1) @ centres


def _box_around_peak(weights: Tensor) -> list[float]:
    from scipy import ndimage

    islands, _ = ndimage.label((heights(weights) >= BOX_LEVEL).numpy())
    rows, columns = ndimage.find_objects(islands)[islands.flat[int(weights.argmax())] - 1]
    return [edge / PATCH_GRID for edge in (columns.start, rows.start, columns.stop, rows.stop)]


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    tops = [0, *itertools.accumulate(picture.height for picture in pictures)]
    whole = Image.new("RGB", (max(picture.width for picture in pictures), tops[-1]), "white")
    for picture, top in zip(pictures, tops, strict=False):
        whole.paste(picture, (0, top))
    return whole


def _row(found: Located, row: int) -> Image.Image:
    from matplotlib.figure import Figure

    photo, words = found.photos[row], [word[:_LETTERS] for word in found.words[:MOST_WORDS_DRAWN]]
    columns, ratio = 2 + math.ceil(len(words) / 2), min(max(photo.height / photo.width, 0.4), 1.6)
    figure, taken = Figure(figsize=(2.3 * columns, 4.6 * ratio + 0.6), layout="constrained"), list[_Label]()
    whole = figure.add_subplot((grid := figure.add_gridspec(2, columns))[:, :2])
    whole.imshow(photo)
    for at, word in enumerate(words):
        (x, y), score = found.points[row, at].tolist(), float(found.scores[row, at])
        axes = figure.add_subplot(grid[at % 2, 2 + at // 2])
        axes.imshow(found.highlighted(row, at))
        axes.set_title(f"{word} ({score:.0%})", parse_math=False, fontsize=11)
        if score >= SURE_ENOUGH:
            whole.plot(x * photo.width, y * photo.height, "o", color=f"C{at}", mec="white", ms=9)
            taken.append(label := _free_place(taken, _Label(x, y, 0.012 * len(word) + 0.02), 0.06 / ratio))
            style: dict[str, Any] = {
                "color": "white",
                "weight": "bold",
                "ha": "center",
                "va": "center",
                "parse_math": False,
            }
            box = {"fc": f"C{at}", "lw": 0, "pad": 2}
            whole.text(label.x * photo.width, label.y * photo.height, word, bbox=box, **style)
    for axes in figure.axes:
        axes.set_axis_off()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # letters that the font lacks
        figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return Image.open(file).convert("RGB")


class _Label(NamedTuple):
    """Its middle, and how far it extends to each side."""

    x: float
    y: float
    reach: float


def _free_place(taken: Sequence[_Label], label: _Label, line: float) -> _Label:
    """Some lines above or below its point: inside the photo, and over no other label."""
    x = min(max(label.x, label.reach), 1 - label.reach)
    near = [other.y for other in taken if abs(x - other.x) < label.reach + other.reach]
    rows = (label.y + step * line for distance in range(1, 9) for step in (-distance, distance))
    free = (y for y in rows if line / 2 < y < 1 - line / 2 and all(abs(y - other) > 0.95 * line for other in near))
    return _Label(x, next(free, label.y), label.reach)


def things_named(caption: str) -> list[str]:
    """What stands between an English caption's small words and verbs: `a man riding a bike` has `man` and `bike`."""
    things, before = [list[str]()], ""
    for word in re.findall(r"[\w'-]+|[^\w\s]", caption.lower()):
        is_verb = word.endswith(("ing", "ed")) and word not in _NOUNS_LIKE_VERBS and before not in _DETERMINERS
        if is_verb or word in _BETWEEN_THINGS or not word[0].isalnum():
            things.append([])
        else:
            things[-1].append(word)
        before = word
    return list(dict.fromkeys(" ".join(words) for words in things if words))
