"""Layers that are torch's own, except inside `fast_route`, where they reach the same results sooner on a CPU.

Linear         A layer that a recurrent model calls at every step gets its weight gradient from one large product
               at the end, not from a small one each step. `products` does the arithmetic.
Embedding      Likewise one gradient of the whole table, not one each step.
Dropout        Sixteen random bits decide an element, not a random double.
attention      torch's fused kernel is several times slower than plain products in bfloat16, or for a few queries.
cross_entropy  The loss and its gradient come from one softmax, a block of rows at a time.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mia.nn.products import Matrix, padded, product, rounded_up, summed_outer_products

_FEW_QUERIES = 8
_ROWS_WORTH_A_PRODUCT = 1024
_LOGITS_AT_ONCE = 1 << 17  # a block that stays in the cache
_Uses = list[tuple[Tensor, Tensor]]
#: What each layer that has run on the fast route shares among its uses; None off that route.
_shared: ContextVar[dict[Any, Any] | None] = ContextVar("shared", default=None)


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


def _route(tensor: Tensor) -> dict[Any, Any] | None:
    return None if torch.compiler.is_compiling() or not tensor.is_cpu else _shared.get()


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class ZeroLinear(Linear):
    """Starts at zero, and draws no random numbers. torch's `skip_init` would import SymPy, which takes seconds."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (shared := _route(rows)) is None or weight.dtype != torch.float32 or not rows.numel():
        return F.linear(rows, weight, bias)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    if (layer := shared.get(key := (id(weight), id(bias), dtype))) is None:
        layer = shared[key] = _Layer(weight, bias, dtype)
    if not torch.is_grad_enabled():
        return layer.forward(rows.to(dtype))[1]
    if layer.link is None:
        layer.link = _SharedWeights.apply(weight, bias, layer.gradients)
    return _OneUse.apply(rows.to(dtype), layer.link, layer)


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
    fused_is_faster = queries.dtype == torch.float32 and not dropout and queries.shape[-2] > _FEW_QUERIES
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


def _shaped(flat: Tensor, leading: torch.Size) -> Tensor:
    """The first rows of `flat` as a tensor of its own, not a view, so that the caller may change it in place."""
    return flat.new_empty(0).set_(flat.untyped_storage(), 0, (*leading, flat.shape[1]))  # type: ignore[call-overload]


class _Layer:
    """A linear layer's weights in the working precision, for all its uses on one route."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.originals = weight, bias  # holding them keeps their ids from being given to other tensors
        self.matrix, self.bias = Matrix(weight.detach().to(dtype)), None if bias is None else bias.detach().to(dtype)
        self.gradients = _Gradients(weight.requires_grad, bias is not None and bias.requires_grad)
        self.link: Tensor | None = None  # what ties each use to the weights, in autograd's graph

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The rows as they were multiplied, and the result."""
        flat = self.matrix.suited(rows.reshape(-1, rows.shape[-1]))
        return flat, _shaped(self.matrix.times(flat, self.bias), rows.shape[:-1])


class _Gradients:
    """Of a layer's weight and bias, summed over its uses. Small uses wait, to share one product."""

    def __init__(self, of_weight: bool, of_bias: bool) -> None:
        self._wanted, self._waiting = (of_weight, of_bias), _Uses()
        self._sums: list[Tensor | None] = [None, None]

    def note(self, rows: Tensor, gradient: Tensor) -> None:
        if rows.shape[0] >= _ROWS_WORTH_A_PRODUCT:
            self._add(rows, gradient)
        else:
            self._waiting.append((rows, gradient))

    def take(self) -> list[Tensor | None]:
        if waiting := self._waiting:
            self._add(
                *(rounded_up(torch.cat(parts)) if parts[1:] else parts[0] for parts in zip(*waiting, strict=True))
            )
        sums, self._sums, self._waiting = self._sums, [None, None], []
        return sums

    def _add(self, rows: Tensor, gradient: Tensor) -> None:
        for index, (wanted, before) in enumerate(zip(self._wanted, self._sums, strict=True)):
            if wanted:
                part = (gradient.sum(0) if index else summed_outer_products(gradient, rows)).float()
                self._sums[index] = part if before is None else before.add_(part)


class _SharedWeights(torch.autograd.Function):
    """Autograd comes back here only after every use has been noted."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, gradients: _Gradients) -> Tensor:
        ctx.gradients = gradients
        ctx.set_materialize_grads(False)
        return weight.detach()

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        return *ctx.gradients.take(), None


class _OneUse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, link: Tensor, layer: _Layer) -> Tensor:
        flat, result = layer.forward(rows)
        ctx.save_for_backward(flat, link)  # torch then refuses a weight that has changed since
        ctx.layer = layer
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows, of_rows = ctx.saved_tensors[0], None
        flat = padded(gradient.reshape(-1, gradient.shape[-1]).contiguous(), rows.shape[0])
        if ctx.needs_input_grad[1]:
            ctx.layer.gradients.note(rows, flat)
        if ctx.needs_input_grad[0]:
            of_rows = _shaped(product(flat, ctx.layer.matrix.weight.T), gradient.shape[:-1])
        return of_rows, None, None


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
