"""The drop-in classes against pycocoevalcap's own, which checks BLEU, ROUGE-L and CIDEr-D image by image."""

import random

import numpy as np
import pytest

from mia.errors import InputError
from mia.metrics import coco, score_captions
from tests.metrics.toolkit import published

CLASSES = {"Bleu": "bleu.bleu", "Rouge": "rouge.rouge", "Cider": "cider.cider"}


def assert_same_as_toolkit(name, gts, res, **options):
    theirs = getattr(pytest.importorskip(f"pycocoevalcap.{CLASSES[name]}"), name)(**options)
    ours = getattr(coco, name)(**options)
    assert ours.method() == theirs.method()
    results = theirs.compute_score(gts, res)
    for found, expected in zip(ours.compute_score(gts, res), results, strict=True):
        assert type(found) is type(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    return results[1]


@pytest.mark.parametrize(
    ("name", "options"), [("Bleu", {}), ("Bleu", {"n": 2}), ("Rouge", {}), ("Cider", {}), ("Cider", {"sigma": 2.0})]
)
def test_random_captions_with_any_number_of_references(name, options):
    chance = random.Random(0)

    def caption():
        words = ["a", "b", "c", "d", "1\xa01/2", ""]
        return " ".join(chance.choices(words, k=chance.choice([0, 1, 2, 3, 5, 8, 9, 70])))

    gts = {f"photo {number}": [caption() for _ in range(chance.randint(1, 7))] for number in range(120)}
    assert_same_as_toolkit(name, gts, {id_: [caption()] for id_ in reversed(gts)}, **options)


def test_real_captions_image_by_image(shared_data):
    references, predictions, _ = published(shared_data, "fakecap")
    tokenizer = coco.PTBTokenizer()
    gts = tokenizer.tokenize({id_: [{"caption": text} for text in texts] for id_, texts in references.items()})
    res = tokenizer.tokenize({id_: [{"caption": text}] for id_, text in predictions.items()})
    expected = [*assert_same_as_toolkit("Bleu", gts, res)]
    expected += [assert_same_as_toolkit(name, gts, res) for name in ("Rouge", "Cider")]
    scores = score_captions(references, predictions)
    np.testing.assert_allclose([list(scores.each(key).values()) for key in scores.values], expected, atol=1e-9)


def test_the_tokenizer_keeps_each_caption_with_its_image():
    captions = {1: [{"caption": "A dog.\rRuns!"}, {"caption": "..."}], 2: [], "b": [{"caption": "It's"}]}
    assert coco.PTBTokenizer().tokenize(captions) == {1: ["a dog runs", ""], "b": ["it 's"]}


def test_rouge_of_one_caption():
    # Two of three words in common, each way.
    assert coco.Rouge().calc_score(["a red dog"], ["a big dog"]) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("res", "message"), [({1: ["a"]}, "1 of 2 images; missing: 2$"), ({1: "a", 2: ["a", "b"]}, "those of 1, 2")]
)
def test_results_that_do_not_fit_are_refused(res, message):
    with pytest.raises(InputError, match=message):
        coco.Cider().compute_score({1: ["a"], 2: ["b"]}, res)
