"""Mutual iterative attention as a correction to a trained model. B images, N regions, C concepts, H heads."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mia.errors import InputError, unknown
from mia.nn import fast
from mia.nn.attachment import Attachment
from mia.nn.attention import check_heads, split_heads
from mia.nn.mia import GUIDES, MAX_ITERATIONS, Iteration, checked_masks, map_prior
from mia.nn.saving import Saveable
from mia.structures import zero_padding

LEAST_SCORE = 1e-12
_OTHER = {"visual": "concepts", "concepts": "visual"}


class AdapterOutput(NamedTuple):
    """I and T with their corrections, shaped as they came. Padded rows are as they came, too.

    In `attention`, to_visual is [B, H, C, N] and to_concepts [B, H, N, C].
    """

    visual: Tensor
    concepts: Tensor
    attention: tuple[Iteration, ...] = ()


class Keys(NamedTuple):
    """What attention needs to know of a set: a bias for its logits, up to [B, H, Q, L], and which images have a row."""

    bias: Tensor
    present: Tensor

    @classmethod
    def of(cls, mask: Tensor, prior: Tensor) -> "Keys":
        present = mask.any(1)[:, None, None]
        # A softmax over nothing is NaN. An empty set is left open instead, and what is read from it is thrown away.
        return cls(torch.where((mask[:, None] | ~present)[:, :, None], prior, -math.inf), present)


class Turn(nn.Module):
    """One set X reads the other, Y:  A = X + MultiHead(LN(X), LN(Y));  the result is A + FeedForward(LN(A))."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query = fast.Linear(dim, dim)
        self.key_value = fast.Linear(dim, 2 * dim, bias=False)
        self.merge = fast.Linear(dim, dim)
        self.feedforward = nn.Sequential(fast.Linear(dim, 2 * dim), nn.ReLU(), fast.Linear(2 * dim, dim))
        self.dropout = fast.Dropout(dropout)

    def forward(self, rows: Tensor, other: Tensor, keys: Keys) -> tuple[Tensor, Tensor]:
        """The new X [B, L, dim], and the attention [B, H, L, K], which means nothing where Y is empty."""
        parts = self.query(_norm(rows)), *self.key_value(_norm(other)).chunk(2, -1)
        query, key, value = (split_heads(part, self.heads) for part in parts)
        # Spelt out, because at these sizes the CPU's fused kernel takes several times as long in bfloat16.
        weights = torch.add(keys.bias, query @ key.mT, alpha=query.shape[-1] ** -0.5).softmax(-1)
        read = (weights.to(value.dtype) @ value).transpose(1, 2).flatten(2)
        rows = rows + self.dropout(self.merge(read * keys.present))
        return rows + self.dropout(self.feedforward(_norm(rows))), weights


class Adapter(Saveable):
    """Adds to visual tokens I what they learn from concepts T with scores p. Until trained, it adds exactly zero.

    Both sets are narrowed to `dim`, read each other in turns with shared weights, and are widened again:

        V = Down_I(I / rms(I))        W = Down_T(T / rms(T)) + Linear(p, log(p) / 4)
        W = Turn_T(W, V), then V = Turn_I(V, W), for each iteration
        I + rms(I) · Up(LN(V)), where Up starts at zero

    rms is each row's own, so one learning rate suits a host of any scale. Head h of H multiplies its attention to a
    concept by p^(h/H): likely concepts count most from the first step, and there only the scores' ratios matter.
    With maps, both turns also multiply the attention between a concept and a token by that map's share there.

    Args:
        visual_dim, concept_dim: the widths of I and T.
        dim: the inner width.
        heads: attention heads; they must divide `dim`.
        iterations: rounds of two turns.
        guide: the set that asks first. "concepts" is the order above; "visual" begins with Turn_I.
        dropout: after each sub-layer.
        streams: the sets that get a correction, of "visual" and "concepts". `refine` returns both.
    """

    file_stem = "adapter"

    def __init__(
        self,
        visual_dim: int,
        concept_dim: int,
        dim: int = 64,
        heads: int = 4,
        iterations: int = 1,
        guide: str = "concepts",
        *,
        dropout: float = 0.0,
        streams: Collection[str] = ("visual",),
    ) -> None:
        super().__init__()
        for name, size in {"visual_dim": visual_dim, "concept_dim": concept_dim, "dim": dim, "heads": heads}.items():
            if not isinstance(size, int) or size < 1:
                raise InputError(f"{name} must be a positive int, not {size!r}")
        check_heads(dim, heads)
        if guide not in GUIDES:
            raise unknown("guide", guide, GUIDES)
        if not streams or not set(streams) <= set(_OTHER):
            raise InputError(f"streams must list 'visual', 'concepts' or both, not {streams!r}")
        if iterations not in range(1, MAX_ITERATIONS + 1):
            raise InputError(f"an adapter takes 1 to {MAX_ITERATIONS} iterations, not {iterations}")
        self.visual_dim, self.concept_dim, self.dim, self.heads = visual_dim, concept_dim, dim, heads
        self.iterations, self.guide, self.dropout, self.streams = int(iterations), guide, dropout, sorted(set(streams))
        names = "visual_dim", "concept_dim", "dim", "heads", "iterations", "guide", "dropout", "streams"
        self.settings = {name: getattr(self, name) for name in names}
        widths = {"visual": visual_dim, "concepts": concept_dim}
        self.down = nn.ModuleDict({name: fast.Linear(width, dim) for name, width in widths.items()})
        self.score = fast.Linear(2, dim, bias=False)
        needed = self._order(self.streams)
        self.turns = nn.ModuleDict({name: Turn(dim, heads, dropout) for name in widths if name in needed})
        self.up = nn.ModuleDict({name: fast.Linear(dim, widths[name]) for name in self.streams})
        for weight in self.up.parameters():
            nn.init.zeros_(weight)

    def forward(
        self,
        visual: Tensor,
        concepts: Tensor,
        visual_mask: Tensor | None = None,
        concept_mask: Tensor | None = None,
        concept_scores: Tensor | None = None,
        *,
        concept_maps: Tensor | None = None,
    ) -> Tensor:
        """visual [B, N, visual_dim] with its correction, in its own dtype.

        concepts [B, C, concept_dim], in any order; masks [B, N] and [B, C], True where real; concept_scores [B, C],
        from 0 to 1, and all 1 if there are none; concept_maps [B, C, N], weights of 0 or more that say where each is.
        """
        if "visual" not in self.streams:
            raise InputError("this adapter corrects only the concepts; call `refine`, or add 'visual' to its streams")
        masks = checked_masks(self, visual, concepts, visual_mask, concept_mask, concept_maps)
        if concept_scores is not None:
            _check_scores(concept_scores, masks[1])
        return self._correct(["visual"], visual, concepts, *masks, concept_scores, concept_maps).visual

    def refine(
        self,
        visual: Tensor,
        concepts: Tensor,
        visual_mask: Tensor,
        concept_mask: Tensor,
        concept_scores: Tensor | None = None,
        return_attention: bool = False,
        *,
        concept_maps: Tensor | None = None,
    ) -> AdapterOutput:
        """Both sets, without `forward`'s checks, one of which makes the host wait for a GPU.

        A set that is not in `streams` comes back as it is. The attention of a turn that it never takes is zero.
        """
        return self._correct(
            self.streams, visual, concepts, visual_mask, concept_mask, concept_scores, concept_maps, return_attention
        )

    def attach(self, host: nn.Module, after: str) -> Attachment:
        """Correct the output of the sub-module of `host` that is named `after`, and become a part of it."""
        return Attachment(self, host, after)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, iterations={self.iterations}, guide={self.guide!r}"

    def _order(self, wanted: Collection[str]) -> list[str]:
        """Whose turn it is, first to last. The last turn changes only its own set, so it goes if that is unwanted."""
        order = [self.guide, _OTHER[self.guide]] * self.iterations
        return order if order[-1] in wanted else order[:-1]

    def _correct(
        self,
        wanted: Collection[str],
        visual: Tensor,
        concepts: Tensor,
        visual_mask: Tensor,
        concept_mask: Tensor,
        scores: Tensor | None,
        maps: Tensor | None,
        return_attention: bool = False,
    ) -> AdapterOutput:
        sets, masks = {"visual": visual, "concepts": concepts}, {"visual": visual_mask, "concepts": concept_mask}
        dtype = self.score.weight.dtype
        exact = torch.promote_types(dtype, torch.float32)  # float16 holds neither a small score nor a large square
        narrow, scales = {}, {}
        for name, rows in sets.items():
            rows = zero_padding(rows, masks[name]).to(exact)
            scales[name] = ((rows * rows).sum(-1, keepdim=True) / rows.shape[-1] + 1e-6).sqrt()
            narrow[name] = self.down[name]((rows * (1 / scales[name])).to(dtype))

        scores = torch.where(concept_mask, (concept_mask if scores is None else scores).to(exact), 1)
        logs = scores.clamp(min=LEAST_SCORE).log()
        narrow["concepts"] = narrow["concepts"] + self.score(torch.stack([scores, logs / 4], -1).to(dtype))
        powers = torch.arange(1, self.heads + 1, device=logs.device, dtype=exact) / self.heads
        prior = logs.new_zeros(1, 1, 1) if maps is None else map_prior(maps, visual_mask, concept_mask).to(exact)
        keys = {
            "visual": Keys.of(visual_mask, prior[:, None]),
            "concepts": Keys.of(concept_mask, powers[:, None, None] * logs[:, None, None] + prior.mT[:, None]),
        }

        read: dict[str, list[Tensor]] = {"visual": [], "concepts": []}
        for name in self._order(_OTHER if return_attention else wanted):
            other = _OTHER[name]
            if name not in self.turns:
                read[other].append(logs.new_zeros(len(logs), self.heads, masks[name].shape[1], masks[other].shape[1]))
                continue
            narrow[name], weights = self.turns[name](narrow[name], narrow[other], keys[other])
            if return_attention:
                read[other].append(weights * (masks[name][:, None, :, None] & masks[other][:, None, None]))

        for name in wanted:
            correction = zero_padding(self.up[name](_norm(narrow[name])), masks[name])
            sets[name] = torch.addcmul(sets[name], correction, scales[name]).to(sets[name].dtype)
        attention = tuple(Iteration(*pair) for pair in zip(read["visual"], read["concepts"], strict=True))
        return AdapterOutput(sets["visual"], sets["concepts"], attention)


def _norm(rows: Tensor) -> Tensor:
    # A linear layer always follows, so a gain and a bias would add nothing.
    return F.layer_norm(rows, rows.shape[-1:])


def _check_scores(scores: Tensor, mask: Tensor) -> None:
    if scores.shape != mask.shape:
        raise InputError(f"concept_scores must be {list(mask.shape)}, not {list(scores.shape)}")
    if not torch.compiler.is_compiling() and (wrong := mask & ~((scores >= 0) & (scores <= 1))).any():
        image, concept = wrong.nonzero()[0].tolist()
        raise InputError(
            f"concept {concept} of image {image} has the score {scores[image, concept]:g}; "
            "concept_scores are probabilities from 0 to 1, so put logits through a sigmoid"
        )
