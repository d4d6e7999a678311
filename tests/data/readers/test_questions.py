import json

import pytest

from mia.data.readers import Entry, read_answers, read_questions
from mia.data.records import Question
from mia.errors import InputError


def asked(*ids):
    return {"questions": [{"question_id": id_, "image_id": id_ // 10, "question": f"Why {id_}?"} for id_ in ids]}


def answered(*ids):
    return {"annotations": [{"question_id": id_, "image_id": id_ // 10, "answer": f"as {id_}"} for id_ in ids]}


def test_official_files_join_by_id(saved):
    answers = [{"answer": text, "answer_id": 1} for text in ["red"] * 6 + ["pink"] * 4]
    note = {"question_id": "10", "image_id": 1, "answers": answers, "multiple_choice_answer": "pink"}
    note |= {"question_type": "why", "answer_type": "Other"}
    found = read_questions(
        [saved(asked(10, 20), "train.json"), saved(asked(11), "val.json"), saved(asked(30), "test.json")],
        [saved(answered(11, 20), "a.json"), saved({"annotations": [note]}, "b.json")],
    )
    assert found.photos == [Entry(1, None, "train"), Entry(2, None, "train"), Entry(3, None, "test")]
    assert found.splits == ["train", "train", "val", "test"]
    assert found.questions == [
        Question(10, 0, "Why 10?", ("red",) * 6 + ("pink",) * 4, "pink", "why", "other"),
        Question(20, 1, "Why 20?", ("as 20",), "as 20"),
        Question(11, 0, "Why 11?", ("as 11",), "as 11"),
        Question(30, 2, "Why 30?"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "Image;Question;Answer 1;Answer 2;Answer 3;Answer 4\r\na.jpg;How many?;3;2;2;\r\n",
        "image,question,answers\na.jpg,How many?,\"['3', '2', '2']\"",
        "image,question,answers\na.jpg,How many?,['3' '2' '2']",
        'image,question,answers\na.jpg,How many?,"[3, 2, 2]"',
        {"file_name": "a.jpg", "text": " How many? ", "answers": [3, 2.0, "2"]},
    ],
)
def test_a_table_with_its_answers_needs_no_ids(saved, content):
    for read in (read_questions, read_answers):
        assert read(saved(content)).questions == [Question(0, 0, "How many?", ("3", "2", "2"), "2")]


def test_answers_that_look_like_nothing_are_answers(saved):
    rows = "".join(f"a.jpg,What?,{answer}\n" for answer in ["0", "None", "NA", ""])
    questions = read_questions(saved(f"image,question,answer\n{rows}")).questions
    assert [question.answers for question in questions] == [("0",), ("None",), ("NA",), ()]


def test_ids_with_zeros_stay_apart(saved):
    questions, answers = saved("qid,image,question\n007,a.jpg,A?\n7,a.jpg,B?"), saved("qid,answer\n7,b\n007,a", "a.csv")
    found = read_questions(questions, answers).questions
    assert [(question.id, question.main_answer) for question in found] == [("007", "a"), ("7", "b")]


@pytest.mark.parametrize(
    ("questions", "answers", "message"),
    [
        (asked(10, 20), answered(10), r"q\.txt: 1 of 2 questions are not in the answers: 20"),
        (asked(10), answered(10, 20), r"a\.txt, record 2: 1 of 2 answers belong to no question: 20"),
        (asked(10, 10), answered(10), r"q\.txt, record 2: question 10 is already at .*record 1"),
        (asked(10), answered(10, 10), r"a\.txt, record 2: question 10 is already at"),
        (asked(10), "qid,image_id,answer\n10,2,no", "is about photo 1, but this answer is about 2"),
        (asked(10), "image_id,answer\n1,no", "an answer needs a 'question_id'"),
        ("qid,image,question\n10,a.jpg, ", answered(10), "line 2: question 10 is empty"),
        (answered(10), asked(10), "expected questions, but there is no 'question'"),
    ],
)
def test_files_that_do_not_fit_are_refused(saved, questions, answers, message):
    with pytest.raises(InputError, match=message):
        read_questions(saved(questions, "q.txt"), saved(answers, "a.txt"))


def test_a_reference_needs_an_answer(saved):
    with pytest.raises(InputError, match="line 3: question 2 has no answer"):
        read_answers(saved("question_id,answer\n1,yes\n2,"))


@pytest.mark.parametrize(("prefix", "count"), [("scoring/vqa/", 3000), ("coco/cocoqa-", 6637)])
def test_the_real_files(shared_data, prefix, count):
    paths = [shared_data / f"{prefix}{name}.json" for name in ("questions", "answers")]
    questions, notes = (json.loads(path.read_text(encoding="utf-8")) for path in paths)
    expected = {q["question_id"]: [q["image_id"], q["question"].strip()] for q in questions["questions"]}
    for note in notes["annotations"]:
        main = note["multiple_choice_answer"]
        expected[note["question_id"]] += [main, *([one["answer"] for one in note.get("answers", [])] or [main])]
    found = read_questions(*paths)
    assert len(found.questions) == count
    assert {q.id: [found.photos[q.photo].id, q.text, q.main_answer, *q.answers] for q in found.questions} == expected
