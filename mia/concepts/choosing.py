"""The one way in: from what `--concepts` or the key `concepts` names to a data set's table of concepts."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mia.concepts import building
from mia.concepts.similarity import distinct_words
from mia.concepts.sources import RECORD_NAME, ConceptSource, Registered, load_source
from mia.concepts.table import Concepts
from mia.config.settings import Key, call_with, keywords_of
from mia.data import readers
from mia.data.dataset import MANIFEST, PreparedData
from mia.errors import InputError
from mia.extractors import open_extractor
from mia.extractors.families import identify
from mia.extractors.hub_models import load_tokenizer
from mia.extractors.weights import WEIGHT_SUFFIXES, find_weights
from mia.files import StrPath, read_versioned, write_json
from mia.hub import find_run, is_hub_id, is_ready_model
from mia.registry import concept_sources, extractors
from mia.runs.run import CONCEPTS_NAME, CONFIG_NAME, VOCABULARIES_NAME, Run

FORMAT = 1
CHOICE_NAME = "concepts.json"
_TABLE_SUFFIXES = (".json", ".jsonl", ".tsv", ".csv", ".txt")


def concepts_for(
    data: PreparedData,
    folds: int = 0,
    *,
    device: str | None = None,
    source: str = "",
    options: Mapping[str, Any] | None = None,
) -> Concepts:
    """The concepts that `source` names, or those attached to `data`, or else a noisy-OR head's. They are kept.

    With two or more `folds`, a training photo's concepts come from a noisy-OR head that has not seen it.
    """
    if (Path(source) / MANIFEST).exists() and source and (twin := PreparedData(source)).photos == data.photos:
        # The same photos under another backbone: its table serves as it is, held-out folds included.
        return building.copied(data, concepts_for(twin, folds, device=device))
    table = choose_concepts(source, device=device, options=options)(data) if source else _attached(data, device)
    return building.held_out(data, table, folds, device)


def attach_concepts(
    data: PreparedData, source: str, *, words: StrPath | None = None, device: str | None = None
) -> Concepts:
    """Make the concepts that `source` names, and let them be the data set's from now on. `words` is for SigLIP."""
    table = choose_concepts(source, words=words, device=device)(data)
    write_json(data.folder / CHOICE_NAME, {"format": FORMAT, "source": source, "folder": table.folder.name}, indent=2)
    return table


def _attached(data: PreparedData, device: str | None) -> Concepts:
    if not (data.folder / CHOICE_NAME).exists():
        return building.noisy_or(data, device)
    choice = read_versioned(data.folder / CHOICE_NAME, "choice of concepts", FORMAT)
    if not (folder := data.derived_path(Path(str(choice.get("folder"))).name)).is_dir():
        raise InputError(
            f"{folder}: the concepts from {choice.get('source')} are gone; "
            "run the data set's `mia prepare` command again to make them"
        )
    return Concepts.open(folder)


def source_keys(name: str) -> dict[str, Key]:
    """The recipe keys that a registered source adds."""
    return keywords_of(concept_sources[name], but=["device"]) if name in concept_sources else {}


def choose_concepts(
    name: str, *, words: StrPath | None = None, device: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[[PreparedData], Concepts]:
    """What makes a data set's table from the source `name`. Choosing checks the source, and needs no data set yet."""
    path = find_run(name) if _names_a_run(name) else Path(name).expanduser()
    short = name if name in concept_sources else name.lower()
    is_text = os.path.isfile(path) and path.suffix.lower() not in WEIGHT_SUFFIXES  # noqa: PTH113 (for long names)
    if not is_text and path.suffix.lower() in _TABLE_SUFFIXES:
        raise InputError(f"{name}: no such file")
    if is_text and words is None and readers.is_word_list(path):
        return _similarity(building.SIGLIP, path, device)
    if short == building.SIGLIP:
        return _similarity(short, words, device)
    make: Callable[[PreparedData], Concepts]
    if short in concept_sources:
        settings = {key: (options or {}).get(key, own.default) for key, own in source_keys(short).items()}
        make = functools.partial(_registered, short, settings, device)
    elif is_text:
        make = functools.partial(building.listed, path=path, lists=readers.read_scored_concepts(path))
    elif os.path.isdir(path) and (source := source_in(path, device)):  # noqa: PTH112
        if source.from_file:
            raise InputError(f"{path}: its concepts came from {source.description}, so it has no source to lend")
        make = functools.partial(building.borrowed, source=source, device=device)
    elif name not in extractors and identify(find_weights(name), as_detector=False) == building.SIGLIP:
        return _similarity(name, words, device)
    else:
        make = functools.partial(building.noisy_or, device=device, backbone=open_extractor(name, device=device).spec)
    if words is not None:
        raise InputError(f"{words}: only SigLIP takes a word list, and --concepts {name} is no SigLIP model")
    return make


def _names_a_run(name: str) -> bool:
    """A hub id may also be a backbone's, whose config.json is not ours."""
    return is_ready_model(name) or (
        is_hub_id(name) and ("@" in name or "vocabularies" in find_weights(name).settings())
    )


def _registered(name: str, settings: dict[str, Any], device: str | None, data: PreparedData) -> Concepts:
    """A source that learns from the data set asks for it, and makes the table itself."""
    if "data" in inspect.signature(concept_sources[name]).parameters:
        return call_with(concept_sources[name], {"data": data, "device": device, **settings})
    return building.borrowed(data, Registered(f"the concept source {name}", [], name, settings, device), device)


def _similarity(model: str, word_list: StrPath | None, device: str | None) -> Callable[[PreparedData], Concepts]:
    words = None if word_list is None else distinct_words(readers.read_word_list(word_list), word_list)
    load_tokenizer(find_weights(model))
    return functools.partial(building.similar, device=device, words=words, model=model)


def source_in(folder: Path, device: str | None = None) -> ConceptSource | None:
    """The concept source of a data set, a run or a saved encoder; None if `folder` holds none of these."""
    if (folder / MANIFEST).exists():
        return _attached(PreparedData(folder), device).source
    for place in (folder / CONCEPTS_NAME, folder):
        if (place / RECORD_NAME).exists():
            return load_source(place, device)
    if (folder / VOCABULARIES_NAME).exists() and (folder / CONFIG_NAME).exists():
        data = Run.open(folder).data.get("path")
        other = f"its data set instead: {data}" if data else "a prepared data set, or the ready model coco-captions"
        raise InputError(f"{folder}: this run reads no concepts, so it has none; name {other}")
    return None
