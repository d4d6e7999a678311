import json

import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import detection
from torchvision.ops import box_iou
from torchvision.transforms.functional import to_tensor

from mia.errors import InputError
from mia.extractors import open_extractor
from tests.extractors.builders import assert_near, noise_photo, with_trained_norms

WIDTH, HEIGHT = 50, 40


def random_model(name, classes):
    """Seen at the photo's own size, and with no threshold, as the extractor runs it."""
    torch.manual_seed(0)
    sizes = {"min_size": HEIGHT, "max_size": WIDTH}
    model = getattr(detection, name)(weights_backbone=None, num_classes=classes, box_score_thresh=0, **sizes)
    for key, tensor in model.state_dict().items():
        if key.endswith("bn3.weight"):  # or else activations double with each residual block
            tensor.fill_(0.2)
    return with_trained_norms(model).requires_grad_(False)


def assert_agrees(model, path):
    """Compare with torchvision's own detections, and with its box head's features of them."""
    photo = noise_photo(WIDTH, HEIGHT)
    (regions,) = open_extractor(detector=path, size=HEIGHT, regions=3, device="cpu")([photo])
    (expected,) = model([to_tensor(photo)])
    boxes = expected["boxes"][:3]
    maps = model.backbone(model.transform([to_tensor(photo)])[0].tensors)
    assert regions.labels.tolist() == expected["labels"][:3].tolist()
    assert_near(regions.scores, expected["scores"][:3])
    assert_near(regions.boxes * [WIDTH, HEIGHT, WIDTH, HEIGHT], boxes)
    features = model.roi_heads.box_head(model.roi_heads.box_roi_pool(maps, [boxes], [(HEIGHT, WIDTH)]))
    assert_near(regions.values, features)


@pytest.fixture(scope="module")
def mobile(tmp_path_factory):
    model = random_model("fasterrcnn_mobilenet_v3_large_fpn", classes=3)
    for module in model.backbone.body.modules():  # with fresh statistics, a random MobileNet's signal dies out
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    model.backbone.body.train()(torch.randn(8, 3, 64, 64))
    model.roi_heads.box_predictor.cls_score.bias[2] = 2  # so that torchvision's best boxes are all of one class
    folder = tmp_path_factory.mktemp("mobile")
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder, model.eval()


def test_regions_are_torchvisions_detections(mobile):
    folder, model = mobile
    assert_agrees(model, folder)


def test_version_two(tmp_path):
    model = random_model("fasterrcnn_resnet50_fpn_v2", classes=2)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert_agrees(model, tmp_path)


def test_the_older_layout_of_torchvisions_own_weights_is_read_with_no_epsilon(tmp_path):
    model = random_model("fasterrcnn_resnet50_fpn", classes=2)
    stem = model.backbone.body.bn1
    stem.running_var.fill_(1e-5)
    stem.weight.fill_(1e-5**0.5)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 1e-30
    older = {
        name.replace("conv.0.0.", "conv.").replace(".0.weight", ".weight").replace(".0.bias", ".bias")
        if name.startswith(("rpn.", "backbone.fpn."))
        else name: tensor
        for name, tensor in model.state_dict().items()
        if tensor.is_floating_point()
    }
    assert {"rpn.head.conv.weight", "backbone.fpn.inner_blocks.0.weight"} <= older.keys()
    torch.save(older, tmp_path / "coco.pth")
    assert_agrees(model, tmp_path / "coco.pth")


def test_suppressed_boxes_come_last_and_only_to_make_up_the_count(mobile):
    (regions,) = open_extractor(detector=mobile[0], size=96, regions=1000)([noise_photo(96, 96)])
    scored = torch.tensor(regions.boxes[regions.scores > 0])
    assert 1 < len(scored) < len(regions.scores)
    assert regions.scores.tolist() == sorted(regions.scores.tolist(), reverse=True)
    assert box_iou(scored, scored).triu(1).max() <= 0.5


def test_label_names_come_from_the_settings_or_are_numbered(mobile, tmp_path):
    (tmp_path / "model.safetensors").hardlink_to(mobile[0] / "model.safetensors")
    assert open_extractor(detector=tmp_path).label_names[1:] == ["class 1", "class 2"]
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {2: "dog", 1: "cat"}}))
    assert open_extractor(detector=tmp_path).label_names[1:] == ["cat", "dog"]
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "cat", 1: "dog"}}))
    with pytest.raises(InputError, match="must name the classes 1 to 2"):
        open_extractor(detector=tmp_path)
