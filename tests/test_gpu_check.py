"""benchmarks/gpu_check.py seldom runs, and its time on a GPU is not to be lost to a key that has gone."""

import runpy

from mia.api.recipes import resolve_recipe
from tests.fixtures.runs import ROOT


def test_every_way_of_training_names_keys_that_exist(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks/gpu_check.py"))
    for recipe, keys in script["ways_of_training"](tmp_path).values():
        resolve_recipe(recipe, script["KEYS"] | keys)
