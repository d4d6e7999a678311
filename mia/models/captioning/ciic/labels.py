"""Classes for the stored regions of training photos, from their true boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.errors import InputError

PHOTOS_AT_ONCE = 64


def class_names(data: PreparedData) -> list[str]:
    boxes = data.true_boxes
    return sorted({box.label for row in data.rows("train") for box in boxes[row]}) if boxes else []


def require_boxes(data: PreparedData, purpose: str) -> None:
    if not class_names(data):
        raise InputError(
            f"{data.folder}: {purpose} needs the true boxes of training photos. Make a data set that has them: "
            f"mia prepare --features {data.folder} --captions FILE --boxes instances.json --out NEW"
        )


def match_regions(regions: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs of a region's and a true box's index, from their corners [N, 4] and [G, 4].

    A region that lies at least half inside any true boxes takes the one with the highest IoU. A box that no region
    takes, as a small one on a grid, takes its own best region.
    """
    low, high = torch.maximum(regions[:, None, :2], truths[:, :2]), torch.minimum(regions[:, None, 2:], truths[:, 2:])
    shared = (high - low).relu().prod(2)  # [N, G]
    own, true = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (regions, truths))
    iou = shared / (own[:, None] + true - shared).clamp(min=1e-12)
    taken = torch.zeros_like(iou, dtype=torch.bool)
    best = (iou * (2 * shared >= own[:, None])).max(1)
    taken[torch.arange(len(regions)), best.indices] = best.values > 0
    left = (~taken.any(0) & (iou.amax(0) > 0)).nonzero().squeeze(1)
    taken[iou.argmax(0)[left], left] = True
    region, truth = taken.nonzero(as_tuple=True)
    return region, truth


@dataclass(frozen=True)
class LabelledRegions:
    """An item is a training photo with boxes. A batch is regions [M, F] and their classes [M]."""

    data: PreparedData
    rows: Sequence[int]
    classes: dict[str, int]

    @classmethod
    def of(cls, data: PreparedData) -> "LabelledRegions":
        rows = [row for row in data.rows("train") if data.true_boxes and data.true_boxes[row]]
        return cls(data, rows, {name: index for index, name in enumerate(class_names(data))})

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, items: Sequence[int], epoch: int) -> tuple[Tensor, Tensor]:
        assert self.data.true_boxes is not None
        values, classes = [], []
        for row in (self.rows[item] for item in items):
            regions, truths = self.data.features[row], self.data.true_boxes[row]
            region, truth = match_regions(torch.tensor(regions.boxes), torch.tensor([each.box for each in truths]))
            values.append(torch.from_numpy(regions.values[region.numpy()]).float())
            classes.append(torch.tensor([self.classes[each.label] for each in truths])[truth])
        return torch.cat(values), torch.cat(classes)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self), PHOTOS_AT_ONCE):
            yield self.batch(range(start, min(start + PHOTOS_AT_ONCE, len(self))), 0)


def class_means(batches: Iterator[tuple[Tensor, Tensor]], classes: int, width: int) -> Tensor:
    """[classes, width]. A class that is never seen gets zeros."""
    sums, counts = torch.zeros(classes, width, dtype=torch.float64), torch.zeros(classes)
    for values, labels in batches:
        sums.index_add_(0, labels, values.cpu().double())
        counts += labels.bincount(minlength=classes)
    return (sums / counts.clamp(min=1)[:, None]).float()
