"""Scene graphs as batches, from the training captions or a user's file. Other captions are never parsed.

N objects, G objects with attributes, A attributes of each, R relations.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mia.data.collate import pad_groups, pad_rows
from mia.data.dataset import PreparedData
from mia.data.readers import PhotoIndex
from mia.errors import InputError, a_few, log
from mia.files import read_json, read_user_json, short_digest, write_json
from mia.models.captioning.batches import captioned_rows
from mia.structures import Batch
from mia.text.graphs import SceneGraph, merge, parse_captions, require_parser
from mia.text.vocabulary import Vocabulary

NO_LABEL = Vocabulary.special.pad
MOST_RELATIONS = 1000
_NAME = "graphs.json"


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


def sentence_graphs(data: PreparedData) -> dict[int, SceneGraph]:
    """One for each training photo, by row, shared by its captions. They are parsed once and kept with the data set."""

    def parse(folder: Path) -> None:
        rows = captioned_rows(data, "train")
        parsed = iter(parse_captions([caption for row in rows for caption in data.captions[row]]))
        graphs = {row: merge([next(parsed) for _ in data.captions[row]]) for row in rows}
        write_json(folder / _NAME, [[row, g.objects, g.attributes, g.relations] for row, g in graphs.items()])

    kept = read_json(data.derived(f"sentence-graphs-{short_digest(require_parser())}", parse) / _NAME)
    return {row: _with_every_noun(*parts) for row, *parts in kept}


def _with_every_noun(objects: list[str], attributes: list[Any], relations: list[Any]) -> SceneGraph:
    """The parser may relate a noun that it does not count as an object, and a convolution needs a node for it."""
    nouns = [*objects, *(noun for noun, _ in attributes), *(noun for a, _, b in relations for noun in (a, b))]
    return SceneGraph(tuple(dict.fromkeys(nouns)), tuple(map(tuple, attributes)), tuple(map(tuple, relations)))


def collate_sentences(graphs: dict[int, SceneGraph], labels: Vocabulary, rows: Sequence[int]) -> Sentences:
    names = pad_rows([labels.encode(graphs[row].objects) or [labels.special.unk] for row in rows], NO_LABEL)
    return Sentences(names, collate_graphs([_numbered(graphs[row]) for row in rows], labels))


def _numbered(graph: SceneGraph) -> Graph:
    number = {noun: row for row, noun in enumerate(graph.objects)}
    attributes = defaultdict(list)
    for noun, attribute in graph.attributes:
        attributes[number[noun]].append(attribute)
    return Graph(attributes, [(number[first], name, number[second]) for first, name, second in graph.relations])


def read_graphs(path: str, data: PreparedData, *, box_fault: str = "") -> list[Graph]:
    """From a user's JSON file, which docs/models.md describes: a graph for each row of `data`, its
    objects numbered as that photo's regions. With the data set's `box_fault`, an object's "box" is refused."""
    records = read_user_json(path)
    if not isinstance(records, list):
        raise InputError(f'{path}: expected a list of {{"image_id", "objects", "relations"}}')
    index = PhotoIndex(data.photos)
    graphs: dict[int, Graph] = {}
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or type(record.get("image_id")) not in (int, str):
            raise InputError(f'{path}, record {number}: it needs an "image_id"')
        if (row := index.find(record["image_id"])) is not None:
            place = f"{path}, record {number} (photo {record['image_id']!r})"
            if row in graphs:
                raise InputError(f"{place}: this photo has a graph already")
            graphs[row] = _graph(record, torch.tensor(data.features[row].boxes), place)
            if box_fault and any(each.get("box") is not None for each in record["objects"]):
                raise InputError(f'{place}: give each object a "region" and no "box", since {box_fault}')
    if missing := [data.photos[row].id for row in sorted(set(data.named_rows) - graphs.keys())]:
        raise InputError(f"{path}: has no graph for {len(missing)} of the {len(data.photos)} photos: {a_few(missing)}")
    if unused := len(records) - len(graphs):
        log.warning("%s: %d of its photos are not in the data set, and are left out", path, unused)
    return [graphs[row] for row in data.named_rows]


def _graph(record: dict[str, Any], boxes: torch.Tensor, place: str) -> Graph:
    objects, relations = record.get("objects"), record.get("relations", [])
    if not isinstance(objects, list) or not all(isinstance(each, dict) for each in objects):
        raise InputError(f'{place}: "objects" must be a list such as [{{"region": 0, "attributes": ["red"]}}]')
    if not isinstance(relations, list) or len(relations) > MOST_RELATIONS:
        raise InputError(f'{place}: "relations" must be a list of at most {MOST_RELATIONS:,}')
    regions = [_region(each, position, boxes, f"{place}, object {position}") for position, each in enumerate(objects)]
    attributes: dict[int, list[str]] = defaultdict(list)
    for position, (region, each) in enumerate(zip(regions, objects, strict=True)):
        words = each.get("attributes", [])
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise InputError(f'{place}, object {position}: "attributes" must be a list of words')
        attributes[region] += [word.strip().lower() for word in words]
    triples = []
    for relation in relations:
        match relation:
            case [int(first), str(name), int(second)] if 0 <= min(first, second) <= max(first, second) < len(objects):
                triples.append((regions[first], name.strip().lower(), regions[second]))
            case _:
                raise InputError(
                    f'{place}: {relation!r} is not [i, "predicate", j] for two of its {len(objects)} objects'
                )
    return Graph({region: words for region, words in attributes.items() if words}, triples)


def _region(described: dict[str, Any], position: int, boxes: torch.Tensor, place: str) -> int:
    from torchvision.ops import generalized_box_iou

    if (box := described.get("box")) is not None:
        numbers = isinstance(box, list) and len(box) == 4 and all(type(x) in (int, float) and 0 <= x <= 1 for x in box)
        if not numbers or box[0] >= box[2] or box[1] >= box[3]:
            raise InputError(f'{place}: "box" must be x1, y1, x2, y2 as fractions of the photo, not {box!r}')
        return int(generalized_box_iou(torch.tensor([box], dtype=torch.float), boxes).argmax())
    region = described.get("region", position)
    if type(region) is not int or not 0 <= region < len(boxes):
        raise InputError(f"{place}: the photo has regions 0 to {len(boxes) - 1}, not {region!r}")
    return region
