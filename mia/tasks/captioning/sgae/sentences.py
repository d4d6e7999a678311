"""Sentence graphs: one for each training photo, shared by its captions. Other photos' captions are never parsed."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mia.data.collate import pad_rows
from mia.data.dataset import PreparedData
from mia.digests import short_digest
from mia.files import read_json, write_json
from mia.models.captioning.sgae.graphs import NO_LABEL, Graph, Sentences, collate_graphs
from mia.tasks.captioning.examples import captioned_rows
from mia.text.graphs import SceneGraph, merge, parse_captions, require_parser
from mia.text.vocabulary import Vocabulary

_NAME = "graphs.json"


@functools.lru_cache(maxsize=1)
def sentence_graphs(data: PreparedData) -> dict[int, SceneGraph]:
    """By row. They are parsed on first use and kept with the data set."""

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
