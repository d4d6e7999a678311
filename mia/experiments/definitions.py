"""Tables from TOML files, the built-in ones among them, and from a recipe with keys to vary."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mia.config.recipes import built_in_recipes, read_recipe, read_toml
from mia.errors import InputError, unknown
from mia.experiments.design import MOST_SYSTEMS, Claim, System, Table, as_name
from mia.files import StrPath

FOLDER = Path(__file__).parent / "tables"
_LONGEST_NAME = 100
_BY_TASK: dict[str, dict[str, Any]] = {
    "captioning": {
        "columns": ("Bleu_1", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr"),
        "metrics": ("bleu", "meteor", "rouge", "cider", "endings"),
    },
    "vqa": {"columns": ("yes/no", "number", "other", "overall", "ten answers"), "metrics": (), "criterion": "overall"},
}
#: Varying these trains nothing again.
_DECODING_KEYS = (
    *("beam", "length_penalty", "length_alpha", "temperature", "no_repeats", "no_broken_endings"),
    *("consensus", "consensus_temperature", "consensus_floor", "consensus_splices", "consensus_concepts"),
)


def built_in_tables() -> dict[str, Table]:
    return {path.stem: read_table(path) for path in sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def read_table(name: StrPath) -> Table:
    """A table that `mia experiment --list` names, or a TOML file."""
    if not (path := _file_of(str(name))):
        raise unknown("table", name, built_in_tables())
    document = read_toml(path)
    try:
        return _table(document, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def choose_table(name: str, vary: Mapping[str, Sequence[Any]]) -> Table:
    """What the command's argument names: a table, or a recipe, which is all that it can be if keys are to `vary`."""
    path = _file_of(name)
    is_recipe = "extends" in read_toml(path) if path and path.parent != FOLDER else _is_recipe(name)
    if is_recipe and (vary or not path or path.parent != FOLDER):
        return _table({"recipe": name, "vary": vary}, Path(" ".join([Path(name).stem, *vary]) + ".toml"))
    if not path:
        raise unknown("table or recipe", name, {*built_in_tables(), *built_in_recipes()})
    if vary:
        raise InputError(
            f"--vary goes with a recipe, and {name} is a table; to change a key in every row, add key=value"
        )
    return read_table(path)


def parse_vary(options: Sequence[str]) -> dict[str, list[str]]:
    vary: dict[str, list[str]] = {}
    for option in options:
        key, equals, values = option.partition("=")
        if not equals:
            raise InputError(f"--vary {option}: write KEY=A,B, as in --vary iterations=1,2,3")
        vary.setdefault(key.strip().replace("-", "_"), []).extend(value.strip() for value in values.split(","))
    return vary


def _file_of(name: str) -> Path | None:
    if name.lower().endswith(".toml"):
        return Path(name)
    return next((path for path in FOLDER.glob("*.toml") if as_name(path.stem) == as_name(name)), None)


def _is_recipe(name: str) -> bool:
    try:
        read_recipe(name)
    except InputError:
        return False
    return True


def _table(document: dict[str, Any], path: Path) -> Table:
    _check_keys(document, {*_fields(Table), "recipe", "vary"} - {"name"})
    shared = {"recipe": document.pop("recipe")} if "recipe" in document else {}
    rows, claims = _entries(document, "systems"), _entries(document, "claims")
    if ("vary" in document) == bool(rows):
        raise InputError("a table needs its rows: either [[systems]], or a recipe and [vary]")
    title = path.stem
    if not rows:
        vary = document.pop("vary")
        rows = _varied(vary, Path(str(shared.get("recipe"))).stem)
        title = " by ".join(filter(None, [Path(str(shared.get("recipe"))).stem, " and ".join(vary)]))
        if rows[1:] and not claims:
            pairs = [(row["label"], row["baseline"]) for row in rows[1:]]
            claims = [{"text": "Each setting scores higher than the first.", "pairs": pairs}]
    systems = [_built(System, shared | row, f"system {number}: ") for number, row in enumerate(rows, 1)]
    systems = [dataclasses.replace(system, recipe=_beside(path, system.recipe)) for system in systems]
    tasks = {read_recipe(system.recipe).task for system in systems}
    if len(tasks) > 1:
        raise InputError("a table compares captioners or VQA models, and this one has both")
    own = {"name": as_name(path.stem)[:_LONGEST_NAME] or "table", "title": title, **_BY_TASK.get(tasks.pop(), {})}
    parsed = [_built(Claim, claim, f"claim {number}: ") for number, claim in enumerate(claims, 1)]
    return _built(Table, own | document | {"systems": systems, "claims": parsed})


def _beside(table: Path, recipe: str) -> str:
    """A recipe's file is found from the table's."""
    return str(table.parent / recipe) if recipe.lower().endswith(".toml") else recipe


def _varied(vary: Any, recipe: str) -> list[dict[str, Any]]:
    """A row for each combination of the values, set against the first."""
    if not isinstance(vary, Mapping) or not all(isinstance(values, list) and values for values in vary.values()):
        raise InputError("[vary] gives each key a list of values, as in: iterations = [1, 2, 3]")
    if "seed" in vary:
        raise InputError("to vary the seed, use --seeds N")
    if (count := math.prod(map(len, vary.values()))) > MOST_SYSTEMS:
        raise InputError(f"these values make {count:,} rows, and a table has at most {MOST_SYSTEMS}")
    rows: list[dict[str, Any]] = []
    for values in itertools.product(*vary.values()):
        keys = dict(zip(vary, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in keys.items()) or recipe
        decoding = {key: keys.pop(key) for key in vary if key in _DECODING_KEYS}
        rows.append(
            {"label": label, "keys": keys, "decoding": decoding, "baseline": rows[0]["label"] if rows else None}
        )
    return rows


def _entries(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    entries = document.pop(name, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"begin each of the {name} with a line [[{name}]]")
    return entries


def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _check_keys(given: Mapping[str, Any], known: Any, place: str = "") -> None:
    for key in sorted(given.keys() - set(known)):
        raise InputError(f"{place}{unknown('entry', key, known)}. A recipe's own keys go under `keys`")


def _built(kind: Any, given: Mapping[str, Any], place: str = "") -> Any:
    from pydantic import TypeAdapter, ValidationError

    _check_keys(given, _fields(kind), place)
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
    if not fault["loc"]:
        raise fault["ctx"]["error"]
    cause = "is missing" if fault["type"] == "missing" and not fault["loc"][1:] else f"is not valid: {fault['msg']}"
    raise InputError(f"{place}{fault['loc'][0]} {cause}")
