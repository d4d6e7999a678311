"""Which built-in extractor reads a given set of weights."""

import importlib
from collections.abc import Callable

from mia.errors import InputError
from mia.extractors.base import Extractor
from mia.extractors.sources import Source, find_source

# A spec names only a key of this table, never a module.
_BUILDERS = {"resnet": ("resnet", "ResNetGrid")}


def builder_of(kind: str) -> Callable[..., Extractor]:
    if kind not in _BUILDERS:
        raise InputError(f"this mia has no extractor of the kind {kind!r}; upgrade mia")
    module, name = _BUILDERS[kind]
    return getattr(importlib.import_module(f"mia.extractors.{module}"), name)


def identify(name: str, *, is_detector: bool) -> tuple[str, Source]:
    return "resnet", find_source(name)
