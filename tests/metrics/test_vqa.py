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


def overall(reply, answer, question=""):
    return score_answers([Question(1, 0, question, (answer,))], {1: reply}, "replies").values["overall"]


def test_sentences_are_scored_by_a_rule_that_the_signature_names():
    replies = ["Yes, I can see a kite.", "No, there is no kite."] * 3
    questions = [Question(at, at, "", (truth,)) for at, truth in enumerate(["yes", "no"] * 2 + ["yes"] * 2)]
    scores = score_answers(questions, dict(enumerate(replies)))
    assert scores.values == {"overall": 83.33}
    assert "replies=first-statement" in scores.signatures["overall"]


@pytest.mark.parametrize(
    ("answer", "replies"),
    [
        ("yes", 'yes</s>|Answer: Yes|ASSISTANT: Yes.|**Yes**|"Yes"|Yes it is|The answer is yes.|Yes - a kite.'),
        ("yes", "<think>No? Maybe.</think>Yes.|Question: Is it? Answer: yes|Yes, and no birds. It may be windy."),
        (
            "no",
            "No, I do not see one.|no there isn't|**No**, it is a bird.|Based on the image, no.|No.\n\nIt is a cat.",
        ),
        (
            "red",
            "The bus is red.|It's red|Red. It is a bus.|It is red, not blue.|The bus appears to be **red** in color.",
        ),
        ("red", "In the image, the bus is red and it is parked.|It is a red bus.|\\boxed{red}|Red (like a rose)"),
        ("2", "There are two dogs in the picture.|Two dogs.|I see 2.|2\n\nOne is brown."),
        ("0", "There are no dogs.|None."),
        ("tennis racket", "He is holding a tennis racket.|A tennis racket is in his hand."),
        ("dog", "A dog sits on the couch.|This is a brown dog, lying down."),
        ("B", "B. red|(B) red|B) red|Option B|The correct answer is (B).|Answer: B"),
    ],
)
def test_a_reply_gives_the_answer_that_it_states(answer, replies):
    assert [reply for reply in replies.split("|") if not overall(reply, answer)] == []


@pytest.mark.parametrize(
    ("answer", "replies"),
    [
        (
            "yes",
            "No, I said yes before.|Yes or no|Yes and no.|Yes, maybe.|Yes. No.|Yes, no|Yes, but I am not sure.|yes/no",
        ),
        ("yes", "<think>Yes, it|<think>yes</think>No.|Yesterday.|The answer is not yes.|Yes. Actually, it is not."),
        ("no", "No idea.|No, I cannot tell.|no parking|Yes, there is no doubt.|Not sure.|No one knows.|No, wait, yes."),
        ("red", "It is not red.|It isn't red.|It is red or blue.|It might be red.|Is it red?|red and white|dark red"),
        ("red", "It is red, white and blue.|The bus is blue with a red door.|It is blue. A car is red.|red, white"),
        ("red", "It is anything but red.|It is red. Or blue.|It is colored.|It is red/blue.|Not red."),
        (
            "2",
            "There are 12.|There are 2 or 3.|It is -2.|There are more than two.|It is 2.5.|2 feet|It is two hundred.",
        ),
        (
            "dog",
            "It is a hot dog.|It is a dog house.|There is no dog.|It is a cat and a dog.|Toy dog.",
        ),
        (
            "dog",
            "It is a cat, not a dog.|Maybe the answer is dog.|I don't think the answer is dog.|I doubt it is a dog.",
        ),
        ("2", "There are 2 cats and 3 dogs."),
        ("A", "A dog is there.|B. a dog|A or B"),
    ],
)
def test_a_reply_that_hedges_denies_or_says_more_gives_nothing(answer, replies):
    assert [reply for reply in replies.split("|") if overall(reply, answer)] == []


def test_words_of_the_question_are_no_rivals():
    assert overall("The bus by the blue car is red.", "red", "What color is the bus by the blue car?") == 100
    assert overall("The bus is blue with a red door.", "red", "Is the bus red or blue?") == 0


def test_replies_that_say_neither_yes_nor_no_are_counted_and_too_many_are_refused():
    questions = [Question(at, at, "", ("yes",)) for at in range(4)]
    replies = dict(enumerate(["I see a kite."] * 3 + ["Yes."]))
    with pytest.raises(InputError, match=r"3 of 4 replies .* --rules replies"):
        score_answers(questions, replies)
    record = score_answers(questions, replies, "replies").to_json()
    assert (record["overall"], record["replies"]) == (25, {"neither yes nor no": 75})


def test_the_official_accuracy_reads_no_sentence(caplog):
    asked = [Question(1, 0, "", ("yes",) * 8 + ("no",) * 2)], {1: "No, it is a bird."}
    assert score_answers(*asked).values["overall"] == 0 and "--rules replies" in caplog.text
    read = score_answers(*asked, "replies")
    assert read.values["overall"] == 60 and "vqa-accuracy" not in read.signatures["overall"]
