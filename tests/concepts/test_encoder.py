"""One way from a photo to its features and concepts, whoever asks."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close

import mia
from benchmarks.tiny_models import small_siglip
from mia.concepts import concepts_for
from mia.extractors.vision_transformers import SiglipGrid
from tests.extractors.builders import noise_photo
from tests.fixtures.runs import tiny

WORDS = ["dog", "tennis ball", "sofa"]


@pytest.fixture
def siglip(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: False)
    return (tmp_path / "siglip", *small_siglip(tmp_path / "siglip", image_size=224))


@pytest.fixture
def passes(monkeypatch):
    """How many photos SigLIP's vision tower has seen, batch by batch."""
    seen, encode = [], SiglipGrid.encode
    monkeypatch.setattr(SiglipGrid, "encode", lambda self, pixels: seen.append(len(pixels)) or encode(self, pixels))
    return seen


def own_output(model, tokenizer, words, photos):
    prompts = tokenizer([f"a photo of {word}" for word in words], padding="max_length", max_length=12)["input_ids"]
    pixels = torch.tensor(np.stack(photos)).permute(0, 3, 1, 2) / 127.5 - 1
    return model(input_ids=torch.tensor(prompts), pixel_values=pixels)


def test_untrained_siglip_gives_transformers_own_scores_and_text_vectors_in_one_pass(siglip, passes):
    folder, model, tokenizer = siglip
    photos = [noise_photo(224, 224), Image.new("RGB", (224, 224), "red")]
    seen = mia.PhotoEncoder(folder, words=WORDS)(photos)
    expected = own_output(model, tokenizer, WORDS, photos)
    scores, order = expected.logits_per_image.sigmoid().sort(descending=True)
    assert seen.words == [[WORDS[index] for index in row] for row in order]
    assert_close((seen.scores, seen.concepts), (scores, expected.text_embeds[order]), atol=1e-3, rtol=0)
    assert (seen.features.shape, seen.boxes.shape, passes) == ((2, 49, 16), (2, 49, 4), [2])
    fused = mia.MIA(8, 2, visual_dim=16, concept_dim=16)(
        seen.features, seen.concepts, seen.mask, seen.concept_mask
    ).fused
    fused.sum().backward()


def test_a_data_set_and_its_runs_never_run_siglip_again_for_concepts(siglip, passes, album):
    folder = siglip[0]
    album.add("a.png", "b.png", "c.png")
    words = album.write("words.txt", "\n".join(WORDS))
    data = album.prepare(captions=album.captions(), hold_out=0, backbone=folder, concepts=folder, concept_words=words)
    keys = tiny("transformer", epochs=1, refiner="adapter", concept_embedding="vectors")
    mia.train("transformer", data, album.folder / "run", **keys)
    assert passes == [3]
    model = mia.load(album.folder / "run", precision="fp32")
    assert model.caption([album.images / "b.png"]) == [model.predict_all(split="train")["b.png"]]
    assert passes == [3, 1]


def test_a_learnt_head_on_siglip_gives_the_text_towers_vectors(siglip, album):
    folder, model, tokenizer = siglip
    album.add("a.png", "b.png", "c.png")
    captions = album.write("captions.json", {"a.png": ["dog"], "b.png": ["sofa"], "c.png": ["ball"]})
    data = album.prepare(captions=captions, hold_out=0, backbone=folder, concepts="ridge")
    seen = mia.PhotoEncoder.load(data.folder)([album.images / "a.png"])
    assert_close(seen.concepts[0], own_output(model, tokenizer, seen.words[0], [noise_photo(224, 224)]).text_embeds)


def test_a_run_its_data_set_and_a_saved_copy_see_what_was_stored(captioner, scenes, photo, tmp_path):
    table = concepts_for(scenes)
    rows = table.source.scorer.linear.weight.detach()[table.best[59]]
    mia.PhotoEncoder.load(captioner).save(tmp_path / "saved")
    for place in (captioner, scenes.folder, tmp_path / "saved"):
        opened = Image.open(photo)
        seen = mia.PhotoEncoder.load(place)([photo, opened, np.asarray(opened), torch.tensor(np.asarray(opened))])
        assert seen.words == [table.of(59)] * 4
        assert_close(seen.features[3], torch.tensor(scenes.features[59].values).float())
        assert_close((seen.scores[2], seen.concepts[1]), (torch.tensor(table.scores[59]), rows))
        assert seen.mask.all() and seen.concept_mask.all()
    assert not normalize(rows).allclose(rows)


def test_the_command_lists_the_best_concepts(cli, captioner, scenes, photo):
    best = list(concepts_for(scenes).scored(59).items())[:3]
    [record] = json.loads(cli("concepts", captioner, "--top", 3, photo, "--json"))
    assert record == {
        "file_name": photo.name,
        "concepts": [{"word": word, "score": pytest.approx(score)} for word, score in best],
    }
    assert cli("concepts", scenes.folder, photo).startswith(f"{photo.name}\t{best[0][0]} ")


def test_a_run_that_read_no_concepts_points_to_its_data_set(cli, trained, scenes, photo):
    advice = cli("concepts", trained("up-down", refiner="none"), photo, fails=True)
    assert "reads no concepts" in advice
    assert cli("concepts", advice.rpartition(" ")[2], photo) == cli("concepts", scenes.folder, photo)


def test_without_words_there_are_features_alone(photo):
    seen = mia.PhotoEncoder("pixels")(photo)
    assert (seen.features.shape[:2], seen.words, seen.scores.shape, seen.concept_mask.shape) == (
        (1, 49),
        [[]],
        (1, 0),
        (1, 0),
    )


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda _: mia.PhotoEncoder("pixels", words=["dog"]), "no text tower"),
        (lambda _: mia.PhotoEncoder("pixels", words="dog"), "list of words"),
        (lambda _: mia.PhotoEncoder("pixels", words=[]), "holds 0 words"),
        (lambda _: mia.PhotoEncoder("pixels")([]), "no photos"),
        (mia.PhotoEncoder.load, "not a run, a prepared data set or a saved encoder"),
    ],
)
def test_bad_input(tmp_path, attempt, message):
    with pytest.raises(mia.InputError, match=message):
        attempt(tmp_path)
