"""Regions from DETR (Carion et al. 2020): its boxes, described by RoIAlign on its own backbone's last map."""

from torch import Tensor
from torchvision.ops import box_convert, roi_align

from mia.data.records import Regions
from mia.extractors.detection import Detector, to_regions
from mia.extractors.hub_models import load_model
from mia.extractors.network import fast_precision, freeze
from mia.extractors.preprocessing import Preprocessing
from mia.extractors.weights import Weights, digest_of


class Detr(Detector):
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
        self.digest = digest_of(weights.tensors)
        self.model = load_model("DetrForObjectDetection", weights.settings(), weights.tensors, weights.name)
        freeze(self.model, self.device)
        self.dim = self.model.model.input_projection.in_channels
        self.label_names = [name for _, name in sorted(self.model.config.id2label.items())]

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
