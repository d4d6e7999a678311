"""Visual Regional Attention (Liu et al. 2019, supplement, eqs 11-14)."""

from torch import Tensor

from mia.config.settings import NonNegative, Share, Size
from mia.decoding import Step
from mia.models.captioning.captioner import RecurrentCaptioner
from mia.models.captioning.single_lstm import paper_parts
from mia.models.captioning.up_down import Context
from mia.nn import fast
from mia.nn.attention import AdditiveAttention
from mia.nn.layers import LSTMCell, Memory
from mia.nn.packing import Grouping
from mia.nn.refiners import Refiner
from mia.nn.transformer import xavier
from mia.registry import captioners
from mia.structures import Images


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

    def encode(self, images: Images) -> Context:
        regions = self.refine(self.projection(images.regions), images).visual
        values = regions.zero_padding()
        return Context(values, self.attention.keys(values), regions.mask, self.image_gates(regions.mean()))

    def start(self, context: Context, per_image: int) -> tuple[Memory, Memory]:
        empty = Memory.zeros(len(context.mask) * per_image, self.width, like=context.values)
        return empty, empty

    def read(self, context: Context, tokens: Tensor, by_image: Grouping) -> Tensor:
        return self.word_gates(self.embedding(tokens)) + by_image.spread(context.gates)

    def advance(self, context: Context, word: Tensor, state: tuple[Memory, Memory], by_image: Grouping) -> Step:
        first = self.first([], state[0], word)
        seen, weights = self.attention(by_image.pad(first.output), context.keys, context.values, context.mask)
        second = self.second([first.output, by_image.pack(seen)], state[1])
        return Step(second.output, (first, second), by_image.pack(weights))
