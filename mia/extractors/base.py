"""What every extractor is, and the checks on what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from mia.data.records import Regions
from mia.errors import InputError

GRID = 7
MIN_SIZE, MAX_SIZE = 32, 2048
UNIT_TOLERANCE = 0.01  # a vector scaled in bfloat16 passes


class Extractor(ABC):
    """Turns photos into `Regions`. A subclass sets `dim` and writes `extract`.

    dim          the width of a feature
    label_names  what a detector's labels stand for
    digest       any text that changes when the weights do
    spec         JSON from which `load_extractor` builds the same extractor; `open_extractor` fills it in
    """

    dim: int
    label_names: Sequence[str] = ()
    digest: str | None = None
    spec: dict[str, Any]

    @abstractmethod
    def extract(self, photos: Sequence[Image.Image]) -> Sequence[Regions]:
        """One `Regions` for each of one or more RGB photos. Values may have any floating type."""

    def __call__(self, photos: Sequence[Image.Image]) -> list[Regions]:
        """Run `extract` without gradients, and check what it gives."""
        import torch

        if not photos:
            return []
        with torch.inference_mode():
            found = self.extract([photo if photo.mode == "RGB" else photo.convert("RGB") for photo in photos])
        if len(found) != len(photos):
            raise self._fault(f"{len(found)} sets of regions for {len(photos)} photos")
        if len({np.asarray(regions.embedding).shape for regions in found}) > 1:
            raise self._fault("embeddings of several widths, or for only some of the photos")
        return [self._checked(regions) for regions in found]

    def _checked(self, regions: Regions) -> Regions:
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(regions.values, np.float16)
        boxes = np.array(regions.boxes, np.float32)
        labels = None if regions.labels is None else np.asarray(regions.labels, np.int64)
        scores = None if regions.scores is None else np.asarray(regions.scores, np.float32)
        if values.ndim != 2 or not len(values) or values.shape[1] != self.dim:
            raise self._fault(f"values of shape {values.shape}, not one or more rows of width {self.dim}")
        if not np.isfinite(values).all():
            raise self._fault("values that are not finite in half precision (whose largest is 65,504)")
        if boxes.shape != (len(values), 4):
            raise self._fault(f"boxes of shape {boxes.shape} for {len(values)} regions")
        if not ((boxes >= 0) & (boxes <= 1)).all() or (boxes[:, :2] > boxes[:, 2:]).any():
            raise self._fault("boxes that are not x1, y1, x2, y2 as fractions of the photo")
        if any(column is not None and column.shape != (len(values),) for column in (labels, scores)):
            raise self._fault(f"labels or scores that do not match its {len(values)} regions")
        if labels is not None and not ((labels >= 0) & (labels < len(self.label_names))).all():
            raise self._fault(f"labels that are not among its {len(self.label_names)} label names")
        return Regions(values, boxes, labels, scores, self._checked_embedding(regions.embedding), regions.patches)

    def _checked_embedding(self, embedding: np.ndarray | None) -> np.ndarray | None:
        if embedding is None:
            return None
        embedding = np.asarray(embedding, np.float64)
        if embedding.ndim != 1:
            raise self._fault(f"an embedding of shape {embedding.shape}, not one vector")
        if not abs((length := np.linalg.norm(embedding)) - 1) < UNIT_TOLERANCE:
            raise self._fault(f"an embedding of length {length:.3g}, not 1")
        return embedding.astype(np.float16)

    def _fault(self, what: str) -> InputError:
        return InputError(f"the extractor {type(self).__name__} gave {what}")


def grid_boxes(side: int = GRID) -> np.ndarray:
    """[side², 4]: the boxes of a square grid's cells, row by row from the top left."""
    rows, columns = np.divmod(np.arange(side * side), side)
    return (np.stack([columns, rows, columns + 1, rows + 1], axis=1) / side).astype(np.float32)


def check_range(option: str, value: Any, least: float, most: float, *, whole: bool = True) -> None:
    if type(value) not in ((int,) if whole else (int, float)) or not least <= value <= most:
        wanted = "a whole number" if whole else "a number"
        raise InputError(f"the extractor's option {option} must be {wanted} from {least} to {most}, not {value!r}")
