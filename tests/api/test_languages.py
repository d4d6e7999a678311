"""Training and scoring in other languages. The scenes' captions are put into them by colour and shape."""

import json
import math
import re

import numpy as np
import pytest

import mia
from mia.explain import explain
from mia.metrics import score_captions
from mia.models.words import with_tokenizer
from tests.fixtures.language_models import of_bytes
from tests.fixtures.runs import tiny

LEARNING = {"width": 32, "epochs": 4, "batch_size": 8, "lr": 0.02, "dropout": 0.0, "validate_every": 4}
SENTENCES = {"de": "Ein Bild, das größere Formen zeigt.", "zh": "图里有形状，也有颜色。"}


@pytest.fixture(scope="module")
def in_language(scenes, scene_files, tmp_path_factory):
    """Every photo has one caption, so what a model should write is known."""
    folder, data = tmp_path_factory.mktemp("languages"), {}
    for name, text in SENTENCES.items():
        captions = [{"file_name": photo.file_name, "caption": text} for photo in scenes.photos]
        sources = {"images": scene_files / "images", "splits": scene_files / "splits", "features": scenes.folder}
        data[name] = mia.prepare(captions=captions, **sources, out=folder / name)
    return data


def train(data, out, **keys):
    mia.train("visual-attention", data, out, **tiny("visual-attention", **{"refiner": "none", **LEARNING, **keys}))
    return mia.load(out)


@pytest.mark.parametrize(
    ("language", "name", "bare"),
    [("de", "words", "ein bild das größere formen zeigt"), ("zh", "characters", "图里有形状也有颜色")],
)
def test_the_default_fits_is_announced_and_is_kept(in_language, language, name, bare, photo, tmp_path, caplog):
    model = train(in_language[language], tmp_path / "run")
    assert caplog.text.count("so their tokens are") == caplog.text.count(f"(tokenizer={name})") == 1
    assert model.caption(photo) == model.caption(photo, consensus=8) == [bare] == [explain(model, photo).text]
    assert model.caption(photo, written=True) == [SENTENCES[language]]
    scores = model.evaluate(written=True)
    assert scores.values["Bleu_4"] == pytest.approx(1)
    assert f"tokenizer={name} " in scores.signatures["Bleu_4"]
    assert model.caption(photo, no_broken_endings=True) == [bare]
    assert "made for English alone: no_broken_endings" in caplog.text
    (tmp_path / "run/spelling.json").unlink()  # as in a run of an earlier release
    assert mia.load(tmp_path / "run").caption(photo, written=True) == [SENTENCES[language]]


def test_a_hugging_face_tokenizer_travels_inside_the_run(in_language, photo, tmp_path):
    copy = tmp_path / "tokenizer.json"
    copy.write_bytes((tmp_path / of_bytes() / copy.name).read_bytes())
    train(in_language["de"], tmp_path / "run", tokenizer=copy, max_words=40, max_length=40, epochs=10, min_count=99)
    copy.unlink()
    model = mia.load(tmp_path / "run")
    assert model.caption(photo) == [SENTENCES["de"]]
    assert model.text_model.cider_scorer.words(model.text_model.tokenizer.encode("Ein Bild, das")) == [
        "ein",
        "bild",
        "das",
    ]
    with pytest.raises(mia.InputError, match="has other tokens"):
        train(in_language["de"], tmp_path / "next", init=tmp_path / "run", tokenizer="words")


def test_a_run_of_pieces_keeps_the_ngram_weights_of_whole_words(trained, scenes):
    by_pieces, by_words = (
        mia.load(trained(name)).text_model.cider_scorer for name in ("language-model", "transformer")
    )
    caption = scenes.captions[0][0]
    ours, theirs = (
        cider_scorer.score(
            [words := cider_scorer.words(cider_scorer.tokenizer.encode(caption))], [[words[1:]]], np.array([0])
        )
        for cider_scorer in (by_pieces, by_words)
    )
    assert 0 < ours == pytest.approx(theirs)


def test_a_run_moves_to_another_script_or_tokenizer(captioner, scenes, in_language, photo, tmp_path):
    model = train(in_language["zh"], tmp_path / "zh", init=captioner, refiner="mia", epochs=8)
    assert model.caption(photo) == ["图里有形状也有颜色"]
    tokenizer = train(
        scenes, tmp_path / "en", init=captioner, refiner="mia", tokenizer="characters", epochs=1
    ).text_model.tokenizer
    assert tokenizer.decode(tokenizer.encode("A red star.")) == "a red star"


def test_chinese_questions_are_read_by_characters(scenes, scene_files, photo, tmp_path):
    asked = {"这是什么颜色？": "红", "有几个形状？": "三"}
    questions = [
        {"file_name": one.file_name, "question": q, "answer": asked[q]} for one in scenes.photos for q in asked
    ]
    data = mia.prepare(
        images=scene_files / "images", questions=questions, features=scenes.folder, out=tmp_path / "data"
    )
    keys = tiny("vqa-up-down", refiner="none", epochs=4, batch_size=8, lr=0.02, word_vectors="")
    mia.train("vqa-up-down", data, tmp_path / "run", **keys)
    model = mia.load(tmp_path / "run")
    assert [model.ask(photo, new) for new in ("是什么颜色", "几个形状")] == ["红", "三"]


def test_concepts_are_in_the_captions_own_tokens_less_the_commonest(album):
    from mia.concepts.texts import Texts

    album.add(*(f"{number}.png" for number in range(16)))
    captions = [
        {"file_name": name, "caption": f"一只{'狗猫鸟'[at % 3]}。", "split": "train"}
        for at, name in enumerate(album.names)
    ]
    data = mia.prepare(images=album.images, captions=captions, backbone="pixels", hold_out=0, out=album.out)
    assert sorted(Texts(data).vocabulary()) == sorted("狗猫鸟")


def test_chinese_is_scored_by_characters(tmp_path, cli, capsys):
    (tmp_path / "truth.json").write_text(json.dumps({"1": ["一只狗在草地上跑。"], "2": ["两个男人骑车。"]}))
    (tmp_path / "said.json").write_text(json.dumps({"1": "一只狗在跑", "2": "两个女人骑车。"}))
    command = ("score", "--references", tmp_path / "truth.json", "--predictions", tmp_path / "said.json", "--json")
    scores = json.loads(cli(*command))
    # 10 of the 11 characters are in the references, which have 14; so are 6 of the 9 pairs.
    assert scores["Bleu_1"] == pytest.approx(10 / 11 * math.exp(1 - 14 / 11))
    assert scores["Bleu_2"] == pytest.approx(math.sqrt(10 / 11 * 6 / 9) * math.exp(1 - 14 / 11))
    assert "tokenizer=characters" in scores["signatures"]["CIDEr"]
    assert json.loads(cli(*command, "--tokenizer", "Words"))["Bleu_1"] == pytest.approx(0, abs=1e-6)
    assert re.search(
        r"tokenizer=bytes:\w{8} ", json.loads(cli(*command, "--tokenizer", of_bytes()))["signatures"]["CIDEr"]
    )
    assert "Did you mean 'characters'" in cli(*command, "--tokenizer", "chars", fails=True)


@pytest.mark.parametrize(
    ("reference", "prediction", "options", "warnings"),
    [
        ("A dog runs.", "a dog", {"metrics": "bleu,endings"}, []),
        ("一只狗在跑。", "狗", {}, ["no blanks between their words, so their tokens are characters"]),
        ("一只狗在跑。", "狗", {"tokenizer": "characters"}, []),
        ("一只狗在跑。", "狗", {"tokenizer": "ptb"}, ["100% of the references have no blanks"]),
        ("一只 狗 在 跑", "一只狗在跑", {"tokenizer": "words"}, ["100% of the predictions have no blanks"]),
        (
            "Ein Hund läuft.",
            "ein Hund",
            {"tokenizer": "words", "metrics": "rouge,endings,bias"},
            ["alone: endings, bias"],
        ),
    ],
)
def test_what_scoring_says(reference, prediction, options, warnings, caplog):
    score_captions({1: [reference]}, {1: prediction}, **{"metrics": "bleu", **options})
    assert len(caplog.messages) == len(warnings)
    assert all(part in message for part, message in zip(warnings, caplog.messages, strict=True))


def test_a_few_chinese_captions_are_scored_by_characters_and_the_others_by_words():
    references = {1: ["A dog runs."], 2: ["Two men ride."], 3: ["一只狗在跑。"]}
    scores = score_captions(references, {1: "a cat runs", 2: "two men ride", 3: "一只猫在跑"})
    assert scores.values["Bleu_1"] == pytest.approx((2 + 3 + 4) / (3 + 3 + 5))
    assert "tokenizer=mixed " in scores.signatures["Bleu_1"]


def test_a_few_chinese_captions_are_learnt_by_characters(scenes, scene_files, tmp_path):
    texts = ["A red star.", "A red star.", "红色的星。"]
    captions = [{"file_name": one.file_name, "caption": texts[at % 3]} for at, one in enumerate(scenes.photos)]
    data = mia.prepare(images=scene_files / "images", captions=captions, features=scenes.folder, out=tmp_path / "data")
    model = train(data, tmp_path / "run", epochs=1)
    assert set(model.text_model.vocabulary.words) == {"a", "red", "star", *"红色的星"}
    assert "tokenizer=mixed " in model.evaluate().signatures["CIDEr"]
    for parent, child in [("words", "mixed"), ("characters", "characters")]:
        inherited = {"words": ["a", " "], "splitter": [parent]}
        assert with_tokenizer("auto", texts, "captions", inherited)["splitter"] == [child]


def test_sgae_refuses_captions_that_its_parser_cannot_read(in_language, tmp_path, spacy_model):
    keys = tiny("sgae", epochs=1, refiner="none", sentence_epochs=0, dictionary_epochs=0)
    with pytest.raises(mia.InputError, match=r"sgae parses English alone.*tokenizer=ptb"):
        mia.train("sgae", in_language["de"], tmp_path / "run", **keys)
    mia.train("sgae", in_language["de"], tmp_path / "run", tokenizer="ptb", **keys)
    assert mia.load(tmp_path / "run").run.finished
