"""Stages that may stand in front of any captioner, and change the features that it reads."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mia.data.dataset import PreparedData
from mia.decoding import Step
from mia.errors import InputError
from mia.extractors import load_extractor
from mia.extractors.base import GRID
from mia.extractors.specs import Preprocessing, describe
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.plan import Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.nn.packing import Captions
from mia.structures import Features, Images

LOADED_OVER_CROPPED = 256 / 224
TRAINED_STAGES = ("layer2", "layer3", "layer4")


class Front(Captioner):
    """`captioner`, on the images that `transform` gives."""

    def __init__(self, captioner: Captioner) -> None:
        super().__init__()
        self.captioner, self.attends = captioner, captioner.attends

    def transform(self, images: Images) -> Images:
        raise NotImplementedError

    def encode(self, images: Images) -> Any:
        return self.captioner.encode(self.transform(images))

    def start(self, context: Any, per_image: int) -> Any:
        return self.captioner.start(context, per_image)

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        return self.captioner.step(context, tokens, state)

    def logits(self, output: Any) -> Tensor:
        return self.captioner.logits(output)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        return self.captioner(context, captions)


class FeatureHead(Front):
    """A front that `features=` names. Its constructor's keywords with plain defaults become keys of the recipe."""

    @staticmethod
    def check(recipe: CaptionerRecipe, data: PreparedData) -> None:
        raise NotImplementedError

    @staticmethod
    def vocabularies(data: PreparedData) -> dict[str, list[str]]:
        raise NotImplementedError

    @staticmethod
    def widths(recipe: CaptionerRecipe, stored_dim: int) -> tuple[int, int]:
        """That of the features which the captioner reads, and that of the head's own part of them, which comes last."""
        raise NotImplementedError

    def initialise(self, setup: Setup) -> None:
        """Train the head, which then stays frozen."""
        raise NotImplementedError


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


class WithBackbone(Front):
    """A ResNet, trained with the captioner from randomly cropped and flipped pixels (Liu et al. 2019).

    The last three stages can train. Batch norms keep their statistics.
    """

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

    @staticmethod
    def check(data: PreparedData) -> None:
        if data.extractor.get("kind") != "resnet":
            cause = f"finetune=true needs a ResNet's grid, not {describe(data.extractor)}"
            raise InputError(f"{data.folder}: {cause}; prepare the photos with `mia prepare --backbone resnet50`")
        data.open_photo(0)

    @staticmethod
    def is_frozen(tensor_name: str) -> bool:
        part, _, rest = tensor_name.partition(".")
        return part == "trunk" and not rest.startswith(TRAINED_STAGES)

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
