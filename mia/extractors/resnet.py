"""Grids from the last feature map of a ResNet (He et al. 2016), as torchvision builds it."""

import itertools
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor, check_range
from mia.extractors.network import (
    choose_device,
    fast_precision,
    freeze,
    grid_regions,
    load_weights,
    to_pixels,
)
from mia.extractors.specs import Preprocessing
from mia.extractors.weights import Weights, digest_of

STAGES = (1, 2, 3, 4)


class ResNetGrid(Extractor):
    def __init__(
        self, weights: Weights, preprocessing: Preprocessing, *, size: int = 224, device: str | None = None
    ) -> None:
        check_range("size", size, MIN_SIZE, MAX_SIZE)
        self.size, self.preprocessing = size, preprocessing
        self.device = choose_device(device)
        tensors = {name: tensor for name, tensor in weights.tensors.items() if not name.startswith("fc.")}
        self.digest = digest_of(tensors)
        self.trunk, self.dim = _trunk(tensors, weights.name)
        freeze(self.trunk, self.device)

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        with fast_precision(self.device):
            maps = self.trunk(to_pixels(photos, (self.size, self.size), self.device, self.preprocessing))
        return grid_regions(maps)


def _trunk(tensors: Mapping[str, Tensor], place: str) -> tuple[nn.Sequential, int]:
    """A ResNet up to its last map, and that map's width. The weights tell its depth, width and groups."""
    depths = [
        next(block for block in itertools.count() if f"layer{stage}.{block}.conv2.weight" not in tensors)
        for stage in STAGES
    ]
    if not all(depths) or tensors["layer1.0.conv2.weight"].ndim != 4:
        raise InputError(f"{place}: these are not the weights of a ResNet with torchvision's or timm's names")
    width, group_width = tensors["layer1.0.conv2.weight"].shape[:2]
    with torch.device("meta"):
        if "layer1.0.conv3.weight" in tensors:
            whole = ResNet(Bottleneck, depths, groups=width // group_width, width_per_group=group_width)
        else:
            whole = ResNet(BasicBlock, depths)
    trunk = nn.Sequential(OrderedDict(list(whole.named_children())[:-2]))
    load_weights(trunk, tensors, place, "a plain ResNet")
    return trunk, whole.fc.in_features
