"""`mia train` and `mia recipes`."""

import argparse
from typing import Any

from mia.cli.options import add_overrides, import_for_training, is_main_process
from mia.config import built_in_recipes, parse_overrides
from mia.errors import InputError


def add_command(commands: Any) -> None:
    description = "Train a recipe on a prepared data set. The same command goes on where it stopped."
    parser = commands.add_parser("train", help="train a captioner or a VQA model", description=description)
    parser.add_argument("recipe", metavar="RECIPE", help="a name that `mia recipes` lists, or a TOML file")
    parser.add_argument("--data", required=True, metavar="DATA", help="the folder that `mia prepare` made")
    parser.add_argument("--out", required=True, metavar="RUN", help="the folder to make")
    add_overrides(parser, "size=small refiner=none")
    parser.set_defaults(run=run)

    description = "List the recipes, or show every key of one."
    parser = commands.add_parser("recipes", help="list the recipes, or show one", description=description)
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help="a name or a TOML file")
    add_overrides(parser, "size=small")
    parser.set_defaults(run=show_recipes)


def run(arguments: argparse.Namespace) -> None:
    overrides: dict[str, Any] = parse_overrides(arguments.overrides)
    if "callback" in overrides:
        raise InputError("callback is for mia.train in Python; a command follows its run with track=NAME")
    for key in sorted({"recipe", "data", "out"} & set(overrides)):
        raise InputError(f"{key} is an argument of the command, not a key of the recipe; see `mia train --help`")
    import_for_training()
    from mia.api import train

    result = train(arguments.recipe, arguments.data, arguments.out, **overrides)
    if is_main_process():
        print(describe_result(arguments.out, result))


def describe_result(out: str, result: dict[str, Any]) -> str:
    scores, score = result["validation"], ""
    if "CIDEr" in scores:
        score = f", validation CIDEr {100 * scores['CIDEr']:.1f}"
    elif "overall" in scores:
        score = f", validation accuracy {scores['overall']:.1f}"
    kept = f"epoch {result['best_epoch']}" if result["best_epoch"] else "the weights that it started from"
    return f"{out}: kept {kept}{score}; {result['seconds'] / 60:.1f} minutes of training"


def show_recipes(arguments: argparse.Namespace) -> None:
    if arguments.recipe is None:
        recipes = built_in_recipes()
        width = max(map(len, recipes))
        for name, recipe in sorted(recipes.items(), key=lambda item: (item[1].task, item[0])):
            print(f"{name:<{width}}  {recipe.description}")
        return
    import json

    from mia.api.recipes import resolve_recipe

    _, resolved = resolve_recipe(arguments.recipe, parse_overrides(arguments.overrides))
    print("\n".join(f"{key} = {json.dumps(value)}" for key, value in resolved.keys().items()))
