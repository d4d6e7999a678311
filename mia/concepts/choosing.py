"""From what `--concepts` or the key `concepts` names to a data set's table of concepts.

A name is `KIND:VALUE`, for one of the kinds in `_KINDS`. A bare value stands for the kind that it evidently is.
"""

import functools
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mia.concepts.batch import CONCEPTS_KEPT, Concepts, ScoredWords
from mia.concepts.heads import LinearHead, NoisyOrHead, SimilarityHead, grown, held_out
from mia.concepts.sources import RECORD_NAME, ConceptSource, Listed, Registered, load_source
from mia.concepts.table import ConceptTable, borrowed, kept_table, table_of_run
from mia.concepts.vectors import distinct_words
from mia.config.settings import Key, keywords_of
from mia.data import readers
from mia.data.dataset import MANIFEST, PreparedData
from mia.data.records import Id, Photo
from mia.errors import InputError, a_few, log
from mia.extractors import open_extractor
from mia.extractors.network import load_tokenizer
from mia.extractors.opening import identify
from mia.extractors.specs import spec_digest
from mia.extractors.weights import WEIGHT_SUFFIXES, find_weights
from mia.files import StrPath, digests_of_files, read_versioned, short_digest, write_json
from mia.hub import find_run, is_hub_id, is_ready_model, no_such_run
from mia.registry import concept_sources, extractors
from mia.runs.run import CONCEPTS_NAME, CONFIG_NAME, VOCABULARIES_NAME, Run

FORMAT = 1
CHOICE_NAME = "concepts.json"
_TABLE_SUFFIXES = (".json", ".jsonl", ".tsv", ".csv", ".txt")


class Choice(NamedTuple):
    """`table` makes a data set's table, given the number of folds. `digest` follows any content behind the name.

    `check` refuses photos that it could not serve, before their features are extracted.
    """

    table: Callable[[PreparedData, int], ConceptTable]
    digest: str = ""
    check: Callable[[Sequence[Any]], object] | None = None


@dataclass(frozen=True)
class _Options:
    device: str | None = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    word_list: StrPath | None = None


def concepts_for(
    data: PreparedData,
    folds: int = 0,
    *,
    device: str | None = None,
    source: str = "",
    options: Mapping[str, Any] | None = None,
) -> ConceptTable:
    """The concepts that `source` names, or those attached to `data`, or else a noisy-OR head's. They are kept.

    With two or more `folds`, a training photo's concepts come from a noisy-OR head that has not seen it.
    """
    if source:
        return held_out(data, choose_concepts(source, device=device, options=options).table(data, folds), folds, device)
    folder = _attached(data)
    return held_out(data, ConceptTable.open(folder) if folder else NoisyOrHead.table(data, device), folds, device)


def concepts_of_run(
    data: PreparedData, run: Run, folds: int, device: str | None, *, grow: bool = False, to_train: bool = False
) -> ConceptTable:
    """The table that the run was trained on or, on other data, what its source gives, which may `grow` there."""
    if table := table_of_run(data, run):
        return table
    source, name = load_source(run.folder / CONCEPTS_NAME, device), run.recipe["concepts"]
    is_listed = isinstance(source, Listed)
    if not run.was_trained_on(data.fingerprint):
        if is_listed:
            return concepts_for(data, device=device)
        return grown(data, source, folds, device) if grow else borrowed(data, source, device)
    # Only the table itself holds a file's concepts, and the training photos' held-out ones.
    if (to_train or is_listed) and (not name or name in concept_sources or Path(without_kind(name)).exists()):
        table = concepts_for(data, folds, device=device, source=name, options=run.recipe)
        if table.fingerprint == run.data["concepts"]:
            return table
    if is_listed:
        raise InputError(f"{data.folder}: no longer has the concepts of {run.folder}, from {source.description}")
    return borrowed(data, source, device)


def concepts_digest(data: PreparedData, source: str = "", options: Mapping[str, Any] | None = None) -> str:
    """What tells these concepts from others of the same name. Empty if the name and the data set say it all."""
    if source:
        return choose_concepts(source, device="cpu", options=options).digest
    folder = _attached(data)
    return folder.name if folder and folder.name != f"concepts-learnt-{spec_digest(data.extractor)}" else ""


def attach_concepts(
    data: PreparedData, source: str, *, words: StrPath | None = None, device: str | None = None
) -> ConceptTable:
    """Make the concepts that `source` names, and let them be the data set's from now on. `words` is for SigLIP."""
    if (data.folder / CHOICE_NAME).exists():  # a file of the user's own must not be replaced
        read_versioned(data.folder / CHOICE_NAME, "choice of concepts", FORMAT)
    table = choose_concepts(source, words=words, device=device).table(data, 0)
    write_json(data.folder / CHOICE_NAME, {"format": FORMAT, "source": source, "folder": table.folder.name}, indent=2)
    return table


def _attached(data: PreparedData) -> Path | None:
    if not (data.folder / CHOICE_NAME).exists():
        return None
    choice = read_versioned(data.folder / CHOICE_NAME, "choice of concepts", FORMAT)
    if not (folder := data.derived_path(Path(str(choice.get("folder"))).name)).is_dir():
        raise InputError(
            f"{folder}: the concepts from {choice.get('source')} are gone; "
            "run the data set's `mia prepare` command again to make them"
        )
    return folder


def source_keys(name: str) -> dict[str, Key]:
    """The recipe keys that a registered source adds."""
    return keywords_of(concept_sources[name], but=["device"]) if name in concept_sources else {}


def source_in(folder: Path, device: str | None = None) -> ConceptSource | None:
    """The concept source of a run or a saved encoder; None if `folder` holds neither."""
    for place in (folder / CONCEPTS_NAME, folder):
        if (place / RECORD_NAME).exists():
            return load_source(place, device)
    if (folder / VOCABULARIES_NAME).exists() and (folder / CONFIG_NAME).exists():
        data = Run.open(folder).data.get("path")
        other = f"its data set instead: {data}" if data else "a prepared data set, or the ready model coco-captions"
        raise InputError(f"{folder}: this run reads no concepts, so it has none; name {other}")
    return None


def choose_concepts(
    name: str, *, words: StrPath | None = None, device: str | None = None, options: Mapping[str, Any] | None = None
) -> Choice:
    """Choosing checks the source, and needs no data set yet."""
    value = without_kind(name)
    choose = _KINDS[name.partition(":")[0]] if value != name else _evident_kind(name)
    if words is not None and choose is not _from_siglip:
        raise InputError(f"{words}: only SigLIP takes a word list, and --concepts {name} is no SigLIP model")
    return choose(value, _Options(device, options or {}, words))


def without_kind(name: str) -> str:
    kind, _, value = name.partition(":")
    return value if kind in _KINDS and value else name


def _evident_kind(name: str) -> Callable[[str, _Options], Choice]:
    path = Path(name).expanduser()
    if name in concept_sources or name.lower() in concept_sources:
        return _from_siglip if name.lower() == SimilarityHead.kind else _from_registry
    if os.path.isfile(path) and path.suffix.lower() not in WEIGHT_SUFFIXES:  # noqa: PTH113 (for long names)
        return _from_words if readers.is_word_list(path) else _from_file
    if path.suffix.lower() in _TABLE_SUFFIXES:
        raise InputError(f"{name}: no such file")
    if os.path.isfile(path / MANIFEST):  # noqa: PTH113
        return _from_data
    marks = (VOCABULARIES_NAME, RECORD_NAME, f"{CONCEPTS_NAME}/{RECORD_NAME}")
    if is_ready_model(name) or any(os.path.isfile(path / mark) for mark in marks):  # noqa: PTH113
        return _from_run
    if is_hub_id(name) and ("@" in name or "vocabularies" in find_weights(name).settings()):
        return _from_run
    is_siglip = name not in extractors and identify(find_weights(name), as_detector=False) == SimilarityHead.kind
    return _from_siglip if is_siglip else _from_backbone


def _from_registry(name: str, options: _Options) -> Choice:
    name = name if name in concept_sources else name.lower()
    if isinstance(kind := concept_sources[name], type) and issubclass(kind, LinearHead):
        return Choice(lambda data, folds: kind.table(data, options.device))
    keys = {key: options.keys.get(key, own.default) for key, own in source_keys(name).items()}
    return _lent(Registered(f"the concept source {name}", [], name, keys, options.device), name, options)


def _from_run(name: str, options: _Options) -> Choice:
    folder = find_run(name).expanduser()
    if (source := source_in(folder, options.device)) is None:
        raise no_such_run(name)
    return _lent(source, folder, options)


def _from_data(name: str, options: _Options) -> Choice:
    other = PreparedData(Path(name).expanduser())

    def table(data: PreparedData, folds: int) -> ConceptTable:
        if not _has_same_photos(data, other):
            return _lent(concepts_for(other, device=options.device).source, name, options).table(data, folds)
        # The same photos under another backbone: their table serves as it is, held-out folds included.
        theirs = concepts_for(other, folds, device=options.device)

        def copy(folder: Path) -> None:
            shutil.copytree(theirs.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)

        return ConceptTable.open(data.derived(f"concepts-copied-{theirs.digest}", copy))

    return Choice(table, short_digest([other.fingerprint, concepts_digest(other)]))


def same_photos_named(data: PreparedData, name: str) -> PreparedData | None:
    """The data set that the concepts' `name` stands for, if it holds `data`'s photos under another backbone."""
    if not name or not os.path.isfile((folder := Path(without_kind(name)).expanduser()) / MANIFEST):  # noqa: PTH113
        return None
    other = PreparedData(folder)
    return other if _has_same_photos(data, other) else None


def _has_same_photos(data: PreparedData, other: PreparedData) -> bool:
    imported = "imported" in (data.extractor["kind"], other.extractor["kind"])  # their digests are not photos'
    return other.photos == data.photos and (imported or other.digests == data.digests)


def _lent(source: ConceptSource, place: object, options: _Options) -> Choice:
    if isinstance(source, Listed):
        raise InputError(f"{place}: its concepts came from {source.description}, so it has no source to lend")
    return Choice(lambda data, folds: borrowed(data, source, options.device), source.digest)


def _from_backbone(name: str, options: _Options) -> Choice:
    spec = open_extractor(name, device=options.device).spec
    return Choice(lambda data, folds: NoisyOrHead.table(data, options.device, spec), _digest_if_local(name))


def _from_siglip(name: str, options: _Options) -> Choice:
    path = options.word_list
    words = None if path is None else distinct_words(readers.read_word_list(path), path)
    load_tokenizer(find_weights(name))
    digest = short_digest(words) if words else _digest_if_local(name)
    return Choice(lambda data, folds: SimilarityHead.table(data, options.device, words, name), digest)


def _from_words(name: str, options: _Options) -> Choice:
    return _from_siglip(SimilarityHead.kind, _Options(options.device, word_list=Path(name).expanduser()))


def _from_file(name: str, options: _Options) -> Choice:
    lists = readers.read_scored_concepts(path := Path(name).expanduser())

    def table(data: PreparedData, folds: int) -> ConceptTable:
        found = [dict(list(own.items())[:CONCEPTS_KEPT]) for own in _by_row(path, lists, data.photos)]
        if unused := len(lists) - len(set(data.named_rows)):
            log.warning("%s: %s of its photos are not in the data set, and are left out", path, f"{unused:,}")
        name = f"listed-{short_digest([list(own.items()) for own in found])}"
        batches = (([row], Concepts([list(own)], torch.tensor([[*own.values()]]))) for row, own in enumerate(found))
        return kept_table(data, name, lambda texts, work: (Listed(f"the file {path.name}", []), batches))

    return Choice(
        table,
        short_digest([[name, *own.items()] for name, own in lists.items()]),
        functools.partial(_by_row, path, lists),
    )


_KINDS = {
    "file": _from_file,
    "words": _from_words,
    "run": _from_run,
    "data": _from_data,
    "siglip": _from_siglip,
    "backbone": _from_backbone,
}


def _digest_if_local(name: str) -> str:
    return digests_of_files({"weights": name}).get("weights", "")


def _by_row(path: Path, lists: Mapping[Id, ScoredWords], photos: Sequence[Photo]) -> list[ScoredWords]:
    """Every photo needs a list, which may be empty."""
    try:
        rows = readers.PhotoIndex(photos).find_all(list(lists))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    names: dict[str, Id] = {}
    for name, row in zip(lists, rows, strict=True):
        if row is not None and (first := names.setdefault(photos[row].file_name, name)) != name:
            raise InputError(f"{path}: {first!r} and {name!r} are both the photo {photos[row].file_name}")
    if missing := [photo.id for photo in photos if photo.file_name not in names]:
        raise InputError(
            f"{path}: has no concepts for {len(missing):,} of the {len(photos):,} photos: {a_few(missing)}. "
            "Add them; a photo's list may be empty"
        )
    return [lists[names[photo.file_name]] for photo in photos]
