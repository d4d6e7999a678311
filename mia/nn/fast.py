"""Layers that are torch's own, except inside `fast_route`, where they reach the same results sooner on a CPU.

Linear         A layer that a recurrent model calls at every step gets its weight gradient from one large product
               at the end, not from a small one each step. With AVX-512, oneDNN does the products in float32: on
               such AMD processors it is twice as fast as MKL, torch's default, which is the faster with AVX2.
Embedding      Likewise one gradient of the whole table, not one each step.
Dropout        Sixteen random bits decide an element, not a random double.
attention      torch's fused kernel is several times slower than plain products in bfloat16.
cross_entropy  The loss and its gradient come from one softmax, a block of rows at a time.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SMALLEST_FOR_ONEDNN = 1 << 20  # multiplications; below this its set-up costs more than it saves
_LOGITS_AT_ONCE = 1 << 17  # a block that stays in the cache
_Uses = list[tuple[Tensor, Tensor]]
#: What each layer that has run on the fast route shares among its uses; None off that route.
_shared: ContextVar[dict[Any, tuple[Any, ...]] | None] = ContextVar("shared", default=None)


@contextmanager
def fast_route(model: nn.Module) -> Iterator[None]:
    """Enter this around one forward pass of `model`, or around any work that leaves its weights as they are.

    It does nothing for a model with a part of someone else's, which might run a layer again later and expect the
    same, as gradient checkpointing does.
    """
    ours = all(type(part).__module__.startswith(("mia.", "torch.nn.")) for part in model.modules())
    token = _shared.set({} if ours else None)
    try:
        yield
    finally:
        _shared.reset(token)


def _route(tensor: Tensor) -> dict[Any, tuple[Any, ...]] | None:
    return None if torch.compiler.is_compiling() or not tensor.is_cpu else _shared.get()


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (shared := _route(rows)) is None or weight.dtype != torch.float32 or not rows.numel():
        return F.linear(rows, weight, bias)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    if (key := (id(weight), id(bias), dtype, torch.is_grad_enabled())) not in shared:
        uses: _Uses = []
        # Holding the originals keeps their ids from being given to other tensors.
        shared[key] = (*_SharedWeights.apply(weight, bias, dtype, uses), uses, (weight, bias))
    return _OneUse.apply(rows.to(dtype), *shared[key][:3])


class Embedding(nn.Embedding):
    """A plain table: no `padding_idx` or other option."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__(words, width)

    def forward(self, input: Tensor) -> Tensor:
        if (shared := _route(input)) is None or not (self.weight.requires_grad and torch.is_grad_enabled()):
            return super().forward(input)
        if self not in shared:
            uses: _Uses = []
            shared[self] = (_SharedTable.apply(self.weight, uses), uses)
        return _OneLookUp.apply(input, *shared[self])


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if _route(input) is None or not self.training else _dropout(input, self.p)


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float = 0.0, causal: bool = False
) -> Tensor:
    """torch's scaled dot-product attention, with a boolean mask."""
    fused_is_faster = queries.dtype == torch.float32 and not dropout
    # The fused kernel gives zeros to a query that may attend nothing.
    if _route(queries) is None or fused_is_faster or (mask is not None and not mask.any(-1).all()):
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout_p=dropout, is_causal=causal)
    if causal:
        mask = torch.ones(queries.shape[-2], keys.shape[-2], dtype=torch.bool).tril()
    scores = (queries @ keys.contiguous().mT).mul_(queries.shape[-1] ** -0.5)
    if mask is not None and not mask.all():
        scores = scores.add_(torch.where(mask, 0.0, -math.inf).to(scores.dtype))
    return _dropout(scores.softmax(-1), dropout) @ values


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The sum over logits [M, V] and targets [M]."""
    if _route(logits) is None or logits.dtype == torch.float16:
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    return _CrossEntropy.apply(logits, targets, smoothing)


def _rounded_up(rows: Tensor) -> Tensor:
    """Add rows of zeros up to a round number. oneDNN compiles a kernel for each shape, and token counts vary."""
    step = 1 if len(rows) <= 64 or not _prefers_onednn() else 16 if len(rows) <= 256 else 32
    missing = -len(rows) % step
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows


def _shaped(flat: Tensor, leading: torch.Size) -> Tensor:
    """The first rows of `flat` as a tensor of its own, not a view, so that the caller may change it in place."""
    return flat.new_empty(0).set_(flat.untyped_storage(), 0, (*leading, flat.shape[1]))  # type: ignore[call-overload]


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows [M, K] times the transpose of weight [N, K]."""
    if rows.dtype == torch.float32 and _prefers_onednn() and len(rows) * weight.numel() >= _SMALLEST_FOR_ONEDNN:
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return rows @ weight.T if bias is None else torch.addmm(bias, rows, weight.T)


@functools.cache
def _prefers_onednn() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _SharedWeights(torch.autograd.Function):
    """A layer's weights in the working precision. Autograd comes back here only after every use has been noted."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, uses: _Uses) -> Any:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        return weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        if not ctx.uses:
            return None, None, None, None
        rows, gradient = (
            _rounded_up(torch.cat(parts)) if parts[1:] else parts[0] for parts in zip(*ctx.uses, strict=True)
        )
        ctx.uses.clear()
        of_weight = _product(gradient.T, rows.T) if ctx.needs_input_grad[0] else None
        return of_weight, gradient.sum(0) if ctx.needs_input_grad[1] else None, None, None


class _OneUse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, uses: _Uses) -> Tensor:
        flat = _rounded_up(rows.reshape(-1, rows.shape[-1]))
        ctx.save_for_backward(flat, weight)
        ctx.uses = uses
        return _shaped(_product(flat, weight, bias), rows.shape[:-1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows, weight = ctx.saved_tensors
        flat = _rounded_up(gradient.reshape(-1, gradient.shape[-1]).contiguous())
        if any(ctx.needs_input_grad[1:]):
            ctx.uses.append((rows, flat))
        of_rows = _shaped(_product(flat, weight.T), gradient.shape[:-1]) if ctx.needs_input_grad[0] else None
        return of_rows, None, None, None


class _SharedTable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, uses: _Uses) -> Tensor:
        ctx.uses, ctx.shape = uses, table.shape
        ctx.set_materialize_grads(False)
        return table.detach()

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        ids, gradient = map(torch.cat, zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return gradient.new_zeros(ctx.shape).index_add_(0, ids, gradient), None


class _OneLookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, table: Tensor, uses: _Uses) -> Tensor:
        ctx.ids, ctx.uses = ids.flatten(), uses
        return torch.embedding(table, ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        ctx.uses.append((ctx.ids, gradient.reshape(len(ctx.ids), gradient.shape[-1])))
        return None, None, None


def _dropout(values: Tensor, p: float) -> Tensor:
    dropped = round(p * 2**16)
    if not 0 < dropped < 2**16:
        return F.dropout(values, p)
    bits = torch.empty(math.ceil(values.numel() / 4), dtype=torch.long).random_(-(2**63), None).view(torch.int16)
    kept = (bits[: values.numel()] >= dropped - 2**15).view(torch.uint8).view(values.shape)
    return values * kept.to(values.dtype).mul_(2**16 / (2**16 - dropped))


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        words = logits.shape[1]
        total, gradient = torch.zeros(()), torch.empty_like(logits)
        step = max(1, _LOGITS_AT_ONCE // words)
        for block, target, out in zip(
            logits.split(step), targets[:, None].split(step), gradient.split(step), strict=True
        ):
            block = block.float()
            chances = block.softmax(1)
            log_sums = block.amax(1) - chances.amax(1).log()  # the largest chance cannot underflow
            total += log_sums.sum() - (1 - smoothing) * block.gather(1, target).sum()
            if smoothing:
                total -= smoothing * block.sum() / words
                chances -= smoothing / words
            out.copy_(chances.scatter_(1, target, smoothing - 1, reduce="add"))
        ctx.save_for_backward(gradient)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> Any:
        return ctx.saved_tensors[0] * float(scale), None, None
