"""Regions from torchvision's Faster R-CNN (Ren et al. 2015): its boxes, described by its own box head."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import batched_nms

from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors.detection import Detector, to_regions
from mia.extractors.network import freeze, load_weights
from mia.extractors.preprocessing import Preprocessing
from mia.extractors.weights import Weights, digest_of

CLASS_WEIGHTS = "roi_heads.box_predictor.cls_score.weight"
COARSEST_STRIDE = 32


class FasterRCNN(Detector):
    def __init__(
        self,
        weights: Weights,
        preprocessing: Preprocessing,
        *,
        size: int = 800,
        regions: int | str = 36,
        threshold: float = 0.2,
        device: str | None = None,
    ) -> None:
        super().__init__(preprocessing, size, regions, threshold, device)
        if CLASS_WEIGHTS not in weights.tensors:
            raise InputError(f"{weights.name}: these are not the weights of a Faster R-CNN: {CLASS_WEIGHTS} is missing")
        classes, self.dim = weights.tensors[CLASS_WEIGHTS].shape
        self.label_names = _label_names(weights, classes)
        self.digest = digest_of(weights.tensors)
        self.model = _network(weights.tensors, classes, weights.name)
        freeze(self.model, self.device)

    def detect(self, pixels: Tensor) -> list[Regions]:
        # One photo at a time, as each has 1,000 proposals; and in float32, as boxes are decoded in pixels.
        return [self._detect_one(photo) for photo in pixels.split(1)]

    def _detect_one(self, pixels: Tensor) -> Regions:
        height, width = pixels.shape[2:]
        heads = self.model.roi_heads
        padded = nn.functional.pad(pixels, (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE))
        maps = self.model.backbone(padded)

        def describe(boxes: Tensor) -> Tensor:
            return heads.box_head(heads.box_roi_pool(maps, [boxes], [(height, width)]))

        proposals, _ = self.model.rpn(ImageList(padded, [(height, width)]), maps)
        logits, offsets = heads.box_predictor(describe(proposals[0]))
        # A proposal stands for its best class alone, so that no region comes twice under two names.
        scores, labels = logits.softmax(-1)[:, 1:].max(-1)
        labels = labels + 1  # class 0 is the background
        corner = pixels.new_tensor([width, height, width, height])
        boxes = heads.box_coder.decode(offsets, proposals).take_along_dim(labels[:, None, None], 1)[:, 0]
        boxes = boxes.clamp(min=0).minimum(corner)

        # A suppressed box scores 0: it is kept only to make up the count.
        survivors = batched_nms(boxes, scores, labels, heads.nms_thresh)
        scores = torch.zeros_like(scores).scatter(0, survivors, scores[survivors])
        kept = self.best(scores)
        return to_regions(describe(boxes[kept]), boxes[kept] / corner, labels[kept], scores[kept])


def _network(tensors: Mapping[str, Tensor], classes: int, place: str) -> Any:
    if "backbone.body.0.0.weight" in tensors:
        build = detection.fasterrcnn_mobilenet_v3_large_fpn
    elif "roi_heads.box_head.fc6.weight" in tensors:
        build = detection.fasterrcnn_resnet50_fpn
    else:
        build = detection.fasterrcnn_resnet50_fpn_v2
    with torch.device("meta"):
        model = build(weights=None, weights_backbone=None, num_classes=classes, rpn_score_thresh=0.0)
    anchors = model.rpn.anchor_generator  # its tensors are not among the weights, so it is built again for real
    model.rpn.anchor_generator = type(anchors)(anchors.sizes, anchors.aspect_ratios)
    load_weights(model, tensors, place, f"torchvision's {build.__name__}")
    if build is detection.fasterrcnn_resnet50_fpn and "rpn.head.conv.weight" in tensors:
        # torchvision's own COCO weights, which have this older name, were trained with no epsilon.
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eps = 0.0
    return model


def _label_names(weights: Weights, classes: int) -> list[str]:
    """From `id2label` in a config.json beside the weights; else COCO's names, or else numbers."""
    coco = detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"]
    given = weights.settings().get("id2label")
    if given is None:
        return list(coco) if classes == len(coco) else [coco[0], *(f"class {label}" for label in range(1, classes))]
    wanted = [str(label) for label in range(1, classes)]
    if not isinstance(given, dict) or given.keys() - {"0"} != set(wanted):
        raise InputError(f"{weights.name}: id2label in config.json must name the classes 1 to {classes - 1}")
    return [coco[0], *(str(given[label]) for label in wanted)]
