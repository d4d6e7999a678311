"""The best captions with their scores, prompts and a least length, from a trained run."""

import json

import pytest
import torch

import mia
from mia.concepts import OpenedPhotos
from mia.decoding.consensus import END, coverage
from mia.nn.packing import Captions
from mia.text.naming import names_twice

WAYS = [{"beam": 4}, {"consensus": 24}, {"consensus": 24, "consensus_floor": 0.01}, {"temperature": 1}]


@pytest.fixture(scope="module")
def model(captioner):
    return mia.load(captioner, precision="fp32")


@torch.no_grad()
def log_probabilities(model, photo, caption):
    """By teacher forcing, which no search uses."""
    tokenizer, network = model.text_model.tokenizer, model.network
    ids = [*tokenizer.encode(caption), tokenizer.special.eos][: model.recipe.max_length]
    captions = Captions.from_tokens(torch.tensor([[ids]]), tokenizer.special)
    logits = network.logits(network(network.encode(model.inputs(OpenedPhotos([photo]))), captions))
    return logits.log_softmax(1)[range(len(ids)), ids].tolist()


def test_a_beams_scores_are_the_log_probabilities_of_what_follows_the_prompt(model, photo):
    for prompt in ("", "a small"):
        [best] = model.best_captions([photo], top=6, beam=2, prompt=prompt)
        assert len(dict(best)) == 6
        for caption, score in best:
            assert score == pytest.approx(
                sum(log_probabilities(model, photo, caption)[len(prompt.split()) :]), abs=1e-4
            )


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_decoding_ranks_continues_a_prompt_and_reaches_the_least_length(model, photo, way):
    torch.manual_seed(0)
    for best in model.best_captions([photo] * 2, top=3, prompt=" A Red, ", min_length=17, **way):
        assert [score for _, score in best] == sorted((score for _, score in best), reverse=True)
        assert [(caption[:6], len(caption.split()) >= 17) for caption, _ in best] == [("a red ", True)] * 3


@pytest.mark.parametrize("way", WAYS[:3])
def test_the_first_of_the_best_is_the_caption(model, photo, way):
    assert [model.best_captions([photo], top=4, **way)[0][0].caption] == model.caption([photo], **way)


def test_the_concepts_vote_for_the_draws_that_name_them(model, captioner, photo):
    keys = {"top": 64, "consensus": 64, "consensus_temperature": 1}
    [plain], [voted] = (model.best_captions([photo], consensus_concepts=weight, **keys) for weight in (0, 50))
    seen = mia.PhotoEncoder.load(captioner)([photo])
    scores = dict(zip(seen.words[0], seen.scores[0].tolist(), strict=True))
    gains = {caption: (score - dict(plain)[caption]) / 50 for caption, score in voted}
    expected = coverage([[*caption.split(), END] for caption in gains], scores, model.text_model.cider_scorer.weights)
    assert max(gains.values()) > 0.1
    assert list(gains.values()) == pytest.approx(expected, abs=0.02)
    assert model.caption([photo], consensus=64, consensus_temperature=1, consensus_concepts=50) == [voted[0].caption]


def test_a_run_without_concepts_refuses_their_vote(trained, photo):
    with pytest.raises(mia.InputError, match="reads no concepts"):
        mia.load(trained("up-down", refiner="none")).caption([photo], consensus=4, consensus_concepts=1)


def test_a_high_floor_leaves_the_greedy_caption_alone(model, photo):
    [best] = model.best_captions([photo], consensus=16, consensus_floor=0.99)
    assert [caption for caption, _ in best] == model.caption([photo], beam=1)


def test_fewer_captions_come_back_when_there_are_no_more(model, photo):
    assert len(model.best_captions([photo], top=5, consensus=1)[0]) == 1


def test_the_command_shows_them_for_photos_and_for_stored_features(cli, model, captioner, scenes, photo):
    [best] = model.best_captions([photo], top=2, prompt="a red")
    options = ["--top", 2, "prompt=a red", "--precision", "fp32"]
    assert cli("caption", captioner, photo, *options).splitlines() == [
        f"{photo.name}\t{caption}\t{score:.3f}" for caption, score in best
    ]
    records = json.loads(cli("caption", captioner, "--data", scenes.folder, "--json", *options))
    [record] = [record for record in records if record["file_name"] == photo.name]
    assert record["caption"] == best[0].caption
    assert record["top"] == [{"caption": text, "score": pytest.approx(score, abs=1e-3)} for text, score in best]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": "a Zebra and a gnu"}, "vocabulary lacks 'Zebra', 'gnu'"),
        ({"prompt": "..."}, "has no word"),
        ({"prompt": "a red circle", "max_length": 3}, "has 3 tokens"),
        ({"min_length": 30}, "above max_length"),
        ({"min_length": -1}, "at least 0"),
        ({"top": 0}, "top must be at least 1"),
        ({"top": 10**6}, "top must be below 1000"),
    ],
)
def test_what_cannot_be_met_is_refused_before_a_photo_is_read(model, keys, message):
    with pytest.raises(mia.InputError, match=message):
        model.best_captions(["no such photo.jpg"], **keys)


def test_draws_that_name_a_thing_twice_are_passed_over(captioner, photo):
    model, keys = mia.load(captioner), {"consensus": 64, "consensus_temperature": 1.5}
    [plain], [once] = (model.best_captions([photo], 64, consensus_once=on, **keys) for on in (False, True))
    assert once == [each for each in plain if not names_twice(each.caption.split())] != plain
