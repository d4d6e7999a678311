import json

import pytest

from mia.errors import InputError
from mia.metrics import score_captions
from mia.metrics.bias import ObjectFinder
from mia.text.ptb import tokenize


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("Two men, a woman and children", "person,person,person"),
        ("A hot dog near two dogs", "hot dog,dog"),
        ("teddy bears and a bear", "teddy bear,bear"),
        ("a baby elephant, a baby animal and a baby", "elephant,person"),
        ("a passenger jet and a passenger train with passengers", "airplane,train,person"),
        ("a toilet seat", "toilet"),
        ("the seat of a toilet", "toilet"),
        ("a seat", "chair"),
        ("train tracks and home plate", ""),
        ("a stove top oven", "oven"),
        ("a laptop computer", "laptop"),
        ("a motor bike, a cheesecake and an iPhone", "motorcycle,cake,cell phone"),
        ("a wine glass, wine glasses and glasses", "wine glass,wine glass"),
        ("a bus, buses, knives, mice, geese, calves", "bus,bus,knife,mouse,bird,cow"),
        ("puppies, benches, ties, policemen, scissors", "dog,bench,tie,person,scissors"),
        ("skis under blue skies", "skis"),
        ("the cat's bow tie", "cat,tie"),
    ],
)
def test_mentions(caption, objects):
    assert ",".join(ObjectFinder().mentions(tokenize(caption))) == objects


def test_every_coco_category_is_found_under_its_own_name(shared_data):
    names = [
        category["name"] for category in json.loads((shared_data / "coco/instances.json").read_text())["categories"]
    ]
    assert len(names) == 80
    assert [ObjectFinder().mentions(name.split()) for name in names] == [[name] for name in names]


def test_scores_by_hand():
    references = {1: ["a man on a sofa"], 2: ["a table"], 3: ["a field"]}
    predictions = {
        1: "a boy and a dog on a couch",  # all true: two by the reference, the dog by its box
        2: "a cat and a cat on a desk",  # the cat is invented, twice
        3: "a green field",
    }
    scores = score_captions(references, predictions, ["chair"], boxes={1: ["dog"], 2: ["cup"], 3: []})
    assert scores.values == pytest.approx({"CHAIR_i": 2 / 6, "CHAIR_s": 1 / 3})
    assert scores.to_json()["denominators"] == {"CHAIR_i": 6, "CHAIR_s": 3}


def test_no_mentions_is_undefined():
    scores = score_captions({1: ["a dog"]}, {1: "a field"}, ["chair"], boxes={1: ["dog"]}).to_json()
    assert (scores["CHAIR_i"], scores["CHAIR_s"]) == (None, 0)


def test_labels_from_other_data_sets_are_objects_too():
    boxes = {1: ["Sofa", "traffic_light", "Star"], 2: ["circle"]}
    predictions = {1: "two stars, a couch and a traffic light", 2: "a star in a circle"}
    scores = score_captions({1: ["things"], 2: ["things"]}, predictions, ["chair"], boxes=boxes)
    assert scores.each("CHAIR_i") == {1: 0, 2: 1 / 2}


def test_the_signature_tells_sets_of_boxes_apart():
    def signature(first, second):
        scores = score_captions({1: ["a"], 2: ["a"]}, {1: "a", 2: "a"}, ["chair"], boxes={1: first, 2: second})
        return scores.signatures["CHAIR_i"]

    assert signature(["dog", "cat"], []) == signature(["cat", "dog"], []) != signature([], ["dog", "cat"])


def test_boxes_are_required():
    with pytest.raises(InputError, match="boxes"):
        score_captions({1: ["a dog"]}, {1: "a dog"}, ["chair"])
