"""A test that declares no need sees a fresh machine, whatever this one has."""

import shutil

import pytest

from mia.errors import InputError
from mia.extractors import open_extractor
from mia.metrics.spice import load_wordnet
from mia.text.graphs import require_parser
from tests.fixtures.runs import python


def test_a_declared_model_is_there_and_leaves_nothing_behind(downloads, spacy_model, wordnet):
    """It comes first, so that the next test also finds what a cache would keep."""
    assert open_extractor("resnet50").dim == 2048
    assert "en_core_web_sm" in require_parser()
    assert wordnet.synsets("sofa") & wordnet.synsets("couch")


def test_undeclared_needs_are_hidden():
    assert [shutil.which(name) for name in ("java", "chromium", "g++", "git")] == [None] * 4
    assert load_wordnet() is None
    with pytest.raises(InputError, match="spaCy"):
        require_parser()
    with pytest.raises(InputError, match="cannot be downloaded"):
        open_extractor("resnet50")


def test_they_are_hidden_from_subprocesses_too():
    code = "import shutil, huggingface_hub as hub; print(shutil.which('java'), hub.is_offline_mode(), "
    code += "hub.try_to_load_from_cache('timm/resnet50.a1_in1k', 'config.json'))"
    assert python("-c", code) == "None True None\n"


@pytest.mark.parametrize("time", ["first", "second"])
def test_a_need_may_be_declared_late(request, time):
    assert shutil.which("java") is None
    assert request.getfixturevalue("java") == shutil.which("java")
