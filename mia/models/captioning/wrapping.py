"""Putting a stage in front of any captioner."""

from typing import Any

from torch import Tensor

from mia.decoding import Step
from mia.models.captioning.captioner import Captioner
from mia.nn.packing import Captions
from mia.structures import Images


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

    def logits(self, output: Any) -> Tensor:
        return self.captioner.logits(output)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        return self.captioner(context, captions)
