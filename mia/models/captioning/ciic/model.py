"""The CIIC captioner, and the plan that fills its dictionaries. With each part switched off it is the Transformer."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from mia.config.settings import Share, Size
from mia.data.dataset import PreparedData
from mia.decoding import Step
from mia.errors import InputError
from mia.models.captioning.ciic.detector import LabelledRegions, class_means, class_names, require_boxes
from mia.models.captioning.plan import CaptionerPlan, Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.captioning.transformer import Context, Transformer
from mia.models.words import fitted_vectors
from mia.nn import fast
from mia.nn.attention import EncoderLayer, KeysValues, MultiHead, xavier
from mia.nn.layers import RegionProjection
from mia.nn.packing import Captions
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images

REGIONS_PER_CENTRE = 40


class Dictionary(nn.Module):
    """E = softmax(Lin_key(Z) h / √d)ᵀ Lin_value(Z), over the rows of Z that `fill` has set."""

    real: Tensor

    def __init__(self, size: int, entry_dim: int, width: int, *, learned: bool) -> None:
        super().__init__()
        self.entries = nn.Parameter(nn.init.xavier_uniform_(torch.empty(size, entry_dim)), requires_grad=learned)
        self.key, self.value = fast.Linear(entry_dim, width, bias=False), fast.Linear(entry_dim, width)
        self.register_buffer("real", torch.ones(size, dtype=torch.bool))

    @torch.no_grad()
    def fill(self, entries: Tensor) -> None:
        self.entries.zero_()[: len(entries)] = entries
        self.real.copy_(torch.arange(len(self.real)) < len(entries))

    def project(self) -> "Projected":
        return Projected(self.key(self.entries), self.value(self.entries), self.real)


class Projected:
    """A dictionary's keys and values, made once for a batch. As no dataclass, a search leaves it whole."""

    def __init__(self, keys: Tensor, values: Tensor, real: Tensor) -> None:
        self.keys, self.values, self.real = keys, values, real

    def expectation(self, states: Tensor) -> Tensor:
        """[M, D] -> [M, D]."""
        scores = states @ self.keys.T / math.sqrt(states.shape[1])
        return scores.masked_fill(~self.real, -math.inf).softmax(1) @ self.values


class Intervention(nn.Module):
    """The interventional decoder (ITD; supplement, eqs 22-26): h + Lin₁(E₁) + Lin₂(E₂), for the two dictionaries.

    With `gate`, each word weighs the two by 2g and 2(1 - g), g = σ(Lin(h)), starting from the plain sum.
    """

    def __init__(self, width: int, size: int, visual_dim: int, word_dim: int, *, learned: bool, gate: bool) -> None:
        super().__init__()
        self.visual = Dictionary(size, visual_dim, width, learned=learned)
        self.linguistic = Dictionary(size, word_dim, width, learned=learned)
        self.from_visual, self.from_linguistic = fast.Linear(width, width), fast.Linear(width, width)
        self.gate = fast.Linear(width, 1) if gate else None
        for parameter in self.gate.parameters() if self.gate else ():
            nn.init.zeros_(parameter)

    def project(self) -> tuple[Projected, Projected]:
        return self.visual.project(), self.linguistic.project()

    def forward(self, states: Tensor, dictionaries: tuple[Projected, Projected]) -> Tensor:
        visual = self.from_visual(dictionaries[0].expectation(states))
        linguistic = self.from_linguistic(dictionaries[1].expectation(states))
        if self.gate is None:
            return states + visual + linguistic
        share = self.gate(states).sigmoid()
        return states + 2 * (share * visual + (1 - share) * linguistic)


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
        self.projection = fast.Linear(word_dim, width)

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
        layers: Size = 6,
        heads: Size = 8,
        feedforward: Size = 2048,
        dropout: Share = 0.1,
        feature_dropout: Share = 0.5,
        fusion: Literal["two-stream", "concat"] = "two-stream",
        word_input: Literal["vectors", "learned"] = "vectors",
        word_dim: Size = 300,
        itd: bool = True,
        dictionary_size: Size = 500,
        dictionaries: Literal["frozen", "learned", "random"] = "frozen",
        visual_dictionary: Literal["k-means", "class-means"] = "k-means",
        gate: bool = False,
    ) -> None:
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

    def encode(self, images: Images) -> Context:
        context = (
            self._two_streams(images, self.second_projection) if self.second_projection else super().encode(images)
        )
        return Confounded(context.sources, context.mask, self.intervention.project()) if self.intervention else context

    def _two_streams(self, images: Images, second_projection: RegionProjection) -> Context:
        values, mask, split = images.regions.values, images.regions.mask, self.projection.linear.in_features
        first = self.refine(self.projection(Features(values[..., :split], mask)), images).visual
        rows, second = first.zero_padding(), second_projection(Features(values[..., split:], mask))
        for layer in self.encoder:
            assert isinstance(layer, TwoStreamLayer)
            rows = layer.with_second_stream(rows, first.mask, second)
        return self.context_of(rows, first.mask)

    def step(self, context: Context, tokens: Tensor, state: list[KeysValues]) -> Step:
        step = super().step(context, tokens, state)
        return step._replace(output=self._intervene(step.output, context))

    def forward(self, context: Context, captions: Captions) -> Tensor:
        return self._intervene(super().forward(context, captions), context)

    def _intervene(self, states: Tensor, context: Context) -> Tensor:
        if self.intervention and isinstance(context, Confounded):
            return self.intervention(states, context.dictionaries)
        return states


class CIICPlan(CaptionerPlan, network=CIIC):
    def check(self, recipe: CaptionerRecipe, data: PreparedData) -> None:
        if recipe.options["itd"] and recipe.options["visual_dictionary"] == "class-means":
            require_boxes(data, "visual_dictionary=class-means")
            if (classes := len(class_names(data))) > recipe.options["dictionary_size"]:
                raise InputError(f"{data.folder}: has {classes} classes; add dictionary_size={classes}")

    def initialise(self, network: Any, setup: Setup) -> None:
        super().initialise(network, setup)
        fills, seed = network.intervention is not None and network.dictionaries != "random", setup.recipe.seed
        if not fills and not isinstance(network.embedding, ProjectedVectors):
            return
        vectors = fitted_vectors(setup.vocabulary.words, setup.sentences(), setup.recipe, network.word_dim)
        vectors /= vectors.std().clamp(min=1e-12)
        if isinstance(network.embedding, ProjectedVectors):
            network.embedding.vectors[setup.vocabulary.encode(setup.vocabulary.words)] = vectors
        if fills:
            size = len(network.intervention.visual.entries)
            network.intervention.linguistic.fill(centres(vectors, size, seed))
            network.intervention.visual.fill(_visual_entries(network.visual_dictionary, setup.data, size, seed))


def _visual_entries(kind: str, data: PreparedData, size: int, seed: int) -> Tensor:
    if kind == "k-means":
        return centres(sample_regions(data, size * REGIONS_PER_CENTRE, seed), size, seed)
    labelled = LabelledRegions.of(data)
    return class_means(labelled.batches(), len(labelled.classes), data.features.dim)


def centres(points: Tensor, count: int, seed: int) -> Tensor:
    """At most `count` centres by k-means."""
    from scipy.cluster.vq import kmeans2

    if len(points) <= count:
        return points
    start = points.numpy()[np.random.default_rng(seed).choice(len(points), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre
        return torch.from_numpy(kmeans2(points.numpy(), start, minit="matrix")[0])


def sample_regions(data: PreparedData, count: int, seed: int) -> Tensor:
    """[count, F], drawn from training photos."""
    generator = np.random.default_rng(seed)
    photos = (data.features[row].values for row in np.sort(generator.choice(data.rows("train"), count)))
    return torch.from_numpy(np.stack([values[generator.integers(len(values))] for values in photos])).float()
