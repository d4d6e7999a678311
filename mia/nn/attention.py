"""Attention, and pre-norm Transformer layers (Vaswani et al. 2017): each sub-layer is x + Drop(f(LN(x))).

Masks are boolean and True where a key is real.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mia.errors import InputError
from mia.nn import fast
from mia.nn.packing import Grouping


def check_heads(dim: int, heads: int) -> None:
    if heads < 1 or dim < 1 or dim % heads:
        raise InputError(f"a width of {dim} cannot be split into {heads} heads: choose heads that divide it")


def split_heads(rows: Tensor, heads: int) -> Tensor:
    """[B, L, D] -> [B, H, L, D / H]."""
    return rows.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    prior: Tensor | None = None,
) -> Tensor:
    """Queries [B, H, Q, E], keys and values [B, H, K, E] and mask [B, K] give [B, Q, H·E].

    It is fused, unless there is a `prior` [B, Q, K] to add to the logits.
    """
    if prior is None:
        heads = fast.attention(queries, keys, values, None if mask is None else mask[:, None, None, :], dropout, causal)
    else:
        heads = nn.functional.dropout(attention_weights(queries, keys, mask, prior), dropout).to(values.dtype) @ values
    return heads.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys: Tensor, mask: Tensor | None, prior: Tensor | None = None) -> Tensor:
    """[B, H, Q, K]: the weights that `attend` uses before dropout, which the fused kernel does not return."""
    scores = queries @ keys.transpose(-1, -2) / math.sqrt(queries.shape[-1])
    if prior is not None:
        scores = scores + prior[:, None]
    if mask is not None:
        scores = scores.masked_fill(~mask[:, None, None, :], -math.inf)
    return scores.softmax(-1)


class AdditiveAttention(nn.Module):
    """α = softmaxᵢ(w · tanh(W_x Xᵢ + W_h h)), Bahdanau et al. 2015. Dropout falls on X, on h and after the tanh."""

    def __init__(
        self, dim: int, inner: int, *, bias: bool = False, dropout: float = 0.0, own_keys: bool = True
    ) -> None:
        super().__init__()
        self.key = fast.Linear(dim, inner, bias=bias) if own_keys else nn.Identity()
        self.query = fast.Linear(dim, inner, bias=False)
        self.score = fast.Linear(inner, 1, bias=False)
        self.dropout = fast.Dropout(dropout)

    def keys(self, values: Tensor) -> Tensor:
        """[B, N, D] -> [B, N, inner]. It depends on the image alone, so call it once."""
        return self.key(self.dropout(values))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Σᵢ αᵢXᵢ [B, Q, D] and α [B, Q, N], for queries [B, Q, D] that share their image's keys."""
        # tanh(z) = 2σ(2z) - 1, and σ is the cheaper. Without dropout the -1 shifts all scores alike, so it can go.
        joint = torch.sigmoid_((2 * keys)[:, None] + 2 * self.query(self.dropout(queries))[:, :, None])
        if self.training and self.dropout.p:
            joint = self.dropout(joint - 0.5)
        scores = (joint @ (2 * self.score.weight[0])).float()  # [B, Q, N, inner] -> [B, Q, N]
        weights = scores.masked_fill(~mask[:, None], -math.inf).softmax(-1)
        return weights.to(values.dtype) @ values, weights


class KeysValues(NamedTuple):
    """Each [rows, H, L, D / H]."""

    keys: Tensor
    values: Tensor

    def contiguous(self) -> "KeysValues":
        """For those that are read at every step: a product would otherwise copy them each time."""
        return KeysValues(self.keys.contiguous(), self.values.contiguous())


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[M] -> [M, width]: PE(p, 2i) = sin(p / 10000^(2i / width)), and PE(p, 2i + 1) the cosine."""
    angles = positions[:, None] / 10_000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]


def feed_forward(width: int, inner: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        fast.Linear(width, inner), nn.ReLU(inplace=True), fast.Dropout(dropout), fast.Linear(inner, width)
    )


def xavier(*modules: nn.Module) -> None:
    """Start every matrix Xavier uniform."""
    for module in modules:
        for parameter in module.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)


class MultiHead(nn.Module):
    """Multi-head attention whose keys and values are projected apart from its queries, so that they can be kept."""

    def __init__(self, width: int, heads: int, dropout: float, *, merge: bool = True) -> None:
        super().__init__()
        check_heads(width, heads)
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value = (fast.Linear(width, width) for _ in range(3))
        self.merge = fast.Linear(width, width) if merge else nn.Identity()

    def source(self, rows: Tensor, layout: Grouping | None = None) -> KeysValues:
        """From [B, L, D], or from packed rows [M, D] and their layout."""
        return KeysValues(self._heads(self.key(rows), layout), self._heads(self.value(rows), layout))

    def forward(
        self,
        rows: Tensor,
        source: KeysValues,
        mask: Tensor | None,
        layout: Grouping | None = None,
        *,
        causal: bool = False,
    ) -> Tensor:
        """The result has the shape of `rows`: [B, L, D], or packed [M, D] with a layout."""
        dropout = self.dropout if self.training else 0.0
        gathered = attend(self._heads(self.query(rows), layout), *source, mask, dropout, causal)
        return self.merge(layout.pack(gathered) if layout else gathered)

    def weights(self, rows: Tensor, source: KeysValues, mask: Tensor | None, layout: Grouping) -> Tensor:
        """[M, L]: the attention of packed rows, averaged over the heads."""
        return layout.pack(attention_weights(self._heads(self.query(rows), layout), source.keys, mask).mean(1))

    def _heads(self, rows: Tensor, layout: Grouping | None) -> Tensor:
        return split_heads(layout.pad(rows) if layout else rows, self.heads)


class EncoderLayer(nn.Module):
    """Self-attention, then a feed-forward layer, on [B, N, D]."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(width), MultiHead(width, heads, dropout)
        self.feedforward_norm, self.feedforward = nn.LayerNorm(width), feed_forward(width, feedforward, dropout)
        self.dropout = fast.Dropout(dropout)

    def forward(self, rows: Tensor, mask: Tensor) -> Tensor:
        normed = self.attention_norm(rows)
        return self.finish(rows, self.attention(normed, self.attention.source(normed), mask))

    def finish(self, rows: Tensor, attended: Tensor) -> Tensor:
        rows = rows + self.dropout(attended)
        return rows + self.dropout(self.feedforward(self.feedforward_norm(rows)))


class DecoderLayer(nn.Module):
    """Causal self-attention, attention on the image, then a feed-forward layer, on packed tokens [M, D]."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.words_norm, self.words = nn.LayerNorm(width), MultiHead(width, heads, dropout)
        self.image_norm, self.image = nn.LayerNorm(width), MultiHead(width, heads, dropout)
        self.feedforward_norm, self.feedforward = nn.LayerNorm(width), feed_forward(width, feedforward, dropout)
        self.dropout = fast.Dropout(dropout)

    def read_words(self, rows: Tensor, by_caption: Grouping, past: KeysValues | None) -> tuple[Tensor, KeysValues]:
        """Whole captions when there is no `past`; otherwise one more token of each. Returns the longer past too."""
        normed = self.words_norm(rows)
        source = self.words.source(normed, by_caption)
        if past is not None:
            source = KeysValues(
                *(torch.cat([old.to(new.dtype), new], 2) for old, new in zip(past, source, strict=True))
            )
        return rows + self.dropout(self.words(normed, source, None, by_caption, causal=past is None)), source

    def read_image(self, rows: Tensor, by_image: Grouping, image: KeysValues, mask: Tensor) -> Tensor:
        """All of an image's tokens attend to its one copy of the keys and values."""
        rows = rows + self.dropout(self.image(self.image_norm(rows), image, mask, by_image))
        return rows + self.dropout(self.feedforward(self.feedforward_norm(rows)))
