"""Photos as a captioner's input."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.encoding import EncodedData
from mia.errors import InputError
from mia.extractors.specs import describe
from mia.models.captioning.captioner import Captioner
from mia.structures import Images
from mia.tasks.captioning.plan import CaptionerPlan
from mia.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Inputs:
    """Each of a loader's workers gets a copy, so this holds the `network` only if the plan's extras may read it.

    `pixels` is for a backbone that trains.
    """

    concept_vocabulary: Vocabulary
    plan: CaptionerPlan
    network: Captioner | None
    pixels: Callable[[Sequence[Image.Image]], Tensor] | None

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        pixels = {"pixels": self.pixels(photos)} if self.pixels else {}
        return {**self.plan.extras_of_photos(self.network, photos), **pixels}

    def extras_of_blanks(self, count: int) -> Mapping[str, Any]:
        return self.extras_of_photos([Image.new("RGB", (32, 32))] * count)

    def images(self, encoded: EncodedData, rows: Sequence[int]) -> Images:
        data, extras = encoded.data, dict(self.plan.extras(self.network, encoded.data, rows))
        if self.pixels:
            folder = photos_to_finetune_on(data)
            extras |= self.extras_of_photos([open_photo(folder / data.photos[row].file_name) for row in rows])
        return dataclasses.replace(encoded.images(rows, self.concept_vocabulary), extras=extras)


def photos_to_finetune_on(data: PreparedData) -> Path:
    if data.extractor.get("kind") != "resnet":
        cause = f"finetune=true needs a ResNet's grid, not {describe(data.extractor)}"
        raise InputError(f"{data.folder}: {cause}; prepare the photos with `mia prepare --backbone resnet50`")
    if data.images_dir is None or not data.images_dir.is_dir():
        raise InputError(f"{data.folder}: finetune=true reads the photos, and they are not in {data.images_dir}")
    return data.images_dir
