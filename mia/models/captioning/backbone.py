"""A ResNet in front of a captioner, trained with it from randomly cropped and flipped pixels (Liu et al. 2019)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mia.extractors import load_extractor
from mia.extractors.base import GRID
from mia.extractors.preprocessing import Preprocessing
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.wrapping import Wrapped
from mia.structures import Features, Images

LOADED_OVER_CROPPED = 256 / 224
TRAINED_STAGES = ("layer2", "layer3", "layer4")


def crop_and_flip(pixels: Tensor, size: int) -> Tensor:
    """[B, S, S, 3] -> [B, size, size, 3]: a random square of each photo, mirrored half of the time."""
    count, device = len(pixels), pixels.device
    rows, columns = torch.randint(pixels.shape[1] - size + 1, (2, count, 1), device=device) + torch.arange(
        size, device=device
    )
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    return pixels[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None]]


def grid_cells(maps: Tensor) -> Tensor:
    """[B, F, S, S] -> [B, 49, F]: adaptive average pooling, as a product, since on CUDA its own gradient varies."""
    side = maps.shape[2]
    shares = F.adaptive_avg_pool2d(torch.eye(side**2).view(-1, side, side), GRID).flatten(1)  # [S², 49]
    return shares.T.to(maps, non_blocking=True) @ maps.flatten(2).mT


class WithBackbone(Wrapped):
    """The last three stages can train. Batch norms keep their statistics."""

    mean: Tensor
    spread: Tensor

    def __init__(self, captioner: Captioner, extractor: Mapping[str, Any]) -> None:
        super().__init__(captioner)
        resnet: Any = load_extractor(extractor, device="cpu")
        # safetensors and the optimiser's saved state are laid out plainly; the inputs keep their channels last.
        self.trunk, self.size = resnet.trunk.to(memory_format=torch.contiguous_format), resnet.size
        for name in TRAINED_STAGES:
            self.trunk.get_submodule(name).requires_grad_(True)
        preprocessing = resnet.preprocessing
        #: From photos to what `transform` expects as `extras["pixels"]`. A method would take the network to workers.
        self.pixels = functools.partial(_stacked, preprocessing, round(self.size * LOADED_OVER_CROPPED))
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean)[:, None, None], persistent=False)
        self.register_buffer("spread", 255 * torch.tensor(preprocessing.std)[:, None, None], persistent=False)

    def transform(self, images: Images) -> Images:
        pixels = crop_and_flip(images.extras["pixels"], self.size) if self.training else images.extras["pixels"]
        pixels = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.spread
        if not self.training:
            pixels = pixels.cpu() if pixels.is_mps else pixels  # on torch 2.6, MPS cannot antialias
            pixels = F.interpolate(pixels, self.size, mode="bicubic", antialias=True).to(self.mean.device)
        cells = grid_cells(self.trunk(pixels))
        return dataclasses.replace(images, regions=Features(cells, images.regions.mask))


def _stacked(preprocessing: Preprocessing, side: int, photos: Sequence[Image.Image]) -> Tensor:
    """[B, S, S, 3]."""
    return torch.from_numpy(np.stack([np.asarray(preprocessing.resize(one, (side, side))) for one in photos]))
