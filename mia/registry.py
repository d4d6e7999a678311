"""Names for the parts that a recipe can ask for. A recipe never holds an import path, so loading one runs no code."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from mia.errors import InputError, unknown

Entry = TypeVar("Entry")
PLUGIN_GROUP = "mia.plugins"


class Registry:
    """Builders of one kind of part, by name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Entry], Entry]:
        """A decorator that enrols a class or a function under `name`."""

        def enrol(entry: Entry) -> Entry:
            if name in self._entries:
                raise InputError(f"a {self.kind} named {name!r} is already registered")
            self._entries[name] = entry
            return entry

        return enrol

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise unknown(self.kind, name, self._entries)
        return self._entries[name]

    def __contains__(self, name: str) -> bool:
        return name in self._entries or name in self.names()

    def names(self) -> list[str]:
        """Every enrolled name, those of installed plug-ins included."""
        _load_plugins()
        return list(self._entries)


@functools.cache
def _load_plugins() -> None:
    """Import the installed packages that declare a `mia.plugins` entry point, and so register their parts."""
    from importlib.metadata import entry_points

    for plugin in entry_points(group=PLUGIN_GROUP):
        plugin.load()


captioners = Registry("captioner")
answerers = Registry("VQA model")
refiners = Registry("refiner")
extractors = Registry("extractor")
concept_sources = Registry("concept source")
