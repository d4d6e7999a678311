"""Bilinear Attention Networks (Kim, Jun and Zhang, NeurIPS 2018). G glimpses, T words, N regions, H hidden width."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from mia.config.settings import Share, Size
from mia.models.vqa.answerer import Answerer, RegionEncoder
from mia.models.vqa.counter import Counter
from mia.models.vqa.layers import QuestionEncoder, classifier, dense, normed_linear
from mia.models.vqa.structures import Answers, Questions
from mia.nn import fast
from mia.nn.refiners import Refiner
from mia.registry import answerers
from mia.structures import Features

RANK = 3  # the attention's bilinear form is this many times H wide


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
