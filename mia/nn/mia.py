"""Mutual Iterative Attention (Liu et al., NeurIPS 2019). B images, Lv regions, Lt concepts, D width, H heads."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mia.errors import InputError, unknown
from mia.nn import fast
from mia.nn.attention import attend, attention_weights, check_heads, split_heads
from mia.nn.saving import Saveable
from mia.structures import zero_padding

GUIDES = ("concepts", "visual")
OUTER_SKIPS = ("both", "visual", "none")
MAX_ITERATIONS = 100
#: What a map leaves to every region, as a share of an even spread, so that attention can learn to look anywhere.
MAP_FLOOR = 0.01


class Iteration(NamedTuple):
    """One iteration's attention, each [B, H, Lv, Lv]. Real rows sum to 1; padded rows and columns are 0.

    to_visual[b, h, i, j]    the weight that concept i gives to region j
    to_concepts[b, h, i, j]  the weight that region i gives to concept j
    """

    to_visual: Tensor
    to_concepts: Tensor


class MIAOutput(NamedTuple):
    """LayerNorm(I_N + T_N), I_N and T_N, each [B, Lv, D] and zero where `mask` [B, Lv] is False."""

    fused: Tensor
    visual: Tensor
    concepts: Tensor
    mask: Tensor
    attention: tuple[Iteration, ...] = ()


class GuidedBlock(nn.Module):
    """Rewrites a source set S under a guide Q, which sets the attention weights and adds no content.

    A = LN(S + MultiHead(Q, S));  F = LN(A + FeedForward(A));  the result is LN(F + S), or F with no outer skip.
    """

    def __init__(self, dim: int, heads: int, feedforward: int, dropout: float, outer_skip: bool = True) -> None:
        super().__init__()
        check_heads(dim, heads)
        self.heads = heads
        self.query = fast.Linear(dim, dim)
        self.key = fast.Linear(dim, dim)
        self.value = fast.Linear(dim, dim)
        self.merge = fast.Linear(dim, dim)
        self.attention_norm = nn.LayerNorm(dim)
        self.feedforward = nn.Sequential(
            fast.Linear(dim, feedforward), nn.ReLU(inplace=True), fast.Linear(feedforward, dim)
        )
        self.feedforward_norm = nn.LayerNorm(dim)
        self.outer_norm = nn.LayerNorm(dim) if outer_skip else None
        self.dropout = fast.Dropout(dropout)
        for projection in (self.query, self.key, self.value):
            nn.init.normal_(projection.weight, std=math.sqrt(2 / (dim + dim // heads)))
        nn.init.xavier_normal_(self.merge.weight)

    def forward(
        self,
        guide: Tensor,
        source: Tensor,
        key_mask: Tensor | None,
        return_weights: bool = False,
        prior: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """guide and source [B, L, D]; key_mask [B, L] marks the source rows that may be attended.

        `prior` [B, L, L] is added to the logits of every head.
        """
        queries, keys, values = (
            split_heads(rows, self.heads) for rows in (self.query(guide), self.key(source), self.value(source))
        )
        gathered = attend(queries, keys, values, key_mask, self.dropout.p if self.training else 0.0, prior=prior)
        attended = self.attention_norm(source + self.dropout(self.merge(gathered)))
        refined = self.feedforward_norm(attended + self.dropout(self.feedforward(attended)))
        refined = refined if self.outer_norm is None else self.outer_norm(refined + source)
        return refined, attention_weights(queries, keys, key_mask, prior) if return_weights else None


def pair_concepts(concepts: Tensor, concept_mask: Tensor, visual_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Give the k-th real region the k-th real concept, starting again from the first when they run out.

    Returns the rows [B, Lv, D], and a mask [B, Lv] of those that are no repeat. No concepts count as one of zeros.
    """
    count = concept_mask.sum(1, keepdim=True).clamp(min=1)
    region_rank = visual_mask.long().cumsum(1) - 1
    concept_rank = torch.where(concept_mask, concept_mask.long().cumsum(1) - 1, -1)
    partner = ((region_rank % count)[:, :, None] == concept_rank[:, None, :]).int().argmax(2)
    rows = zero_padding(concepts, concept_mask).gather(1, partner[..., None].expand(-1, -1, concepts.shape[-1]))
    return rows, visual_mask & (region_rank < count)


def map_prior(maps: Tensor, visual_mask: Tensor, concept_mask: Tensor) -> Tensor:
    """[B, Lt, Lv]: log(n · m_ij + floor), where m_i is concept i's map over the n real regions, scaled to sum to 1.

    A map of zeros says nothing, and counts as an even one.
    """
    real = concept_mask[:, :, None] & visual_mask[:, None]
    maps = torch.where(real, maps.to(torch.promote_types(maps.dtype, torch.float32)), 0)
    mean = maps.sum(2, keepdim=True) / visual_mask.sum(1).clamp(min=1)[:, None, None]
    return (torch.where(mean > 0, maps / mean.clamp(min=1e-30), 1) + MAP_FLOOR).log()


class MIA(Saveable):
    """Visual features I and textual concepts T refine each other for N iterations, with shared weights:

        I_n = Block_I(guide T_{n-1}, source I_{n-1})
        T_n = Block_T(guide I_n, source T_{n-1})

    and the two are fused as LayerNorm(I_N + T_N). Row i of the result belongs to region i, and pairs it with
    concept i, so give the concepts by falling score. With maps, the attention between a concept and a region is
    multiplied, in both turns, by the share of that concept's map which lies on that region.

    Args:
        dim: the width D of the outputs.
        heads: attention heads; they must divide `dim`.
        iterations: N.
        guide: the set that guides first. "concepts" is the order above; "visual" refines T first.
        feedforward: the inner width of each block, 4·dim by default.
        dropout: on the attention weights and after each sub-layer.
        outer_skip: the blocks that end in LN(F + S). The paper draws "both"; its code has "visual".
        visual_dim, concept_dim: the inputs' widths, where they are not `dim`. Each adds a linear projection.
    """

    file_stem = "mia"

    def __init__(
        self,
        dim: int = 512,
        heads: int = 8,
        iterations: int = 2,
        guide: str = "concepts",
        *,
        feedforward: int | None = None,
        dropout: float = 0.1,
        outer_skip: str = "both",
        visual_dim: int | None = None,
        concept_dim: int | None = None,
    ) -> None:
        super().__init__()
        if guide not in GUIDES:
            raise unknown("guide", guide, GUIDES)
        if outer_skip not in OUTER_SKIPS:
            raise unknown("outer_skip", outer_skip, OUTER_SKIPS)
        if iterations not in range(1, MAX_ITERATIONS + 1):
            raise InputError(f"MIA needs at least 1 iteration, and takes up to {MAX_ITERATIONS}, not {iterations}")
        self.settings = {"dim": dim, "heads": heads, "iterations": iterations, "guide": guide, "dropout": dropout}
        self.settings |= {"feedforward": feedforward, "outer_skip": outer_skip}
        self.settings |= {"visual_dim": visual_dim, "concept_dim": concept_dim}
        self.dim, self.iterations, self.guide = dim, iterations, guide
        self.visual_dim, self.concept_dim = visual_dim or dim, concept_dim or dim
        self.project_visual = nn.Identity() if self.visual_dim == dim else fast.Linear(self.visual_dim, dim)
        self.project_concepts = nn.Identity() if self.concept_dim == dim else fast.Linear(self.concept_dim, dim)
        self.visual_block = GuidedBlock(dim, heads, feedforward or 4 * dim, dropout, outer_skip != "none")
        self.concept_block = GuidedBlock(dim, heads, feedforward or 4 * dim, dropout, outer_skip == "both")
        self.norm = nn.LayerNorm(dim)

    def forward(
        self,
        visual: Tensor,
        concepts: Tensor,
        visual_mask: Tensor | None = None,
        concept_mask: Tensor | None = None,
        *,
        concept_maps: Tensor | None = None,
        return_attention: bool = False,
    ) -> MIAOutput:
        """visual [B, Lv, visual_dim], concepts [B, Lt, concept_dim]; masks [B, Lv] and [B, Lt], True where real.

        concept_maps [B, Lt, Lv] says where each concept is, as weights of 0 or more.
        An image with n regions uses its first n concepts. Fewer are repeated, and the repeats are never attended.
        """
        visual_mask, concept_mask = checked_masks(self, visual, concepts, visual_mask, concept_mask, concept_maps)
        if not torch.compiler.is_compiling():
            if not (has_region := visual_mask.any(1)).all():
                raise InputError(f"image {int(has_region.int().argmin())} has no region; masks are True where real")
            if concepts.shape[1] == 0:
                concepts, concept_maps = concepts.new_zeros(len(concepts), 1, self.concept_dim), None
                concept_mask = concept_mask.new_zeros(len(concepts), 1)
        return self.refine(visual, concepts, visual_mask, concept_mask, return_attention, concept_maps=concept_maps)

    def refine(
        self,
        visual: Tensor,
        concepts: Tensor,
        mask: Tensor,
        concept_mask: Tensor,
        return_attention: bool = False,
        *,
        concept_maps: Tensor | None = None,
    ) -> MIAOutput:
        """`forward` without the checks, one of which makes the host wait for a GPU."""
        priors = {}
        if concept_maps is not None:
            prior, _ = pair_concepts(map_prior(concept_maps, mask, concept_mask), concept_mask, mask)
            priors = {"visual": prior, "concepts": prior.mT}
        concepts, distinct = pair_concepts(concepts, concept_mask, mask)
        sets = {"visual": self.project_visual(zero_padding(visual, mask)), "concepts": self.project_concepts(concepts)}
        turns = [("concepts", "visual", self.visual_block, mask), ("visual", "concepts", self.concept_block, distinct)]
        attention = []
        for _ in range(self.iterations):
            weights = {}
            for guide, source, block, key_mask in turns if self.guide == "concepts" else reversed(turns):
                sets[source], weights[source] = block(
                    sets[guide], sets[source], key_mask, return_attention, priors.get(source)
                )
            if return_attention:
                attention.append(Iteration(*(weights[name] * mask[:, None, :, None] for name in sets)))
        fused = self.norm(sets["visual"] + sets["concepts"])
        fused, visual, concepts = (zero_padding(rows, mask) for rows in (fused, sets["visual"], sets["concepts"]))
        return MIAOutput(fused, visual, concepts, mask, tuple(attention))

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, guide={self.guide!r}"


def checked_masks(
    module: Any,
    visual: Tensor,
    concepts: Tensor,
    visual_mask: Tensor | None,
    concept_mask: Tensor | None,
    maps: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Both masks, once the inputs are found to fit each other and `module`'s widths."""
    visual_mask = _checked_mask("visual", visual, visual_mask, module.visual_dim, "visual_dim")
    concept_mask = _checked_mask("concepts", concepts, concept_mask, module.concept_dim, "concept_dim")
    if visual.shape[0] != concepts.shape[0]:
        raise InputError(f"visual has {visual.shape[0]} images and concepts has {concepts.shape[0]}")
    if maps is not None and maps.shape != (wanted := (*concept_mask.shape, visual.shape[1])):
        raise InputError(
            f"concept_maps must be {list(wanted)}, a weight for each concept and visual row, not {list(maps.shape)}; "
            "for rows other than a PhotoEncoder's own regions, use `seen.maps_over(boxes)`"
        )
    if maps is not None and not torch.compiler.is_compiling():
        is_weight = (maps >= 0) & maps.isfinite()
        if (concept_mask[:, :, None] & visual_mask[:, None] & ~is_weight).any():
            raise InputError("concept_maps are weights of 0 or more, so put logits through a softmax")
    return visual_mask, concept_mask


def _checked_mask(name: str, rows: Tensor, mask: Tensor | None, width: int, option: str) -> Tensor:
    if rows.dim() != 3:
        raise InputError(f"{name} must be [batch, rows, width], not {list(rows.shape)}")
    if rows.shape[2] != width:
        raise InputError(f"{name} is {rows.shape[2]} wide, not {width}; build it with {option}={rows.shape[2]}")
    if mask is None:
        return torch.ones(rows.shape[:2], dtype=torch.bool, device=rows.device)
    if mask.shape != rows.shape[:2]:
        raise InputError(f"the mask of {name} must be {list(rows.shape[:2])}, not {list(mask.shape)}")
    if mask.is_floating_point():
        # A float mask may be additive, where 0 means real: the opposite of ours.
        raise InputError(f"the mask of {name} must be boolean or integer, True where real, not {mask.dtype}")
    return mask.bool()
