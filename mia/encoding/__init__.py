"""From photos to a model's input: features and scored words. A prepared data set holds this step's results."""

from mia.encoding.batches import EncodedData, as_images
from mia.encoding.encoder import OpenedPhotos, PhotoEncoder, SeenPhotos, opened_in_batches

__all__ = ["EncodedData", "OpenedPhotos", "PhotoEncoder", "SeenPhotos", "as_images", "opened_in_batches"]
