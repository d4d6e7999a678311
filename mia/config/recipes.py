"""From a recipe's name and `key=value` overrides to checked settings.

A recipe file has `task`, `model`, `description`, `extends` and keys; the tables [paper] and [small] hold each
size's keys, and [paper.scst] and [small.scst] those for `objective=scst`.
"""

import dataclasses
import math
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mia.config.settings import Recipe
from mia.errors import InputError, unknown
from mia.files import read_text
from mia.registry import answerers, captioners

FOLDER = Path(__file__).parents[1] / "recipes"
SIZES = ("paper", "small")
_SIZES_OF_LAYERS = ("width", "_dim", "hidden", "heads", "glimpses", "feedforward", "_size")
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


@dataclass(frozen=True)
class RecipeFile:
    """A recipe as written. `layers` holds the tables of the files that it extends, and then its own."""

    task: str
    model: str
    description: str
    layers: tuple[tuple[Path, dict[str, Any]], ...]


def built_in_recipes() -> dict[str, RecipeFile]:
    return {path.stem: _read(path) for path in sorted(FOLDER.glob("[!_]*.toml"))}


def read_recipe(name: str) -> RecipeFile:
    """A built-in recipe, a TOML file, or the task's plain recipe for a model that a user has registered."""
    if name.lower().endswith(".toml"):
        return _read(Path(name))
    built_in = built_in_recipes()
    if name in built_in:
        return built_in[name]
    for registry, base in ((captioners, "_captioning"), (answerers, "_vqa")):
        if name in registry:
            return dataclasses.replace(_read(FOLDER / f"{base}.toml"), model=name)
    raise unknown("recipe", name, {*built_in, *captioners.names(), *answerers.names()})


def _read(path: Path) -> RecipeFile:
    try:
        table = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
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


def resolve(
    kind: type[AnyRecipe], file: RecipeFile, model_defaults: Mapping[str, Any], overrides: Mapping[str, Any]
) -> AnyRecipe:
    """Later wins: the defaults, each file's keys (plain, for the size, for the objective), the overrides."""
    keys = {key.name: key.default for key in dataclasses.fields(kind) if key.name not in ("model", "options")}
    keys |= {key: default for key, default in model_defaults.items() if key not in keys}

    def chosen(key: str) -> Any:
        plain = [table[key] for _, table in file.layers if key in table]
        return overrides.get(key, plain[-1] if plain else keys.get(key))

    size, objective = chosen("size"), chosen("objective")
    defaults = dict(keys)
    tables: list[tuple[str, Mapping[str, Any], tuple[str, ...]]] = []
    for built_in in (True, False):
        layers = [(path, table) for path, table in file.layers if (path.parent == FOLDER) == built_in]
        for path, table in layers:
            tables += [(f"{path}: ", table, SIZES), (f"{path}: [{size}]: ", _table(path, table, size), ("scst",))]
        for path, table in layers if objective == "scst" else ():
            tables.append((f"{path}: [{size}.scst]: ", _table(path, _table(path, table, size), "scst"), ()))
    for place, entries, nested in [*tables, ("", overrides, ())]:
        for key, value in entries.items():
            if key in nested:
                continue
            if key not in keys:
                raise InputError(f"{place}{unknown('recipe key', key, keys)}")
            keys[key] = _converted(place + key, value, defaults[key])
    return kind.from_keys({"model": file.model, **keys})


def with_overrides(recipe: Any, overrides: Mapping[str, Any], allowed: Collection[str]) -> Any:
    """A copy of `recipe` in which some of the `allowed` keys differ."""
    for key in overrides:
        if key not in allowed or not hasattr(recipe, key):
            raise unknown("key", key, [known for known in allowed if hasattr(recipe, known)])
    changes = {key: _converted(key, value, getattr(recipe, key)) for key, value in overrides.items()}
    return dataclasses.replace(recipe, **changes)


def _table(path: Path, table: Mapping[str, Any], name: Any) -> Mapping[str, Any]:
    inner = table.get(str(name), {})
    if not isinstance(inner, dict):
        raise InputError(f"{path}: {name} must be a table, written [{name}]")
    return inner


def _converted(place: str, value: Any, default: Any) -> Any:
    """`value`, which may be text from the command line, in the type of `default`."""
    if isinstance(default, str):
        if value is None:
            raise InputError(f'{place} must be text, such as "none", not None')
        return str(value)
    if isinstance(default, tuple):
        parts = value.strip("[]()").split(",") if isinstance(value, str) else value
        if not isinstance(parts, list | tuple) or not parts:
            raise InputError(f"{place} must be a list of numbers, not {value!r}")
        return tuple(_converted(place, part, 0.0) for part in parts)
    text = str(value).strip().lower()
    if isinstance(default, bool):
        if text not in ("true", "false", "yes", "no", "1", "0"):
            raise InputError(f"{place} must be true or false, not {value!r}")
        return text in ("true", "yes", "1")
    try:
        number = type(default)(text)
    except ValueError:
        number = math.nan
    if not -math.inf < number < math.inf:
        raise InputError(f"{place} must be {'a whole' if isinstance(default, int) else 'a'} number, not {value!r}")
    if "dropout" in place.rpartition(" ")[2] and not 0 <= number < 1:
        raise InputError(f"{place} must be at least 0 and below 1, not {value}")
    if number < 1 and place.endswith(_SIZES_OF_LAYERS):
        raise InputError(f"{place} must be at least 1, not {value}")
    if number < 0 <= default:
        raise InputError(f"{place} must not be negative, and is {value}")
    return number
