"""Bilinear Attention Networks (Kim, Jun and Zhang, NeurIPS 2018). G glimpses, T words, N regions, H hidden width."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from mia.config.settings import Share, Size
from mia.models.vqa.answerer import Answerer, RegionEncoder
from mia.models.vqa.layers import Answers, QuestionEncoder, Questions, classifier, dense, normed_linear
from mia.nn import fast
from mia.nn.refiners import Refiner
from mia.registry import answerers
from mia.structures import Features

RANK = 3  # the attention's bilinear form is this many times H wide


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
    """How many distinct objects the `objects` best boxes show (Zhang, Hare and Prügel-Bennett, ICLR 2018).

    The count is a soft one-hot vector, scaled by a confidence.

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


class BilinearAttention(nn.Module):
    """ℓ_gij = Σ_k p_gk FC(v_i)_k FC(q_j)_k + b_g for region i and word j: [Q, G, N, T], -inf at padding."""

    def __init__(self, dim: int, hidden: int, glimpses: int, dropout: float, output_dropout: float) -> None:
        super().__init__()
        self.regions = nn.Sequential(dense(dim, RANK * hidden, dropout), fast.Dropout(output_dropout))
        self.words = dense(hidden, RANK * hidden, dropout)
        self.weight = nn.Parameter(torch.randn(glimpses, RANK * hidden))
        self.bias = nn.Parameter(torch.randn(glimpses))  # the softmax ignores it; the counter does not
        weight_norm(self, dim=None)  # type: ignore[arg-type]

    def forward(self, regions: Features, words: Features, questions: Questions) -> Tensor:
        queries = self.words(words.values)[:, None] * self.weight[:, None]  # [Q, G, T, 3H]
        logits = torch.einsum("qnk,qgtk->qgnt", questions.spread(self.regions(regions.values)), queries)
        real = questions.spread(regions.mask)[:, None, :, None] & words.mask[:, None, None]
        return (logits.float() + self.bias[:, None, None]).masked_fill(~real, -torch.inf)


class Glimpse(nn.Module):
    """What one attention map A [Q, N, T] adds to every word: WN(Σ_ij A_ij FC(v_i) ⊙ FC(q_j)) + FC(count), [Q, H]."""

    def __init__(self, dim: int, hidden: int, count_width: int, dropout: float) -> None:
        super().__init__()
        self.regions = dense(dim, hidden, dropout)
        self.words = dense(hidden, hidden, dropout)
        self.joint = nn.Sequential(fast.Dropout(dropout), normed_linear(hidden, hidden))
        self.count = dense(count_width, hidden)

    def forward(self, regions: Tensor, words: Tensor, attention: Tensor, count: Tensor, questions: Questions) -> Tensor:
        seen = attention.mT @ questions.spread(self.regions(regions))  # [Q, T, H]
        return self.joint((seen * self.words(words)).sum(1)) + self.count(count)


@answerers.register("vqa-ban")
class BAN(Answerer):
    """Each glimpse attends over all pairs of a region and a word at once; logits = Cls(Σ_j q_j) after the last."""

    def __init__(
        self,
        *,
        feature_dim: int,
        question_words: int,
        concept_words: int,
        answers: int,
        refiner: Refiner,
        width: int,
        hidden: Size = 1280,
        glimpses: Size = 8,
        word_dim: Size = 300,
        project: bool = False,
        dropout: Share = 0.2,
        output_dropout: Share = 0.5,
    ) -> None:
        super().__init__()
        self.regions = RegionEncoder(feature_dim, concept_words, refiner, width, project)
        self.question = QuestionEncoder(question_words, word_dim, hidden, frozen_copy=True)
        dim = self.regions.dim
        self.attend = BilinearAttention(dim, hidden, glimpses, dropout, output_dropout)
        self.counter = Counter()
        self.glimpses = nn.ModuleList(Glimpse(dim, hidden, self.counter.objects + 1, dropout) for _ in range(glimpses))
        self.classify = classifier(hidden, answers, output_dropout)

    def answer(self, regions: Features, boxes: Tensor, words: Features, questions: Questions) -> Answers:
        regions = Features(regions.zero_padding(), regions.mask)
        logits = self.attend(regions, words, questions)
        attention = logits.flatten(2).softmax(-1).view_as(logits)
        counts = self._count(questions.spread(boxes), logits.amax(-1), questions.spread(regions.mask))

        states = words.values
        for glimpse, pairs, count in zip(self.glimpses, attention.unbind(1), counts.unbind(1), strict=True):
            states = states + glimpse(regions.values, states, pairs, count, questions)[:, None]
        question = Features(states, words.mask).zero_padding().sum(1)
        return Answers(self.classify(question), attention.sum(-1).mean(1))

    def _count(self, boxes: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
        """logits [Q, G, N] to [Q, G, objects + 1]. No map depends on an earlier glimpse, so one call counts for all."""
        glimpses = logits.shape[1]
        boxes, mask = boxes.repeat_interleave(glimpses, 0), mask.repeat_interleave(glimpses, 0)
        return self.counter(boxes, logits.flatten(0, 1), mask).unflatten(0, (-1, glimpses))
