"""The reference of the recipes' keys: types and defaults from the settings, and meanings from keys.toml."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter

from docs.tools.markdown import escaped, listed, table
from mia.api.recipes import resolve_recipe
from mia.concepts.choosing import source_keys
from mia.config import built_in_recipes
from mia.config.settings import LARGEST_SIZE, Key, keys_of, keywords_of
from mia.models.captioning.recipe import feature_heads
from mia.models.hosts.recipe import PRETRAINED, HostRecipe
from mia.models.recipe import Recipe, refiner_keys
from mia.registry import answerers, captioners, concept_sources, refiners
from mia.tasks.captioning.bare_text import CaptioningRecipe
from mia.tasks.vqa import VQARecipe

MEANINGS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_TYPES = {"integer": "integer", "number": "number", "boolean": "true or false", "string": "text", "array": "numbers"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def page() -> list[str]:
    shared, recipes = keys_of(Recipe), built_in_recipes()
    blocks = [
        "# Recipe keys",
        "A [recipe](../ideas.md#recipes) gives each key a value, and `key=value` on the command line wins over it.\n"
        "The defaults here hold where the recipe is silent: `mia recipes NAME size=small` prints the values that a\n"
        "run would use. A *network* key shapes the weights, so a run that starts from another inherits it. A\n"
        "*machine* key may change when a run resumes.",
        "## Every recipe",
        _table(shared),
    ]
    for title, kind in (("Captioners", CaptioningRecipe), ("VQA models", VQARecipe)):
        own = {name: key for name, key in keys_of(kind).items() if name not in shared}
        blocks += [f"## {title}", _table(own, title)]
    of_hosts = HostRecipe.known_keys(PRETRAINED, {"refiner": "none"})
    own = {name: key for name, key in of_hosts.items() if name not in shared}
    lacking = f"These recipes lack the shared keys {listed(sorted(HostRecipe.unused & shared.keys()))}."
    blocks += ["## Pretrained hosts", lacking, _table(own, "Pretrained hosts")]
    parts = {
        **{name: keywords_of(captioners[name], keys_of(CaptioningRecipe)) for name in _ours(captioners)},
        **{name: keywords_of(answerers[name], keys_of(VQARecipe)) for name in _ours(answerers)},
        f"features={', '.join(feature_heads.names())}": keywords_of(feature_heads["+iod"]),
        **{f"refiner={name}": refiner_keys(name, shared) for name in _ours(refiners)},
        **{f"concepts={name}": source_keys(name) for name in _ours(concept_sources)},
    }
    blocks += [
        "## Keys of one part",
        "Each of these exists only in a recipe that uses that model, head, refiner or source.",
    ]
    for title, own in parts.items():
        blocks += [f"### `{title}`", _table(own, title, all_network=True)] if own else []
    rows = [(f"`{name}`", f"`{file.model}`", escaped(file.description), _size(name)) for name, file in recipes.items()]
    return [*blocks, "## The built-in recipes", table(["Recipe", "Model", "What it is", "Default size"], rows)]


def _ours(registry: Any) -> list[str]:
    return sorted(name for name in registry.names() if registry[name].__module__.startswith("mia."))


def _size(recipe: str) -> str:
    return f"`{resolve_recipe(recipe, {})[1].size}`"


def _table(keys: Mapping[str, Key], part: str = "", all_network: bool = False) -> str:
    rows = []
    for name, key in sorted(keys.items()):
        kind = "network" if all_network or key.is_("network") else "machine" if key.is_("machine") else ""
        rows.append([f"`{name}`", _type(key.type), f"`{json.dumps(key.default)}`", kind, meaning_of(name, part)])
    return table(["Key", "Type", "Default", "Kind", "Meaning"], rows)


def _type(kind: Any) -> str:
    bare = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if get_origin(bare) is Literal:
        return listed(get_args(bare))
    schema = TypeAdapter(kind).json_schema()
    limits = {sign: schema.get(name, LARGEST_SIZE) for name, sign in _BOUNDS.items()}
    bounds = [f"{sign} {limit:g}" for sign, limit in limits.items() if limit < LARGEST_SIZE]
    return f"{_TYPES[schema['type']]} {', '.join(bounds)}".strip()


def meaning_of(key: str, part: str = "") -> str:
    if meaning := MEANINGS.get(part, {}).get(key) or MEANINGS["any"].get(key):
        return meaning
    raise LookupError(f"docs/tools/keys.toml does not say what the key `{key}` means")
