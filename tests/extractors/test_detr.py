import json

import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou

from mia.errors import InputError
from mia.extractors import load_extractor, open_extractor
from mia.extractors.detectors import mean_in_boxes
from tests.extractors.builders import assert_near, noise_photo, normalised, with_trained_norms

transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.usefixtures("float32_on_cpu")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 24], depths=[1] * 4)
    layers = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=12,
        init_std=0.5,
        id2label={0: "cat", 1: "dog", 2: "kite"},
        **{f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in layers.items()},
    )
    model = with_trained_norms(transformers.DetrForObjectDetection(config)).requires_grad_(False)
    folder = tmp_path_factory.mktemp("detr")
    model.save_pretrained(folder)
    return folder, model


def test_a_box_of_whole_cells_gets_their_mean():
    feature_map = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    found = mean_in_boxes(feature_map, torch.tensor([[0, 0, 1, 1], [1 / 5, 2 / 4, 2 / 5, 3 / 4], [0, 1 / 4, 1, 3 / 4]]))
    expected = [feature_map.mean((1, 2)), feature_map[:, 2, 1], feature_map[:, 1:3].mean((1, 2))]
    torch.testing.assert_close(found, torch.stack(expected))


def test_regions_are_the_models_best_queries(tiny):
    folder, model = tiny
    photo = noise_photo(128, 96)
    extractor = load_extractor(open_extractor(detector=folder, size=96, regions=5).spec, device="cpu")
    (regions,) = extractor([photo])

    output = model(normalised(photo))
    chances = output.logits[0].softmax(-1)[:, :3]
    best = sorted(range(12), key=lambda query: -chances[query].max())[:5]
    centres, sizes = output.pred_boxes[0, best].split(2, dim=1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(0, 1)
    last_map = model.model.backbone.model(normalised(photo)).feature_maps[-1][0]
    assert (extractor.dim, extractor.label_names) == (24, ["cat", "dog", "kite"])
    assert regions.labels.tolist() == chances[best].argmax(1).tolist()
    assert_near(regions.scores, chances[best].amax(1))
    assert_near(regions.boxes, boxes)
    assert_near(regions.values, mean_in_boxes(last_map, boxes))


def test_photos_of_other_shapes_in_the_batch_change_nothing(tiny):
    extractor = open_extractor(detector=tiny[0], size=64, regions=5, device="cpu")
    photos = [noise_photo(*size, seed=seed) for seed, size in enumerate([(80, 60), (60, 90), (160, 120), (1, 700)])]
    for photo, together in zip(photos, extractor(photos), strict=True):
        assert_near(together.values, extractor([photo])[0].values)


def test_boxes_keep_their_full_precision_under_bfloat16(tiny, monkeypatch):
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: True)
    (regions,) = open_extractor(detector=tiny[0], size=64)([noise_photo(64, 64)])
    boxes = torch.tensor(regions.boxes)
    assert len(boxes) == 12
    assert (boxes != boxes.bfloat16()).any()


def test_a_detector_is_not_a_backbone(tiny):
    with pytest.raises(InputError, match="give it as --detector"):
        open_extractor(tiny[0])


def test_the_real_model_finds_the_bus_where_cocos_box_is(downloads, shared_data):
    name = "COCO_val2014_000000516143.jpg"
    instances = json.loads((shared_data / "coco/instances.json").read_text())
    bus = next(category["id"] for category in instances["categories"] if category["name"] == "bus")
    truth = [box["bbox"] for box in instances["annotations"] if (box["image_id"], box["category_id"]) == (516143, bus)]
    extractor = open_extractor(detector="facebook/detr-resnet-50")
    (regions,) = extractor([Image.open(shared_data / "photos" / name)])
    assert regions.values.shape == (36, 2048)
    found = [extractor.label_names[label] for label in regions.labels].index("bus")
    assert regions.scores[found] > 0.9
    assert (
        box_iou(torch.tensor(regions.boxes[[found]]), box_convert(torch.tensor(truth) / 224, "xywh", "xyxy")).max()
        > 0.85
    )
