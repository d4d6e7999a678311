"""Where each word is in a photo: its *map*, a weight for each cell.

SigLIP pools its patches x with one layer of attention, with values V and an output layer O. So e_j = unit(O V x_j) is
patch j as the text tower would see it alone. With t the vector of "a photo of WORD", t_0 that of "a photo of
something", and σ_j the deviation of the patch's grey levels, the map is the softmax of the smoothed

    m_j = 100 e_j · (t - t_0) + 3 log(3 + min(σ_j, 50))

A noisy-OR head's map is each region's share of its evidence.

W words, P patches, S cells, N regions, E the width of a text vector.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from mia.concepts.heads import NoisyOrHead, fold_heads
from mia.concepts.photos import features_of, with_patches
from mia.concepts.scorers import probability
from mia.concepts.sources import ConceptSource, Head
from mia.concepts.table import ConceptTable
from mia.concepts.texts import Texts
from mia.concepts.vectors import ANY_WORD, TextVectors
from mia.data.collate import collate_regions
from mia.data.dataset import PreparedData
from mia.data.records import PATCH_GRID, Regions
from mia.errors import InputError, a_few
from mia.extractors import grid_boxes
from mia.extractors.specs import describe, same_extractor

FOLDS = 4
# These were chosen on the boxes of COCO's validation photos.
_SHARPNESS, _DETAIL_WEIGHT, _NEIGHBOURS_SHARE = 100.0, 3.0, 0.6
_LEAST_DETAIL, _MOST_DETAIL = 3.0, 50.0
_EVEN_ODDS_AT, _ODDS_SLOPE = 13.5, 0.56


class Mapped(NamedTuple):
    """One photo's `weights` [W, S], each row summing to 1, over its `cells` [S, 4].

    `scores` [W] says how sure it is that each word is there at all.
    """

    weights: Tensor
    cells: Tensor
    scores: Tensor

    def over(self, boxes: np.ndarray) -> Tensor:
        """[W, N], for other regions of the same photo."""
        return moved(self.weights, self.cells, torch.tensor(boxes))


def moved(weights: Tensor, cells: Tensor, boxes: Tensor) -> Tensor:
    """From maps [W, S] over `cells` to maps [W, N] over `boxes`.

    A box gets the weight that lies inside it, over the root of its area, so that a large one does not win by its size.
    """
    if torch.equal(cells, boxes):
        return weights
    corner, opposite = torch.maximum(cells[:, None, :2], boxes[:, :2]), torch.minimum(cells[:, None, 2:], boxes[:, 2:])
    cell_areas, areas = ((own[:, 2:] - own[:, :2]).prod(1).clamp(min=1e-12) for own in (cells, boxes))
    return F.normalize(weights @ ((opposite - corner).relu().prod(2) / cell_areas[:, None] / areas.sqrt()), p=1)


def smoothed(cells: Tensor) -> Tensor:
    """[..., P]: each cell of the patches' grid, mixed with the 3 x 3 around it. Past the edge stands the mean."""
    mean = cells.mean(-1, keepdim=True)
    around = F.avg_pool2d((cells - mean).reshape(-1, 1, PATCH_GRID, PATCH_GRID), 3, 1, 1)
    return cells.lerp(around.view_as(cells) + mean, _NEIGHBOURS_SHARE)


def patch_logits(patches: Tensor, directions: Tensor) -> Tensor:
    """[..., W, P], from patches [..., P, E + 1] and each word's text vector less that of `ANY_WORD`, [..., W, E]."""
    return smoothed(_SHARPNESS * (directions @ patches[..., :-1].mT).float()) + detail_logits(patches)


def detail_logits(patches: Tensor) -> Tensor:
    """[..., 1, P]. Flat patches are held down: SigLIP stores the whole photo in those of a sky or a wall."""
    return smoothed(_DETAIL_WEIGHT * (_LEAST_DETAIL + patches[..., None, :, -1].clamp(max=_MOST_DETAIL)).log())


def presence(logits: Tensor) -> Tensor:
    """[..., P] to the log odds [...] that the word is in the photo."""
    return _ODDS_SLOPE * (logits.amax(-1) - _EVEN_ODDS_AT)


def shuffled(rows: Tensor, mask: Tensor) -> Tensor:
    """The control: maps [B, W, N] whose weights lie on other regions, among those where mask [B, N] is True."""
    place = torch.arange(mask.shape[1], device=mask.device)
    order = torch.where(mask, ((place + 1) * 0.618034).frac(), place + 1).argsort(1)
    return rows.gather(2, order[:, None].expand_as(rows))


@dataclass(frozen=True)
class TextMapper:
    """Maps any word or phrase, by how well its text vector fits each of SigLIP's patches."""

    vectors: TextVectors

    @property
    def extractor(self) -> Mapping[str, Any]:
        return self.vectors.spec

    def __call__(self, regions: Regions, words: Sequence[str], *, keep: bool = True) -> Mapped:
        directions = self.vectors(words, keep=keep) - self.vectors([ANY_WORD])
        logits = patch_logits(torch.tensor(regions.patches).float(), directions)
        return Mapped(logits.softmax(1), torch.from_numpy(grid_boxes(PATCH_GRID)), presence(logits).sigmoid())

    def known_in(self, phrase: str) -> list[str]:
        return [phrase]


@dataclass(frozen=True)
class EvidenceMapper:
    """Maps the words of a noisy-OR head, by each region's share of the evidence. A phrase is where its words meet."""

    head: Head

    @property
    def extractor(self) -> Mapping[str, Any]:
        return self.head.extractor

    @torch.no_grad()
    def __call__(self, regions: Regions, words: Sequence[str], *, keep: bool = True) -> Mapped:
        scorer, rows = self.head.scorer, {word: row for row, word in enumerate(self.head.words)}
        parts = torch.zeros(len(words), len(rows), dtype=torch.bool)
        for own, phrase in zip(parts.numpy(), words, strict=True):
            own[[rows[word] for word in self.known_in(phrase)]] = True
        if unknown := [phrase for phrase, own in zip(words, parts.any(1).tolist(), strict=True) if not own]:
            raise InputError(
                f"{self.head.description} has not learnt {a_few(unknown)}; ask for words such as "
                f"{a_few(self.head.words, 3)}, or use a run on SigLIP's features, such as coco-captions"
            )
        evidence = scorer.by_region(collate_regions([regions])[0].to(scorer.linear.weight.device))[0].cpu().T
        weights = (F.normalize(parts.float(), p=1) @ evidence.clamp(min=1e-30).log()).softmax(1)
        scores = torch.where(parts, probability(evidence.sum(1)), 1).amin(1)
        return Mapped(weights, torch.tensor(regions.boxes), scores)

    def known_in(self, phrase: str) -> list[str]:
        words = self.head.words
        return [phrase] if phrase in words else [word for word in phrase.lower().split() if word in words]


Mapper = TextMapper | EvidenceMapper


def mapper_of(
    source: ConceptSource | None, backbone: TextVectors, device: str | None, data: PreparedData | None = None
) -> Mapper | None:
    """SigLIP's, if that is the backbone or what the source reads; or else a noisy-OR head's. None if neither is."""
    if backbone.tower:
        return TextMapper(backbone)
    if isinstance(source, Head) and (vectors := TextVectors(source.extractor, device, data, source)).tower:
        return TextMapper(vectors)
    return EvidenceMapper(source) if isinstance(source, NoisyOrHead) else None


def no_maps(source: ConceptSource | None, backbone: Mapping[str, Any]) -> InputError:
    concepts = f"concepts from {source.description}" if source else "no concepts"
    return InputError(
        f"{describe(backbone)} with {concepts} cannot tell where a word is; "
        "use the backbone siglip, as coco-captions does, or the concepts noisy-or, or train with concept_maps=none"
    )


def held_out_mappers(data: PreparedData, mapper: Mapper, device: str | None) -> dict[int, Mapper]:
    """If `mapper`'s head has learnt the training photos: for each of their rows, a mapper whose head has not."""
    if isinstance(mapper, TextMapper):
        return {}
    rows = (texts := Texts(data)).rows("train")
    if len(rows) < 2 or not mapper.head.learnt.among(data, "train").issuperset(rows):
        return {}
    heads = fold_heads(texts, mapper.head, min(FOLDS, len(rows)), device)
    return {row: EvidenceMapper(head) for head, unseen in heads for row in unseen}


def kept_maps(data: PreparedData, table: ConceptTable, device: str | None, other: PreparedData | None = None) -> Path:
    """The file of [photos, concepts, regions]: each concept's map over its photo's regions.

    `other` holds the same photos under the backbone that the table's source reads.
    """

    def build(folder: Path) -> None:
        mapper = mapper_of(table.source, TextVectors(data.extractor, device, data), device, other or data)
        if mapper is None:
            raise no_maps(table.source, data.extractor)
        origin = other if other and same_extractor(mapper.extractor, other.extractor) else data
        store = (with_patches if isinstance(mapper, TextMapper) else features_of)(origin, mapper.extractor, device)
        held_out = held_out_mappers(origin, mapper, device)
        if isinstance(mapper, TextMapper):
            mapper.vectors([ANY_WORD, *table.words_in_use])  # at once, and not a few for each photo
        shape = (*table.best.shape, data.features.max_regions)
        maps = np.lib.format.open_memmap(folder / "maps.npy", "w+", np.float16, shape)
        for row in tqdm(range(len(maps)), "Maps", unit="photo", delay=2, leave=False, disable=None):
            own = held_out.get(row, mapper)(store[row], table.of(row)).over(data.features[row].boxes)
            maps[row, : own.shape[0], : own.shape[1]] = own.numpy()
        maps.flush()

    return data.derived(f"maps-{table.digest}", build) / "maps.npy"
