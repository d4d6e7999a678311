"""Grids from the patch tokens of DINOv2 (Oquab et al. 2023) and SigLIP (Zhai et al. 2023)."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mia.data.records import PATCH_GRID, Regions, whole_photo_boxes
from mia.errors import InputError
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor, check_range
from mia.extractors.network import (
    choose_device,
    fast_dtype,
    fast_precision,
    grid_regions,
    load_model,
    to_pixels,
)
from mia.extractors.siglip import ImageTower
from mia.extractors.specs import Preprocessing
from mia.extractors.weights import Weights, digest_of

TEXT_TOWER = ("text_", "logit_")  # how the names of its weights begin
SIGLIP_EMBEDDING = "siglip-embedding"


class PatchGrid(Extractor):
    def __init__(
        self, weights: Weights, preprocessing: Preprocessing, *, size: int = 224, device: str | None = None
    ) -> None:
        check_range("size", size, MIN_SIZE, MAX_SIZE)
        self.size, self.preprocessing = size, preprocessing
        self.device = choose_device(device)
        self.digest = digest_of(self.digested(weights))
        self.model = self.load(weights)
        self.dim = self.model.config.hidden_size

    @staticmethod
    def digested(weights: Weights) -> Mapping[str, Tensor]:
        """The tensors whose digest a spec holds."""
        return weights.tensors

    @abstractmethod
    def load(self, weights: Weights) -> Any: ...

    @abstractmethod
    def encode(self, pixels: Tensor) -> list[Regions]: ...

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        return self.encode(to_pixels(photos, (self.size, self.size), self.device, self.preprocessing))


def _as_square(rows: Tensor) -> Tensor:
    """[B, side², F], row by row, to [B, F, side, side]."""
    return rows.mT.unflatten(2, (math.isqrt(rows.shape[1]), -1))


class DinoGrid(PatchGrid):
    def load(self, weights: Weights) -> Any:
        return load_model("Dinov2Model", weights.settings(), weights.tensors, weights.name).to(self.device)

    def encode(self, pixels: Tensor) -> list[Regions]:
        with fast_precision(self.device):
            tokens = self.model(pixels).last_hidden_state
        return grid_regions(_as_square(tokens[:, 1:]))  # the class token comes first


def _vision_tower(weights: Weights) -> Mapping[str, Tensor]:
    return weights.tensors.only(lambda name: not name.startswith(TEXT_TOWER))


class SiglipGrid(PatchGrid):
    """Also gives the embedding and the patches, from the same pass, unless the checkpoint lacks the pooling head."""

    def __init__(
        self,
        weights: Weights,
        preprocessing: Preprocessing,
        *,
        size: int = 224,
        int8: bool = False,
        device: str | None = None,
    ) -> None:
        if not isinstance(int8, bool):
            raise InputError(f"int8 must be true or false, not {int8!r}")
        self.int8 = int8
        super().__init__(weights, preprocessing, size=size, device=device)

    @staticmethod
    def digested(weights: Weights) -> Mapping[str, Tensor]:
        return _vision_tower(weights)

    def load(self, weights: Weights) -> Any:
        settings = weights.settings()
        settings = settings.get("vision_config", settings)
        dtype = torch.int8 if self.int8 else fast_dtype(self.device)
        return ImageTower(settings, _vision_tower(weights), weights.name, self.device, dtype)

    def encode(self, pixels: Tensor) -> list[Regions]:
        rows, pooled = self.model(pixels)
        grids = grid_regions(_as_square(rows), pooled)
        if pooled is None:
            return grids
        return [replace(grid, patches=own) for grid, own in zip(grids, self._patches(rows, pixels), strict=True)]

    def _patches(self, rows: Tensor, pixels: Tensor) -> np.ndarray:
        units = F.normalize(F.adaptive_avg_pool2d(_as_square(self.model.alone(rows)).float().cpu(), PATCH_GRID))
        levels = 255 * pixels.cpu() * torch.tensor(self.preprocessing.std)[:, None, None]
        grey = levels.mean(1, keepdim=True)
        mean, square = (F.adaptive_avg_pool2d(part, PATCH_GRID) for part in (grey, grey * grey))
        return torch.cat([units, (square - mean * mean).relu().sqrt()], 1).flatten(2).mT.contiguous().half().numpy()


class SiglipEmbedding(SiglipGrid):
    """One region a photo: its unit embedding, at the model's own size. Its digest covers both towers."""

    def __init__(self, weights: Weights, preprocessing: Preprocessing, *, device: str | None = None) -> None:
        super().__init__(weights, preprocessing, device=device)
        self.size = self.model.config.image_size
        if not self.model.head:
            raise InputError(f"{weights.name}: this SigLIP has no pooling head, so it cannot embed a photo")

    @staticmethod
    def digested(weights: Weights) -> Mapping[str, Tensor]:
        return weights.tensors

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        grids = super().extract(photos)
        return [replace(grid, values=np.asarray(grid.embedding)[None], boxes=whole_photo_boxes()) for grid in grids]


SIGLIP_KINDS: dict[str, type[SiglipGrid]] = {"siglip": SiglipGrid, SIGLIP_EMBEDDING: SiglipEmbedding}
