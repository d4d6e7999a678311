import random
from types import SimpleNamespace

import pytest
import torch

from mia.errors import InputError
from mia.extractors.detectors import Detector, input_size
from mia.extractors.specs import IMAGENET


class Chooser(Detector):
    def __init__(self, regions=36, threshold=0.2):
        super().__init__(SimpleNamespace(tensors={}), IMAGENET, regions=regions, threshold=threshold, device="cpu")

    def load(self, weights):
        return torch.nn.Identity()

    def detect(self, pixels):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("regions", "kept"),
    [(2, [3, 1]), (9, [3, 1, 4, 0, 2]), ("1-5", [3, 1, 4]), ("4-5", [3, 1, 4, 0]), ("1-2", [3, 1])],
)
def test_boxes_are_kept_by_count_or_by_score_within_a_range(regions, kept):
    assert Chooser(regions).best(torch.tensor([0.1, 0.5, 0.1, 0.9, 0.25])).tolist() == kept


@pytest.mark.parametrize("regions", [0, -3, 1001, 3.5, True, None, "100-10", "ten", "10-"])
def test_bad_counts(regions):
    with pytest.raises(InputError, match="regions must be a count"):
        Chooser(regions)


@pytest.mark.parametrize("threshold", [20, float("nan"), "high"])
def test_bad_thresholds(threshold):
    with pytest.raises(InputError, match="threshold must be a number from 0 to 1"):
        Chooser(threshold=threshold)


def test_input_sizes():
    assert input_size((640, 480), 800) == (1067, 800)
    assert input_size((100, 400), 800) == (333, 1333)
    assert input_size((9000, 1), 800) == (1333, 32)
    draw = random.Random(0)
    for _ in range(200):
        shorter, longer = sorted(input_size((draw.randint(1, 5000), draw.randint(1, 5000)), 800))
        assert 32 <= shorter <= 800 <= longer <= 1333
        assert shorter == 800 or longer == 1333
