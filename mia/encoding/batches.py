"""Features and scored words as the batch that a network reads, whether they are new or stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mia.concepts import Concepts
from mia.concepts.similarity import ConceptVectors
from mia.concepts.sources import ScoredWords, known_scores
from mia.data.collate import collate_regions, pad_rows
from mia.data.dataset import PreparedData
from mia.data.records import Regions
from mia.structures import Images
from mia.text.vocabulary import Vocabulary


def as_images(
    regions: Sequence[Regions],
    concepts: Sequence[ScoredWords],
    vocabulary: Vocabulary,
    vectors: ConceptVectors | None = None,
) -> Images:
    """There is always at least one column of concepts, which is padding if no photo has any."""
    embeddings = [each.embedding for each in regions if each.embedding is not None]
    return Images(
        *collate_regions(regions),
        concepts=pad_rows([vocabulary.encode(own) for own in concepts]),
        concept_scores=pad_rows([known_scores(own) for own in concepts], dtype=np.float32),
        concept_vectors=vectors(concepts) if vectors else None,
        embedding=torch.from_numpy(np.stack(embeddings)) if 0 < len(embeddings) == len(regions) else None,
    )


@dataclass(frozen=True)
class EncodedData:
    """A prepared data set, with its concepts if the model reads any, and their vectors if it reads those."""

    data: PreparedData
    concepts: Concepts | None = None
    vectors: ConceptVectors | None = None

    def scored_words(self, row: int) -> ScoredWords:
        return self.concepts.scored(row) if self.concepts else {}

    def images(self, rows: Sequence[int], vocabulary: Vocabulary) -> Images:
        """These photos as a batch, their concepts numbered by `vocabulary`."""
        regions = [self.data.features[row] for row in rows]
        return as_images(regions, [self.scored_words(row) for row in rows], vocabulary, self.vectors)
