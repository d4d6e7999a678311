"""From words' maps to a point and a box for each. B photos, W words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mia.concepts.maps import Mapped, smoothed
from mia.concepts.texts import FUNCTION_WORDS, SMALL_SET_WORDS
from mia.data.records import PATCH_GRID
from mia.extractors import grid_boxes
from mia.structures import Batch

#: A box holds the cells around the peak that are at least this far up from the map's mean logarithm to the peak's.
BOX_LEVEL = 0.4
PEAK_WIDTH = 1.5 / PATCH_GRID
_LEAST_SHARE = 0.01
_DETERMINERS = frozenset(["a", "an", "the", "some", "his", "her", "its", "their", "this"])
_NO_THINGS = """
    three four five six group couple bunch pair herd piece picture photo image view close top front side middle back
    together inside outside full ready sit sits stand stands lay lays lies hold holds ride rides fly flies look looks
    walk walks play plays eat eats wear wears pose poses
"""
_BETWEEN_THINGS = FUNCTION_WORDS | SMALL_SET_WORDS | _DETERMINERS | frozenset(_NO_THINGS.split())
_NOUNS_LIKE_VERBS = frozenset(["building", "ceiling", "clothing", "painting", "wing", "ring", "bed", "red", "sled"])


@dataclass(frozen=True)
class Located(Batch):
    """What `locate` gives. Places are fractions of the upright photo, from its top left.

    points [B, W, 2], boxes [B, W, 4]   x, y of the likeliest place; x1, y1, x2, y2 around it
    scores [B, W]                       how sure it is that the word is there at all, from 0 to 1
    maps [B, W, 196]                    weights over a 14 x 14 grid, row by row, each map summing to 1
    """

    points: Tensor
    boxes: Tensor
    scores: Tensor
    maps: Tensor

    @classmethod
    def of(cls, photos: Sequence[Mapped]) -> Self:
        """Each photo has the same number of words."""
        maps = torch.stack(list(map(_on_the_grid, photos)))
        boxes = torch.tensor([_box_around_peak(own) for own in maps.flatten(0, 1)]).view(*maps.shape[:2], 4)
        points = _middle_of_peak(maps).clamp(boxes[..., :2], boxes[..., 2:])
        return cls(points, boxes, torch.stack([own.scores for own in photos]), maps)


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
