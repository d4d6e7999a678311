"""Grids from the patch tokens of DINOv2 (Oquab et al. 2023) and SigLIP (Zhai et al. 2023)."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image
from torch import Tensor

from mia.data.records import Regions
from mia.extractors.base import Extractor, check_range
from mia.extractors.hub_models import load_model
from mia.extractors.network import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    MAX_SIZE,
    MIN_SIZE,
    choose_device,
    fast_precision,
    grid_regions,
    to_pixels,
)
from mia.extractors.sources import Source, digest_of


class PatchGrid(Extractor):
    class_name: str
    mean: Sequence[float]
    std: Sequence[float]

    def __init__(self, source: Source, *, size: int = 224, device: str | None = None) -> None:
        check_range("size", size, MIN_SIZE, MAX_SIZE)
        self.size = size
        self.device = choose_device(device)
        settings, tensors = self.image_tower(source)
        self.digest = digest_of(tensors)
        self.model = load_model(self.class_name, settings, tensors, source.name).to(self.device)
        self.dim = self.model.config.hidden_size

    def image_tower(self, source: Source) -> tuple[Mapping[str, Any], Mapping[str, Tensor]]:
        return source.settings(), source.tensors

    @abstractmethod
    def patches(self, pixels: Tensor) -> Tensor:
        """[B, P, F], row by row."""

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        with fast_precision(self.device):
            patches = self.patches(to_pixels(photos, (self.size, self.size), self.device, self.mean, self.std))
        side = self.size // self.model.config.patch_size
        return grid_regions(patches.transpose(1, 2).unflatten(2, (side, side)))


class DinoGrid(PatchGrid):
    class_name = "Dinov2Model"
    mean, std = IMAGENET_MEAN, IMAGENET_STD

    def patches(self, pixels: Tensor) -> Tensor:
        return self.model(pixels).last_hidden_state[:, 1:]  # the class token comes first


class SiglipGrid(PatchGrid):
    class_name = "SiglipVisionModel"
    mean = std = (0.5, 0.5, 0.5)

    def image_tower(self, source: Source) -> tuple[Mapping[str, Any], Mapping[str, Tensor]]:
        settings = source.settings()
        tensors = {name: part for name, part in source.tensors.items() if not name.startswith(("text_", "logit_"))}
        return settings.get("vision_config", settings) | {"vision_use_head": False}, tensors

    def patches(self, pixels: Tensor) -> Tensor:
        return self.model(pixels, interpolate_pos_encoding=self.size != self.model.config.image_size).last_hidden_state
