"""Pre-norm Transformer layers (Vaswani et al. 2017): each sub-layer is x + Drop(f(LN(x)))."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mia.nn import fast
from mia.nn.attention import attend, attention_weights, check_heads, split_heads
from mia.nn.packing import Grouping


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
