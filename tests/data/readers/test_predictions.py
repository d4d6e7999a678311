import pytest

from mia.data.readers import Entry, read_predictions
from mia.errors import InputError

REFERENCES = [Entry(42, "a.jpg"), Entry("007", "b.jpg"), Entry("7", "9.jpg")]


def results(*ids):
    return [{"image_id": id_, "caption": f"see {id_}"} for id_ in ids]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ([{"image_id": 5, "id": 0, "caption": "answer"}], "captions"),
        ({"5": "answer"}, "captions"),
        ({"5": ["answer"]}, "captions"),
        ("id;prediction\n5;answer", "captions"),
        ([{"question_id": 5, "image_id": 1, "answer": "answer"}], "answers"),
        ({"results": [{"id": 5, "answer": "answer"}]}, "answers"),
        ("Run 3\n\nQuestion ID\tPrediction\n5\tanswer", "answers"),
    ],
)
def test_the_kind_is_told_from_the_columns(saved, content, kind):
    found = read_predictions(saved(content))
    assert (found.kind, found.texts) == (kind, {5: "answer"})


def test_a_named_column_tells_the_kind(saved):
    assert read_predictions(saved("id,out\n5,2"), {"answer": "out"}).kind == "answers"


@pytest.mark.parametrize("ids", [(7, "007", "42"), ("9.jpg", "photos/b.jpg", "a.jpg")])
def test_texts_come_back_under_the_references_ids_in_their_order(saved, ids):
    matched = read_predictions(saved(results(*ids))).matched(REFERENCES)
    assert list(matched.items()) == [(42, f"see {ids[2]}"), ("007", f"see {ids[1]}"), ("7", f"see {ids[0]}")]


def test_a_subset_needs_consent(saved):
    found = read_predictions(saved(results(42, 7)))
    with pytest.raises(InputError, match=r"2 of 3 images \(1 missing: '007'\).*--subset"):
        found.matched(REFERENCES)
    assert found.matched(REFERENCES, subset=True) == {42: "see 42", "7": "see 7"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "holds no predictions"),
        (results(42, "42", 7), "1 duplicate ids have more than one prediction"),
        (results("a.jpg", "photos/a.jpg"), "1 duplicate ids have more than one prediction: 42"),
        (results(42, "007", 9), "1 of 3 predictions have no references: 9"),
        ([{"image_id": 42, "caption": None}], "record 1: 42 has no caption"),
        ([{"image_id": 42, "caption": ["a", "b"]}], "expected one caption, found 2"),
        ("question_id,answer\n,yes", "line 2: the question_id is empty"),
    ],
)
def test_faults_are_named_even_for_a_subset(saved, content, message):
    with pytest.raises(InputError, match=rf"file\.txt.*{message}"):
        read_predictions(saved(content)).matched(REFERENCES, subset=True)
