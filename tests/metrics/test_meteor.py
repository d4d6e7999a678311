import sys

import numpy as np
import pytest

from mia.errors import InputError
from mia.metrics import check_metrics, meteor_official, score_captions
from mia.metrics.meteor_approx import EXACT, STEM, align
from mia.metrics.wordnet import load_wordnet
from tests.metrics.toolkit import PREDICTIONS, REFERENCES, published


@pytest.fixture
def tiny_wordnet(tmp_path, monkeypatch):
    files = dict.fromkeys(["index.adj", "index.adv", "noun.exc", "adj.exc", "adv.exc"], "")
    files["index.noun"] = "  1 licence\ncouch n 2 1 @ 2 0 001 002  \nsofa n 1 0 1 0 001  \nhot_dog n 1 0 1 0 003\n"
    files["index.verb"] = "sit v 1 0 1 0 001\n"
    files["verb.exc"] = "sat sit\n"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("MIA_WORDNET", str(tmp_path))


def approximate(candidate, *references):
    return score_captions({1: references}, {1: candidate}, ["meteor-approx"]).values["METEOR_approx"]


def by_hand(precision, recall, chunks, matches):
    return precision * recall / (0.85 * precision + 0.15 * recall) * (1 - 0.6 * (chunks / matches) ** 0.2)


def test_wordnet_gives_meanings_of_words_and_their_base_forms(tiny_wordnet):
    wordnet = load_wordnet()
    assert wordnet.synsets("couch") == wordnet.inflected_synsets("couches") == {"n001", "n002"}
    assert wordnet.inflected_synsets("sat") == {"v001"}
    assert wordnet.synsets("hot dog") == {"n003"}
    assert not wordnet.synsets("couches")


def test_a_folder_that_is_no_wordnet_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MIA_WORDNET", str(tmp_path))
    with pytest.raises(InputError, match=r"index\.noun cannot be read"):
        check_metrics(["meteor-approx"])


def test_the_approximation_by_hand(tiny_wordnet, monkeypatch):
    assert approximate("A red T-shirt.", "a cat", "a red t shirt") == pytest.approx(1)
    assert approximate("", "a cat") == approximate("dog", "a cat") == 0
    # Function words weigh 0.25 and content words 0.75; a stem counts 0.6 and a synonym 0.8.
    pair = ("cats on a sofa", "the cat on a red couch")
    matched = 0.6 * 0.75 + 0.25 + 0.25 + 0.8 * 0.75
    assert approximate(*pair) == pytest.approx(by_hand(matched / 2, matched / 3, chunks=2, matches=4))
    monkeypatch.setenv("MIA_WORDNET", "none")
    assert approximate(*pair) == pytest.approx(by_hand(0.95 / 2, 0.95 / 3, chunks=1, matches=3))


def test_alignment_prefers_exact_matches_then_few_chunks():
    # "a dog" against "a cat and a dog": the second "a" keeps the phrase whole.
    assert align([[(0, EXACT), (3, EXACT)], [(4, EXACT)]]) == (((3, 0, EXACT), (4, 1, EXACT)), 1)
    assert align([[(0, STEM), (5, EXACT)]]) == (((5, 0, EXACT),), 1)


def test_a_caption_too_long_to_align_is_named():
    with pytest.raises(InputError, match="up to 300 tokens; these images have longer: 1"):
        approximate("a " * 301, "a")


@pytest.fixture
def no_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def test_without_its_tables_meteor_takes_another_name(tiny_wordnet, monkeypatch, caplog):
    monkeypatch.delenv("MIA_METEOR", raising=False)
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    assert list(score_captions(REFERENCES, PREDICTIONS, ["meteor"]).values) == ["METEOR_approx"]
    assert "not comparable with published METEOR" in caplog.text


def test_without_java_the_official_scorer_fails_at_once(no_java):
    with pytest.raises(InputError, match="official METEOR needs"):
        check_metrics(["bleu", "meteor-official"])


def stand_in(monkeypatch, program):
    monkeypatch.setattr(meteor_official, "meteor_command", lambda: [sys.executable, "-c", program])


def test_a_scorer_that_dies_is_reported_in_its_own_words(monkeypatch):
    stand_in(monkeypatch, "import sys; sys.exit('out of heap')")
    with pytest.raises(InputError, match="scored 0 of 1 images and exited with 1: out of heap"):
        meteor_official.official_statistics([["a"] * 100_000], [[["a"]]])


def test_a_scorer_that_hangs_is_stopped_and_reaped(monkeypatch):
    started, start = [], meteor_official.subprocess.Popen

    def recording(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    stand_in(monkeypatch, "import time; time.sleep(60)")
    monkeypatch.setattr(meteor_official.subprocess, "Popen", recording)
    monkeypatch.setattr(meteor_official, "SECONDS_TO_START", 0.1)
    with pytest.raises(InputError, match="was stopped"):
        meteor_official.official_statistics([["a"]], [[["a"]]])
    assert started[0].returncode not in (None, 0)


def test_the_distance_of_the_approximation_from_meteor(shared_data):
    pytest.importorskip("pycocoevalcap")
    references, predictions, expected = published(shared_data, "fakecap")
    scores = score_captions(references, predictions, ["meteor", "meteor-approx"])
    assert scores.values["METEOR_approx"] == pytest.approx(expected["METEOR"], abs=0.015)
    assert np.corrcoef([list(scores.each(key).values()) for key in scores.values])[0, 1] >= 0.95
