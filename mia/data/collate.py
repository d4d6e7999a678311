"""Photos' regions and other ragged lists, padded into one batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mia.data.records import Regions
from mia.structures import Features


def collate_regions(regions: Sequence[Regions]) -> tuple[Features, Tensor]:
    """The features and the boxes, padded with zeros. The values stay in half precision, for the model to cast."""
    counts = np.array([len(photo.values) for photo in regions])
    values = np.empty((len(regions), counts.max(), regions[0].values.shape[1]), np.float16)
    boxes = np.zeros((len(regions), counts.max(), 4), np.float32)
    for row, (photo, count) in enumerate(zip(regions, counts, strict=True)):
        values[row, :count], values[row, count:] = photo.values, 0
        boxes[row, :count] = photo.boxes
    mask = np.arange(counts.max()) < counts[:, None]
    return Features(torch.from_numpy(values), torch.from_numpy(mask)), torch.from_numpy(boxes)


def pad_rows(rows: Sequence[Sequence[Any]], filler: float = 0, dtype: type = np.int64, least: int = 1) -> Tensor:
    """[rows, the longest or `least`]."""
    table: np.ndarray = np.full((len(rows), max(least, *map(len, rows))), filler, dtype)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(table)


def pad_tensors(parts: Sequence[Tensor]) -> Tensor:
    """Stack tensors of one rank, each padded with zeros to the longest of every axis."""
    whole = parts[0].new_zeros(len(parts), *map(max, zip(*(part.shape for part in parts), strict=True)))
    for place, part in zip(whole, parts, strict=True):
        place[tuple(map(slice, part.shape))] = part
    return whole


def pad_groups(groups: Sequence[Sequence[Sequence[int]]], filler: int) -> Tensor:
    """[groups, the most rows of one, the longest row], as for each image's captions."""
    most = max(map(len, groups))
    rows = [row for group in groups for row in (*group, *[()] * (most - len(group)))]
    return pad_rows(rows, filler).unflatten(0, (len(groups), most))
