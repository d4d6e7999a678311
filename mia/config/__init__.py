"""Recipes: TOML files and `key=value` overrides, and the types that check them. Nothing here imports torch."""

from mia.config.recipes import RecipeFile, built_in_recipes, parse_overrides, read_recipe

__all__ = ["RecipeFile", "built_in_recipes", "parse_overrides", "read_recipe"]
