import pytest
import torch
from safetensors.torch import load_file, save_file

import mia
from mia.concepts import OpenedPhotos
from mia.models.captioning.fronts import crop_and_flip
from tests.extractors.builders import assert_near, noise_photo, small_resnet
from tests.fixtures.runs import tiny


def test_every_crop_and_both_directions_occur():
    torch.manual_seed(0)
    pixels = torch.arange(9).view(1, 3, 3, 1).expand(200, 3, 3, 3)
    found = {tuple(crop[..., 0].flatten().tolist()) for crop in crop_and_flip(pixels, 2)}
    crops = [(0, 1, 3, 4), (1, 2, 4, 5), (3, 4, 6, 7), (4, 5, 7, 8)]
    assert found == {*crops, *((b, a, d, c) for a, b, c, d in crops)}


def test_the_last_three_stages_train_once_their_epoch_has_come(album):
    save_file(small_resnet().state_dict(), album.folder / "resnet.safetensors")
    album.add("a.jpg", "b.jpg", "c.jpg")
    backbone = {"backbone": album.folder / "resnet.safetensors", "extractor_options": {"size": 64}}
    data = album.prepare(captions=album.captions(), hold_out=0, **backbone)
    keys = tiny("up-down", refiner="none", finetune=True, finetune_after=1, finetune_lr=1e-3)
    mia.train("up-down", data, album.folder / "early", **keys, epochs=1)
    mia.train("up-down", data, album.folder / "late", **keys, epochs=2)
    early, late = (mia.load(album.folder / name, precision="fp32") for name in ("early", "late"))

    images, _ = early.read_photos(OpenedPhotos([noise_photo(90, 70)]))
    assert_near(early.network.transform(images).regions.values.detach(), images.regions.values, within=0.03)
    before, after = (model.network.trunk.state_dict() for model in (early, late))
    assert {name.split(".")[0] for name in before if not before[name].equal(after[name])} == {
        "layer2",
        "layer3",
        "layer4",
    }
    stored = load_file(album.folder / "late/model.safetensors")
    assert {name.split(".")[1] for name in stored if name.startswith("trunk.")} == {"layer2", "layer3", "layer4"}
    assert late.caption([album.images / "a.jpg"]) == [late.predict_all(split="train")["a.jpg"]]


def test_other_features_cannot_be_finetuned(scenes, tmp_path):
    with pytest.raises(mia.InputError, match="needs a ResNet's grid"):
        mia.train("up-down", scenes, tmp_path, **tiny("up-down", finetune=True))
