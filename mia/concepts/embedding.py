"""From a batch's concepts to vectors of a model's width. B images, C concepts, D width."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from mia.config.settings import Added, Count, Network, settings
from mia.nn import fast
from mia.structures import Images, ScoredFeatures
from mia.text.vocabulary import SpecialIds, Vocabulary

_LEAST_SCORE = 1e-7


@settings
class ConceptSettings:
    """Which concepts a model reads, and how. docs/concepts.md explains each key."""

    concepts: Network[str] = ""
    concept_folds: Network[Count] = 0
    concept_count: Added[Network[Count]] = 0
    concept_embedding: Added[Network[Literal["table", "vectors"]]] = "table"
    concept_scores: Added[Network[bool]] = False


class ConceptEmbedding(nn.Module):
    """An image's best `count` concepts, or else one for each of its regions. An image with none gets an unknown one.

    A concept is its row of the model's own table or, with `vector_dim`, a projection of its word vector, which needs
    no closed vocabulary. If `scored`, a projection of its score is added, which starts at zero.
    """

    def __init__(
        self,
        width: int = 0,
        count: int = 0,
        *,
        vector_dim: int = 0,
        scored: bool = False,
        special: SpecialIds = Vocabulary.special,
    ) -> None:
        super().__init__()
        self.count, self.unknown = count, special.unk
        self.from_vectors = fast.Linear(vector_dim, width) if vector_dim else None
        self.from_scores = fast.Linear(3, width) if scored else None
        for parameter in self.from_scores.parameters() if self.from_scores else ():
            nn.init.zeros_(parameter)

    def forward(self, images: Images, table: Callable[[Tensor], Tensor] | None, region_mask: Tensor) -> ScoredFeatures:
        columns = min(self.count or region_mask.shape[1], images.concepts.shape[1] + 1)
        ids = _cut_or_padded(images.concepts, columns)
        position, given = torch.arange(columns, device=ids.device), ids != 0
        mask = (given | (position == 0)) & (position < (self.count or region_mask.sum(1, keepdim=True)))
        scores = given.float() if images.concept_scores is None else _cut_or_padded(images.concept_scores, columns)
        if self.from_vectors:
            assert images.concept_vectors is not None
            vectors = _cut_or_padded(images.concept_vectors.mT, columns).mT
            rows = self.from_vectors(nn.functional.normalize(vectors, dim=2) * vectors.shape[2] ** 0.5)
        else:
            assert table is not None
            rows = table(torch.where(mask & ~given, self.unknown, ids))
        if self.from_scores:
            # Heads' scores spread over 0 to 1, and similarities over many powers of ten.
            spreads = torch.stack([4 * scores, 4 * scores.sqrt(), scores.clamp(min=_LEAST_SCORE).log() / 4], 2)
            rows = rows + self.from_scores(spreads)
        return ScoredFeatures(rows, mask, scores)


def _cut_or_padded(rows: Tensor, columns: int) -> Tensor:
    return nn.functional.pad(rows, (0, columns - rows.shape[-1]))
