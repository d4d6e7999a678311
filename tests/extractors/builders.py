"""Small inputs that the extractors' tests share."""

import numpy as np
import torch
from PIL import Image
from torchvision.models.resnet import BasicBlock, ResNet
from torchvision.transforms.functional import normalize, to_tensor


def noise_photo(width, height, seed=0):
    """Blotches, so that one part of the photo differs from another at any scale."""
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BILINEAR)


def normalised(photo, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return normalize(to_tensor(photo), mean, std)[None]


def with_trained_norms(network):
    """Fresh batch norms do nothing, and would hide a mistake in folding them."""
    for name, tensor in network.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("running_mean"):
            tensor.normal_(0, 0.1)
    return network.eval()


def small_resnet(seed=0, block=BasicBlock, depths=(1, 1, 1, 1), **shape):
    torch.manual_seed(seed)
    return with_trained_norms(ResNet(block, depths, num_classes=3, **shape))


def assert_near(found, expected, within=0.001):
    """By default, as near as half precision allows."""
    found, expected = np.asarray(found, np.float32), np.asarray(expected, np.float32)
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) < within * np.linalg.norm(expected)
