"""Counting objects from attention over boxes that may overlap (Zhang, Hare and Prügel-Bennett, ICLR 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MonotoneMap(nn.Module):
    """A learned, rising, piecewise linear map of [0, 1] onto itself. It starts as the identity."""

    def __init__(self, pieces: int = 16) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.ones(pieces))

    def forward(self, x: Tensor) -> Tensor:
        rises = self.rises.abs() / self.rises.abs().sum()
        starts = rises.cumsum(0) - rises
        position = x.flatten() * len(rises)
        piece = position.detach().long().clamp(0, len(rises) - 1)
        return (starts.index_select(0, piece) + rises.index_select(0, piece) * (position - piece)).view_as(x)


def pairwise_iou(boxes: Tensor) -> Tensor:
    """[Q, N, 4] corners to [Q, N, N]. torchvision's `box_iou` gives NaN for the empty boxes that pad a batch."""
    low, high = boxes[..., :2], boxes[..., 2:]
    shared = (torch.minimum(high[:, :, None], high[:, None]) - torch.maximum(low[:, :, None], low[:, None])).relu()
    overlap, area = shared.prod(-1), (high - low).relu().prod(-1)
    return overlap / (area[:, :, None] + area[:, None] - overlap).clamp(min=1e-12)


class Counter(nn.Module):
    """How many distinct objects the `objects` best boxes show, as a soft one-hot vector scaled by a confidence.

    boxes [Q, N, 4], attention logits [Q, N], mask [Q, N] (True = real) -> [Q, objects + 1], in float32.
    """

    def __init__(self, objects: int = 10) -> None:
        super().__init__()
        self.objects = objects
        self.maps = nn.ModuleList(MonotoneMap() for _ in range(8))

    def forward(self, boxes: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
        f = self.maps  # the paper's names: f[0] .. f[7]
        attention, boxes, real = self._best_boxes(boxes.float(), logits.float(), mask)
        relevance = attention[:, :, None] * attention[:, None]
        distance = 1 - pairwise_iou(boxes)

        # Boxes of one object have equal attention and equal edges to every other box, so they share one vote.
        edges = f[3](relevance) * f[4](distance)
        same_attention = f[2](1 - (attention[:, :, None] - attention[:, None]).abs())
        same_edges = f[2](1 - (edges[:, :, None] - edges[:, None]).abs()).prod(-1)
        copies = (same_attention * same_edges).sum(-1)
        between = f[0](relevance) * f[1](distance) / (copies[:, :, None] * copies[:, None])
        loops = f[0](attention**2) / copies
        count = (between.sum((1, 2)) + loops.sum(1) + 1e-20).sqrt().clamp(max=self.objects)

        real_pairs = real[:, :, None] & real[:, None]
        sure_of_attention = ((f[5](attention) - 0.5).abs() * real).sum(1) / real.sum(1)
        sure_of_distance = ((f[6](distance) - 0.5).abs() * real_pairs).sum((1, 2)) / real_pairs.sum((1, 2))
        one_hot = (1 - (count[:, None] - torch.arange(self.objects + 1, device=count.device)).abs()).relu()
        return one_hot * f[7](sure_of_attention + sure_of_distance)[:, None]

    def _best_boxes(self, boxes: Tensor, logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Exactly `objects` rows of attention, boxes and mask; rows that are not real have no attention."""
        missing = max(0, self.objects - mask.shape[1])
        boxes, logits, mask = F.pad(boxes, (0, 0, 0, missing)), F.pad(logits, (0, missing)), F.pad(mask, (0, missing))
        logits, best = logits.masked_fill(~mask, -torch.inf).topk(self.objects, dim=1)
        real = mask.gather(1, best)
        return logits.sigmoid(), torch.where(real[..., None], boxes.take_along_dim(best[..., None], 1), 0), real
