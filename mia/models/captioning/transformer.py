"""The Transformer captioner. Regions get no positions or boxes, and decoding caches keys and values."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mia.config.settings import Share, Size
from mia.decoding import Step
from mia.models.captioning.captioner import Captioner
from mia.nn import fast
from mia.nn.attention import DecoderLayer, EncoderLayer, KeysValues, sinusoids, xavier
from mia.nn.layers import RegionProjection
from mia.nn.packing import Captions, Grouping
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Images


@dataclass(frozen=True)
class Context:
    sources: list[KeysValues]  # the encoded image, as each decoder layer projects it
    mask: Tensor


@captioners.register("transformer")
class Transformer(Captioner):
    """`layers` pre-norm layers in the encoder and as many in the decoder, each stack ending in a LayerNorm."""

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        refiner: Refiner,
        width: int,
        layers: Size = 6,
        heads: Size = 8,
        feedforward: Size = 2048,
        dropout: Share = 0.1,
        feature_dropout: Share = 0.5,
    ) -> None:
        super().__init__()
        self.refiner, self.width = refiner, width
        self.projection = RegionProjection(feature_dim, width, after=feature_dropout)
        self.encoder = nn.ModuleList(EncoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.decoder = nn.ModuleList(DecoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.encoder_norm, self.input_dropout = nn.LayerNorm(width), fast.Dropout(dropout)
        self.embedding = ScaledEmbedding(vocab_size, width)
        self.to_words = nn.Sequential(nn.LayerNorm(width), fast.Linear(width, vocab_size))
        xavier(self.encoder, self.decoder, self.embedding, self.to_words)

    def encode(self, images: Images) -> Context:
        regions = self.refine(self.projection(images.regions), images).visual
        rows = regions.zero_padding()
        for layer in self.encoder:
            rows = layer(rows, regions.mask)
        return self.context_of(rows, regions.mask)

    def context_of(self, encoded: Tensor, mask: Tensor) -> Context:
        encoded = self.encoder_norm(encoded)
        return Context([layer.image.source(encoded).contiguous() for layer in self._layers()], mask)

    def start(self, context: Context, per_image: int) -> list[KeysValues]:
        images, heads, _, head_width = context.sources[0].keys.shape
        empty = context.sources[0].keys.new_zeros(images * per_image, heads, 0, head_width)
        return [KeysValues(empty, empty)] * len(self.decoder)

    def step(self, context: Context, tokens: Tensor, state: list[KeysValues]) -> Step:
        by_caption, by_image = Grouping(len(tokens), 1), Grouping.evenly(len(tokens), len(context.mask))
        rows = self._embed(tokens, torch.full_like(tokens[:1], state[0].keys.shape[2]))
        pasts, weights = [], None
        for layer, image, past in zip(self._layers(), context.sources, state, strict=True):
            rows, past = layer.read_words(rows, by_caption, past)
            if layer is self.decoder[-1] and not self.training:
                weights = layer.image.weights(layer.image_norm(rows), image, context.mask, by_image)
            rows = layer.read_image(rows, by_image, image, context.mask)
            pasts.append(past)
        return Step(rows, pasts, weights)

    def forward(self, context: Context, captions: Captions) -> Tensor:
        rows = self._embed(captions.inputs, captions.positions)
        for layer, image in zip(self._layers(), context.sources, strict=True):
            rows, _ = layer.read_words(rows, captions.by_caption, None)
            rows = layer.read_image(rows, captions.by_image, image, context.mask)
        return rows

    def _embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        words = self.embedding(tokens)
        return self.input_dropout(words + sinusoids(positions, self.width).to(words.dtype))

    def _layers(self) -> list[DecoderLayer]:
        return [layer for layer in self.decoder if isinstance(layer, DecoderLayer)]


class ScaledEmbedding(fast.Embedding):
    """√d · Emb(w)."""

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens) * math.sqrt(self.embedding_dim)
