"""Recipes: checked settings, read from TOML files and `key=value` overrides. Nothing here imports torch."""

from mia.config.recipes import RecipeFile, built_in_recipes, parse_overrides, read_recipe, resolve
from mia.config.settings import Recipe, Training, setting

__all__ = [
    "Recipe",
    "RecipeFile",
    "Training",
    "built_in_recipes",
    "parse_overrides",
    "read_recipe",
    "resolve",
    "setting",
]
