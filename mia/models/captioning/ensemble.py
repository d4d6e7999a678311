"""Several captioners as one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from mia.decoding import Step
from mia.models.captioning.captioner import Captioner
from mia.structures import Images


class Ensemble(Captioner):
    """Averages its members' word probabilities. Its context, state and output hold one of each member's."""

    def __init__(self, members: Sequence[Captioner]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.attends = members[0].attends

    def encode(self, images: Images | Sequence[Images]) -> list[Any]:
        """The same images for all, or each member's own."""
        each = [images] * len(self.members) if isinstance(images, Images) else images
        return [member.encode(own) for member, own in zip(self.members, each, strict=True)]

    def start(self, context: Sequence[Any], per_image: int) -> list[Any]:
        return [member.start(own, per_image) for member, own in zip(self.members, context, strict=True)]

    def step(self, context: Sequence[Any], tokens: Tensor, state: Sequence[Any]) -> Step:
        """The attention is the first member's."""
        owns = zip(self.members, context, state, strict=True)
        outputs, states, attention = zip(*(member.step(own, tokens, past) for member, own, past in owns), strict=True)
        return Step(outputs, states, attention[0])

    def logits(self, output: Sequence[Any]) -> Tensor:
        first, *others = (
            member.logits(own).float().softmax(1) for member, own in zip(self.members, output, strict=True)
        )
        return (sum(others, first) / len(output)).log()
