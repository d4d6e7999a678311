"""Products of 8-bit integers."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mia.nn.products import has_onednn

#: Without VNNI, two products are added in 16 bits, which 2 x 255 x 63 still fits.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255
_TINY = 1e-12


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
