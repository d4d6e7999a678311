import json

import pytest

from mia.errors import InputError
from mia.metrics import check_metrics, score_captions
from mia.metrics.scores import one_line
from mia.version import __version__
from tests.metrics.toolkit import CIDER_BY_IMAGE, PREDICTIONS, REFERENCES, SCORES, published


def close(expected):
    return pytest.approx(expected, abs=1e-6)


def test_scores_are_the_toolkits():
    scores = score_captions(REFERENCES, PREDICTIONS)
    assert scores.values == close(SCORES)
    assert list(scores.each("CIDEr").values()) == close(CIDER_BY_IMAGE)


@pytest.mark.parametrize("name", ["vinvl", "up-down-vc", "fakecap"])
def test_published_systems_get_the_toolkits_scores(shared_data, name):
    references, predictions, expected = published(shared_data, name)
    assert score_captions(references, predictions).values == close({key: expected[key] for key in SCORES})


def test_both_sides_are_tokenised_alike():
    shouted = {id_: [f"{text.upper()}!" for text in texts] for id_, texts in REFERENCES.items()}
    written = {id_: f"{text.capitalize()}." for id_, text in PREDICTIONS.items()}
    assert score_captions(shouted, written).values == close(SCORES)


def test_a_line_break_in_one_caption_shifts_no_other():
    assert score_captions(REFERENCES, PREDICTIONS | {1: "a dog\rruns on\nthe\u2028grass"}).values == close(SCORES)


def test_a_mixed_fraction_is_two_words_to_bleu_and_one_to_rouge():
    values = score_captions({1: ["1 1/2 cakes"]}, {1: "1 1/4 cakes"}, "bleu,rouge").values
    assert (values["Bleu_1"], values["ROUGE_L"]) == close((2 / 3, 1 / 2))


def test_one_image_scores_no_cider_and_says_why(caplog):
    values = score_captions({1: REFERENCES[1]}, {1: PREDICTIONS[1]}).values
    assert values == close(dict.fromkeys(SCORES, 1.0) | {"CIDEr": 0.0})
    assert "always 0 on one image" in caplog.text


def test_word_weights_can_come_from_a_larger_corpus(caplog):
    scores = score_captions({1: REFERENCES[1]}, {1: PREDICTIONS[1]}, ["cider"], idf_references=REFERENCES)
    assert scores.values["CIDEr"] == close(CIDER_BY_IMAGE[0])
    assert "df=3x2:" in scores.signatures["CIDEr"]
    assert not caplog.text


def test_cider_is_not_clipped_and_the_table_states_its_scale():
    scores = score_captions({k: v[:1] for k, v in REFERENCES.items()}, {k: v[0] for k, v in REFERENCES.items()})
    assert scores.values["CIDEr"] == close(10)
    assert "x100" in str(scores) and "1000.00" in str(scores)


def test_a_subset_is_scored_only_on_request():
    two = {1: PREDICTIONS[1], 2: PREDICTIONS[2]}
    with pytest.raises(InputError, match=r"2 of 3 images; missing: 3"):
        score_captions(REFERENCES, two)
    values = score_captions(REFERENCES, two, subset=True).values
    assert (values["Bleu_4"], values["CIDEr"]) == close((0.717359, 4.137157))


def test_ids_join_as_text_and_keep_the_references_type():
    references = dict(zip([42, "007", "7"], REFERENCES.values(), strict=True))
    scores = score_captions(references, {7: PREDICTIONS[3], "42": PREDICTIONS[1], "007": PREDICTIONS[2]})
    assert scores.each("CIDEr") == close(dict(zip([42, "007", "7"], CIDER_BY_IMAGE, strict=True)))


@pytest.mark.parametrize(
    ("references", "predictions", "message"),
    [
        (REFERENCES, {}, "no predictions"),
        (REFERENCES, PREDICTIONS | {9: "a"}, "1 of 4 predictions have no reference: 9"),
        (REFERENCES, PREDICTIONS | {"1": "a"}, "predictions repeat 1 of their ids: '1'"),
        (REFERENCES, PREDICTIONS | {2: ["a"]}, "one string, unlike those for 2"),
        (REFERENCES, PREDICTIONS | {2: "a" * 20_001}, "predictions of 2 have more"),
        (REFERENCES | {2: "a cat"}, PREDICTIONS, "list of one or more strings, unlike those of 2"),
        (REFERENCES | {2: []}, PREDICTIONS, "list of one or more strings, unlike those of 2"),
    ],
)
def test_bad_input_is_refused_even_for_a_subset(references, predictions, message):
    with pytest.raises(InputError, match=message):
        score_captions(references, predictions, subset=True)


def test_empty_predictions_score_nothing():
    assert score_captions(REFERENCES, dict.fromkeys(REFERENCES, "...")).values == close(dict.fromkeys(SCORES, 0))


def test_broken_endings_are_counted_with_their_denominator():
    record = score_captions(REFERENCES, {1: "A man with a.", 2: "a man with a dog", 3: ""}, ["endings"]).to_json()
    assert record["Broken_endings"] == close(2 / 3)
    assert record["denominators"] == {"Broken_endings": 3}


def test_a_signature_follows_the_references_but_not_their_order():
    def signature(references):
        return score_captions(references, PREDICTIONS).signatures["CIDEr"]

    original = signature(REFERENCES)
    assert original.startswith("cider-d df=references tokenizer=ptb images=3 refs=2:")
    assert original.endswith(f"mia={__version__}")
    assert signature({id_: texts[::-1] for id_, texts in reversed(REFERENCES.items())}) == original
    assert signature(REFERENCES | {1: ["a dog", "a puppy"]}) != original


def test_an_undefined_figure_is_null_in_json_and_a_word_in_the_table():
    scores = score_captions({1: ["a dog"]}, {1: "sunshine"}, ["chair"], boxes={"1": ["dog"]})
    assert json.loads(json.dumps(scores.to_json(each=True), allow_nan=False))["CHAIR_i"] is None
    assert "undefined  of 0 mentions" in str(scores)


def test_boxes_must_cover_the_scored_images():
    with pytest.raises(InputError, match="lack 2 of the 3 scored images: 2, 3"):
        score_captions(REFERENCES, PREDICTIONS, ["chair"], boxes={1: []})


def test_metric_names():
    assert check_metrics("BLEU, cider,bleu") == ("bleu", "cider")
    with pytest.raises(InputError, match="Did you mean 'cider'"):
        check_metrics(["cider-d"])
    with pytest.raises(InputError, match="no metric"):
        check_metrics(",")


@pytest.mark.parametrize(
    "wrapping",
    [
        *("<start> {} <end>", "{}</s><pad>", "{}<end_of_utterance>", "**Caption:** *{}*", "# {}", '"{}"<|im_end|>'),
        "USER: <image> Describe the dog. ASSISTANT: {}",
        "<|im_start|>user\nWhat is it?<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>",
        "user\nWhat is it?\nassistant\n{}",
        "[INST] Describe it [/INST] {}",
        "<think>A cat? No.</think>\n<answer>{}</answer>",
        "Sure! Here is a short caption for the photo:\n\n{}",
    ],
)
def test_what_stands_around_a_caption_is_not_scored(wrapping):
    predictions = {id_: wrapping.format(text) for id_, text in PREDICTIONS.items()}
    references = {id_: list(map(wrapping.format, texts)) for id_, texts in REFERENCES.items()}
    assert score_captions(REFERENCES, predictions).values == close(SCORES)
    assert score_captions(references, predictions, idf_references=references).values == close(SCORES)


def test_segmented_references_and_unsegmented_predictions_meet_in_characters():
    references = {1: ["一只 狗 在 跑"]}
    assert score_captions(references, {1: "一只狗在跑"}, "rouge").values == {"ROUGE_L": 1}
    assert "tokenizer=words" in score_captions(references, {1: "一只"}, "rouge").signatures["ROUGE_L"]


def test_english_word_lists_score_no_other_language():
    german = {1: ["Ein Hund läuft."]}, {1: "ein Hund am"}
    assert list(score_captions(*german, "rouge,endings,bias").values) == ["ROUGE_L"]
    with pytest.raises(InputError, match=r"English alone: endings.*--tokenizer ptb"):
        score_captions(*german, "endings")
    assert score_captions(*german, "endings", tokenizer="ptb").values == {"Broken_endings": 1}


def test_a_printed_name_keeps_all_but_control_characters():
    assert one_line("[2024]  9.41\u202fAM\xa0👩\u200d🔬\\.jpg") == "[2024]  9.41\u202fAM\xa0👩\u200d🔬\\.jpg"
    assert one_line("a\t\n\r\x1b\x85\u2028\udcff") == r"a\t\n\r\x1b\x85\u2028\udcff"
