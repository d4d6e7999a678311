"""The MIA paper's five baselines (Liu et al. 2019, supplement, eqs 1-14): one LSTM wired four ways, and a pair.

I_a and T_a are the means of the visual and the concept stream, e_t is the previous word's embedding.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from mia.config.settings import NonNegative, Share, Size
from mia.decoding import Step
from mia.decoding.decoder import first_rows, select_rows
from mia.models.captioning import up_down
from mia.models.captioning.captioner import Captioner, RecurrentCaptioner
from mia.nn import fast
from mia.nn.attention import AdditiveAttention, xavier
from mia.nn.layers import LSTMCell, Memory, RegionProjection
from mia.nn.packing import Captions, Grouping
from mia.nn.refiners import BOTH_STREAMS, Refiner
from mia.registry import captioners
from mia.structures import Features, Images


@dataclass(frozen=True)
class Context:
    added: Tensor  # [B, D], added to every word
    primed: Memory  # [B, D], the state before the first word
    attended: Features | None
    keys: Tensor | None


def paper_parts(
    feature_dim: int, vocab_size: int, width: int, feature_dropout: float, dropout: float, embedding_range: float
) -> tuple[RegionProjection, nn.Embedding, nn.Module]:
    """The region projection, the embedding and the output layer, as all five baselines start them."""
    projection = RegionProjection(feature_dim, width, before=feature_dropout)
    embedding, output = fast.Embedding(vocab_size, width), fast.Linear(width, vocab_size)
    nn.init.uniform_(embedding.weight, -embedding_range, embedding_range)
    for layer in (projection.linear, output):
        nn.init.kaiming_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return projection, embedding, nn.Sequential(fast.Dropout(dropout), output)


class SingleLSTM(Captioner):
    """The streams whose mean primes the LSTM, whose mean is added to each word, and which is attended."""

    primes: ClassVar[str | None] = None
    adds: ClassVar[str]
    looks_at: ClassVar[str | None] = None

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        refiner: Refiner,
        width: int,
        attention_width: Size = 49,
        dropout: Share = 0.5,
        feature_dropout: Share = 0.5,
        attention_dropout: Share = 0.5,
        embedding_range: NonNegative = 0.1,
    ) -> None:
        super().__init__()
        self.refiner = refiner
        self.projection, self.embedding, self.to_words = paper_parts(
            feature_dim, vocab_size, width, feature_dropout, dropout, embedding_range
        )
        self.input_gates, self.lstm = fast.Linear(width, 4 * width, bias=False), LSTMCell(0, width)
        if self.looks_at:
            self.attention = AdditiveAttention(width, attention_width, dropout=attention_dropout)
            xavier(self.attention)

    def encode(self, images: Images) -> Context:
        streams = vars(self.refine(self.projection(images.regions), images))
        added = streams[self.adds].mean()
        primed = Memory.zeros(len(added), added.shape[1], like=added)
        if self.primes:
            primed = self.lstm([], primed, self.input_gates(streams[self.primes].mean()))
        if not self.looks_at:
            return Context(added, primed, None, None)
        attended = Features(streams[self.looks_at].zero_padding(), streams[self.looks_at].mask)
        return Context(added, primed, attended, self.attention.keys(attended.values))

    def start(self, context: Context, per_image: int) -> Memory:
        return Memory(*map(Grouping(len(context.added), per_image).spread, context.primed))

    def step(self, context: Context, tokens: Tensor, state: Memory) -> Step:
        by_image = Grouping.evenly(len(tokens), len(context.added))
        state = self.lstm([], state, self._read(context, tokens, by_image))
        output, weights = self._look(context, state.output, by_image)
        return Step(output, state, weights)

    def forward(self, context: Context, captions: Captions) -> Tensor:
        # The attention is never fed back, so it runs once, for all tokens.
        state, hidden = select_rows(self.start(context, captions.tokens.shape[1]), captions.longest_first), []
        for gates in self._read(context, captions.inputs, captions.by_image).split(list(captions.live)):
            state = self.lstm([], first_rows(state, len(gates)), gates)
            hidden.append(state.output)
        return self._look(context, torch.cat(hidden), captions.by_image)[0]

    def _read(self, context: Context, tokens: Tensor, by_image: Grouping) -> Tensor:
        return self.input_gates(self.embedding(tokens) + by_image.spread(context.added))

    def _look(self, context: Context, hidden: Tensor, by_image: Grouping) -> tuple[Tensor, Tensor | None]:
        if context.attended is None:
            return hidden, None
        seen, weights = self.attention(
            by_image.pad(hidden), context.keys, context.attended.values, context.attended.mask
        )
        return hidden + by_image.pack(seen), by_image.pack(weights)


@captioners.register("visual-attention")
class VisualAttention(SingleLSTM):
    """h_t = LSTM(e_t + I_a); logits = W(h_t + Att(I, h_t))."""

    adds = looks_at = "visual"


@captioners.register("concept-attention")
class ConceptAttention(SingleLSTM):
    """Primed with I_a; h_t = LSTM(e_t + T_a); logits = W(h_t + Att(T, h_t))."""

    streams, attends = BOTH_STREAMS, "concepts"
    primes, adds, looks_at = "visual", "concepts", "concepts"


@captioners.register("visual-condition")
class VisualCondition(SingleLSTM):
    """Primed with T_a; h_t = LSTM(e_t + I_a); logits = W h_t."""

    streams = BOTH_STREAMS
    primes, adds = "concepts", "visual"


@captioners.register("concept-condition")
class ConceptCondition(SingleLSTM):
    """Primed with I_a; h_t = LSTM(e_t + T_a); logits = W h_t."""

    streams = BOTH_STREAMS
    primes, adds = "visual", "concepts"


@captioners.register("regional-attention")
class RegionalAttention(RecurrentCaptioner):
    """h¹_t = LSTM₁([e_t; I_a]); h²_t = LSTM₂([h¹_t; Att(I, h¹_t)]); logits = W h²_t. h² is not fed back."""

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        refiner: Refiner,
        width: int,
        attention_width: Size = 49,
        dropout: Share = 0.5,
        feature_dropout: Share = 0.5,
        attention_dropout: Share = 0.5,
        embedding_range: NonNegative = 0.1,
    ) -> None:
        super().__init__()
        self.refiner, self.width = refiner, width
        self.projection, self.embedding, self.to_words = paper_parts(
            feature_dim, vocab_size, width, feature_dropout, dropout, embedding_range
        )
        self.word_gates, self.image_gates = (fast.Linear(width, 4 * width, bias=False) for _ in range(2))
        self.first, self.second = LSTMCell(0, width), LSTMCell(2 * width, width)
        self.attention = AdditiveAttention(width, attention_width, dropout=attention_dropout)
        xavier(self.attention)

    def encode(self, images: Images) -> up_down.Context:
        regions = self.refine(self.projection(images.regions), images).visual
        values = regions.zero_padding()
        return up_down.Context(values, self.attention.keys(values), regions.mask, self.image_gates(regions.mean()))

    def start(self, context: up_down.Context, per_image: int) -> tuple[Memory, Memory]:
        empty = Memory.zeros(len(context.mask) * per_image, self.width, like=context.values)
        return empty, empty

    def read(self, context: up_down.Context, tokens: Tensor, by_image: Grouping) -> Tensor:
        return self.word_gates(self.embedding(tokens)) + by_image.spread(context.gates)

    def advance(self, context: up_down.Context, word: Tensor, state: tuple[Memory, Memory], by_image: Grouping) -> Step:
        first = self.first([], state[0], word)
        seen, weights = self.attention(by_image.pad(first.output), context.keys, context.values, context.mask)
        second = self.second([first.output, by_image.pack(seen)], state[1])
        return Step(second.output, (first, second), by_image.pack(weights))
