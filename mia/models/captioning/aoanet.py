"""AoANet: attention on attention (Huang et al., ICCV 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mia.config.settings import Count, Share, Size
from mia.decoding import Step
from mia.models.captioning.captioner import RecurrentCaptioner
from mia.nn import fast
from mia.nn.attention import KeysValues, MultiHead, attention_weights, split_heads
from mia.nn.layers import LSTMCell, Memory, RegionProjection
from mia.nn.packing import Grouping
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images


class AttentionGate(nn.Module):
    """AoA(r, q) = Lin_a([r; q]) ⊙ σ(Lin_b([r; q])), for an attention's result r and its query q."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout, self.linear = fast.Dropout(dropout), fast.Linear(2 * width, 2 * width)

    def forward(self, result: Tensor, query: Tensor) -> Tensor:
        return nn.functional.glu(self.linear(self.dropout(torch.cat([result, query], -1))))


class AoALayer(nn.Module):
    """x + Drop(AoA(SelfAttention(x̃), x̃)) with x̃ = LN(x). There is no feed-forward part."""

    def __init__(self, width: int, heads: int, dropout: float, gate_dropout: float) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), MultiHead(width, heads, dropout, merge=False)
        self.gate, self.dropout = AttentionGate(width, gate_dropout), fast.Dropout(dropout)

    def forward(self, rows: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(rows)
        return rows + self.dropout(self.gate(self.attention(normed, self.attention.source(normed), mask), normed))


@dataclass(frozen=True)
class Context:
    source: KeysValues
    mask: Tensor
    mean: Tensor


@captioners.register("aoanet")
class AoANet(RecurrentCaptioner):
    """h_t = LSTM([e_t; ā + c_{t-1}]); c_t = AoA(MultiHead(LN(h_t), A), h_t); logits = W c_t.

    A is the regions after `layers` AoA layers, and ā their mean.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        refiner: Refiner,
        width: int,
        layers: Count = 6,
        heads: Size = 8,
        dropout: Share = 0.5,
        feature_dropout: Share = 0.5,
        word_dropout: Share = 0.5,
        attention_dropout: Share = 0.1,
        gate_dropout: Share = 0.3,
    ) -> None:
        super().__init__()
        self.refiner, self.width = refiner, width
        self.projection = RegionProjection(feature_dim, width, after=feature_dropout)
        self.encoder = nn.ModuleList(AoALayer(width, heads, attention_dropout, gate_dropout) for _ in range(layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.embedding = fast.Embedding(vocab_size, width)
        self.word_gates = nn.Sequential(
            nn.ReLU(), fast.Dropout(word_dropout), fast.Linear(width, 4 * width, bias=False)
        )
        self.lstm = LSTMCell(width, width)
        self.query_norm, self.attention = nn.LayerNorm(width), MultiHead(width, heads, attention_dropout, merge=False)
        self.attention_dropout = fast.Dropout(attention_dropout)
        self.gate, self.feedback_dropout = AttentionGate(width), fast.Dropout(dropout)
        self.to_words = nn.Sequential(fast.Dropout(dropout), fast.Linear(width, vocab_size))

    def encode(self, images: Images) -> Context:
        regions = self.refine(self.projection(images.regions), images).visual
        rows = regions.zero_padding()
        for layer in self.encoder:
            rows = layer(rows, regions.mask)
        rows = self.encoder_norm(rows)
        source = KeysValues(*(part.contiguous() for part in self.attention.source(rows)))
        return Context(source, regions.mask, Features(rows, regions.mask).mean())

    def start(self, context: Context, per_image: int) -> tuple[Memory, Tensor]:
        empty = Memory.zeros(len(context.mask) * per_image, self.width, like=context.mean)
        return empty, empty.output

    def read(self, context: Context, tokens: Tensor, by_image: Grouping) -> Tensor:
        return self.word_gates(self.embedding(tokens))

    def advance(self, context: Context, word: Tensor, state: tuple[Memory, Tensor], by_image: Grouping) -> Step:
        memory = self.lstm([by_image.spread(context.mean) + self.feedback_dropout(state[1])], state[0], word)
        query = by_image.pad(self.attention.query(self.query_norm(memory.output)))
        weights = attention_weights(split_heads(query, self.attention.heads), context.source.keys, context.mask)
        seen = (self.attention_dropout(weights) @ context.source.values).transpose(1, 2).flatten(2)
        output = self.gate(by_image.pack(seen), memory.output)
        return Step(output, (memory, output), by_image.pack(weights.mean(1)))
