"""Brings what earlier releases stored up to date, in memory, as it is opened. No other code knows the older shapes.

The values here are frozen. They say what a stored thing meant when it was written, whatever today's defaults are.
Stamps and fingerprints hash the stored form, so a caller verifies those first.
"""

from collections.abc import Mapping
from typing import Any

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "resample": "bicubic"}
_SIGLIP = {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5], "resample": "bicubic"}
_PREPROCESSING = dict.fromkeys(["resnet", "dinov2", "detr", "faster-rcnn"], _IMAGENET) | dict.fromkeys(
    ["siglip", "siglip-embedding"], _SIGLIP
)


def upgraded_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in extractor's spec may state no preprocessing, and then means its kind's."""
    usual = _PREPROCESSING.get(str(spec.get("kind")))
    return {**spec, "preprocessing": usual} if usual and "preprocessing" not in spec else dict(spec)
