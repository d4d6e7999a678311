"""What the detectors share: the size at which they see a photo, and which of their boxes are kept."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor, check_range
from mia.extractors.network import choose_device, to_pixels
from mia.extractors.preprocessing import Preprocessing

MOST_REGIONS = 1000
# Both detectors were trained with a shorter side of up to 800 pixels and a longer one of up to 1,333.
LONGER_SIDE_LIMIT = 1333 / 800


class Detector(Extractor):
    """`regions` is a count, or a range such as "10-100" within which the boxes that score `threshold` are kept."""

    def __init__(
        self, preprocessing: Preprocessing, size: int, regions: int | str, threshold: float, device: str | None
    ) -> None:
        check_range("size", size, MIN_SIZE, MAX_SIZE)
        check_range("threshold", threshold, 0, 1, whole=False)
        self.size, self.preprocessing = size, preprocessing
        self.threshold = threshold
        self.fewest, self.most = _parse_count(regions)
        self.device = choose_device(device)

    @abstractmethod
    def detect(self, pixels: Tensor) -> list[Regions]:
        """The regions of normalised photos [B, 3, height, width], none of which is padded."""

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        # Padding moves a detector's output, so only photos of one size share a batch.
        rows_by_size = defaultdict(list)
        for row, photo in enumerate(photos):
            rows_by_size[input_size(photo.size, self.size)].append(row)
        found: dict[int, Regions] = {}
        for size, rows in rows_by_size.items():
            pixels = to_pixels([photos[row] for row in rows], size, self.device, self.preprocessing)
            found.update(zip(rows, self.detect(pixels), strict=True))
        return [found[row] for row in range(len(photos))]

    def best(self, scores: Tensor) -> Tensor:
        """Indices of the boxes to keep, by falling score."""
        count = min(max(int((scores >= self.threshold).sum()), self.fewest), self.most)
        return scores.argsort(descending=True, stable=True)[:count]


def input_size(photo_size: tuple[int, int], size: int) -> tuple[int, int]:
    """Width and height with the photo's proportions and a shorter side of `size`, or less if the photo is long."""
    width, height = photo_size
    scale = min(size / min(width, height), size * LONGER_SIDE_LIMIT / max(width, height))
    return max(round(width * scale), MIN_SIZE), max(round(height * scale), MIN_SIZE)


def to_regions(values: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor) -> Regions:
    return Regions(*(part.cpu().numpy() for part in (values.to(torch.float32), boxes, labels, scores)))


def _parse_count(regions: int | str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", str(regions)):
        fewest, most = int(match[1]), int(match[2] or match[1])
        if 1 <= fewest <= most <= MOST_REGIONS:
            return fewest, most
    raise InputError(
        f"the extractor's option regions must be a count such as 36 or a range such as 10-100, "
        f"within 1 to {MOST_REGIONS}, not {regions!r}"
    )
