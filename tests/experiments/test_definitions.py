import runpy
from types import SimpleNamespace

import pytest

import mia
from mia.experiments import Claim, System, read_table
from mia.experiments.definitions import built_in_tables, choose_table, parse_vary
from mia.experiments.trials import Trial
from tests.fixtures.runs import ROOT

DEPTH = """
title = "AoANet's depth"
recipe = "aoanet"
keys = { size = "small" }

[[systems]]
label = "1 layer"
keys = { layers = 1 }

[[systems]]
label = "3 layers"
keys = { layers = 3 }
baseline = "1 layer"

[[claims]]
text = "Deeper is better."
pairs = [["3 layers", "1 layer"]]
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_gives_the_table_that_python_would(tmp_path, encoding, newline):
    (tmp_path / "My depth.TOML").write_text(DEPTH, encoding=encoding, newline=newline)
    table = read_table(tmp_path / "My depth.TOML")
    assert (table.name, table.title, table.keys) == ("my_depth", "AoANet's depth", {"size": "small"})
    assert table.systems == [
        System("1 layer", "aoanet", {"layers": 1}),
        System("3 layers", "aoanet", {"layers": 3}, baseline="1 layer"),
    ]
    assert table.claims == [Claim("Deeper is better.", [("3 layers", "1 layer")])]
    assert "METEOR" in table.columns


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title", "titel", "unknown entry 'titel'. Did you mean 'title'"),
        ("keys = { layers = 3 }", "layers = 3", "system 2: unknown entry 'layers'.*go under `keys`"),
        ('recipe = "aoanet"', "", "system 1: recipe is missing"),
        ('"aoanet"', '"aoa"', "unknown recipe 'aoa'"),
        ('label = "3 layers"', 'label = "1 layer"', "two systems have the label '1 layer'"),
        ('baseline = "1 layer"', 'baseline = "one layer"', "unknown system 'one layer'"),
        ('baseline = "1 layer"', 'recipe = "vqa-ban"', "captioners or VQA models"),
        ('baseline = "1 layer"', "members = 0", "members must be at least 1"),
        ('[["3 layers", "1 layer"]]', '["3 layers", "1 layer"]', "claim 1: pairs is not valid"),
        ("[[claims]]", "[claims]", r"with a line \[\[claims\]\]"),
        ("[[claims]]", "[vary]\nlayers = [1]\n[[claims]]", "either"),
        ("[[claims]]", "[[claims]", "not valid TOML.*line 15"),
    ],
)
def test_a_fault_names_its_file_and_place(tmp_path, old, new, message):
    (tmp_path / "depth.toml").write_text(DEPTH.replace(old, new))
    with pytest.raises(mia.InputError, match=f"depth.toml: .*{message}"):
        read_table(tmp_path / "depth.toml")


def test_varied_keys_make_every_combination_and_decoding_trains_nothing_more(tmp_path):
    table = choose_table("up-down", parse_vary(["guide=concepts, visual", "beam=1,3"]))
    assert (table.name, table.title) == ("up_down_guide_beam", "up-down by guide and beam")
    first = "guide=concepts, beam=1"
    assert [(one.label, one.keys, one.decoding, one.baseline) for one in table.systems] == [
        (first, {"guide": "concepts"}, {"beam": "1"}, None),
        ("guide=concepts, beam=3", {"guide": "concepts"}, {"beam": "3"}, first),
        ("guide=visual, beam=1", {"guide": "visual"}, {"beam": "1"}, first),
        ("guide=visual, beam=3", {"guide": "visual"}, {"beam": "3"}, first),
    ]
    (tmp_path / "mine.toml").write_text('extends = "vqa-ban"')
    (tmp_path / "table.toml").write_text('recipe = "mine.toml"\n[vary]\nglimpses = [1, 2]')
    for table in (read_table(tmp_path / "table.toml"), choose_table(str(tmp_path / "mine.toml"), {"glimpses": [1, 2]})):
        assert [(one.recipe, one.keys["glimpses"]) for one in table.systems] == [
            (str(tmp_path / "mine.toml"), count) for count in (1, 2)
        ]
        assert table.criterion == "overall"


def test_a_name_of_both_a_table_and_a_recipe_is_the_recipe_only_with_keys_to_vary():
    assert choose_table("best-small", {}).title == "The best small captioner"
    assert choose_table("best-small", {"lr": [1, 2]}).title == "best-small by lr"


@pytest.mark.parametrize("name", built_in_tables())
def test_every_row_of_a_built_in_table_is_a_recipe_that_resolves(name):
    table = read_table(name)
    assert table.description
    for system in table.systems:
        assert Trial.of(system, 0, table.keys, SimpleNamespace(fingerprint="")).name


def test_a_script_keeps_its_released_defaults():
    table = runpy.run_path(str(ROOT / "experiments/guiding_schemes.py"))["TABLE"]
    assert (table.name, table.systems[1].published) == ("guiding_schemes", 99.0)
    assert list(table.columns) == ["Bleu_1", "Bleu_4", "METEOR_approx", "ROUGE_L", "CIDEr"]
    assert list(table.metrics) == ["bleu", "meteor-approx", "rouge", "cider", "endings"]
