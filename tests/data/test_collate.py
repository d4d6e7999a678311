import numpy as np
import torch

from mia.data.collate import collate_images
from mia.data.records import Regions


def regions(values):
    return Regions(np.array(values, np.float16), np.full((len(values), 4), 0.5, np.float32))


def test_photos_are_padded_with_zeros():
    images = collate_images([regions([[1, 2]]), regions([[3, 4], [5, 6]])], [[7, 8, 9], []])
    assert images.regions.values.dtype == torch.float16
    assert images.regions.values.tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert images.regions.mask.tolist() == [[True, False], [True, True]]
    assert images.boxes.tolist() == [[[0.5] * 4, [0] * 4], [[0.5] * 4] * 2]
    assert images.concepts.tolist() == [[7, 8, 9], [0, 0, 0]]


def test_a_batch_with_no_concepts_has_one_column_of_padding():
    assert collate_images([regions([[1, 2]])], [[]]).concepts.tolist() == [[0]]
