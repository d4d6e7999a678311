import numpy as np
import torch

from mia.concepts import Concepts, as_images
from mia.data.collate import pad_groups
from mia.data.records import Regions
from mia.text.vocabulary import Vocabulary


def regions(values):
    return Regions(np.array(values, np.float16), np.full((len(values), 4), 0.5, np.float32))


def test_photos_are_padded_with_zeros():
    concepts = Concepts.of([{"b": 1, "zebu": 0.5, "a": 0.25}, {}])
    images = as_images([regions([[1, 2]]), regions([[3, 4], [5, 6]])], concepts, Vocabulary("ab"))
    assert images.regions.values.dtype == torch.float16
    assert images.regions.values.tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert images.regions.mask.tolist() == [[True, False], [True, True]]
    assert images.boxes.tolist() == [[[0.5] * 4, [0] * 4], [[0.5] * 4] * 2]
    assert images.concepts.tolist() == [[5, 3, 4], [0, 0, 0]]
    assert images.concept_scores.tolist() == [[1, 0.5, 0.25], [0, 0, 0]]


def test_a_batch_with_no_concepts_has_one_column_of_padding():
    assert as_images([regions([[1, 2]])], Concepts.of([{}]), Vocabulary([])).concepts.tolist() == [[0]]


def test_groups_are_padded_both_ways():
    assert pad_groups([[[1]], [[2, 3], [4]]], 9).tolist() == [[[1, 9], [9, 9]], [[2, 3], [4, 9]]]
