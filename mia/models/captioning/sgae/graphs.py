"""Scene graphs as batches. N objects, G objects with attributes, A attributes of each, R relations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mia.data.collate import pad_groups
from mia.structures import Batch
from mia.text.vocabulary import Vocabulary

NO_LABEL = Vocabulary.special.pad


@dataclass(frozen=True)
class Graph:
    """One graph over numbered objects: each one's attributes, and (subject, predicate, object) triples."""

    attributes: Mapping[int, Sequence[str]]
    relations: Sequence[tuple[int, str, int]]

    def labels(self) -> list[str]:
        return [*(word for words in self.attributes.values() for word in words), *(r[1] for r in self.relations)]


@dataclass(frozen=True)
class Graphs(Batch):
    """Labels are ids, or `NO_LABEL`. `owners`, `subjects` and `objects` are rows among the N objects."""

    owners: Tensor  # [B, G]
    attributes: Tensor  # [B, G, A]
    subjects: Tensor  # [B, R]
    predicates: Tensor  # [B, R]
    objects: Tensor  # [B, R]


@dataclass(frozen=True)
class Sentences(Batch):
    """Graphs of sentences. `names` [B, N] holds the objects' labels; a graph with no object has an unknown one."""

    names: Tensor
    graphs: Graphs


def collate_graphs(graphs: Sequence[Graph], labels: Vocabulary) -> Graphs:
    owned = [
        [[row, *labels.encode(words)] for row, words in graph.attributes.items()] or [[0, NO_LABEL]] for graph in graphs
    ]
    triples = [
        [[i, *labels.encode([name]), j] for i, name, j in graph.relations] or [[0, NO_LABEL, 0]] for graph in graphs
    ]
    attributes = pad_groups(owned, NO_LABEL)
    return Graphs(attributes[..., 0], attributes[..., 1:], *pad_groups(triples, NO_LABEL).unbind(2))


def rows_at(values: Tensor, rows: Tensor) -> Tensor:
    """values [B, N, D] at rows [B, K]: [B, K, D]."""
    return torch.gather(values, 1, rows[..., None].expand(-1, -1, values.shape[2]))
