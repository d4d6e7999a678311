import json
import math
import random
import re
import runpy
from pathlib import Path

import pytest

from mia.errors import InputError
from mia.metrics import score_captions
from mia.metrics.spice import f_score, load_wordnet

REFERENCES = {
    1: ["Two brown dogs on a sofa.", "A small dog on a sofa."],
    2: ["A man riding a horse."],
}
PREDICTIONS = {1: "two white dogs on a sofa", 2: "a red bus"}


@pytest.fixture
def without_synonyms(spacy_model, monkeypatch):
    monkeypatch.setenv("MIA_WORDNET", "none")


def test_scores_and_breakdown_by_hand(without_synonyms):
    # Image 1. Caption: dog, sofa, dog-two, dog-white, dog-on-sofa. References: dog, sofa, dog-two, dog-brown,
    # dog-small, dog-on-sofa. Four are shared. Image 2 shares none, and its reference has no attribute.
    scores = score_captions(REFERENCES, PREDICTIONS, ["spice"])
    assert scores.each("SPICE_approx") == pytest.approx({1: 2 * 4 / (5 + 6), 2: 0})
    parts = {key.removeprefix("SPICE_approx_"): value for key, value in scores.values.items() if key != "SPICE_approx"}
    expected = {"Objects": 1 / 2, "Attributes": 2 / (2 + 3), "Relations": 1 / 2, "Color": 0, "Count": 1, "Size": 0}
    assert parts == pytest.approx(expected)
    assert scores.to_json()["denominators"]["SPICE_approx_Color"] == 1
    assert "synonyms=none" in scores.signatures["SPICE_approx"]


def test_a_part_that_no_reference_has_is_undefined(without_synonyms):
    scores = score_captions({1: ["a dog"]}, {1: "a red dog"}, ["spice"])
    assert scores.values["SPICE_approx"] == pytest.approx(2 / 3)
    assert scores.to_json()["SPICE_approx_Color"] is None


def test_captions_that_name_nothing_score_zero_and_shift_no_image(without_synonyms):
    references = {1: ["..."], 2: ["a cat", "", "a cat"], 3: ["a dog"]}
    scores = score_captions(references, {1: "", 2: "A CAT!", 3: "a\rdog"}, ["spice"])
    assert scores.each("SPICE_approx") == {1: 0, 2: 1, 3: 1}


def test_synonyms_match_where_there_is_a_wordnet(spacy_model, tmp_path, monkeypatch):
    for part in ("noun", "verb", "adj", "adv"):
        (tmp_path / f"index.{part}").touch()
        (tmp_path / f"{part}.exc").touch()
    (tmp_path / "index.noun").write_text("couch n 1 0 1 0 00000001\nsofa n 1 0 1 0 00000001\n")
    for wordnet, expected in {"none": 1 / 3, str(tmp_path): 1}.items():
        monkeypatch.setenv("MIA_WORDNET", wordnet)
        scores = score_captions({1: ["a cat on a sofa"]}, {1: "a cat on a couch"}, ["spice"])
        assert scores.values["SPICE_approx"] == pytest.approx(expected)


def test_f_score_agrees_with_comparing_every_pair():
    rng = random.Random(0)
    meanings = {word: frozenset(rng.sample("123456789", rng.randrange(3))) for word in "abcdefg"}

    def share_matched(ours, theirs):
        def match(one, other):
            return len(one) == len(other) and all(
                a == b or meanings[a] & meanings[b] for a, b in zip(one, other, strict=True)
            )

        return sum(any(match(one, other) for other in theirs) for one in ours) / len(ours)

    for _ in range(200):
        ours, theirs = ({tuple(rng.choices("abcdefg", k=rng.randint(1, 3))) for _ in range(6)} for _ in range(2))
        p, r = share_matched(ours, theirs), share_matched(theirs, ours)
        assert f_score(ours, theirs, meanings.get) == pytest.approx(2 * p * r / (p + r) if p else 0)
        assert f_score(ours, theirs) == pytest.approx(2 * len(ours & theirs) / (len(ours) + len(theirs)))


def test_an_overlong_caption_names_its_image(without_synonyms):
    with pytest.raises(InputError, match=r"up to 1000 words.*'b'"):
        score_captions({"a": ["a dog"], "b": ["a dog " * 501]}, {"a": "a dog", "b": "a dog"}, ["spice"])


def test_the_three_targets(shared_data, spacy_model):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/spice.py"))
    assert min(benchmark["factual_scores"](shared_data).values()) >= 65
    assert min(benchmark["flickr8k_taus"](shared_data).values()) >= 0.43
    assert benchmark["fakecap_score"](shared_data) == pytest.approx(0.133, abs=0.015)


def test_the_official_input_is_the_toolkits(tmp_path):
    score_captions({"007": ["A man's hat.", "Café\r\nsign"]}, {"007": "A hat (red)."}, spice_input=tmp_path / "in.json")
    [record] = json.loads((tmp_path / "in.json").read_bytes().decode("ascii"))
    assert re.fullmatch("007 mia:[0-9a-f]{8}", record.pop("image_id"))
    assert record == {"test": "a hat -lrb- red -rrb-", "refs": ["a man 's hat", "café sign"]}


def official(image_id, **f_scores):
    return {"image_id": image_id, "scores": {name: {"pr": 0.9, "re": 0.9, "f": f} for name, f in f_scores.items()}}


def read_official(folder, records):
    (folder / "out.json").write_text(json.dumps(records))
    return score_captions(REFERENCES, PREDICTIONS, ["bleu"], spice_output=folder / "out.json")


@pytest.mark.parametrize("undefined", [None, math.nan, "NaN"])
def test_the_official_output_is_joined_by_id(tmp_path, undefined):
    scores = read_official(
        tmp_path, [official("2", All=0.1, Cardinality=undefined), official(1.0, All=0.4, Cardinality=0.5)]
    )
    assert scores.each("SPICE") == {1: 0.4, 2: 0.1}
    found = {key: value for key, value in scores.values.items() if key.startswith("SPICE")}
    assert found == {"SPICE": 0.25, "SPICE_Count": 0.5}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ({"SPICE": 0.2}, "not SPICE's output"),
        ([{"image_id": 1, "test": "a dog", "refs": []}], "record 1.*looks like SPICE's input"),
        ([official(1, All=0.4)], "1 missing: '2'"),
        ([official(id_, All=0.4) for id_ in (1, 2, "1", 3)], "1 not among the predictions: '3'; 1 repeated: '1'"),
        ([official(1, All=0.4), official(2, All=None)], "image 2.*not a number from 0 to 1"),
        ([official(1, All=40), official(2, All=0.1)], "image 1.*is 40"),
        ([official(1, All=[0.4]), official(2, All=0.1)], "image 1.*not a number"),
        ([official(1, All=0.4, Size=1), official(2, All=0.1)], "image 2.*no F-score for 'Size'"),
    ],
)
def test_a_wrong_official_output_is_explained(tmp_path, records, message):
    with pytest.raises(InputError, match=rf"out\.json.*{message}"):
        read_official(tmp_path, records)


def test_the_official_output_for_other_captions_is_refused(tmp_path):
    def run_spice(references, predictions):
        score_captions(references, predictions, spice_input=tmp_path / "in.json")
        return [official(one["image_id"], All=0.25) for one in json.loads((tmp_path / "in.json").read_text())]

    for others in [(REFERENCES, PREDICTIONS | {2: "a horse"}), (REFERENCES | {2: ["A bus."]}, PREDICTIONS)]:
        with pytest.raises(InputError, match=r"other captions or references of 1 of the 2 images \(2\); give --write"):
            read_official(tmp_path, run_spice(*others))
    scores = read_official(tmp_path, run_spice(REFERENCES, PREDICTIONS))
    assert scores.values["SPICE"] == 0.25 and "unchecked" not in scores.signatures["SPICE"]
    plain = read_official(tmp_path, [official(id_, All=0.25) for id_ in PREDICTIONS])
    assert "captions=unchecked" in plain.signatures["SPICE"]


def test_wordnet_gives_the_meanings_of_words_and_phrases(tmp_path, monkeypatch):
    monkeypatch.setenv("MIA_WORDNET", str(tmp_path))
    with pytest.raises(InputError, match=r"index\.noun cannot be read"):
        load_wordnet()
    nouns = "  1 licence\ncouch n 2 1 @ 2 0 001 002  \nhot_dog n 1 0 1 0 003\n"
    for part, text in {"noun": nouns, "verb": "couch v 1 0 1 0 001\n", "adj": "", "adv": ""}.items():
        (tmp_path / f"index.{part}").write_text(text)
    found = list(map(load_wordnet().synsets, ["couch", "hot dog", "couches"]))
    assert found == [{"n001", "n002", "v001"}, {"n003"}, set()]
