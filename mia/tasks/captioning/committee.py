"""An ensemble that one command trains into one run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image
from torch import Tensor, nn

from mia.data.dataset import PreparedData
from mia.decoding import Ensemble, Step
from mia.structures import Images
from mia.tasks.captioning.captioner import Captioner, Objective, Setup
from mia.tasks.captioning.examples import CaptionBatch
from mia.training import Loss


class Committee(Captioner):
    """Captioners of one kind, from different starts. Each learns by its own loss, and they decode together."""

    def __init__(self, members: Sequence[Captioner]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.attends, self._together = members[0].attends, Ensemble(members)

    def encode(self, images: Images) -> list[Any]:
        return [member.encode(images) for member in self.members]

    def start(self, context: Any, per_image: int) -> Any:
        return self._together.start(context, per_image)

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        return self._together.step(context, tokens, state)

    def logits(self, output: Tensor) -> Tensor:
        return self._together.logits(output)

    def loss_under(self, objective: Objective, batch: CaptionBatch, epoch: int) -> Loss:
        totals, terms = zip(*(member.loss_under(objective, batch, epoch) for member in self.members), strict=True)
        return Loss(sum(totals[1:], totals[0]), sum(terms))

    def initialise(self, setup: Setup) -> None:
        for number, member in enumerate(self.members, 1):
            member.initialise(replace(setup, folder=setup.folder / f"member-{number}"))

    def lr_factor(self, parameter_name: str) -> float:
        _, number, name = parameter_name.split(".", 2)
        return self.members[int(number)].lr_factor(name)

    def extras(self, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        return self.members[0].extras(data, rows)

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        return self.members[0].extras_of_photos(photos)
