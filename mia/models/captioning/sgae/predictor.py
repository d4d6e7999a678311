"""Image graphs from a photo's regions, learnt from the training captions' graphs alone.

A noisy-OR head finds which objects and attributes a photo shows, and at which region. A small classifier then names
the relation between two objects from their names and the geometry of their boxes.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mia.concepts.noisy_or import NoisyOr, probability
from mia.models.captioning.sgae.graphs import NO_LABEL, Graphs, rows_at
from mia.nn import fast
from mia.structures import Features
from mia.text.vocabulary import Vocabulary

#: How many of the commonest labels of each kind can be predicted.
PREDICTED = {"objects": 300, "attributes": 100, "predicates": 60}
OBJECTS, ATTRIBUTES_EACH, RELATIONS, LEAST_CHANCE = 8, 2, 8, 0.1
_NAME_WIDTH, _HIDDEN = 32, 128


def geometry(first: Tensor, second: Tensor) -> Tensor:
    """[..., 4] twice -> [..., 10]: the second box's offset and size against the first's, and how they overlap."""
    sizes = [(box[..., 2:] - box[..., :2]).clamp(min=1e-3) for box in (first, second)]
    centres = [(box[..., 2:] + box[..., :2]) / 2 for box in (first, second)]
    shared = (torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])).relu()
    offset = 4 * (centres[1] - centres[0])
    return torch.cat([offset, offset.abs(), (sizes[1] / sizes[0]).log(), shared / sizes[0], shared / sizes[1]], -1)


class RelationClassifier(nn.Module):
    """Logits over the predicates and, last, no relation."""

    def __init__(self, objects: int, predicates: int) -> None:
        super().__init__()
        self.names = fast.Embedding(objects, _NAME_WIDTH)
        self.layers = nn.Sequential(
            fast.Linear(2 * _NAME_WIDTH + 10, _HIDDEN), nn.ReLU(), fast.Linear(_HIDDEN, predicates + 1)
        )

    def forward(self, names: Tensor, boxes: Tensor) -> Tensor:
        """names [..., 2] and boxes [..., 2, 4] of a subject and an object."""
        return self.layers(torch.cat([self.names(names).flatten(-2), geometry(*boxes.unbind(-2))], -1))


class GraphPredictor(nn.Module):
    attribute_ids: Tensor
    predicate_ids: Tensor

    def __init__(self, feature_dim: int, kinds: Mapping[str, list[str]], labels: Vocabulary) -> None:
        super().__init__()
        self.kinds = {kind: kinds[kind] for kind in PREDICTED}
        self.objects = len(kinds["objects"])
        self.head = NoisyOr(feature_dim, self.objects + len(kinds["attributes"]))
        self.relations = RelationClassifier(self.objects, len(kinds["predicates"]))
        self.register_buffer("attribute_ids", torch.tensor(labels.encode(kinds["attributes"])), persistent=False)
        self.register_buffer("predicate_ids", torch.tensor(labels.encode(kinds["predicates"])), persistent=False)
        self.requires_grad_(False)

    @torch.no_grad()
    def forward(self, regions: Features, boxes: Tensor) -> Graphs:
        """The likeliest objects, each at its best region, with their likeliest attributes and relations."""
        evidence = self.head.by_region(regions)  # [B, N, objects + attributes]
        chances = probability(evidence.sum(1))
        sure, names = chances[:, : self.objects].topk(min(OBJECTS, self.objects), dim=1)
        places = evidence.argmax(1).gather(1, names)  # [B, G]

        likely = chances[:, None, self.objects :] >= LEAST_CHANCE
        at_places = rows_at(evidence[..., self.objects :], places) * likely
        strength, best = at_places.topk(min(ATTRIBUTES_EACH, at_places.shape[2]), dim=2)
        attributes = torch.where((strength > 0) & (sure[..., None] >= LEAST_CHANCE), self.attribute_ids[best], NO_LABEL)

        each = torch.arange(names.shape[1], device=names.device)
        pairs = torch.cartesian_prod(each, each)  # [G², 2]
        logits = self.relations(names[:, pairs], rows_at(boxes, places)[:, pairs])
        chance, predicates = logits.float().softmax(2)[..., :-1].max(2)
        chance = chance * sure[:, pairs].prod(2) * (pairs[:, 0] != pairs[:, 1])
        chance, kept = chance.topk(min(RELATIONS, len(pairs)), dim=1)
        predicates = torch.where(chance > 0, self.predicate_ids[predicates.gather(1, kept)], NO_LABEL)
        subjects, objects = rows_at(places[:, pairs], kept).unbind(2)
        return Graphs(places, attributes, subjects, predicates, objects)
