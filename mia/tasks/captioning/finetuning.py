"""Training a ResNet together with a captioner, from pixels with random crops and flips (Liu et al. 2019)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.errors import InputError
from mia.extractors import load_extractor
from mia.extractors.base import GRID
from mia.extractors.network import IMAGENET_MEAN, IMAGENET_STD
from mia.extractors.specs import describe
from mia.structures import Features, Images
from mia.tasks.captioning.captioner import Captioner, Objective
from mia.tasks.captioning.examples import CaptionBatch
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.captioning.wrapping import Wrapped
from mia.training import Loss

LOADED_OVER_CROPPED = 256 / 224
TRAINED_STAGES = ("layer2", "layer3", "layer4")


def check_finetuning(data: PreparedData) -> None:
    if data.extractor.get("kind") != "resnet":
        cause = f"finetune=true needs a ResNet's grid, not {describe(data.extractor)}"
        raise InputError(f"{data.folder}: {cause}; prepare the photos with `mia prepare --backbone resnet50`")
    if data.images_dir is None or not data.images_dir.is_dir():
        raise InputError(f"{data.folder}: finetune=true reads the photos, and they are not in {data.images_dir}")


def crop_and_flip(pixels: Tensor, size: int) -> Tensor:
    """[B, S, S, 3] -> [B, size, size, 3]: a random square of each photo, mirrored half of the time."""
    count, device = len(pixels), pixels.device
    rows, columns = torch.randint(pixels.shape[1] - size + 1, (2, count, 1), device=device) + torch.arange(
        size, device=device
    )
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    return pixels[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None]]


class WithBackbone(Wrapped):
    """The last three stages train once `finetune_after` epochs are over. Batch norms keep their statistics."""

    mean: Tensor
    spread: Tensor

    def __init__(self, captioner: Captioner, extractor: Mapping[str, Any], recipe: CaptioningRecipe) -> None:
        super().__init__(captioner)
        resnet: Any = load_extractor(extractor, device="cpu")
        # safetensors and the optimiser's saved state are laid out plainly; the inputs keep their channels last.
        self.trunk, self.size = resnet.trunk.to(memory_format=torch.contiguous_format), resnet.size
        for name in TRAINED_STAGES:
            self.trunk.get_submodule(name).requires_grad_(True)
        self.factor, self.trains = recipe.finetune_lr / (recipe.lr or 1), True
        self.frozen_epochs = recipe.finetune_after
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.register_buffer("spread", 255 * torch.tensor(IMAGENET_STD)[:, None, None], persistent=False)

    def transform(self, images: Images) -> Images:
        pixels = crop_and_flip(images.extras["pixels"], self.size) if self.training else images.extras["pixels"]
        pixels = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.spread
        if not self.training:
            pixels = F.interpolate(pixels, self.size, mode="bicubic", antialias=True)
        with torch.set_grad_enabled(self.trains and torch.is_grad_enabled()):
            cells = F.adaptive_avg_pool2d(self.trunk(pixels), GRID).flatten(2).mT
        return dataclasses.replace(images, regions=Features(cells, images.regions.mask))

    def loss_under(self, objective: Objective, batch: CaptionBatch, epoch: int) -> Loss:
        self.trains = epoch >= self.frozen_epochs
        return super().loss_under(objective, batch, epoch)

    def lr_factor(self, parameter_name: str) -> float:
        return self.factor if parameter_name.startswith("trunk.") else super().lr_factor(parameter_name)

    def extras(self, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        check_finetuning(data)
        assert data.images_dir is not None
        photos = [open_photo(data.images_dir / data.photos[row].file_name) for row in rows]
        return {**super().extras(data, rows), **self.extras_of_photos(photos)}

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        side = round(self.size * LOADED_OVER_CROPPED)
        pixels = np.stack([np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC)) for photo in photos])
        return {**super().extras_of_photos(photos), "pixels": torch.from_numpy(pixels)}
