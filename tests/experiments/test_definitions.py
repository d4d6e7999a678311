import runpy
from dataclasses import replace

import pytest

import mia
from mia.config import built_in_recipes
from mia.config.settings import keys_of
from mia.decoding import Decoding
from mia.experiments import Claim, System, read_table
from mia.experiments.design import built_in_tables, choose_table, parse_vary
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
text = "Is deeper better?"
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
    assert table.claims == [Claim("Is deeper better?", [("3 layers", "1 layer")])]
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


def test_every_key_of_decoding_is_varied_without_training():
    for key in keys_of(Decoding):
        assert [(one.keys, one.decoding) for one in choose_table("up-down", {key: [1]}).systems] == [({}, {key: 1})]


def test_no_table_hides_a_recipe():
    assert built_in_tables().keys().isdisjoint(built_in_recipes())


@pytest.mark.parametrize("name", built_in_tables())
def test_a_built_in_table_has_a_description_and_asks_questions(name):
    table = read_table(name)
    assert table.description and all(claim.text.endswith("?") for claim in table.claims)


def test_the_example_in_python_is_the_built_in_table():
    table, built_in = (
        runpy.run_path(str(ROOT / "experiments/guiding_schemes.py"))["TABLE"],
        read_table("guiding-schemes"),
    )
    rows = [replace(row, published=row.published["CIDEr"]) for row in built_in.systems]
    assert table == replace(built_in, systems=rows, description="")
