"""Attention layers. Masks are boolean and True where a key is real."""

import math

import torch
from torch import Tensor, nn

from mia.errors import InputError
from mia.nn import fast


def check_heads(dim: int, heads: int) -> None:
    if heads < 1 or dim < 1 or dim % heads:
        raise InputError(f"a width of {dim} cannot be split into {heads} heads: choose heads that divide it")


def split_heads(rows: Tensor, heads: int) -> Tensor:
    """[B, L, D] -> [B, H, L, D / H]."""
    return rows.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float = 0.0, causal: bool = False
) -> Tensor:
    """Fused attention: queries [B, H, Q, E], keys and values [B, H, K, E] and mask [B, K] give [B, Q, H·E]."""
    allowed = None if mask is None else mask[:, None, None, :]
    heads = fast.attention(queries, keys, values, allowed, dropout, causal)
    return heads.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
    """[B, H, Q, K]: the weights that `attend` uses before dropout, which the fused kernel does not return."""
    scores = queries @ keys.transpose(-1, -2) / math.sqrt(queries.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask[:, None, None, :], -math.inf)
    return scores.softmax(-1)


class AdditiveAttention(nn.Module):
    """α = softmaxᵢ(w · tanh(W_x Xᵢ + W_h h)), Bahdanau et al. 2015. Dropout falls on X, on h and after the tanh."""

    def __init__(
        self, dim: int, inner: int, *, bias: bool = False, dropout: float = 0.0, own_keys: bool = True
    ) -> None:
        super().__init__()
        self.key = fast.Linear(dim, inner, bias=bias) if own_keys else nn.Identity()
        self.query = fast.Linear(dim, inner, bias=False)
        self.score = fast.Linear(inner, 1, bias=False)
        self.dropout = fast.Dropout(dropout)

    def keys(self, values: Tensor) -> Tensor:
        """[B, N, D] -> [B, N, inner]. It depends on the image alone, so call it once."""
        return self.key(self.dropout(values))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Σᵢ αᵢXᵢ [B, Q, D] and α [B, Q, N], for queries [B, Q, D] that share their image's keys."""
        # tanh(z) = 2σ(2z) - 1, and σ is the cheaper. Without dropout the -1 shifts all scores alike, so it can go.
        joint = torch.sigmoid_((2 * keys)[:, None] + 2 * self.query(self.dropout(queries))[:, :, None])
        if self.training and self.dropout.p:
            joint = self.dropout(joint - 0.5)
        scores = (joint @ (2 * self.score.weight[0])).float()  # [B, Q, N, inner] -> [B, Q, N]
        weights = scores.masked_fill(~mask[:, None], -math.inf).softmax(-1)
        return weights.to(values.dtype) @ values, weights
