import json
import math

import pytest

from mia.data.readers import is_word_list, read_scored_concepts, read_word_list
from mia.errors import InputError

TAGS = '[{"class": "dog", "conf": 0.2}, {"class": "Tennis  Ball", "conf": 0.9}]'


def read_concepts(path):
    return {name: list(scored) for name, scored in read_scored_concepts(path).items()}


@pytest.mark.parametrize(
    "content",
    [
        [{"image_id": 1, "image_concepts": ["tennis ball", "dog", "Dog"]}, {"image_id": 2, "image_concepts": []}],
        {"1": {"dog": 0.2, "tennis ball": 0.9}, "2": []},
        {"1": [["dog", -3], ["tennis ball", -1]], "2": None},
        f"1\t{TAGS}\n2\t[]",
        f"Tags\nid\ttags\n1\t{TAGS}\r\n2\t[]\r\n".encode("utf-16"),
        '1\t" ' + TAGS.replace('"', '""') + ' "\n2\t[]',
        'image_id,tags\n1,"tennis ball, dog"\n2,',
        "image_id;tag;score\n1;dog;0,2\n2;;\n1;tennis ball;0,9",
        "id,labels,score\n1,['dog' 'tennis ball'],\"[0.2, 0.9]\"\n2,[],[]",
    ],
)
def test_every_form_gives_the_concepts_by_falling_score(saved, content):
    path = saved(content)
    assert read_concepts(path) == {1: ["tennis ball", "dog"], 2: []}
    assert not is_word_list(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"1\t{TAGS}\n1\t[]", "line 2: photo 1 already has concepts, at line 1"),
        (f"1\t{TAGS}\n2\t{TAGS[:-9]}", "line 2: the list .* is cut short"),
        (f"Tags\n\t{TAGS}\n2\t[]", "line 2: without a header, a row is an id"),
        (f"1\t{TAGS} and more", "line 1: expected a list of concepts"),
        ("image_id,found\n1,dog", "name it with the heading 'concept'"),
        ("image_id,tag,score\n1,dog,NaN", "line 2: the score of 'dog' must be a number"),
        ("image_id,tag,score\n1,dog,0.5\n1,cat,", "some have none"),
        ([{"id": 1, "tags": ["a", "b"], "score": [1]}], "2 concepts and 1 scores"),
        ({"1": [17, 4]}, "a concept is a word, or a word with its score, not 17"),
    ],
)
def test_faults_are_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_concepts(saved(content))


@pytest.mark.parametrize(
    "content",
    [
        "dog\nphoto\ntennis ball",
        "# animals\r\nWords\r\nDog\r\n\r\nphoto\r\ndog\r\n Tennis  Ball \r\n".encode("utf-16"),
        "dog, NN, 9\nphoto, NN, 8\ntennis ball, NN, 7",
        "dog, photo, tennis ball\n",
        ["dog", "photo", "tennis ball"],
    ],
)
def test_word_lists(saved, content):
    assert read_word_list(saved(content)) == ["dog", "photo", "tennis ball"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a.jpg,dog", "a word on each line"), ("photo,mine\nx,dog", "a word on each line"), ("# none", "holds no words")],
)
def test_other_files_are_no_word_lists(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_word_list(saved(content))


def test_a_repeated_concept_keeps_its_best_score(saved):
    found = read_scored_concepts(saved({"1": [["dog", 0.2], ["cat", 0.5], ["Dog", 0.7]], "2": ["dog"]}))
    assert list(found[1].items()) == [("dog", 0.7), ("cat", 0.5)] and math.isnan(found[2]["dog"])


def test_the_real_tags(shared_data):
    path, expected = shared_data / "formats/predicted-tags.tsv", {}
    for id_, tags in (line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()):
        ranked = sorted(json.loads(tags), key=lambda tag: tag["conf"], reverse=True)
        expected[int(id_)] = list(dict.fromkeys(tag["class"].lower() for tag in ranked))
    assert len(expected) == 100
    assert read_concepts(path) == expected


def test_the_real_vocabulary(shared_data):
    path = shared_data / "formats/concept-vocabulary.txt"
    assert read_word_list(path) == [line.split(", ")[0] for line in path.read_text(encoding="utf-8").splitlines()]
