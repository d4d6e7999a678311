import json

import pytest

from mia.data.readers import read_answers, read_predictions
from mia.data.records import Question
from mia.errors import InputError
from mia.metrics.vqa import accuracy, normalize_answer, score_answers, soft_score, with_ten_answers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Two dogs.", "2 dogs"),
        ("1,000", "1000"),
        ("t-shirt", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("3.5", "3.5"),
        ("10:30", "10:30"),
        ("the U.S.A.", "usa"),
        ("\tNone\n", "0"),
        ("a", ""),
        ("dont couldnt've couldn'tve couldntve", "don't couldn't've couldn't've couldntve"),
        ("Im lets shes somebody'd", "im lets shes somebodyd"),
        ("x" + "." * 33, "x."),
    ],
)
def test_normalisation(text, expected):
    assert normalize_answer(text) == expected


def test_ten_answers_give_the_published_steps():
    assert [soft_score(matches) for matches in range(6)] == pytest.approx([0, 0.3, 0.6, 0.9, 1, 1])


@pytest.mark.parametrize("count", [2, 4, 10, 11])
def test_each_answer_is_left_out_by_position(count):
    for matches in range(count + 1):
        answers = ["yes"] * matches + ["no"] * (count - matches)
        rounds = [min(1, (answers[:out] + answers[out + 1 :]).count("yes") / 3) for out in range(count)]
        assert accuracy("yes", answers) == pytest.approx(sum(rounds) / count)


@pytest.mark.parametrize(
    ("prediction", "answers", "current", "legacy"),
    [
        ("yes", ["yes"] * 8 + ["no"] * 2, 1, 1),
        ("no", ["yes"] * 8 + ["no"] * 2, 0.6, 0.6),
        ("two", ["2"] * 10, 0, 1),
        ("t-shirt", ["t-shirt"] * 10, 1, 0),
        ("t-shirt", ["t-shirt"] * 9 + ["top"], 1, 1),
        ("none", ["none"] + ["red"] * 9, 0.3, 0),
        ("A", ["a"] * 9 + ["b"], 1, 0),
        (" yes\n", ["yes"] * 9 + ["yes "], 1, 1),
    ],
)
def test_current_and_legacy_rules(prediction, answers, current, legacy):
    assert [accuracy(prediction, answers, rules) for rules in ("current", "legacy")] == pytest.approx([current, legacy])


def test_one_answer_means_exact_match_and_says_so():
    pairs = [("two", "2"), ("red", "Red."), ("a", "A"), ("a", "the"), ("a", ""), ("dog", "dogs")]
    questions = [Question(number, 0, "", (truth,)) for number, (truth, _) in enumerate(pairs)]
    scores = score_answers(questions, {str(number): given for number, (_, given) in enumerate(pairs)})
    assert list(scores.each("overall").values()) == [100, 100, 100, 0, 0, 0]
    assert scores.values == {"overall": 50}
    assert "exact match" in scores.heading and "exact match" in scores.signatures["overall"]


@pytest.mark.parametrize(
    ("same", "pairs"),
    [
        (0, "-5|5 >10|<10 1,5|15 1,5|1.5 0,125|0125 1/2|1-2 B+|B- C++|C vitamin_A|vitamin -.5|.5 >=3|>3"),
        (100, "1995|1995. 1,000|1000 −5|-5 >_10|>10 T-shirt|t_shirt covid-19|covid_19 a_dog|Dog! (A)|a 1/2|1/2."),
        (100, "it’s|it's cafe\u0301|café"),
    ],
)
def test_exact_match_keeps_the_marks_that_carry_meaning(same, pairs):
    for pair in pairs.split():
        truth, given = pair.replace("_", " ").split("|")
        assert score_answers([Question(1, 0, "", (truth,))], {1: given}).values["overall"] == same, pair


def test_ten_answers_keep_the_official_rules_for_signs():
    assert score_answers([Question(1, 0, "", ("-5",) * 9 + ("x",))], {1: "5"}).values["overall"] == 100


def test_a_list_of_accepted_answers_needs_one_match():
    accepted = [("NYC", "New York"), ("red",), ("2", "a pair", "both", "couple", "twin")]
    questions = [Question(number, 0, "", answers) for number, answers in enumerate(accepted)]
    scores = score_answers(questions, {0: "new york", 1: "blue", 2: "Two"})
    assert list(scores.each("overall").values()) == [100, 0, 100]
    assert "any accepted answer" in scores.heading and "accepted=any" in scores.signatures["overall"]


@pytest.mark.parametrize(
    ("answers", "warning"),
    [(("a", "a", "a", "b", "c"), "made for ten answers"), (("it is a dog that runs on the grass",), "are sentences")],
)
def test_a_measure_that_may_not_fit_is_warned_of(caplog, answers, warning):
    score_answers([Question(1, 0, "", answers)], {1: "a"})
    assert warning in caplog.text


def test_figures_by_type_and_the_rules_in_the_report():
    questions = [
        Question(1, 0, "", ("yes",) * 10, question_type="is", answer_type="yes/no"),
        Question(2, 0, "", ("yes",) * 9 + ("no",), question_type="is", answer_type="yes/no"),
        Question(3, 0, "", ("2",) * 10, question_type="how many", answer_type="overall"),
    ]
    record = score_answers(questions, {1: "yes", 2: "no", 3: "two"}, "legacy").to_json()
    assert (record["overall"], record["yes/no"], record["type:overall"]) == (76.67, 65, 100)
    assert record["question_types"] == {"how many": 100, "is": 65}
    assert "rules=legacy" in record["signatures"]["overall"]


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        ({1: "yes"}, {}, "1 of 2 questions; missing: 2"),
        ({1: "yes", 2: "no"}, {}, "no answers to score against: 2"),
        ({1: "yes"}, {"subset": True, "rules": "old"}, "current, legacy"),
    ],
)
def test_bad_input_is_refused(predictions, options, message):
    with pytest.raises(InputError, match=message):
        score_answers([Question(1, 0, "", ("yes",)), Question(2, 0, "")], predictions, **options)


def test_every_real_question_gets_the_official_figure(shared_data):
    folder = shared_data / "scoring/vqa"
    expected = json.loads((folder / "expected.json").read_text())
    questions = read_answers(folder / "answers.json").questions
    scores = score_answers(questions, read_predictions(folder / "predictions.json").texts)
    assert {str(id_): round(value, 2) for id_, value in scores.each("overall").items()} == expected["perQuestion"]
    assert scores.values == {"overall": expected["overall"], **expected["perAnswerType"]}
    assert scores.to_json()["question_types"] == expected["perQuestionType"]


def test_pairs_are_the_questions_that_another_photo_answers_otherwise():
    rows = [
        (0, "Is it red?", "yes"),
        (1, "is it  red", "no"),
        (2, "Is it red?", "no"),
        (0, "How many?", "2"),
        (1, "How many?", "two"),
        (2, "What is it?", "cat"),
        (2, "What is it?", "kitten"),
    ]
    questions = [Question(at, photo, text, (answer,)) for at, (photo, text, answer) in enumerate(rows)]
    pairs = score_answers(questions, dict.fromkeys(range(7), "no")).measure("pairs")
    assert (pairs.value, pairs.denominator) == (66.67, 3)
    assert "pairs" not in score_answers(questions[3:], dict.fromkeys(range(3, 7), "no")).values


def test_ten_answers_are_scored_where_there_are_any():
    predictions = {1: "red", 2: "red", 3: "red"}
    exact = score_answers([Question(at, 0, "", ("pink",)) for at in predictions], predictions)
    voted = [Question(at, 0, "", ("red",) * red + ("pink",) * (10 - red)) for at, red in [("3", 1), ("1", 2), ("9", 9)]]
    scores = with_ten_answers(exact, predictions, voted)
    assert scores.values == {"overall": 0, "ten answers": 45}  # the mean of 0.6 and 0.3
    assert scores.measure("ten answers").statistics.ravel().tolist() == pytest.approx([60, 1, 0, 0, 30, 1])
    with pytest.raises(InputError, match="ten answers for none"):
        with_ten_answers(exact, predictions, voted[2:])
