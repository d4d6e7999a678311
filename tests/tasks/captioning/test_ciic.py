import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mia
from mia.models.captioning.ciic.detector import DetectorHead, LabelledRegions, class_means, match_regions
from mia.models.captioning.ciic.model import Dictionary, Intervention, centres
from mia.runs.run import load_tensors
from tests.fixtures.runs import tiny
from tests.tasks.building import batch, build


@pytest.mark.parametrize(("prior", "expected"), [(True, [1 + 0.25, 2 + 3.0]), (False, [1 + 0.5, 2 + 6.0])])
def test_equations_20_and_21(prior, expected):
    head = DetectorHead(3, 2, classes=2, prior=prior)
    head.means.copy_(torch.tensor([[2.0, 0], [0, 4]]))
    head.interventional.weight.data = torch.tensor([[1.0, 0, 1, 0], [0, 1, 0, 2]])
    # m = (1/2)(0.25·[2, 0] + 0.75·[0, 4]) = [0.25, 1.5]; W₁x = [1, 2]; W₂m = [0.25, 3]
    assert head.intervene(torch.tensor([[1.0, 2]]), torch.tensor([[0.25, 0.75]])).tolist() == [expected]


def plain(dictionary, entries):
    """Undo the released code's additions, which leaves the paper's softmax(D h)ᵀ D."""
    dictionary.fill(torch.tensor(entries))
    dictionary.key.weight.data, dictionary.value.weight.data = math.sqrt(2) * torch.eye(2), torch.eye(2)
    dictionary.value.bias.data.zero_()
    return dictionary


def test_equations_25_and_26():
    state = torch.tensor([[math.log(3), 0]])
    # D₁h = [ln 3, 0] gives weights 3/4 and 1/4. D₂h = [2 ln 3, 0] gives 9/10 and 1/10. The third row is not real.
    visual = plain(Dictionary(3, 2, 2, learned=False), [[1.0, 0], [0, 1]])
    assert_close(visual.project().expectation(state), torch.tensor([[0.75, 0.25]]))
    for gate, weights in ((None, (1, 1)), (0, (1, 1)), (math.log(3), (1.5, 0.5))):
        layer = Intervention(2, 3, 2, 2, learned=False, gate=gate is not None)
        layer.visual, layer.linguistic = visual, plain(layer.linguistic, [[2.0, 0], [0, 10]])
        layer.from_visual = layer.from_linguistic = torch.nn.Identity()
        if gate:
            layer.gate.bias.data.fill_(gate)
        expected = state + weights[0] * torch.tensor([0.75, 0.25]) + weights[1] * torch.tensor([1.8, 1.0])
        assert_close(layer(state, layer.project()), expected)


def test_regions_take_the_boxes_that_they_lie_in():
    halves = torch.tensor([[0, 0, 0.5, 1], [0.5, 0, 1, 1]])
    truths = torch.tensor([[0, 0, 1, 0.6], [0, 0, 0.5, 0.9], [0.9, 0.9, 1, 1]])
    assert torch.stack(match_regions(halves, truths), 1).tolist() == [[0, 1], [1, 0], [1, 2]]


def test_class_means_and_centres():
    batches = [(torch.tensor([[1.0], [5]]), torch.tensor([0, 2])), (torch.tensor([[2.0]]), torch.tensor([0]))]
    assert class_means(iter(batches), 3, 1).tolist() == [[1.5], [0], [5]]
    assert sorted(centres(torch.tensor([[0.0], [1], [10], [13]]), 2, seed=0).flatten().tolist()) == [0.5, 11.5]


def test_with_every_part_off_it_is_the_transformer():
    ours, transformer = build("ciic", features="bottom-up", itd=False, word_input="learned"), build("transformer")
    assert ours.loss(batch(ours), 0).total == transformer.loss(batch(transformer), 0).total


@pytest.mark.parametrize("dictionaries", ["frozen", "learned"])
def test_dictionaries_survive_initialisation_and_only_learned_ones_move(trained, scenes, dictionaries):
    model = mia.load(trained("ciic", visual_dictionary="class-means", dictionaries=dictionaries)).network.captioner
    regions, classes = LabelledRegions.of(scenes).batch(range(48), 0)
    expected = torch.stack([regions[classes == kind].mean(0) for kind in range(5)])
    assert model.intervention.visual.real.tolist() == [True] * 5 + [False]
    moved = float((model.intervention.visual.entries.detach()[:5] - expected).abs().max())
    assert moved < 1e-5 if dictionaries == "frozen" else 1e-4 < moved < 0.02


def test_the_intervention_shapes_the_features_and_the_captioner_leaves_them(trained):
    runs = [trained("up-down", features=variant) for variant in ("+iod", "+ent")]
    first, second = (
        [load_tensors(run / "stages" / stage / "model.safetensors")[0] for run in runs]
        for stage in ("detector", "detector-2")
    )
    assert_close(*first, rtol=0, atol=0)
    assert not second[0]["features.0.weight"].equal(second[1]["features.0.weight"])
    assert_close(mia.load(runs[0]).network.head.state_dict(), second[0], rtol=0, atol=0)


def test_only_training_photos_boxes_are_used(scenes):
    assert LabelledRegions.of(scenes).rows == scenes.rows("train")


def test_regions_without_boxes_get_no_classes(scenes, scene_files, tmp_path):
    (tmp_path / "features").mkdir()
    for row, photo in enumerate(scenes.photos):
        np.save((tmp_path / "features" / photo.file_name).with_suffix(".npy"), scenes.features[row].values)
    files = {"captions": scene_files / "captions.json", "boxes": scene_files / "instances.json"}
    data = mia.prepare(**files, features=tmp_path / "features", out=tmp_path / "data")
    with pytest.raises(mia.InputError, match="these features came without boxes"):
        mia.train("ciic", data, tmp_path / "run", **tiny("ciic"))


def test_boxes_in_pixels_of_an_unknown_size_get_no_classes(scenes, scene_files, tmp_path):
    (folder := tmp_path / "features").mkdir()
    for row, photo in enumerate(scenes.photos):
        boxes = np.array([[0, 0, 0.25, 0.25], [0.25, 0.25, 0.5, 0.5]]) * (scenes.open_photo(row).size * 2)
        np.savez((folder / photo.file_name).with_suffix(".npz"), features=scenes.features[row].values[:2], boxes=boxes)
    files = {"captions": scene_files / "captions.json", "boxes": scene_files / "instances.json"}
    guessed = mia.prepare(**files, features=folder, out=tmp_path / "guessed")
    for data in (guessed, mia.prepare(**files, features=guessed.folder, out=tmp_path / "copied")):
        with pytest.raises(mia.InputError, match=r"photos of unknown size.*--images"):
            mia.train("ciic", data, tmp_path / "run", **tiny("ciic"))
    data = mia.prepare(**files, features=folder, images=scene_files / "images", out=tmp_path / "data")
    assert data.features[0].boxes[1].tolist() == [0.25, 0.25, 0.5, 0.5] and not data.box_fault


def test_missing_boxes_are_reported_before_any_work(album):
    data = album.add("a.jpg", "b.jpg", "c.jpg").prepare(captions=album.captions(), hold_out=1)
    with pytest.raises(mia.InputError, match=r"needs the true boxes.*mia prepare .*--boxes"):
        mia.train("ciic", data, album.folder / "run", **tiny("ciic"))
    assert not (album.folder / "run").exists()
