"""Splitting, telling scripts and languages apart, and spelling. Expected values are written by hand."""

import pickle
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer

from mia import InputError
from mia.text.languages import CHARACTERS, MIXED, PTB, WORDS, Language, open_splitter
from mia.text.tokenizers import Spelling

TEXTS = st.text("aBéİß'’-.,1 \n\u0301中文。，Ａก้ำ🐕\ufe0f", max_size=20) | st.text(max_size=10)
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("„Ein Mädchen“ trägt ein T-Shirt – 1,5 m groß.", "ein mädchen trägt ein t-shirt 1,5 m groß"),
        (unicodedata.normalize("NFD", "L’été, ¿qué? Fuß\xadball"), "l'été qué fußball"),
        ("Собака бежит,кот спит", "собака бежит кот спит"),
        ("एक कुत्ता दौड़ता है।", "एक कुत्ता दौड़ता है"),
        ("一只 狗 在 看 ＴＶ 。", "一只 狗 在 看 tv"),
        ("개가 달린다! 🐕", "개가 달린다"),
    ],
)
def test_words(text, words):
    assert WORDS(text) == words.split()


@pytest.mark.parametrize(
    ("text", "scored", "again"),
    [
        ("穿T恤的 ２个人，在跑。", "穿 t 恤 的 2 个 人 在 跑", "穿t恤的2个人在跑"),
        ("ｺｰﾋｰを飲む", "コ ー ヒ ー を 飲 む", "コーヒーを飲む"),
        ("น้ำแข็ง", "น้ำ แ ข็ ง", "น้ำแข็ง"),
        ("A dög, too.", "a d ö g t o o", "a dög too"),
    ],
)
def test_characters(text, scored, again):
    assert CHARACTERS.scored(text) == scored.split()
    assert CHARACTERS.join(CHARACTERS(text)) == again


def test_mixed():
    tokens = MIXED("A red Ｔ恤，น้ำแข็ง and 2个 t-shirts.")
    assert tokens == ["a", "red", "t", "恤", "น้ำ", "แ", "ข็", "ง", "and", "2", "个", "t-shirts"]
    assert MIXED.join(tokens) == "a red t恤น้ำแข็งand 2个t-shirts"


@pytest.mark.parametrize("split", [WORDS, CHARACTERS, MIXED], ids=lambda split: split.name)
@seeded
@given(text=TEXTS)
def test_what_a_model_writes_scores_as_the_caption_that_it_learnt(split, text):
    assert split.scored(split.join(split(text))) == split.scored(text)


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (["A man at a café, with a piñata."], "ptb"),
        (
            [
                "dog, grass, ball, sun, park, tree, sky, café, bench, run",
                "no acute disease; heart size normal",
            ],
            "ptb",
        ),
        (["", "..."], "ptb"),
        (["Ein Mann in einem Boot."], "words"),
        (["Un chien court dans la neige."], "words"),
        (["Um homem a correr com um cão."], "words"),
        (["Seekor anjing sedang berlari."], "words"),
        (["Собака бежит."], "words"),
        (["개가 잔디 위를 달린다."], "words"),
        (["一只 狗 在 草地 上 奔跑 。"], "words"),
        (["一只狗。", "穿T恤的男人在看iPad 旁边有人"], "characters"),
        (["犬が芝生を走っている。"], "characters"),
        (["สุนัขวิ่งบนสนามหญ้า ข้างต้นไม้ใหญ่"], "characters"),
        (["A sign that says 出口 on a wall."], "ptb"),
        (["A dog runs."] * 99 + ["一只狗在跑。"], "ptb"),
        (["A dog runs."] * 49 + ["一只狗在跑。"], "mixed"),
    ],
)
def test_the_splitter_that_fits(texts, name):
    assert Language(texts).splitter.name == name


def test_a_hugging_face_tokenizer(tmp_path):
    pieces = ["[UNK]", "[CLS]", "[SEP]", "a", "dog", "##s", ".", "狗", "跑"]
    bert = BertWordPieceTokenizer({piece: at for at, piece in enumerate(pieces)})
    bert.enable_truncation(2)
    bert.save(str(tmp_path / "tokenizer.json"))
    split = open_splitter(str(tmp_path))
    assert split("A dogs.") == ["a", "dog", "##s", "."]
    assert (split.join(split("A dogs.")), split.join(split("狗跑"))) == ("a dogs.", "狗跑")
    assert split.scored("Dogs, a cat. 猫 \ud83d") == ["dog", "##s", "a", "cat", "猫"]
    assert split.name.startswith(f"{tmp_path.name}:")
    assert "[SEP]" not in pickle.loads(pickle.dumps(split))("a [SEP]")


def test_a_tokenizer_that_cannot_be_opened(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    faults = {
        "charcters": "Did you mean 'characters'",
        "": "unknown tokenizer",
        tmp_path: "has no tokenizer.json",
        tmp_path / "other.json": "not a Hugging Face tokenizer.json",
        tmp_path / "gone": "no such file or folder",
        "nobody/nothing": "cannot be downloaded",
    }
    for name, fault in faults.items():
        with pytest.raises(InputError, match=fault):
            open_splitter(str(name))


def spelling_of(captions, split):
    return Spelling.learn(captions, split, {token for caption in captions for token in split(caption)})


@pytest.mark.parametrize(
    ("split", "captions", "bare", "written"),
    [
        (PTB, ["The man 's TV , in London .", "A cat isn't on a TV."], "tv is n't a man 's", "TV isn't a man's."),
        (PTB, ["a cat", "a dog", "A cow."], "a cow", "a cow"),
        (
            WORDS,
            [*["Sie essen, während er beim Essen ist."] * 2, "Wir essen.", "Er ist ein Mann."],
            "während wir essen während ein mann beim essen ist",
            "Während wir essen, während ein Mann beim Essen ist.",
        ),
        (CHARACTERS, ["狗在跑，旁边有TV。", "人在看，旁边有狗。"], "人在跑旁边有tv", "人在跑，旁边有TV。"),
        (CHARACTERS, ["A dog in Oz.", "A man in Oz."], "a man in oz", "A man in Oz."),
        (WORDS, ["Ein Hund."], "", ""),
    ],
)
def test_spelling(split, captions, bare, written):
    assert spelling_of(captions, split).write(split(bare), split) == written


@pytest.mark.parametrize("split", [PTB, WORDS, CHARACTERS, MIXED], ids=lambda split: split.name)
@seeded
@given(captions=st.lists(TEXTS, min_size=1, max_size=4))
def test_spelling_changes_no_score(split, captions):
    tokens = [token for caption in reversed(captions) for token in split(caption)]
    assert split.scored(spelling_of(captions, split).write(tokens, split)) == split.scored(split.join(tokens))


def test_a_captioner_writes_brackets():
    caption = "A robin (male) on a branch [blurred] in Oz."
    assert PTB.join(PTB(caption)) == "a robin (male) on a branch [blurred] in oz"
    assert spelling_of([caption], PTB).write(PTB(caption), PTB) == caption
    stored = Spelling({"male": " Male", "-rrb-": " -RRB-"}, True, ".")
    assert stored.write(PTB("a robin (male)"), PTB) == "A robin (Male)."


@seeded
@given(st.lists(st.sampled_from([*"()[]{}=^xb", "555", "123", "4567", "dog", ":)", "'s", "u.s.", "&"]), max_size=7))
def test_brackets_change_no_score(words):
    tokens = PTB(" ".join(words))
    assert PTB(PTB.join(tokens)) == tokens and "b-" not in PTB.join(tokens)
