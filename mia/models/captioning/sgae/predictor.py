"""Image graphs from a photo's regions, learnt from the training captions' graphs alone.

A noisy-OR head finds which objects and attributes a photo shows, and at which region. A small classifier then names
the relation between two objects from their names and the geometry of their boxes.
"""

import itertools
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from mia.concepts.scorers import LabelledPhotos, NoisyOr, learn_head, probability
from mia.data.dataset import PreparedData
from mia.files import short_digest
from mia.models.captioning.sgae.graphs import NO_LABEL, Graphs, rows_at, sentence_graphs
from mia.nn import fast
from mia.runs.run import load_tensors, load_weights, save_tensors
from mia.structures import Features
from mia.text.graphs import require_parser
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss, Minimising, Training, fit
from mia.training.trainer import noted_stages

#: How many of the commonest labels of each kind can be predicted.
PREDICTED = {"objects": 300, "attributes": 100, "predicates": 60}
OBJECTS, ATTRIBUTES_EACH, RELATIONS, LEAST_CHANCE = 8, 2, 8, 0.1
_NAME_WIDTH, _HIDDEN = 32, 128
_PHOTOS_AT_ONCE, _RELATION_STEPS = 64, 300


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


def learn_predictor(predictor: GraphPredictor, data: PreparedData, device: str) -> None:
    """Take the weights that the data set keeps for these labels, training them first if need be."""
    name = f"graph-predictor-{short_digest([predictor.kinds, require_parser()])}"
    work = data.derived_path(f".training-{name}")

    def build(folder: Path) -> None:
        with noted_stages():  # like concepts, it is the data set's, and counts in no run's time
            _train(predictor, data, work, device)
        save_tensors(folder / "model.safetensors", predictor.state_dict(), {})
        shutil.rmtree(work)

    path = data.derived(name, build) / "model.safetensors"
    load_weights(predictor, load_tensors(path)[0], path)


def _train(predictor: GraphPredictor, data: PreparedData, work: Path, device: str) -> None:
    graphs = sentence_graphs(data)
    nouns, attributes, predicates = ({word: at for at, word in enumerate(predictor.kinds[kind])} for kind in PREDICTED)
    named = {row: [nouns[noun] for noun in graph.objects if noun in nouns] for row, graph in graphs.items()}
    labels = {
        row: [
            *named[row],
            *{predictor.objects + attributes[word] for _, word in graph.attributes if word in attributes},
        ]
        for row, graph in graphs.items()
    }
    photos = LabelledPhotos(data.features, list(graphs), labels, predictor.head.linear.out_features)
    predictor.head.load_state_dict(learn_head(photos, work / "head", "graph labels", device).state_dict())

    items = []
    for start in range(0, len(photos), _PHOTOS_AT_ONCE):
        chosen = range(start, min(start + _PHOTOS_AT_ONCE, len(photos)))
        places = predictor.head.by_region(photos.batch(chosen, 0)[0].to(predictor.head.centre.device)).argmax(1).cpu()
        for row, place in zip((photos.rows[item] for item in chosen), places, strict=True):
            said = {(nouns.get(a), nouns.get(b)): predicates[p] for a, p, b in graphs[row].relations if p in predicates}
            if pairs := list(itertools.permutations(named[row][: 2 * OBJECTS], 2)):
                names, targets = torch.tensor(pairs), [said.get(pair, len(predicates)) for pair in pairs]
                items.append((names, torch.tensor(data.features[row].boxes)[place[names]], torch.tensor(targets)))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # every run shares these weights, whatever its own seed
        relations = RelationClassifier(predictor.objects, len(predicates))
    if items:
        epochs = min(30, math.ceil(_RELATION_STEPS / math.ceil(len(items) / 32)))
        settings, hardware = (
            Training(epochs=epochs, batch_size=32, lr=1e-2, schedule="one-cycle"),
            Hardware.choose(device),
        )
        task, folder = Minimising(relations, _loss), work / "relations"
        fit(task, settings, _Pairs(items), folder=folder, hardware=hardware, name="graph relations")
    predictor.relations.load_state_dict(relations.state_dict())


@dataclass(frozen=True)
class _Pairs:
    """For each photo, every ordered pair of the objects that its captions name: names, boxes and predicate."""

    items: Sequence[tuple[Tensor, ...]]

    def __len__(self) -> int:
        return len(self.items)

    def batch(self, items: Sequence[int], epoch: int) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(*(self.items[item] for item in items), strict=True)]


def _loss(model: RelationClassifier, batch: list[Tensor], epoch: int) -> Loss:
    names, boxes, predicates = batch
    return Loss(fast.cross_entropy(model(names, boxes), predicates), len(names))
