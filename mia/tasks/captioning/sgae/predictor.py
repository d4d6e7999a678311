"""Teaching SGAE's graph predictor from the training captions' graphs. A data set keeps the result for every run."""

import itertools
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mia.concepts.learning import LabelledPhotos, learn_head
from mia.data.dataset import PreparedData
from mia.digests import short_digest
from mia.models.captioning.sgae.predictor import OBJECTS, PREDICTED, GraphPredictor, RelationClassifier
from mia.nn.fast import cross_entropy
from mia.runs.checkpoints import load_tensors, load_weights, save_tensors
from mia.tasks.captioning.sgae.sentences import sentence_graphs
from mia.text.graphs import require_parser
from mia.training import Hardware, Loss, Minimising, Training, fit
from mia.training.stages import noted_stages

_PHOTOS_AT_ONCE, _RELATION_STEPS = 64, 300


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
    return Loss(cross_entropy(model(names, boxes), predicates), len(names))
