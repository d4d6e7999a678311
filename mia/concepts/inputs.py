"""Features and concepts as a network's input, and the concepts' embedding. B images, C concepts, D width."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from mia.concepts.batch import Concepts
from mia.concepts.choosing import same_photos_named
from mia.concepts.colours import COLOURS, ColourProbe, Views, stated_colours
from mia.concepts.maps import kept_maps, shuffled
from mia.concepts.table import ConceptTable
from mia.concepts.texts import Texts
from mia.concepts.vectors import ConceptVectors, TextVectors
from mia.config.settings import Count, Network, settings
from mia.data.collate import collate_regions, pad_rows
from mia.data.dataset import PreparedData
from mia.data.records import Regions
from mia.data.store import FeatureStore
from mia.nn import fast
from mia.structures import Images, ScoredFeatures
from mia.text.vocabulary import SpecialIds, Vocabulary

#: The key in `Images.extras` of colours [B, C, K] that stand in for those which the concepts would gather.
IMAGINED_COLOURS = "colours"
_LEAST_SCORE = 1e-7
_PHOTOS_FOR_COLOURS, _PHOTOS_FOR_THE_REST = 20_000, 2000


@settings
class ConceptSettings:
    """Which concepts a model reads, and how. docs/reference/keys.md explains each key."""

    concepts: Network[str] = ""
    concept_folds: Network[Count] = 0
    concept_count: Network[Count] = 0
    concept_embedding: Network[Literal["table", "vectors"]] = "table"
    concept_scores: Network[bool] = False


def as_images(
    regions: Sequence[Regions],
    concepts: Concepts,
    vocabulary: Vocabulary,
    vectors: ConceptVectors | None = None,
    *,
    patches: bool = False,
) -> Images:
    """There is always at least one column of concepts, which is padding if no photo has any."""
    ids, (features, boxes) = pad_rows([vocabulary.encode(own) for own in concepts.words]), collate_regions(regions)
    return Images(
        features,
        boxes,
        concepts=ids,
        concept_scores=_cut_or_padded(concepts.scores, ids.shape[1]),
        concept_vectors=vectors(concepts.words) if vectors else None,
        embedding=_stacked([each.embedding for each in regions]),
        concept_maps=None if concepts.maps is None else _cut_or_padded(concepts.maps, ids.shape[1], boxes.shape[1]),
        patches=_stacked([each.patches for each in regions]) if patches else None,
    )


def _stacked(arrays: Sequence[Any]) -> Tensor | None:
    return None if any(array is None for array in arrays) else torch.from_numpy(np.stack(arrays))


@dataclass(frozen=True)
class EncodedData:
    """A prepared data set, with whichever the model reads of its concepts, their vectors and their file of maps."""

    data: PreparedData
    table: ConceptTable | None = None
    vectors: ConceptVectors | None = None
    maps: Path | None = None

    @classmethod
    def of(
        cls, data: PreparedData, table: ConceptTable, keys: ConceptSettings, device: str, *, maps: bool = False
    ) -> "EncodedData":
        vectors = None
        if keys.concept_embedding == "vectors":
            vectors = ConceptVectors(table.source, TextVectors(data.extractor, device, source=table.source))
            vectors([table.words_in_use])  # once, and not in each worker
        kept = kept_maps(data, table, device, same_photos_named(data, keys.concepts)) if maps else None
        return cls(data, table, vectors, kept)

    @property
    def concept_words(self) -> list[str]:
        return self.table.words if self.table else []

    def concepts(self, rows: Sequence[int]) -> Concepts:
        return self.table.batch(rows) if self.table else Concepts.of({} for _ in rows)

    def images(self, rows: Sequence[int], vocabulary: Vocabulary, *, patches: FeatureStore | None = None) -> Images:
        """These photos as a batch, their concepts numbered by `vocabulary`, with any `patches` of that store."""
        concepts = self.concepts(rows)
        if self.maps:
            concepts = replace(concepts, maps=torch.from_numpy(np.load(self.maps, mmap_mode="r")[list(rows)]))
        images = as_images([self.data.features[row] for row in rows], concepts, vocabulary, self.vectors)
        return images if patches is None else replace(images, patches=_stacked([patches[row].patches for row in rows]))

    def views(self, count: int) -> Views:
        """What training photos' best `count` concepts gather: those that a caption gives a colour, and some others."""
        assert self.table and self.maps
        texts, maps = Texts(self.data), np.load(self.maps, mmap_mode="r")
        rows, seen, words, colours = texts.rows("train"), [], [], []
        for place, row in enumerate(rows[:: 1 + len(rows) // _PHOTOS_FOR_COLOURS]):
            stated, regions = stated_colours(texts.sentences(row)), self.data.features[row].values.astype(np.float32)
            for word, weights in zip(self.table.of(row)[: count or len(regions)], maps[row], strict=False):
                if word in stated or place < _PHOTOS_FOR_THE_REST:
                    seen.append(weights[: len(regions)] @ regions)
                    words.append(word)
                    colours.append(stated.get(word, Counter()))
        return Views(torch.tensor(np.array(seen)).reshape(-1, self.data.features.dim), words, colours)


class ConceptEmbedding(nn.Module):
    """An image's best `count` concepts, or else one for each of its regions. An image with none gets an unknown one.

    A concept is its row of the model's own table or, with `vector_dim`, a projection of its word vector, which needs
    no closed vocabulary. If `scored`, a projection of its score is added, which starts at zero.
    With the regions' `feature_dim`, so is one of the colour that it gathers from them under its map.
    `shuffle_maps` is the control that tells what the maps' places add.
    """

    def __init__(
        self,
        width: int = 0,
        count: int = 0,
        *,
        vector_dim: int = 0,
        scored: bool = False,
        feature_dim: int = 0,
        shuffle_maps: bool = False,
        special: SpecialIds = Vocabulary.special,
    ) -> None:
        super().__init__()
        self.count, self.unknown, self.shuffle_maps = count, special.unk, shuffle_maps
        self.from_vectors = fast.Linear(vector_dim, width) if vector_dim else None
        self.from_scores = fast.Linear(3, width) if scored else None
        self.probe = ColourProbe(feature_dim) if feature_dim else None
        self.from_colours = fast.Linear(len(COLOURS), width) if feature_dim else None
        for layer in filter(None, (self.from_scores, self.from_colours)):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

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
        maps = (
            None if images.concept_maps is None else _cut_or_padded(images.concept_maps, columns, region_mask.shape[1])
        )
        if maps is not None and self.shuffle_maps:
            maps = shuffled(maps, region_mask)
        if self.from_colours:
            rows = rows + self.from_colours(8 * self._colours(images, maps, columns))
        return ScoredFeatures(rows, mask, scores, maps)

    def _colours(self, images: Images, maps: Tensor | None, columns: int) -> Tensor:
        if IMAGINED_COLOURS in images.extras:
            return _cut_or_padded(images.extras[IMAGINED_COLOURS], columns, len(COLOURS))
        assert self.probe
        if maps is None:
            return self.probe.bias.expand(len(images.concepts), columns, -1)
        return self.probe(maps.float() @ images.regions.zero_padding().float())


def _cut_or_padded(rows: Tensor, *sizes: int) -> Tensor:
    """With its last axes at these `sizes`."""
    missing = [sizes[-axis] - rows.shape[-axis] for axis in range(1, len(sizes) + 1)]
    return nn.functional.pad(rows, [edge for count in missing for edge in (0, count)])
