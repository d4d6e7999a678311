"""Recipe files, and the order in which their tables and `key=value` overrides win.

A recipe file has `task`, `model`, `description`, `extends` and keys. The tables [paper] and [small] hold each size's
keys. A table inside those, such as [small.scst] or [small.adapter], holds the keys for that objective or refiner.
"""

import dataclasses
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mia.errors import InputError, unknown
from mia.files import read_user_text
from mia.registry import answerers, captioners

FOLDER = Path(__file__).parents[1] / "recipes"
SIZES = ("paper", "small")


@dataclass(frozen=True)
class RecipeFile:
    """A recipe as written. `layers` holds the tables of the files that it extends, and then its own."""

    task: str
    model: str
    description: str
    layers: tuple[tuple[Path, dict[str, Any]], ...]


def built_in_recipes() -> dict[str, RecipeFile]:
    return {name: _read(path) for name, path in _built_in_files().items()}


def _built_in_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("[!_]*.toml"))}


def read_recipe(name: str) -> RecipeFile:
    """A built-in recipe, a TOML file, or the task's plain recipe for a model that a user has registered."""
    if name.lower().endswith(".toml"):
        return _read(Path(name))
    built_in = _built_in_files()
    if name in built_in:
        return _read(built_in[name])
    for registry, base in ((captioners, "_captioning"), (answerers, "_vqa")):
        if name in registry:
            return dataclasses.replace(_read(FOLDER / f"{base}.toml"), model=name)
    raise unknown("recipe", name, {*built_in, *captioners.names(), *answerers.names()})


def read_toml(path: Path) -> dict[str, Any]:
    is_ours = FOLDER.parent in path.parents  # guessing its encoding would be most of the work
    try:
        return tomllib.loads(path.read_text(encoding="utf-8") if is_ours else read_user_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error


def _read(path: Path) -> RecipeFile:
    table = read_toml(path)
    head: dict[str, Any] = {
        key: str(table.pop(key)) for key in ("task", "model", "description", "extends") if key in table
    }
    base = RecipeFile("", "", "", ())
    if parent := head.pop("extends", None):
        if parent.lower().endswith(".toml"):
            raise InputError(f"{path}: `extends` names a recipe that `mia recipes` lists, not a file")
        base = _read(FOLDER / f"{parent}.toml") if path.parent == FOLDER else read_recipe(parent)
    elif path.parent != FOLDER:
        raise InputError(f'{path}: a recipe starts from another; add a line such as: extends = "up-down"')
    return dataclasses.replace(base, **head, layers=(*base.layers, (path, table)))


def parse_overrides(words: Iterable[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"{word!r} is not an override: write key=value, as in refiner=mia")
        if overrides.setdefault(key := key.strip().replace("-", "_"), value) != value:
            raise InputError(f"{key} is given twice, as {overrides[key]!r} and {value!r}")
    return overrides


def entries(file: RecipeFile, size: str, cases: Collection[str] = ()) -> Iterator[tuple[str, str, Any]]:
    """The place, key and value of each entry that holds for this size and these `cases`. Later ones win."""
    for built_in in (True, False):
        layers = [(path, table) for path, table in file.layers if (path.parent == FOLDER) == built_in]
        for path, table in layers:
            yield from ((f"{path}: ", key, value) for key, value in table.items() if key not in SIZES)
            sized = _table(path, table, size).items()
            yield from ((f"{path}: [{size}]: ", key, value) for key, value in sized if not isinstance(value, dict))
        for case in cases:
            for path, table in layers:
                inner = _table(path, _table(path, table, size), case).items()
                yield from ((f"{path}: [{size}.{case}]: ", key, value) for key, value in inner)


def check_cases(file: RecipeFile, known: Collection[str]) -> None:
    """Refuse a table that no objective or refiner would ever choose."""
    for path, table in file.layers:
        for size in SIZES:
            for case, inner in _table(path, table, size).items():
                if isinstance(inner, dict) and case not in known:
                    raise InputError(f"{path}: [{size}.{case}]: {unknown('objective or refiner', case, known)}")


def _table(path: Path, table: Mapping[str, Any], name: Any) -> Mapping[str, Any]:
    inner = table.get(str(name), {})
    if not isinstance(inner, dict):
        raise InputError(f"{path}: {name} must be a table, written [{name}]")
    return inner
