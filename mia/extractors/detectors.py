"""Regions from a detector: DETR (Carion et al. 2020), or torchvision's Faster R-CNN (Ren et al. 2015)."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import batched_nms, box_convert, roi_align

from mia.data.records import Regions
from mia.errors import InputError
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor, check_range
from mia.extractors.network import choose_device, fast_precision, freeze, load_model, load_weights, to_pixels
from mia.extractors.specs import Preprocessing
from mia.extractors.weights import Weights, digest_of

MOST_REGIONS = 1000
# Both detectors were trained with a shorter side of up to 800 pixels and a longer one of up to 1,333.
LONGER_SIDE_LIMIT = 1333 / 800
CLASS_WEIGHTS = "roi_heads.box_predictor.cls_score.weight"
COARSEST_STRIDE = 32


class Detector(Extractor):
    """`regions` is a count, or a range such as "10-100" within which the boxes that score `threshold` are kept."""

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
        check_range("size", size, MIN_SIZE, MAX_SIZE)
        check_range("threshold", threshold, 0, 1, whole=False)
        self.size, self.preprocessing, self.threshold = size, preprocessing, threshold
        self.fewest, self.most = _parse_count(regions)
        self.device, self.digest = choose_device(device), digest_of(weights.tensors)
        self.model = self.load(weights)
        freeze(self.model, self.device)

    @abstractmethod
    def load(self, weights: Weights) -> Any:
        """The network. Also sets `dim` and `label_names`."""

    @abstractmethod
    def detect(self, pixels: Tensor) -> list[Regions]:
        """The regions of normalised photos [B, 3, height, width], none of which is padded."""

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        # Padding moves a detector's output, so only photos of one size share a batch.
        rows_by_size = defaultdict(list)
        for row, photo in enumerate(photos):
            rows_by_size[input_size(photo.size, self.size)].append(row)
        found: dict[int, Regions] = {}
        for size, rows in rows_by_size.items():
            pixels = to_pixels([photos[row] for row in rows], size, self.device, self.preprocessing)
            found.update(zip(rows, self.detect(pixels), strict=True))
        return [found[row] for row in range(len(photos))]

    def best(self, scores: Tensor) -> Tensor:
        """Indices of the boxes to keep, by falling score."""
        count = min(max(int((scores >= self.threshold).sum()), self.fewest), self.most)
        return scores.argsort(descending=True, stable=True)[:count]


def input_size(photo_size: tuple[int, int], size: int) -> tuple[int, int]:
    """Width and height with the photo's proportions and a shorter side of `size`, or less if the photo is long."""
    width, height = photo_size
    scale = min(size / min(width, height), size * LONGER_SIDE_LIMIT / max(width, height))
    return max(round(width * scale), MIN_SIZE), max(round(height * scale), MIN_SIZE)


def to_regions(values: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor) -> Regions:
    return Regions(*(part.cpu().numpy() for part in (values.to(torch.float32), boxes, labels, scores)))


def _parse_count(regions: int | str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", str(regions)):
        fewest, most = int(match[1]), int(match[2] or match[1])
        if 1 <= fewest <= most <= MOST_REGIONS:
            return fewest, most
    raise InputError(
        f"the extractor's option regions must be a count such as 36 or a range such as 10-100, "
        f"within 1 to {MOST_REGIONS}, not {regions!r}"
    )


class Detr(Detector):
    """Its boxes, described by RoIAlign on its own backbone's last map."""

    def load(self, weights: Weights) -> Any:
        model = load_model("DetrForObjectDetection", weights.settings(), weights.tensors, weights.name)
        self.dim = model.model.input_projection.in_channels
        self.label_names = [name for _, name in sorted(model.config.id2label.items())]
        return model

    def detect(self, pixels: Tensor) -> list[Regions]:
        maps, queries = self._maps_and_queries(pixels)
        # The heads run in float32: bfloat16 cannot tell one pixel from the next.
        scores, labels = self.model.class_labels_classifier(queries).softmax(-1)[..., :-1].max(-1)  # last: no object
        boxes = box_convert(self.model.bbox_predictor(queries).sigmoid(), "cxcywh", "xyxy").clamp(0, 1)
        found = []
        for row, kept in enumerate(map(self.best, scores)):
            values = mean_in_boxes(maps[row], boxes[row, kept])
            found.append(to_regions(values, boxes[row, kept], labels[row, kept], scores[row, kept]))
        return found

    def _maps_and_queries(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, F, height, width] and [B, Q, D]. The map is caught on its way, so the backbone runs once for both."""
        caught: list[Tensor] = []
        catch = self.model.model.input_projection.register_forward_pre_hook(lambda _, inputs: caught.extend(inputs))
        with catch, fast_precision(self.device):
            queries = self.model.model(pixels).last_hidden_state
        return caught[0].float(), queries.float()


def mean_in_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """[N, F]: RoIAlign of a map [F, height, width] to one bin a box. Boxes [N, 4] are fractions of the photo."""
    height, width = feature_map.shape[1:]
    in_cells = boxes * boxes.new_tensor([width, height, width, height])
    return roi_align(feature_map[None], [in_cells], output_size=1, aligned=True).flatten(1)


class FasterRCNN(Detector):
    """Its boxes, described by its own box head."""

    def load(self, weights: Weights) -> Any:
        if CLASS_WEIGHTS not in weights.tensors:
            raise InputError(f"{weights.name}: these are not the weights of a Faster R-CNN: {CLASS_WEIGHTS} is missing")
        classes, self.dim = weights.tensors[CLASS_WEIGHTS].shape
        self.label_names = _label_names(weights, classes)
        return _network(weights.tensors, classes, weights.name)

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
