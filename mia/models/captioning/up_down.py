"""Up-Down (Anderson et al., CVPR 2018)."""

from dataclasses import dataclass

from torch import Tensor, nn

from mia.config.settings import Share, Size
from mia.decoding import Step
from mia.models.captioning.captioner import RecurrentCaptioner
from mia.nn import fast
from mia.nn.attention import AdditiveAttention
from mia.nn.layers import LSTMCell, Memory, RegionProjection
from mia.nn.packing import Grouping
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images


@dataclass(frozen=True)
class Context:
    values: Tensor  # [B, N, D]
    keys: Tensor  # [B, N, attention width]
    mask: Tensor  # [B, N]
    gates: Tensor  # [B, 4·D]: the global feature's part of the first LSTM's gates


@captioners.register("up-down")
class UpDown(RecurrentCaptioner):
    """h¹_t = LSTM₁([h²_{t-1}; v̄; e_t]); c_t = Att(V, h¹_t); h²_t = LSTM₂([c_t; h¹_t]); logits = W h²_t.

    v̄ is the mean of the raw regions under a projection of its own or, if the refiner rewrites them, their new mean.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        refiner: Refiner,
        width: int,
        attention_width: Size = 512,
        dropout: Share = 0.5,
        feature_dropout: Share = 0.5,
        word_dropout: Share = 0.5,
    ) -> None:
        super().__init__()
        self.refiner, self.width = refiner, width
        self.projection = RegionProjection(feature_dim, width, after=feature_dropout)
        self.global_projection = (
            RegionProjection(feature_dim, width, after=feature_dropout) if refiner.keeps_regions else None
        )
        self.embedding = fast.Embedding(vocab_size, width)
        self.word_gates = nn.Sequential(
            nn.ReLU(), fast.Dropout(word_dropout), fast.Linear(width, 4 * width, bias=False)
        )
        self.image_gates = fast.Linear(width, 4 * width, bias=False)
        self.first, self.second = LSTMCell(width, width), LSTMCell(2 * width, width)
        self.attention = AdditiveAttention(width, attention_width, bias=True)
        self.to_words = nn.Sequential(fast.Dropout(dropout), fast.Linear(width, vocab_size))

    def encode(self, images: Images) -> Context:
        regions = self.refine(self.projection(images.regions), images).visual
        whole = regions.mean()
        if self.global_projection:
            raw = Features(images.regions.values.to(self.image_gates.weight.dtype), images.regions.mask).mean()
            whole = self.global_projection(Features(raw[:, None], regions.mask.any(1, keepdim=True))).values[:, 0]
        values = regions.zero_padding()
        return Context(values, self.attention.keys(values), regions.mask, self.image_gates(whole))

    def start(self, context: Context, per_image: int) -> tuple[Memory, Memory]:
        empty = Memory.zeros(len(context.mask) * per_image, self.width, like=context.values)
        return empty, empty

    def read(self, context: Context, tokens: Tensor, by_image: Grouping) -> Tensor:
        if self.training or not tokens.is_cpu:
            return self.word_gates(self.embedding(tokens)) + by_image.spread(context.gates)
        words, places = tokens.unique(return_inverse=True)  # a search's hypotheses share many
        return self.word_gates(self.embedding(words))[places] + by_image.spread(context.gates)

    def advance(self, context: Context, word: Tensor, state: tuple[Memory, Memory], by_image: Grouping) -> Step:
        first = self.first([state[1].output], state[0], word)
        seen, weights = self.attention(by_image.pad(first.output), context.keys, context.values, context.mask)
        second = self.second([by_image.pack(seen), first.output], state[1])
        return Step(second.output, (first, second), by_image.pack(weights))
