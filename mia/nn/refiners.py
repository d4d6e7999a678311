"""The refiner slot: a model asks for a visual stream and a concept stream, and its refiner says what they are."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from mia.config.settings import Size
from mia.errors import InputError, unknown
from mia.nn.adapter import Adapter
from mia.nn.mia import MIA, GuidedBlock, Iteration, pair_concepts
from mia.registry import refiners
from mia.structures import Features

BOTH_STREAMS = ("visual", "concepts")
OUTPUTS = ("fused", "visual", "concepts")


@dataclass(frozen=True)
class Streams:
    """What a refiner hands on. Row i of `visual` still belongs to box i, and any further rows come after those.

    `attention` holds each iteration's weights between the two sets. Our refiners leave it empty while they train.
    """

    visual: Features
    concepts: Features
    attention: Sequence[Iteration] = ()


class Refiner(nn.Module):
    """Maps the projected regions and the embedded concepts, both `dim` wide, to `Streams`.

    A recipe hands the constructor those of these keywords that it names: dim, heads, feedforward, dropout,
    iterations, guide, output, outer_skip, and streams (the ones that the model reads). Its other keywords, if they
    have plain defaults, become keys of the recipe.
    """

    #: Whether the concepts reach the visual stream. If not, a model that reads only that stream needs none.
    mixes = True
    #: Whether the regions' rows come out as they went in, at least until training starts. A model then takes the
    #: form that it has with no refiner, and can start from such a model's weights.
    keeps_regions = False
    #: Whether the concepts' rows follow the regions' in the visual stream.
    joins = False
    #: Whether it reads the concepts' maps.
    takes_maps = False

    def forward(self, visual: Features, concepts: Features) -> Streams:
        """`concepts` is a `ScoredFeatures`, so it also has their `scores` and any `maps`."""
        raise NotImplementedError


@refiners.register("none")
class NoRefinement(Refiner):
    """I and T as they are."""

    mixes, keeps_regions = False, True

    def forward(self, visual: Features, concepts: Features) -> Streams:
        return Streams(visual, concepts)


@refiners.register("norm")
class Normalised(Refiner):
    """LN(I) and LN(T): the control for MIA's normalisation."""

    mixes = False

    def __init__(self, dim: int, streams: Collection[str] = BOTH_STREAMS) -> None:
        super().__init__()
        self.visual = nn.LayerNorm(dim) if "visual" in streams else nn.Identity()
        self.concepts = nn.LayerNorm(dim) if "concepts" in streams else nn.Identity()

    def forward(self, visual: Features, concepts: Features) -> Streams:
        return Streams(
            Features(self.visual(visual.zero_padding()), visual.mask),
            Features(self.concepts(concepts.zero_padding()), concepts.mask),
        )


@refiners.register("sum")
class Summed(Refiner):
    """LN(LN(I) + LN(T)) for both streams: the control for having the concepts at all."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.visual_norm, self.concept_norm, self.norm = (nn.LayerNorm(dim) for _ in range(3))

    def forward(self, visual: Features, concepts: Features) -> Streams:
        paired, _ = pair_concepts(concepts.values, concepts.mask, visual.mask)
        fused = Features(self.norm(self.visual_norm(visual.zero_padding()) + self.concept_norm(paired)), visual.mask)
        return Streams(fused, fused)


@refiners.register("self-attention")
class SelfAttention(Refiner):
    """X_n = Block(X_{n-1}, X_{n-1}) for each set alone: the control for MIA's depth."""

    mixes = False

    def __init__(
        self,
        dim: int,
        heads: int = 8,
        iterations: int = 2,
        feedforward: int | None = None,
        dropout: float = 0.1,
        streams: Collection[str] = BOTH_STREAMS,
    ) -> None:
        super().__init__()
        self.iterations = iterations
        self.blocks = nn.ModuleDict(
            {name: GuidedBlock(dim, heads, feedforward or 4 * dim, dropout) for name in streams}
        )

    def forward(self, visual: Features, concepts: Features) -> Streams:
        return Streams(self._refine("visual", visual), self._refine("concepts", concepts))

    def _refine(self, stream: str, features: Features) -> Features:
        if stream not in self.blocks:
            return features
        rows = features.zero_padding()
        for _ in range(self.iterations):
            rows, _ = self.blocks[stream](rows, rows, features.mask)
        return Features(rows, features.mask)


@refiners.register("mia")
class MutualAttention(Refiner):
    """MIA. `output` hands on the fused set as both streams, or only I_N ("visual") or T_N ("concepts")."""

    takes_maps = True

    def __init__(
        self,
        dim: int,
        heads: int = 8,
        iterations: int = 2,
        feedforward: int | None = None,
        dropout: float = 0.1,
        guide: str = "concepts",
        output: str = "fused",
        outer_skip: str = "both",
    ) -> None:
        super().__init__()
        if output not in OUTPUTS:
            raise unknown("output", output, OUTPUTS)
        self.output = output
        self.mia = MIA(dim, heads, iterations, guide, feedforward=feedforward, dropout=dropout, outer_skip=outer_skip)

    def forward(self, visual: Features, concepts: Features) -> Streams:
        sets, maps = (visual.values, concepts.values, visual.mask, concepts.mask), getattr(concepts, "maps", None)
        out = self.mia.refine(*sets, not self.training, concept_maps=maps)
        if self.output == "visual":
            return Streams(Features(out.visual, out.mask), concepts, out.attention)
        if self.output == "concepts":
            return Streams(visual, Features(out.concepts, out.mask), out.attention)
        return Streams(Features(out.fused, out.mask), Features(out.fused, out.mask), out.attention)


@refiners.register("join")
class Joined(Refiner):
    """The rows of I, then those of T, for both streams: the concepts with no attention of their own."""

    joins = keeps_regions = True

    def forward(self, visual: Features, concepts: Features) -> Streams:
        both = _joined(visual, concepts)
        return Streams(both, both)


@refiners.register("adapter")
class Adapted(Refiner):
    """I and T, each plus a correction that starts at zero. With `output` "joined", T's rows also follow I's."""

    keeps_regions = takes_maps = True

    def __init__(
        self,
        dim: int,
        heads: int = 4,
        iterations: int = 1,
        dropout: float = 0.0,
        guide: str = "concepts",
        output: str = "visual",
        streams: Collection[str] = BOTH_STREAMS,
        adapter_width: Size = 64,
    ) -> None:
        super().__init__()
        if output == "concepts":
            raise InputError("output=concepts is for refiner=mia; an adapter takes output=visual or output=joined")
        self.joins = output == "joined"
        streams = BOTH_STREAMS if self.joins else streams
        self.adapter = Adapter(dim, dim, adapter_width, heads, iterations, guide, dropout=dropout, streams=streams)

    def forward(self, visual: Features, concepts: Features) -> Streams:
        sets = visual.values, concepts.values, visual.mask, concepts.mask
        scores, maps = getattr(concepts, "scores", None), getattr(concepts, "maps", None)
        out = self.adapter.refine(*sets, scores, not self.training, concept_maps=maps)
        visual, concepts = Features(out.visual, visual.mask), Features(out.concepts, concepts.mask)
        return Streams(_joined(visual, concepts) if self.joins else visual, concepts, out.attention)


def _joined(first: Features, second: Features) -> Features:
    values = torch.cat([first.values, second.values.to(first.values.dtype)], 1)
    return Features(values, torch.cat([first.mask, second.mask], 1))
