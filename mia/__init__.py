"""Mutual Iterative Attention for vision and language. Names load on first use, so `import mia` is instant."""

import importlib
from typing import TYPE_CHECKING, Any

from mia.errors import InputError
from mia.version import __version__

if TYPE_CHECKING:
    from mia.api import export, load, train
    from mia.api.photo_text import score_photo_text
    from mia.api.plugging import plug
    from mia.concepts import PhotoEncoder
    from mia.data.photos import find_photos
    from mia.data_prep import prepare
    from mia.nn.adapter import Adapter
    from mia.nn.mia import MIA

__all__ = [
    "MIA",
    "Adapter",
    "InputError",
    "PhotoEncoder",
    "__version__",
    "export",
    "find_photos",
    "load",
    "plug",
    "prepare",
    "score_photo_text",
    "train",
]

_HOMES = {
    "MIA": "mia.nn.mia",
    "Adapter": "mia.nn.adapter",
    "PhotoEncoder": "mia.concepts",
    "export": "mia.api",
    "find_photos": "mia.data.photos",
    "load": "mia.api",
    "plug": "mia.api.plugging",
    "prepare": "mia.data_prep",
    "score_photo_text": "mia.api.photo_text",
    "train": "mia.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mia' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
