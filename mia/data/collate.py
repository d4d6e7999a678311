"""Photos' regions and concepts, padded into one batch."""

from collections.abc import Sequence

import numpy as np
import torch

from mia.data.records import Regions
from mia.structures import Features, Images


def collate_images(regions: Sequence[Regions], concepts: Sequence[Sequence[int]]) -> Images:
    """Pad with zeros to the longest of the batch. The values stay in half precision, for the model to cast.

    There is always at least one column of concepts, which is padding if no photo has any.
    """
    counts = np.array([len(photo.values) for photo in regions])
    values = np.empty((len(regions), counts.max(), regions[0].values.shape[1]), np.float16)
    boxes = np.zeros((len(regions), counts.max(), 4), np.float32)
    words = np.zeros((len(regions), max(1, *map(len, concepts))), np.int64)
    for row, (photo, ids, count) in enumerate(zip(regions, concepts, counts, strict=True)):
        values[row, :count], values[row, count:] = photo.values, 0
        boxes[row, :count] = photo.boxes
        words[row, : len(ids)] = ids
    mask = np.arange(counts.max()) < counts[:, None]
    features = Features(torch.from_numpy(values), torch.from_numpy(mask))
    return Images(features, torch.from_numpy(boxes), torch.from_numpy(words))
