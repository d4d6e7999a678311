"""The CIIC captioner. Each part has its own switch; with all of them off it is the plain Transformer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mia.data.dataset import PreparedData
from mia.decoding import Step
from mia.errors import InputError, unknown
from mia.nn.layers import RegionProjection
from mia.nn.packing import Captions
from mia.nn.refiners import Refiner
from mia.nn.transformer import EncoderLayer, KeysValues, MultiHead, xavier
from mia.registry import captioners
from mia.structures import Features, Images
from mia.tasks.captioning.captioner import Setup
from mia.tasks.captioning.ciic.confounders import REGIONS_PER_CENTRE, Intervention, Projected, centres, sample_regions
from mia.tasks.captioning.ciic.labels import LabelledRegions, class_means, class_names, require_boxes
from mia.tasks.captioning.models.transformer import Context, Transformer
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.embeddings import fitted_vectors
from mia.text.vocabulary import SPECIAL_WORDS

_CHOICES = {
    "fusion": ("two-stream", "concat"),
    "word_input": ("vectors", "learned"),
    "dictionaries": ("frozen", "learned", "random"),
    "visual_dictionary": ("k-means", "class-means"),
}


class TwoStreamLayer(EncoderLayer):
    """x + Drop(SelfAtt(x̃) + Att(x̃, LN(y))) with x̃ = LN(x), then a feed-forward layer. y is never updated."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__(width, heads, feedforward, dropout)
        self.second_norm, self.second = nn.LayerNorm(width), MultiHead(width, heads, dropout)

    def with_second_stream(self, rows: Tensor, mask: Tensor, second: Features) -> Tensor:
        normed = self.attention_norm(rows)
        across = self.second(normed, self.second.source(self.second_norm(second.values)), second.mask)
        return self.finish(rows, self.attention(normed, self.attention.source(normed), mask) + across)


class ProjectedVectors(nn.Module):
    """Frozen word vectors under a learned projection."""

    vectors: Tensor

    def __init__(self, words: int, word_dim: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.randn(words, word_dim))
        self.projection = nn.Linear(word_dim, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.projection(self.vectors[tokens])


@dataclass(frozen=True)
class Confounded(Context):
    dictionaries: tuple[Projected, Projected]


@captioners.register("ciic")
class CIIC(Transformer):
    """The recipe's `features` switches the detector head, whose features are the last `detector_dim` of a region."""

    def __init__(
        self,
        *,
        feature_dim: int,
        stored_dim: int,
        detector_dim: int,
        vocab_size: int,
        refiner: Refiner,
        width: int,
        layers: int = 6,
        heads: int = 8,
        feedforward: int = 2048,
        dropout: float = 0.1,
        feature_dropout: float = 0.5,
        fusion: str = "two-stream",
        word_input: str = "vectors",
        word_dim: int = 300,
        itd: bool = True,
        dictionary_size: int = 500,
        dictionaries: str = "frozen",
        visual_dictionary: str = "k-means",
        gate: bool = False,
    ) -> None:
        for (key, choices), value in zip(
            _CHOICES.items(), (fusion, word_input, dictionaries, visual_dictionary), strict=True
        ):
            if value not in choices:
                raise unknown(key, value, choices)
        second_dim = detector_dim if fusion == "two-stream" and detector_dim < feature_dim else 0
        super().__init__(
            feature_dim=feature_dim - second_dim,
            vocab_size=vocab_size,
            refiner=refiner,
            width=width,
            layers=layers,
            heads=heads,
            feedforward=feedforward,
            dropout=dropout,
            feature_dropout=feature_dropout,
        )
        self.word_dim, self.dictionaries, self.visual_dictionary = word_dim, dictionaries, visual_dictionary
        self.second_projection = RegionProjection(second_dim, width, after=feature_dropout) if second_dim else None
        if second_dim:
            self.encoder = nn.ModuleList(TwoStreamLayer(width, heads, feedforward, dropout) for _ in range(layers))
            xavier(self.encoder)
        if word_input == "vectors":
            self.embedding = ProjectedVectors(vocab_size, word_dim, width)
        self.intervention = None
        if itd:
            learned = dictionaries != "frozen"
            self.intervention = Intervention(width, dictionary_size, stored_dim, word_dim, learned=learned, gate=gate)

    @classmethod
    def check(cls, recipe: CaptioningRecipe, data: PreparedData) -> None:
        if recipe.options["itd"] and recipe.options["visual_dictionary"] == "class-means":
            require_boxes(data, "visual_dictionary=class-means")
            if (classes := len(class_names(data))) > recipe.options["dictionary_size"]:
                raise InputError(f"{data.folder}: has {classes} classes; add dictionary_size={classes}")

    def initialise(self, setup: Setup) -> None:
        super().initialise(setup)
        fills = self.intervention is not None and self.dictionaries != "random"
        if not fills and not isinstance(self.embedding, ProjectedVectors):
            return
        vectors = fitted_vectors(setup.vocabulary.words, setup.sentences(), setup.recipe, self.word_dim)
        vectors /= vectors.std().clamp(min=1e-12)
        if isinstance(self.embedding, ProjectedVectors):
            self.embedding.vectors[len(SPECIAL_WORDS) :] = vectors
        if fills and self.intervention:
            size = len(self.intervention.visual.entries)
            self.intervention.linguistic.fill(centres(vectors, size, setup.recipe.seed))
            self.intervention.visual.fill(self._visual_entries(setup.source.data, size, setup.recipe.seed))

    def _visual_entries(self, data: PreparedData, size: int, seed: int) -> Tensor:
        if self.visual_dictionary == "k-means":
            return centres(sample_regions(data, size * REGIONS_PER_CENTRE, seed), size, seed)
        labelled = LabelledRegions.of(data)
        return class_means(labelled.batches(), len(labelled.classes), data.features.dim)

    def encode(self, images: Images) -> Context:
        context = (
            self._two_streams(images, self.second_projection) if self.second_projection else super().encode(images)
        )
        return Confounded(context.sources, context.mask, self.intervention.project()) if self.intervention else context

    def _two_streams(self, images: Images, second_projection: RegionProjection) -> Context:
        values, mask, split = images.regions.values, images.regions.mask, self.projection.linear.in_features
        rows = self.refine(self.projection(Features(values[..., :split], mask)), images).visual.zero_padding()
        second = second_projection(Features(values[..., split:], mask))
        for layer in self.encoder:
            assert isinstance(layer, TwoStreamLayer)
            rows = layer.with_second_stream(rows, mask, second)
        return self.context_of(rows, mask)

    def step(self, context: Context, tokens: Tensor, state: list[KeysValues]) -> Step:
        step = super().step(context, tokens, state)
        return step._replace(output=self._intervene(step.output, context))

    def forward(self, context: Context, captions: Captions) -> Tensor:
        return self._intervene(super().forward(context, captions), context)

    def _intervene(self, states: Tensor, context: Context) -> Tensor:
        if self.intervention and isinstance(context, Confounded):
            return self.intervention(states, context.dictionaries)
        return states
