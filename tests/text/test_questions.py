import json
import random
from pathlib import Path

import pytest

import mia
from mia.text.languages import CHARACTERS
from mia.text.questions import question_words, read_question
from mia.text.vocabulary import Vocabulary

READY = Vocabulary(
    json.loads((Path(mia.__file__).parent / "ready/coco-vqa/vocabularies.json").read_text())["questions"]
)
GREETING = (
    "Hello there my friend{0} I hope that you are having a really lovely day today{0} "
    "and I would be so glad if you could help me{0} "
)


@pytest.mark.parametrize(
    "text",
    [
        *("Is there a sign!", "is there a sign.", "IS THERE A SIGN?!", "Is there a sign ...", "Is there a sign。"),
        *('Is there a "sign"?', "Is there a 'sign'?", "‘Is there a sign?’", "**Is there a (sign)?**"),
        *(
            "Ｉｓ ｔｈｅｒｅ ａ ｓｉｇｎ？",
            "¿Is there,a sign? 🙂",
            "- Is\xa0there a\u200b sign;\n",
            "Is there—a `sign`",
        ),
    ],
)
def test_marks_and_capitals_change_nothing(text):
    assert question_words(text) == question_words(text, READY) == ["is", "there", "a", "sign"]


def test_marks_within_a_word_stay():
    text = "What’s the dogs' T-shirt's #, isn't it 'Bob's cats' at 10:30, -1.5, 20/20 or $1,000 in the U.S.?"
    expected = "what 's the dogs' t-shirt 's # isn't it bob 's cats at 10:30 -1.5 20/20 or $1000 in the u.s."
    assert question_words(text) == expected.split()


def test_a_stored_vocabulary_is_read_as_it_was_made():
    generator = random.Random(0)
    words = generator.sample(READY.words, len(READY.words))
    for at in range(0, len(words), 8):
        assert question_words(" ".join(words[at : at + 8]) + "?", READY) == words[at : at + 8]


def test_a_word_takes_the_commonest_spelling_that_the_model_knows():
    british = "colour coloured grey centre centred tyres aeroplane favourite organised travelling licence oedema"
    american = "color colored gray center centered tires airplane favorite organized traveling license edema"
    for ours, theirs in [(british, american), (american, british)]:
        known = Vocabulary(f"{ours} {theirs}".split())
        assert question_words(theirs, known) == question_words(ours, known) == ours.split()
    known = Vocabulary(["for", "four", "filed", "filled", "sign!", "sign", "st.", "u.s."])
    assert question_words("four filled sign! St. U.S", known) == ["four", "filled", "sign", "st.", "u.s."]


@pytest.mark.parametrize("mark", [".", "!", ",", "?", "\n"])
def test_a_question_after_a_greeting_is_read(mark):
    read = read_question(GREETING.format(mark) + "What colour is the bus? Thanks!", READY, 24)
    assert read.tokens == ["what", "color", "is", "the", "bus"]
    assert read.cut == [*GREETING.format("").lower().split(), "thanks"]


def test_without_any_mark_the_last_words_are_read():
    assert read_question(GREETING.format("") + "is there a sign", READY, 5).tokens == ["me", "is", "there", "a", "sign"]


def test_a_long_question_loses_its_end():
    assert read_question("If it rains, what is the zzz to do?", READY, 7) == (
        ["if", "it", "rains", "what", "is", "the", "zzz"],
        ["to", "do"],
        [word for word in ("rains", "zzz") if word not in READY],
    )
    assert read_question("Is it red? Say so if it is", READY, 4).tokens == ["is", "it", "red", "say"]


def test_another_script_is_unknown_unless_the_model_has_it():
    assert read_question("这是什么？", READY, 24) == (["这是什么"], [], ["这是什么"])
    assert read_question("你好你好。这是什么？", Vocabulary("这是什"), 4, CHARACTERS) == (
        list("这是什么"),
        list("你好你好"),
        ["么"],
    )


def test_any_text_is_divided_into_what_is_read_and_what_is_cut():
    generator = random.Random(0)
    pieces = [*" .,?!'\"-\n/:", "what ", "is ", "a", "'s", "u.s.", "1", "dog ", "。"]
    for _ in range(500):
        text = "".join(generator.choices(pieces, k=generator.randrange(120)))
        read = read_question(text, READY, 3)
        assert len(read.tokens) <= 3 and sorted(read.tokens + read.cut) == sorted(question_words(text, READY))
