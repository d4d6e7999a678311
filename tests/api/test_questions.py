"""A user's question is read as it was meant, or the user is told what was not read."""

import pytest

import mia
from mia.text.vocabulary import Vocabulary

GREETING = "Hello there, I hope that you are having a really good day, and I am so sorry to bother you again, but my friend and I were wondering. "  # noqa: E501


@pytest.fixture(scope="module")
def model(answerer):
    return mia.load(answerer, precision="fp32")


@pytest.mark.parametrize(
    "other", ["what COLOUR is the circle!", "What color is the “circle”.", f"{GREETING}What color is the circle?"]
)
def test_marks_spelling_and_a_greeting_change_no_answer(model, photo, other):
    assert model.answers(photo, other) == model.answers(photo, "What color is the circle?")
    assert model.answers(photo, other) != model.answers(photo, "Is there a star?")


def test_the_ready_model_reads_the_same_tokens():
    read = mia.load("coco-vqa").text_model.read_questions
    assert read.read("Is there a sign!") == read.read("Is there a sign?") == (["is", "there", "a", "sign"], [], [])
    assert read.read("What colour is it?").tokens == ["what", "color", "is", "it"]
    assert Vocabulary.special.unk not in read(["What colour is it?"], [0], 1).tokens


def test_words_that_are_unknown_or_cut_are_named(model, photo, caplog):
    model.ask(photo, "Is there a zebu?")
    assert "does not know, and so cannot read: 'zebu'" in caplog.text
    model.ask(photo, "Is there a " + "red " * 11 + "green star?")
    assert "Cut from 1 of these 1: 'green star'" in caplog.text


@pytest.mark.parametrize("question", ["这是什么颜色？", "???"])
def test_a_question_with_no_known_word_is_refused(cli, answerer, photo, tmp_path, question):
    assert "knows no word of" in cli("ask", answerer, photo, question, fails=True)
    assert "knows no word of" in cli("explain", answerer, photo, question, "--out", tmp_path / "x.png", fails=True)
