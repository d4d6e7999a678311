"""Matrix products, on a CPU each by the library that is fastest at it. Nothing here knows of gradients.

With AVX-512, oneDNN is faster in float32 than MKL, torch's default: twice as fast on some AMD processors. With AVX2 it
is faster only on a matrix that is already in its own layout.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional as F

_onednn = torch.ops.mkldnn
_SMALLEST_FOR_ONEDNN = 1 << 20  # multiplications; below this its set-up costs more than it saves
_TYPICAL_ROWS, _FEW_ROWS = 64, 512
_SMALLEST_TO_PACK = 1 << 16  # weights
_USES_BEFORE_PACKING = 2

#: Without VNNI, two products are added in 16 bits, which 2 x 255 x 63 still fits.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255
_TINY = 1e-12


class Matrix:
    """A weight [N, K] that does not change while this lives.

    A library lays a matrix out anew for every product, which for a few rows is up to half of the work. So a matrix
    that is used step after step is packed into oneDNN's layout once.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight, self._laid_out, self._uses, self._last_rows = weight, weight, 0, 0

    def suited(self, rows: Tensor) -> Tensor:
        """`rows`, rounded up unless there were as many last time."""
        before, self._last_rows = self._last_rows, rows.shape[0]
        return rows if before == rows.shape[0] else rounded_up(rows)

    def times(self, rows: Tensor, bias: Tensor | None = None) -> Tensor:
        """rows [M, K] -> [M, N]."""
        if rows.shape[0] > _FEW_ROWS:
            return product(rows, self.weight, bias)
        if self._uses == _USES_BEFORE_PACKING and self.weight.numel() >= _SMALLEST_TO_PACK:
            self._laid_out = packed(self.weight)
        self._uses += 1
        return product(rows, self._laid_out, bias)


def packed(weight: Tensor) -> Tensor:
    """`weight` [N, K] in oneDNN's own layout, if that can be had. Only `product` reads the result."""
    if not (weight.is_cpu and has_onednn()):
        return weight
    if weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and _onednn._is_mkldnn_bf16_supported()):
        return _onednn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return weight


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    """rows [M, K] times the transpose of weight [N, K]; then, if asked, GELU in its tanh form."""
    is_large = rows.shape[0] * weight.numel() >= _SMALLEST_FOR_ONEDNN
    if weight.is_mkldnn or (is_large and rows.is_cpu and rows.dtype == torch.float32 and _prefers_onednn()):
        after, form = ("gelu", "tanh") if gelu else ("none", "")
        bias = None if bias is None else bias.contiguous()  # oneDNN ignores its stride
        return _onednn._linear_pointwise.default(rows, _without_gaps(weight), bias, after, [], form)
    result = rows @ weight.T if bias is None else torch.addmm(bias, rows, weight.T)
    return F.gelu(result, approximate="tanh") if gelu else result


def _without_gaps(weight: Tensor) -> Tensor:
    """Given a slice of a wider matrix, oneDNN falls back on a plain loop, which is a thousand times slower."""
    return weight if weight.is_mkldnn or weight.is_contiguous() or weight.T.is_contiguous() else weight.clone()


def summed_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """left [M, N] and right [M, K] -> [N, K]. oneDNN must transpose its first operand, so that is the smaller."""
    (rows, wide), narrow = left.shape, right.shape[1]
    if left.dtype == torch.float32 and _prefers_onednn() and (rows + wide) * narrow < rows * wide:
        return product(right.T, left.T).T.contiguous()
    return product(left.T, right.T)


def rounded_up(rows: Tensor) -> Tensor:
    """Add rows of zeros up to a round number. oneDNN compiles a kernel for each shape, and token counts vary."""
    count = rows.shape[0]
    step = 1 if count <= 64 or not _prefers_onednn() else 16 if count <= 256 else 32
    return padded(rows, count + -count % step)


def padded(rows: Tensor, count: int) -> Tensor:
    missing = count - rows.shape[0]
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows


@functools.cache
def has_onednn() -> bool:
    on_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return on_x86 and torch.backends.mkldnn.is_available() and hasattr(_onednn, "_linear_pointwise")


@functools.cache
def _prefers_onednn() -> bool:
    return has_onednn() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Int8Linear:
    """A frozen linear layer in 8-bit integers, whose product takes half of float32's time on an x86 processor.

    Each output's weights have a scale of their own, and each input row has its own scale and offset.
    Other devices compute the same from the same integers, in float32, and so gain no time.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._scales = weight.abs().amax(1).clamp(min=_TINY) / _LARGEST_WEIGHT
        integers = (weight / self._scales[:, None]).round()
        self._sums_and_bias = torch.stack([integers.sum(1) * self._scales, bias])
        self._is_packed = weight.is_cpu and has_onednn()
        self._weight = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None) if self._is_packed else integers

    def __call__(self, rows: Tensor) -> Tensor:
        """[M, K] -> [M, N], in float32."""
        least = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - least).clamp(min=_TINY) / _LARGEST_INPUT
        integers = (rows - (least - step / 2)).div_(step).to(torch.uint8)
        offsets = torch.cat([least, torch.ones_like(least)], 1)
        return self._times(integers).mul_(step).addmm_(offsets, self._sums_and_bias)

    def _times(self, integers: Tensor) -> Tensor:
        if not self._is_packed:
            return F.linear(integers.float(), self._weight).mul_(self._scales)
        zero_points = torch.zeros(len(self._scales), dtype=torch.long)
        return torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, 0, self._weight, self._scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
