"""Where a data set's features come from: an extractor, the user's own files, or another prepared data set."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from mia.data.photos import open_photo
from mia.data.records import Regions
from mia.data_prep.joining import Sample
from mia.extractors import Extractor

DIGEST_LENGTH = 16


class FeatureOrigin(ABC):
    """`load` reads one photo's input, and raises InputError if it is broken; `regions` finishes a batch of those."""

    spec: dict[str, Any]
    dim: int
    label_names: Sequence[str] = ()
    threads = 1  # how many may call `load` at once

    @abstractmethod
    def digest(self, sample: Sample) -> str:
        """Text that changes when the photo's input does."""

    @abstractmethod
    def load(self, sample: Sample) -> Any: ...

    def regions(self, loaded: Sequence[Any]) -> Sequence[Regions]:
        return loaded


class ExtractedFeatures(FeatureOrigin):
    """The encoder has no concept source yet: most learn from the data set that this makes."""

    threads = min(os.cpu_count() or 1, 8)

    def __init__(self, images: Path, extractor: Extractor) -> None:
        from mia.encoding import PhotoEncoder

        self._images, self._encoder = images, PhotoEncoder.of(extractor, None)
        self.spec, self.dim, self.label_names = extractor.spec, extractor.dim, extractor.label_names

    def digest(self, sample: Sample) -> str:
        try:
            with (self._images / sample.file_name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
        except OSError:
            return ""

    def load(self, sample: Sample) -> Image.Image:
        return open_photo(self._images / sample.file_name)

    def regions(self, loaded: Sequence[Image.Image]) -> Sequence[Regions]:
        from mia.encoding import OpenedPhotos

        return self._encoder.look(OpenedPhotos(loaded))[0]
