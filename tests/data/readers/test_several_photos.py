"""No photo is given a text that may be another's: in records of several photos, and in WebDataset's shards."""

import io
import json
import tarfile

import pytest

from mia.data.readers import Reader, read_answers, read_captions, read_questions
from mia.errors import InputError

TURNS = [{"from": "human", "value": "<image><image>What is in the second?"}, {"from": "gpt", "value": "a cat"}]
ASKED = {"question": "What is in the second?", "answer": "a cat"}


@pytest.mark.parametrize(
    "several",
    [
        {"image": ["a.jpg", "b.jpg"], **ASKED},
        {"image": ["a.jpg", "b.jpg"], "conversations": TURNS},
        {"image_1": "a.jpg", "image_2": "b.jpg", "image_3": None, **ASKED},
        {"image": "a.jpg", "image2": "b.jpg", **ASKED},
        {"image_1": b"a", "image_2": b"b", **ASKED},
    ],
)
def test_a_question_about_several_photos_is_scored_but_not_learnt(several):
    records, reader = [several, {"image": ["c.jpg", "c.jpg"], "question": "What?", "answer": "a cow"}], Reader()
    found = read_questions(records, columns=reader)
    assert [(one.id, found.photos[one.photo].id, one.answers) for one in found.questions] == [(1, "c.jpg", ("a cow",))]
    assert reader.readings[0].left_out["questions about several photos"] == ["the records, record 1"]
    assert len(read_answers(records).questions) == 2
    with pytest.raises(InputError, match="only questions about several photos"):
        read_questions([several])


def test_its_answer_in_another_file_is_left_out_with_it():
    questions = [{"qid": at, "image": ["a.jpg", "b.jpg"][:at], "question": "What?"} for at in (1, 2)]
    found = read_questions(questions, [{"qid": at, "answer": str(at)} for at in (1, 2)])
    assert [one.answers for one in found.questions] == [("1",)]


@pytest.mark.parametrize(
    "texts", [{"caption": ["a dog", "a cat"]}, {"conversations": TURNS}, {"notes": [{"text": "a"}, {"text": "b"}]}]
)
def test_of_several_photos_the_first_gets_only_a_text_that_is_about_them_all(texts):
    records = [{"image": ["a.jpg", "b.jpg"], **texts}, {"image": ["c.jpg", "d.jpg"], "report": "clear lungs"}]
    assert [(entry.id, entry.captions) for entry in read_captions(records)] == [("c.jpg", ("clear lungs",))]


@pytest.fixture
def shard(tmp_path):
    """A shard in which each member holds its own name, unless a pair gives its content."""

    def pack(*members):
        with tarfile.open(tmp_path / "0.tar", "w") as tar:
            for name, text in (member if isinstance(member, tuple) else (member, member) for member in members):
                info = tarfile.TarInfo(name)
                info.size = len(text)
                tar.addfile(info, io.BytesIO(text.encode()))
        return tmp_path / "0.tar"

    return pack


@pytest.mark.parametrize(
    ("members", "captions"),
    [
        (["v1.0/7.jpg", "v1.0/7.caption.txt"], {"v1.0/7.jpg": ["v1.0/7.caption.txt"]}),
        (["7.image.jpg", "7.txt", ("7.meta.json", "{}")], {"7.image.jpg": ["7.txt"]}),
        (["7.depth.png", "7.jpg", "7.jpg.txt"], {"7.jpg": ["7.jpg.txt"]}),
        (["7.jpg", "7.txt", "7.de.txt"], {"7.jpg": ["7.txt"]}),
        (["7.jpg", "7.caption.txt", "7.url.txt"], {"7.jpg": ["7.caption.txt"]}),
        (["7.1.jpg", "7.0.jpg", "7.txt"], {"7.0.jpg": ["7.txt"]}),
        (["a.1.jpg", "a.2.txt", "a.2.jpg", "a.3.jpg"], {"a.1.jpg": [], "a.2.jpg": ["a.2.txt"], "a.3.jpg": []}),
    ],
)
def test_a_samples_key_ends_at_the_first_dot(shard, members, captions):
    assert {entry.id: list(entry.captions) for entry in read_captions(shard(*members))} == captions


def test_a_sample_with_two_photos_is_a_record_of_several(shard):
    asked = json.dumps(ASKED)
    path = shard("1.0.jpg", "1.1.jpg", ("1.json", asked), "2.jpg", "2.mask.png", ("2.json", asked))
    assert [photo.id for photo in read_questions(path).photos] == ["2.jpg"]


def test_a_key_that_is_used_twice_is_refused(shard):
    with pytest.raises(InputError, match=r"0\.jpg: two members have this name"):
        read_captions(shard("0.jpg", ("0.txt", "a dog"), ("0.jpg", "other"), ("0.txt", "a cat")))
