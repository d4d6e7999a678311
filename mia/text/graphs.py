"""Captions as scene graphs: the objects that they name, their attributes and the relations between them."""

from collections.abc import Iterable
from dataclasses import dataclass

from mia.errors import InputError
from mia.text.linking import link_phrases
from mia.text.phrases import group_phrases
from mia.text.retagging import retag
from mia.text.tagging import Tagger, Word, load_tagger, split_words

__all__ = ["SceneGraph", "merge", "parse_captions", "require_parser"]

# Raise this with any change to the rules: it is part of SPICE_approx's signature, and of the names of kept graphs.
RULES_VERSION = 1

_BATCH = 256


@dataclass(frozen=True, slots=True)
class SceneGraph:
    """Lemmas, without repeats, in order of mention.

    `attributes` holds (object, attribute) and `relations` holds (subject, predicate, object).
    """

    objects: tuple[str, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    relations: tuple[tuple[str, str, str], ...] = ()

    def tuples(self) -> list[tuple[str, ...]]:
        """Every fact, as SPICE counts them: objects have one element, attributes two and relations three."""
        return [*((noun,) for noun in self.objects), *self.attributes, *self.relations]


def require_parser() -> str:
    """Load the parser, or raise an InputError that says how to get it. Returns the names of its model and rules."""
    return f"{load_tagger().name}+rules-{RULES_VERSION}"


def parse_captions(texts: Iterable[str]) -> list[SceneGraph]:
    """One graph for each English caption, raw or tokenised. A caption that names nothing has an empty graph."""
    from tqdm import tqdm

    if isinstance(texts, str):
        raise InputError("parse_captions takes a list of captions, not one string")
    captions = [tuple(split_words(text)) for text in texts]
    tagger = load_tagger()
    distinct = list(dict.fromkeys(captions))
    graphs: dict[tuple[str, ...], SceneGraph] = {}
    with tqdm(total=len(distinct), desc="Parsing", unit=" captions", delay=2, disable=None, leave=False) as progress:
        for start in range(0, len(distinct), _BATCH):
            batch = distinct[start : start + _BATCH]
            for caption, words in zip(batch, tagger.tag(map(list, batch)), strict=True):
                graphs[caption] = _graph_of(words, tagger)
            progress.update(len(batch))
    return [graphs[caption] for caption in captions]


def merge(graphs: Iterable[SceneGraph]) -> SceneGraph:
    """The union of several graphs, such as those of one image's captions. Objects of one name become one."""
    graphs = list(graphs)
    return SceneGraph(
        tuple(dict.fromkeys(noun for graph in graphs for noun in graph.objects)),
        tuple(dict.fromkeys(attribute for graph in graphs for attribute in graph.attributes)),
        tuple(dict.fromkeys(relation for graph in graphs for relation in graph.relations)),
    )


def _graph_of(words: list[Word], tagger: Tagger) -> SceneGraph:
    retag(words, tagger)
    tagger.add_lemmas(words)
    facts = link_phrases(group_phrases(words))
    return merge([SceneGraph(tuple(facts.objects), tuple(facts.attributes), tuple(facts.relations))])
