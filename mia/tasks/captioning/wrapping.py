"""Putting a stage in front of any captioner."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.decoding import Step
from mia.nn.packing import Captions
from mia.structures import Images
from mia.tasks.captioning.captioner import Captioner, Setup


class Wrapped(Captioner):
    """`captioner`, on the images that `transform` gives."""

    def __init__(self, captioner: Captioner) -> None:
        super().__init__()
        self.captioner, self.attends = captioner, captioner.attends

    def transform(self, images: Images) -> Images:
        raise NotImplementedError

    def encode(self, images: Images) -> Any:
        return self.captioner.encode(self.transform(images))

    def start(self, context: Any, per_image: int) -> Any:
        return self.captioner.start(context, per_image)

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        return self.captioner.step(context, tokens, state)

    def logits(self, output: Tensor) -> Tensor:
        return self.captioner.logits(output)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        return self.captioner(context, captions)

    def initialise(self, setup: Setup) -> None:
        self.captioner.initialise(setup)

    def lr_factor(self, parameter_name: str) -> float:
        return self.captioner.lr_factor(parameter_name.removeprefix("captioner."))

    def extras(self, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        return self.captioner.extras(data, rows)

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        return self.captioner.extras_of_photos(photos)
