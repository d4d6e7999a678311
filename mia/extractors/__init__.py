"""From photos to sets of vectors: a backbone's grid cells or a detector's regions."""

from mia.data.records import Regions
from mia.extractors.base import Extractor, grid_boxes
from mia.extractors.opening import load_extractor, open_extractor
from mia.extractors.specs import check_same_extractor

__all__ = ["Extractor", "Regions", "check_same_extractor", "grid_boxes", "load_extractor", "open_extractor"]
