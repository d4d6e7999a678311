"""Which built-in extractor reads a given set of weights."""

import pkgutil
import re
from collections.abc import Callable

from mia.errors import InputError
from mia.extractors.base import Extractor
from mia.extractors.weights import Weights

# Saved specs hold these keys. A class is imported only when it is needed, since torchvision takes seconds to.
BACKBONES = {
    "resnet": "resnet:ResNetGrid",
    "dinov2": "vision_transformers:DinoGrid",
    "siglip": "vision_transformers:SiglipGrid",
    "siglip-embedding": "vision_transformers:SiglipEmbedding",
}
DETECTORS = {"detr": "detectors:Detr", "faster-rcnn": "detectors:FasterRCNN"}

_MODEL_TYPES = {"dinov2": "dinov2", "siglip": "siglip", "siglip_vision_model": "siglip", "detr": "detr"}
# Some of timm's variants, such as resnetblur50, have a plain ResNet's weights but compute something else.
_PLAIN_RESNET = re.compile(r"resnet\d+|resnext\d+_\d+x\d+d|wide_resnet\d+_2")


def builder_of(kind: str) -> Callable[..., Extractor]:
    if place := (BACKBONES | DETECTORS).get(kind):
        return pkgutil.resolve_name(f"mia.extractors.{place}")
    raise InputError(f"this mia has no extractor of the kind {kind!r}; upgrade mia")


def identify(weights: Weights, *, as_detector: bool) -> str:
    kind = _kind_of(weights)
    if as_detector != (kind in DETECTORS):
        role, other = ("backbone", "detector") if as_detector else ("detector", "backbone")
        raise InputError(f"{weights.name}: this is a {role}, not a {other}; give it as --{role}")
    return kind


def _kind_of(weights: Weights) -> str:
    settings = weights.settings()
    stated = str(settings.get("model_type") or settings.get("architecture") or "")
    if not stated:
        return "faster-rcnn" if any(name.startswith("rpn.") for name in weights.tensors) else "resnet"
    if stated in _MODEL_TYPES:
        return _MODEL_TYPES[stated]
    if _PLAIN_RESNET.fullmatch(stated):
        return "resnet"
    raise InputError(
        f"{weights.name}: mia has no extractor for the architecture {stated!r}. It reads ResNets as timm or "
        "torchvision save them, DINOv2, SigLIP, DETR and Faster R-CNN; any other can be added to "
        "mia.registry.extractors"
    )
