"""Batches. B images, N rows (regions or cells), C concepts, R captions an image, T tokens, D width.

Every mask is boolean and True where a row is real. Real rows come first.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

Nested = TypeVar("Nested")


def map_tensors(
    function: Callable[[Tensor], Tensor], value: Nested, instead: Callable[[Any], Any] | None = None
) -> Nested:
    """Apply `function` to every tensor inside dataclasses, tuples, lists and dicts, keeping their shape.

    `instead` is first shown everything else. What it returns, unless None, takes that thing's place.
    """

    def visit(part: Any) -> Any:  # were it to call itself, it and all that `function` holds would await the collector
        return map_tensors(function, part, instead)

    item: Any = value
    if isinstance(item, Tensor):
        item = function(item)
    elif instead and (replacement := instead(item)) is not None:
        item = replacement
    elif dataclasses.is_dataclass(item) and not isinstance(item, type):
        item = type(item)(**{part.name: visit(getattr(item, part.name)) for part in dataclasses.fields(item)})
    elif isinstance(item, Mapping):
        item = {key: visit(part) for key, part in item.items()}
    elif isinstance(item, tuple | list):
        item = getattr(type(item), "_make", type(item))([visit(part) for part in item])
    return item


def zero_padding(rows: Tensor, mask: Tensor) -> Tensor:
    """rows [B, N, D] at zero wherever mask [B, N] is False, whatever they held."""
    # Only a CPU can look at the mask without waiting, and a traced graph must not depend on it.
    if mask.is_cpu and not torch.compiler.is_compiling() and not torch.jit.is_tracing() and mask.all():
        return rows
    return torch.where(mask[..., None], rows, 0)


class Batch:
    """A frozen dataclass of tensors that moves as one."""

    def to(self, device: torch.device | str) -> Self:
        """A copy with every tensor on `device`."""
        return map_tensors(lambda tensor: tensor.to(device), self)

    def pin_memory(self) -> Self:
        return map_tensors(Tensor.pin_memory, self)


@dataclass(frozen=True)
class Features(Batch):
    """A padded set of vectors: values [B, N, D], mask [B, N]."""

    values: Tensor
    mask: Tensor

    def zero_padding(self) -> Tensor:
        """The values with every padded row at zero, whatever it held."""
        return zero_padding(self.values, self.mask)

    def mean(self) -> Tensor:
        """[B, D]: the mean of the real rows."""
        return self.zero_padding().sum(1) / self.mask.sum(1, keepdim=True).clamp(min=1)


@dataclass(frozen=True)
class ScoredFeatures(Features):
    """Embedded concepts. scores [B, C] says how sure their source was of each, from 0 to 1.

    maps [B, C, N] says where each is among the regions.
    """

    scores: Tensor | None = None
    maps: Tensor | None = None


@dataclass(frozen=True)
class Images(Batch):
    """All that a model may know about a batch of photos.

    regions          the extractor's features [B, N, F]; a grid cell counts as a region
    boxes            [B, N, 4]: x1, y1, x2, y2 as fractions of the photo's width and height
    concepts         word ids [B, C] by falling score, padded with 0
    extras           inputs that only some models read, such as a scene graph; each tensor is batch-first
    concept_scores   [B, C], from 0 to 1
    concept_vectors  [B, C, E], if the model embeds concepts from their word vectors
    embedding        [B, E], the whole photo's, if the backbone gives one
    concept_maps     [B, C, N], each concept's weights over the regions, if the recipe asks for them
    patches          [B, P, E + 1], as in `Regions`, for a model that finds words in the photo itself
    """

    regions: Features
    boxes: Tensor
    concepts: Tensor
    extras: Mapping[str, Any] = field(default_factory=dict)
    concept_scores: Tensor | None = None
    concept_vectors: Tensor | None = None
    embedding: Tensor | None = None
    concept_maps: Tensor | None = None
    patches: Tensor | None = None
