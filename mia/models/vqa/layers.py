"""What the VQA models read, give and share. Q questions about B images of N regions; T tokens, A answers, H width."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from mia.data.collate import pad_rows
from mia.nn import fast
from mia.structures import Batch, Features
from mia.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Questions(Batch):
    """tokens [Q, T], padded on the right; image [Q], the row in the batch of each question's image.

    `distinct` [M] has the tokens that are asked of each image, image after image and `counts` of each, so that each
    is looked for once. slots [Q, T] says where each token is among those.
    """

    tokens: Tensor
    image: Tensor
    distinct: Tensor | None = None
    counts: Sequence[int] = ()
    slots: Tensor | None = None

    @classmethod
    def of(cls, tokens: Sequence[Sequence[int]], image: Sequence[int], images: int) -> Self:
        pairs = sorted({(row, token) for own, row in zip(tokens, image, strict=True) for token in own})
        places, rows = {pair: place for place, pair in enumerate(pairs)}, Counter(row for row, _ in pairs)
        slots = pad_rows([[places[row, token] for token in own] for own, row in zip(tokens, image, strict=True)])
        distinct = torch.tensor([token for _, token in pairs])
        return cls(pad_rows(tokens), torch.tensor(image), distinct, [rows[row] for row in range(images)], slots)

    def spread(self, per_image: Tensor) -> Tensor:
        """[B, ...] to [Q, ...]: work on an image is done once, then handed to each of its questions."""
        return per_image.index_select(0, self.image)


@dataclass(frozen=True)
class Answers(Batch):
    """logits [Q, A], and attention [Q, N], which sums to one over an image's real regions."""

    logits: Tensor
    attention: Tensor


def normed_linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Module:
    """A linear layer whose whole matrix is weight-normalised: W = g V / ‖V‖, with one scalar g."""
    return weight_norm(nn.Linear(inputs, outputs, bias=bias), dim=None)  # type: ignore[arg-type]


def dense(inputs: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    """ReLU(WN(Drop(x)))."""
    return nn.Sequential(fast.Dropout(dropout), normed_linear(inputs, outputs), nn.ReLU())


def classifier(hidden: int, answers: int, dropout: float) -> nn.Module:
    """[Q, H] to one logit an answer, through a layer 2H wide."""
    output = normed_linear(2 * hidden, answers)
    # Each answer starts at a probability of about 1 / answers. From 1/2, the first updates would only learn that.
    nn.init.constant_(output.get_parameter("bias"), -math.log(answers))
    return nn.Sequential(dense(hidden, 2 * hidden), fast.Dropout(dropout), output)


def last_state(words: Features) -> Tensor:
    """[Q, H], after each question's last word."""
    return words.values.take_along_dim(words.mask.sum(1)[:, None, None] - 1, 1).squeeze(1)


class QuestionEncoder(nn.Module):
    """A GRU over word vectors: tokens [Q, T], padded on the right with `pad`, to its states [Q, T, H] and their mask.

    With `frozen_copy`, each word is its trained vector beside the one that it started from, as in BAN.
    """

    frozen: Tensor

    def __init__(
        self, words: int, word_dim: int, hidden: int, *, frozen_copy: bool = False, pad: int = Vocabulary.special.pad
    ) -> None:
        super().__init__()
        self.embedding, self.pad = nn.Embedding(words, word_dim, padding_idx=pad), pad
        self.register_buffer("frozen", torch.empty(words, word_dim if frozen_copy else 0))
        self.gru = nn.GRU(word_dim + self.frozen.shape[1], hidden, batch_first=True)
        self.start_from(self.embedding.weight)

    @torch.no_grad()
    def start_from(self, vectors: Tensor) -> None:
        self.embedding.weight.copy_(vectors)
        self.frozen.copy_(vectors[:, : self.frozen.shape[1]])

    def forward(self, tokens: Tensor, added: Tensor | float = 0.0) -> Features:
        """`added` [Q, T, word_dim] joins the words' trained vectors."""
        words = torch.cat([self.embedding(tokens) + added, self.frozen[tokens]], -1)
        # CUDA's autocast would run it in float16 even under bfloat16, where no loss scaling keeps small gradients.
        with torch.autocast("cuda", enabled=False):
            states, _ = self.gru(words)  # from the left, so padding on the right cannot reach a real state
        return Features(states, tokens != self.pad)
