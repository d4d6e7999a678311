"""The refiner slot: a model asks for a visual stream and a concept stream, and its refiner says what they are."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mia.errors import log, unknown
from mia.nn.mia import MIA, GuidedBlock, pair_concepts
from mia.registry import refiners
from mia.structures import Features
from mia.text.vocabulary import PAD, UNK

BOTH_STREAMS = ("visual", "concepts")
OUTPUTS = ("fused", "visual", "concepts")


class Streams(NamedTuple):
    """Row i of `visual` still belongs to box i."""

    visual: Features
    concepts: Features


class Refiner(nn.Module):
    """Maps the projected regions and the embedded concepts, both `dim` wide, to `Streams`.

    A recipe hands the constructor those of these keywords that it names: dim, heads, feedforward, dropout,
    iterations, guide, output, outer_skip, and streams (the ones that the model reads).
    """

    #: Whether the concepts reach the visual stream. If not, a model that reads only that stream needs none.
    mixes = True

    def forward(self, visual: Features, concepts: Features) -> Streams:
        raise NotImplementedError


def embed_concepts(ids: Tensor, embed: Callable[[Tensor], Tensor], region_mask: Tensor) -> Features:
    """The n best concepts of an image with n regions, from word ids [B, C]. An image with none gets one UNK."""
    ids = nn.functional.pad(ids, (0, 1), value=PAD)[:, : region_mask.shape[1]]
    position = torch.arange(ids.shape[1], device=ids.device)
    ids = torch.where((position == 0) & (ids == PAD), UNK, ids)
    return Features(embed(ids), (ids != PAD) & (position < region_mask.sum(1, keepdim=True)))


@refiners.register("none")
class NoRefinement(Refiner):
    """I and T as they are."""

    mixes = False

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
            rows = self.blocks[stream](rows, rows, features.mask)
        return Features(rows, features.mask)


@refiners.register("mia")
class MutualAttention(Refiner):
    """MIA. `output` hands on the fused set as both streams, or only I_N ("visual") or T_N ("concepts")."""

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
        streams: Collection[str] = BOTH_STREAMS,
    ) -> None:
        super().__init__()
        if output not in OUTPUTS:
            raise unknown("output", output, OUTPUTS)
        if output != "fused" and output not in streams:
            log.warning("output=%s changes a stream that this model does not read, so MIA has no effect", output)
        self.output = output
        self.mia = MIA(dim, heads, iterations, guide, feedforward=feedforward, dropout=dropout, outer_skip=outer_skip)

    def forward(self, visual: Features, concepts: Features) -> Streams:
        out = self.mia.refine(visual.values, concepts.values, visual.mask, concepts.mask)
        if self.output == "visual":
            return Streams(Features(out.visual, out.mask), concepts)
        if self.output == "concepts":
            return Streams(visual, Features(out.concepts, out.mask))
        return Streams(Features(out.fused, out.mask), Features(out.fused, out.mask))
