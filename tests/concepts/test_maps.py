"""Where words are: from SigLIP's patches, and from a noisy-OR head's evidence."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import mia
from benchmarks.tiny_models import small_siglip
from mia.concepts import concepts_for
from mia.concepts.locating import Located, things_named
from mia.concepts.maps import EvidenceMapper, Mapped, kept_maps, moved, shuffled
from mia.data.dataset import PreparedData
from mia.extractors import grid_boxes
from mia.extractors.dual_encoder import TextTower
from tests.extractors.builders import noise_photo
from tests.fixtures.runs import tiny


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    pytest.importorskip("transformers")
    return (folder := tmp_path_factory.mktemp("siglip"), *small_siglip(folder, image_size=56))


@pytest.fixture(scope="module")
def patched(siglip, scene_files, tmp_path_factory):
    files = {name: scene_files / f"{name}.json" for name in ("captions", "questions", "answers")}
    files |= {name: scene_files / name for name in ("images", "splits")}
    return mia.prepare(**files, backbone=siglip[0], concepts="ridge", out=tmp_path_factory.mktemp("patched") / "data")


def paths(data, split):
    return [data.images_dir / data.photos[row].file_name for row in data.rows(split)]


def test_a_map_equals_the_equations_on_transformers_own_network(siglip, monkeypatch, tmp_path):
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: False)
    monkeypatch.setenv("MIA_CACHE", str(tmp_path))  # other tests keep vectors that were made in bf16
    (folder, model, tokenizer), photo = siglip, noise_photo(56, 56)
    found = mia.PhotoEncoder(folder).locate([photo], ["tennis ball"])

    pixels = torch.tensor(np.asarray(photo)).float()
    rows = model.vision_model(pixels.permute(2, 0, 1)[None] / 127.5 - 1).last_hidden_state[0]
    head = model.vision_model.head
    # With one key, attention gives that key's value.
    patches = normalize(torch.cat([head.attention(head.probe, row[None, None], row[None, None])[0][0] for row in rows]))
    tokens = tokenizer(["a photo of tennis ball", "a photo of something"], padding="max_length", max_length=12)
    word, anything = normalize(model.text_model(torch.tensor(tokens["input_ids"])).pooler_output)
    raw = {}
    for y in range(14):
        for x in range(14):
            detail = float(pixels[4 * y : 4 * y + 4, 4 * x : 4 * x + 4].mean(2).std(correction=0))
            raw[y, x] = 100 * float(patches[14 * y + x] @ (word - anything)) + 3 * math.log(3 + min(detail, 50))
    mean, steps = sum(raw.values()) / 196, (-1, 0, 1)
    logits = [
        0.4 * raw[y, x] + 0.6 * sum(raw.get((y + down, x + right), mean) for down in steps for right in steps) / 9
        for y, x in raw
    ]
    assert_close(found.maps[0, 0], torch.tensor(logits).softmax(0), rtol=0.03, atol=1e-5)


def test_moving_a_map_by_hand():
    halves, weights = torch.tensor([[0, 0, 0.5, 1], [0.5, 0, 1, 1]]), torch.tensor([[0.8, 0.2]])
    boxes = torch.tensor([[0, 0, 0.25, 1], [0, 0, 1, 1], [0, 0, 0, 0]])
    # 0.4 lies in a quarter of the photo, and 1 in all of it: 0.4 / 0.5 against 1 / 1. Padding gets nothing.
    assert_close(moved(weights, halves, boxes), torch.tensor([[0.8, 1, 0]]) / 1.8)
    fine = torch.rand(3, 196).softmax(1)
    summed = fine.view(3, 7, 2, 7, 2).sum((2, 4)).flatten(1)
    assert_close(moved(fine, torch.tensor(grid_boxes(14)), torch.tensor(grid_boxes(7))), summed)


def test_shuffling_keeps_the_weights_among_the_real_regions():
    maps = torch.arange(1.0, 8).repeat(2, 1, 1)
    found = shuffled(maps, torch.arange(7) < torch.tensor([[7], [4]]))
    assert_close(found.sort().values, maps)
    assert found[1, 0, 4:].tolist() == [5, 6, 7] and (found[:, 0, :4] != maps[:, 0, :4]).sum() >= 6


def test_the_point_and_the_box_are_those_of_the_highest_island():
    logits = torch.zeros(14, 14)
    logits[2:5, 8:11], logits[10:, :3] = 12, 9
    logits[3, 9] = 13
    found = Located.of([Mapped(logits.view(1, -1).softmax(1), torch.tensor(grid_boxes(14)), torch.ones(1))])
    assert_close(found.points[0, 0], torch.tensor([9.5, 3.5]) / 14, atol=1e-3, rtol=0)
    assert_close(found.boxes[0, 0], torch.tensor([8.0, 2, 11, 5]) / 14)


@pytest.mark.parametrize(
    ("caption", "things"),
    [
        ("a man riding a red bike next to a tall building", ["man", "red bike", "tall building"]),
        ("Two dogs sit on a bed, in a living room.", ["dogs", "bed", "living room"]),
        ("a group of people standing in front of a parked bus", ["people", "parked bus"]),
        ("", []),
    ],
)
def test_the_things_that_a_caption_names(caption, things):
    assert things_named(caption) == things


def test_a_head_finds_the_drawn_colours_in_photos_that_it_has_not_seen(scenes, scene_files):
    encoder, hits = mia.PhotoEncoder.load(scenes.folder), []
    graphs = json.loads((scene_files / "graphs.json").read_text())
    for row in [*scenes.rows("val"), *scenes.rows("test")]:
        colours = [shape["attributes"][1] for shape in graphs[row]["objects"]]
        found = encoder.locate([scenes.open_photo(row)], colours)
        for colour, (x, y) in zip(colours, found.points[0].tolist(), strict=True):
            boxes = [true.box for true, own in zip(scenes.true_boxes[row], colours, strict=True) if own == colour]
            hits.append(any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in boxes))
    assert np.mean(hits) > 0.8
    with pytest.raises(mia.InputError, match=r"has not learnt 'giraffe'.*coco-captions"):
        encoder.locate(paths(scenes, "test"), ["red", "giraffe"])


def test_stored_maps_are_those_of_new_photos_and_held_out_for_training_ones(scenes):
    table, encoder = concepts_for(scenes, 4), mia.PhotoEncoder.load(scenes.folder)
    stored = torch.from_numpy(np.load(kept_maps(scenes, table, "cpu"))).float()
    for split in ("train", "test"):
        rows, seen = scenes.rows(split)[:3], encoder(paths(scenes, split)[:3])
        for at, row in enumerate(rows):
            order = [table.of(row).index(word) for word in seen.words[at]]
            assert_close(seen.maps[at], stored[row, order], atol=1e-3, rtol=0)
            in_sample = EvidenceMapper(table.source)(scenes.features[row], table.of(row)).weights
            assert torch.allclose(in_sample, stored[row], atol=1e-3) == (split == "test")
    assert_close(seen.maps.sum(2), seen.concept_mask.float())
    assert_close(seen.maps_over(grid_boxes(1)), seen.concept_mask.float()[..., None])


def test_a_source_that_cannot_tell_says_so(scenes, scene_files, tmp_path):
    files = {"images": scene_files / "images", "captions": scene_files / "captions.json", "features": scenes.folder}
    data = mia.prepare(**files, concepts="ridge", out=tmp_path / "data")
    encoder = mia.PhotoEncoder.load(data.folder)
    assert encoder(paths(data, "test")).maps is None
    with pytest.raises(mia.InputError, match="cannot tell where a word is"):
        encoder.locate(paths(data, "test"), ["red"])
    keys = tiny("visual-attention", epochs=1, concept_maps="aligned")
    with pytest.raises(mia.InputError, match="the concepts noisy-or"):
        mia.train("visual-attention", data, tmp_path / "run", **keys)
    mia.train("visual-attention", data, tmp_path / "run", **keys, concepts="noisy-or")
    with pytest.raises(mia.InputError, match="refiner=join reads none"):
        mia.train("visual-attention", data, tmp_path / "other", **keys, refiner="join")


@pytest.mark.parametrize("recipe", ["visual-attention", "vqa-up-down"])
def test_a_run_reads_the_same_maps_from_a_photo_as_from_its_data_set(patched, recipe, tmp_path):
    from mia.concepts import OpenedPhotos

    mia.train(recipe, patched, tmp_path / "run", **tiny(recipe, epochs=1, concept_maps="aligned", word_vectors=""))
    model = mia.load(mia.export(tmp_path / "run", tmp_path / "shared", offline=True), precision="fp32")
    stored = model.text_model.stored_photos(model.encoded(patched))(patched.rows("test"))
    new, _ = model.read_photos(OpenedPhotos(paths(patched, "test")))
    assert_close(new.concept_maps, stored.concept_maps.float(), atol=0.02, rtol=0)
    if recipe == "vqa-up-down":
        expected = model.predict_all(patched)
        asked = [question for question in patched.questions if question.id in expected][:8]
        assert [model.ask(patched.open_photo(one.photo), one.text) for one in asked] == [
            expected[one.id] for one in asked
        ]


def test_another_backbone_takes_the_maps_by_way_of_the_boxes(patched, scenes, tmp_path, monkeypatch):
    shutil.copytree(scenes.folder, tmp_path / "data", ignore=shutil.ignore_patterns("derived"))
    theirs = np.load(kept_maps(patched, concepts_for(patched), "cpu"))
    monkeypatch.setattr("mia.concepts.photos.load_extractor", None)  # nothing is extracted again
    keys = tiny("visual-attention", epochs=1, concept_maps="aligned", concepts=str(patched.folder))
    mia.train("visual-attention", tmp_path / "data", tmp_path / "run", **keys)
    (ours,) = (tmp_path / "data").glob("derived/maps-*/maps.npy")
    assert np.array_equal(np.load(ours), theirs)


def test_a_data_set_without_patches_reads_its_photos_again(patched, tmp_path):
    folder = shutil.copytree(patched.folder, tmp_path / "older", ignore=shutil.ignore_patterns("patches.f16", "maps-*"))
    header = json.loads((folder / "features/store.json").read_text())
    del header["patches"]
    (folder / "features/store.json").write_text(json.dumps(header))
    assert PreparedData(folder).features[0].patches is None
    older, newer = (kept_maps(own, concepts_for(own, source="ridge"), "cpu") for own in (PreparedData(folder), patched))
    assert_close(np.load(older), np.load(newer), atol=2e-3, rtol=0)


def test_concepts_vectors_are_kept_and_a_users_phrases_are_not(siglip, tmp_path, monkeypatch):
    monkeypatch.setenv("MIA_CACHE", str(tmp_path))
    embedded, embed = [], TextTower.embed
    monkeypatch.setattr(TextTower, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    for _ in range(2):
        mia.PhotoEncoder(siglip[0]).locate([noise_photo(30, 40)], ["my dog"])
    assert sorted(embedded) == ["a photo of my dog", "a photo of my dog", "a photo of something"]
