"""Faster routes to the same results on a CPU, for any model that calls torch's usual functions.

linear         A layer that a recurrent model calls at every step gets its weight gradient from one large product
               at the end, not from a small one each step. With AVX-512, oneDNN does the products in float32: on
               such AMD processors it is twice as fast as MKL, torch's default, which is the faster with AVX2.
embedding      Likewise one gradient of the whole table, not one each step.
attention      torch's fused kernel is several times slower than plain products in bfloat16.
dropout        Sixteen random bits decide an element, not a random double.
cross-entropy  The loss and its gradient come from one softmax, a block of rows at a time.
"""

import ctypes
import functools
import math
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_SMALLEST_FOR_ONEDNN = 1 << 20  # multiplications; below this its set-up costs more than it saves
_LOGITS_AT_ONCE = 1 << 17  # a block that stays in the cache
_Uses = list[tuple[Tensor, Tensor]]


class CpuKernels(TorchFunctionMode):
    """Enter this around one forward pass, or around any work that leaves the weights as they are."""

    def __init__(self) -> None:
        super().__init__()
        self._layers: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._routes: dict[Any, Callable[..., Tensor | None]] = {
            F.linear: self._linear,
            F.embedding: self._embedding,
            F.dropout: _dropout,
            F.scaled_dot_product_attention: _attention,
            F.cross_entropy: _cross_entropy,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (route := self._routes.get(func)) and args and type(args[0]) is Tensor and args[0].is_cpu:
            result = route(*args, **kwargs)
            if result is not None:
                return result
        return func(*args, **kwargs)

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if type(weight) is not nn.Parameter or weight.dtype != torch.float32 or weight.dim() != 2 or not rows.numel():
            return None
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        key = (id(weight), id(bias), dtype, torch.is_grad_enabled())
        if key not in self._layers:
            uses: _Uses = []
            # Holding the originals keeps their ids from being given to other tensors.
            self._layers[key] = (*_SharedWeights.apply(weight, bias, dtype, uses), uses, (weight, bias))
        shared, shared_bias, uses, _ = self._layers[key]
        return _OneUse.apply(rows.to(dtype), shared, shared_bias, uses)

    def _embedding(self, ids: Tensor, table: Tensor, **options: Any) -> Tensor | None:
        special = options["padding_idx"] is not None or any(
            map(options.get, ("max_norm", "scale_grad_by_freq", "sparse"))
        )
        if special or type(table) is not nn.Parameter or not (table.requires_grad and torch.is_grad_enabled()):
            return None
        if (key := (id(table),)) not in self._layers:
            uses: _Uses = []
            self._layers[key] = (_SharedTable.apply(table, uses), uses, table)
        return _OneLookUp.apply(ids, *self._layers[key][:2])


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


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor | None:
    dropped = round(p * 2**16)
    if not training or inplace or not 0 < dropped < 2**16:
        return None
    bits = torch.empty(math.ceil(values.numel() / 4), dtype=torch.long).random_(-(2**63), None).view(torch.int16)
    kept = (bits[: values.numel()] >= dropped - 2**15).view(torch.uint8).view(values.shape)
    return values * kept.to(values.dtype).mul_(2**16 / (2**16 - dropped))


def _attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **others: Any,
) -> Tensor | None:
    fused_is_faster = queries.dtype == torch.float32 and not dropout_p
    if others or fused_is_faster or (attn_mask is not None and attn_mask.dtype != torch.bool):
        return None
    if is_causal:
        attn_mask = torch.ones(queries.shape[-2], keys.shape[-2], dtype=torch.bool).tril()
    if attn_mask is not None and not attn_mask.any(-1).all():
        return None  # the fused kernel gives such rows zeros
    scores = (queries @ keys.contiguous().mT).mul_(queries.shape[-1] ** -0.5)
    if attn_mask is not None and not attn_mask.all():
        scores = scores.add_(torch.where(attn_mask, 0.0, -math.inf).to(scores.dtype))
    weights = scores.softmax(-1)
    dropped = _dropout(weights, dropout_p)
    return (weights if dropped is None else dropped) @ values


def _cross_entropy(logits: Tensor, target: Tensor, **options: Any) -> Tensor | None:
    plain = options.get("reduction") == "sum" and options.get("weight") is None and options["ignore_index"] < 0
    if not plain or logits.dim() != 2 or target.dim() != 1 or logits.dtype == torch.float16 or (target < 0).any():
        return None
    return _CrossEntropy.apply(logits, target, options["label_smoothing"])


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


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and then every step pays for faulting their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0)):
            ctypes.CDLL("libc.so.6").mallopt(option, value)
