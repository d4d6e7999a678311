"""The manual: its reference is whole and current, and its tutorials work when followed."""

import re
import shlex
from pathlib import Path

import pytest

import mia
from docs.tools import keys, reference
from mia.api.recipes import resolve_recipe
from mia.config import built_in_recipes
from tests.fixtures.runs import ROOT

#: A fenced block, and the file that the sentence before it says to save it as.
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
#: All that differs from the pages: less data, less training, and no download.
SHORTENED = {
    r"(?s)## A model from the hub.*?\n## ": "## ",  # tests/test_examples.py runs it
    r"(draw_scenes\(.scenes.), \d+": r"\1, 30",
    r"range\(300\)": "range(3)",
    r"epochs ?= ?(6|12)": "epochs=1",
    r"aligned-captions (.*) init=coco-captions": r"visual-attention \1 epochs=1 init=my-captioner",
    r"(\$ mia train .*)": r"\1 width=16 refiner_feedforward=16",
    r"(mia prepare --images photos .*)": r"\1 --backbone pixels",
    r" DATA ": " data ",
}


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def test_the_reference_is_current():
    stale = [path.name for path, text in reference.pages().items() if read(path) != text]
    assert not stale, "run `make docs`, and commit docs/reference"


def test_the_reference_has_every_public_name_and_key():
    rows = " ".join(re.findall(r"^\| `.*", read("docs/api.md"), re.MULTILINE))
    names = {*mia.__all__, *re.findall(r"`([A-Za-z]\w+)`", rows)}
    assert names - set(re.findall(r"\w+", read("docs/reference/python.md"))) == {"__version__"}
    used = {key for name in built_in_recipes() for key in resolve_recipe(name, {})[1].keys()}  # noqa: SIM118
    assert used - set(re.findall(r"^\| `(\w+)`", read("docs/reference/keys.md"), re.MULTILINE)) == {"model"}


def test_no_meaning_outlives_its_key():
    listed = set(re.findall(r"^\| `(\w+)`", read("docs/reference/keys.md"), re.MULTILINE))
    assert {key for part in keys.MEANINGS.values() for key in part} <= listed


def test_a_key_with_no_meaning_stops_the_build():
    with pytest.raises(LookupError, match="no_such_key"):
        keys.meaning_of("no_such_key")


@pytest.fixture
def follow(tmp_path, monkeypatch, cli, capsys):
    """`follow(name)` does all that a tutorial says, in an empty folder, and gives what that printed."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        text, names, printed = read(f"docs/tutorials/{name}.md"), {}, []
        for pattern, shorter in SHORTENED.items():
            text = re.sub(pattern, shorter, text)
        for file, language, block in BLOCK.findall(text):
            if language == "toml":
                Path(file).write_text(block, encoding="utf-8")
            elif language == "python":
                exec(block, names)
                printed.append(capsys.readouterr().out)
            elif language in ("console", "sh"):
                for line in re.findall(r"^\$ (.*)" if language == "console" else ".+", block, re.MULTILINE):
                    program, *arguments = shlex.split(line)
                    if program == "python":
                        exec(arguments[-1], {})
                    else:
                        printed.append(cli(*arguments))
        return "".join(printed)

    return run


def test_plugging_in(follow):
    lines = follow("plug-in").splitlines()
    scores = dict(line.split(": ") for line in lines if ": " in line)
    assert "True" in lines
    assert list(scores) == ["Alone", "With the adapter", "With another photo's concepts", "Loaded again"]
    assert scores["Loaded again"] == scores["With the adapter"]


def test_training_on_your_own_photos(follow):
    printed = follow("own-photos")
    assert "Left out nothing" in printed
    assert "95% interval" in printed
    assert "\nnew.jpg\t" in printed
    assert "data:image/" in Path("attention.html").read_text(encoding="utf-8")
    assert mia.load("my-captioner").caption(["new.jpg"]) == mia.load("runs/mia").caption(["new.jpg"])
    assert "ROUGE_L" in printed  # only the last step's `mia evaluate` gives it


def test_comparing_guiding_schemes(follow):
    assert "Is it better that the concepts guide first?" in follow("guiding-schemes")
    assert len(list(Path("study/runs").glob("*seed*"))) == 9  # the two tables share six
    for promised in ("report.html", "tables/schemes.tex", "tables/schemes.csv", "tables/schemes*.pdf"):
        assert list(Path("study").glob(promised)), promised
