"""`mia locate`, `mia caption --locate` and `mia encode`, with the calls behind them."""

import json
import shutil

import pytest
import torch
from PIL import Image
from safetensors import safe_open
from torch.testing import assert_close

import mia
from mia.concepts.locating import things_named


def test_locate_prints_what_the_call_gives_and_draws_it(cli, captioner, photo, tmp_path):
    found, picture = mia.load(captioner).locate(photo, ["red", "a blue star", "red"]), tmp_path / "found.jpg"
    assert [tuple(part.shape) for part in (found.points, found.boxes, found.scores, found.maps)] == [
        (1, 3, 2),
        (1, 3, 4),
        (1, 3),
        (1, 3, 196),
    ]
    assert_close(found.maps.sum(2), torch.ones(1, 3))
    command = ["locate", captioner, photo, "--words", "red", "a blue star", "red"]
    (record,) = json.loads(cli(*command, "--json", "--picture", picture))
    assert record["file_name"] == photo.name and Image.open(picture).format == "JPEG"
    for key, expected in {"point": found.points, "box": found.boxes, "score": found.scores}.items():
        assert_close(torch.tensor([[place[key] for place in record["located"]]]), expected, atol=1e-4, rtol=0)
    assert cli(*command).splitlines()[1].startswith(f"{photo.name}\ta blue star\t")


def test_a_picture_never_replaces_a_photo(cli, captioner, photo, tmp_path):
    own, other = (shutil.copy(photo, tmp_path / name) for name in ("own.jpg", "other.jpg"))
    command = ["locate", captioner, own, "--words", "red", "--picture"]
    assert "would overwrite" in cli(*command, own, "--force", fails=True)
    assert "--force" in cli(*command, other, fails=True)
    assert own.read_bytes() == other.read_bytes() == photo.read_bytes()


def test_pointing_is_scored_on_photos_that_were_not_learnt(cli, captioner, scene_files):
    command = ["locate", captioner, scene_files / "images", "--boxes", scene_files / "instances.json", "--json"]
    scores = json.loads(cli(*command))
    assert (scores["images"], scores["left_out"]) == (12, {"learnt photos": 48})
    assert scores["Pointing"] > scores["Centre"]
    assert "give --words" in cli(*command, "--words", "red", fails=True)


def test_a_caption_comes_with_the_places_of_its_things(cli, captioner, photo, tmp_path):
    (record,) = json.loads(cli("caption", captioner, photo, "--locate", "--json", "--picture", tmp_path / "a.png"))
    assert record["caption"] == mia.load(captioner).caption([photo])[0]
    words = [place["word"] for place in record["located"]]
    assert words and words == things_named(record["caption"])
    assert len(cli("caption", captioner, photo, "--locate").splitlines()) == 1 + len(words)


@pytest.mark.parametrize(
    ("recipe", "keys", "count"),
    [
        ("visual-attention", {"refiner": "none"}, 0),
        ("visual-attention", {"refiner": "join", "concept_count": 5}, 5),
        ("visual-attention", {"refiner": "adapter", "output": "joined", "concept_count": 5}, 5),
        ("vqa-up-down", {"concept_count": 5, "concept_maps": "aligned", "word_vectors": ""}, 5),
    ],
)
def test_every_run_represents_photos(trained, scenes, recipe, keys, count):
    model, photos = mia.load(trained(recipe, **keys), precision="fp32"), list(map(scenes.open_photo, range(50, 60)))
    refined = model.represent(photos)
    assert (refined.features.shape, refined.concepts.shape, refined.pooled.shape) == (
        (10, 49, 16),
        (10, count, 16),
        (10, 16),
    )
    assert refined.mask.all() and refined.boxes.shape == (10, 49, 4)
    assert refined.words == [words[:count] for words in mia.PhotoEncoder.load(scenes.folder)(photos).words]
    assert_close(model.represent(photos[-1]).features[0], refined.features[-1], atol=1e-4, rtol=0)
    is_joined = "join" in keys.get("refiner", "") + keys.get("output", "")
    rows = torch.cat([refined.features, refined.concepts], 1) if is_joined else refined.features
    assert_close(refined.pooled, rows.mean(1), atol=1e-5, rtol=0)


def test_the_representation_is_what_mia_computes(captioner, photo):
    model, seen = mia.load(captioner, precision="fp32"), mia.PhotoEncoder.load(captioner)([photo])
    network, ids = model.network, torch.tensor([model.text_model.vocabulary.encode(seen.words[0])])
    expected = network.refiner.mia(network.projection.linear(seen.features).relu(), network.embedding(ids)).fused
    assert_close(model.represent([photo]).features, expected.detach(), atol=1e-4, rtol=0)


def test_encode_writes_the_tensors_with_their_photos_and_words(cli, captioner, photo, tmp_path):
    cli("encode", captioner, photo, "--out", out := tmp_path / "photos.safetensors")
    refined = mia.load(captioner).represent([photo])
    with safe_open(out, "pt") as file:
        lists = {key: json.loads(value) for key, value in file.metadata().items()}
        assert lists == {"format": 1, "file_names": [photo.name], "words": refined.words}
        for name in ("features", "mask", "boxes", "concepts", "pooled"):
            assert_close(file.get_tensor(name), getattr(refined, name))
    assert "names a .safetensors file" in cli("encode", captioner, photo, "--out", tmp_path / "a.npy", fails=True)
