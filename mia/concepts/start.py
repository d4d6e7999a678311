"""What a new head takes over from one that was trained on other data."""

from typing import NamedTuple

from torch import Tensor


class Start(NamedTuple):
    """How that head centres its features [F], and its `weight` [K, F] and `bias` [K] for these K `rows` of ours."""

    digest: str
    centre: Tensor
    rows: list[int]
    weight: Tensor
    bias: Tensor
