"""Grids from the patch tokens of DINOv2 (Oquab et al. 2023) and SigLIP (Zhai et al. 2023)."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mia.data.records import Regions, whole_photo_boxes
from mia.errors import InputError
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor, check_range
from mia.extractors.hub_models import load_model
from mia.extractors.image_tower import ImageTower
from mia.extractors.network import (
    choose_device,
    fast_dtype,
    fast_precision,
    grid_regions,
    to_pixels,
)
from mia.extractors.preprocessing import Preprocessing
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
    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The patches [B, P, F], row by row, and each whole photo's embedding [B, E] if there is one."""

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        patches, pooled = self.encode(to_pixels(photos, (self.size, self.size), self.device, self.preprocessing))
        side = self.size // self.model.config.patch_size
        return grid_regions(patches.transpose(1, 2).unflatten(2, (side, side)), pooled)


class DinoGrid(PatchGrid):
    def load(self, weights: Weights) -> Any:
        return load_model("Dinov2Model", weights.settings(), weights.tensors, weights.name).to(self.device)

    def encode(self, pixels: Tensor) -> tuple[Tensor, None]:
        with fast_precision(self.device):
            return self.model(pixels).last_hidden_state[:, 1:], None  # the class token comes first


def _vision_tower(weights: Weights) -> dict[str, Tensor]:
    return {name: part for name, part in weights.tensors.items() if not name.startswith(TEXT_TOWER)}


class SiglipGrid(PatchGrid):
    """Also gives the pooled embedding, from the same pass, unless the checkpoint lacks the pooling head."""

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

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.model(pixels)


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
        embeddings = [grid.embedding for grid in super().extract(photos)]
        return [Regions(np.atleast_2d(np.asarray(unit)), whole_photo_boxes(), embedding=unit) for unit in embeddings]


SIGLIP_KINDS: dict[str, type[SiglipGrid]] = {"siglip": SiglipGrid, SIGLIP_EMBEDDING: SiglipEmbedding}
