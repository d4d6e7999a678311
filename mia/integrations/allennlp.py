"""MIA as a registered allennlp-light module:

>>> MutualEncoder.from_params(Params({"type": "mia", "dim": 512, "visual_dim": 2048}))
"""

from typing import TYPE_CHECKING

from torch import nn

from mia.errors import import_extra
from mia.nn.mia import MIA

if not TYPE_CHECKING:
    import_extra("allennlp_light", "allennlp", "mia.integrations.allennlp")

from tango.common import Registrable


class MutualEncoder(nn.Module, Registrable):
    """Encodes two sets together. Give a model's constructor an argument of this type, and a config can choose one."""

    default_implementation = "mia"

    def get_output_dim(self) -> int:
        """The width of the outputs."""
        raise NotImplementedError


@MutualEncoder.register("mia")
class MIAEncoder(MIA, MutualEncoder):
    """`mia.MIA`, with its arguments, its call and its weights' names."""

    # from_params reads this signature, and knows neither keyword-only arguments nor `int | None`: 0 stands for None.
    def __init__(
        self,
        dim: int = 512,
        heads: int = 8,
        iterations: int = 2,
        guide: str = "concepts",
        feedforward: int = 0,
        dropout: float = 0.1,
        outer_skip: str = "both",
        visual_dim: int = 0,
        concept_dim: int = 0,
    ) -> None:
        widths = {"feedforward": feedforward, "visual_dim": visual_dim, "concept_dim": concept_dim}
        super().__init__(dim, heads, iterations, guide, dropout=dropout, outer_skip=outer_skip, **widths)

    def get_output_dim(self) -> int:
        return self.dim
