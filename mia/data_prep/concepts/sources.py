"""What `--concepts` may name. Opening a source checks it, and needs no data set yet."""

import os
from collections.abc import Callable
from pathlib import Path

from mia.data import readers
from mia.data.dataset import MANIFEST, PreparedData
from mia.data_prep.concepts.building import Builder
from mia.data_prep.concepts.kept import kept_concepts
from mia.errors import InputError
from mia.extractors import open_extractor
from mia.extractors.concepts.predictor import RECORD_NAME, ConceptPredictor
from mia.extractors.concepts.siglip import DEFAULT_SIGLIP, SiglipEmbedding, load_tokenizer
from mia.extractors.families import identify
from mia.extractors.weights import WEIGHT_SUFFIXES, find_weights
from mia.files import StrPath
from mia.registry import extractors
from mia.training.run import CONCEPTS_NAME, VOCABULARIES_NAME

#: Given a data set's builder, makes the concepts and returns their folder.
Source = Callable[[Builder], Path]
LEARNT, SIGLIP = "noisy-or", "siglip"
MOST_WORDS = 100_000
_TABLE_SUFFIXES = (".json", ".jsonl", ".tsv", ".csv", ".txt")


def open_source(name: str, words: StrPath | None = None, device: str | None = None) -> Source:
    path = Path(name).expanduser()
    is_text = os.path.isfile(path) and path.suffix.lower() not in WEIGHT_SUFFIXES  # noqa: PTH113 (for long names)
    if not is_text and path.suffix.lower() in _TABLE_SUFFIXES:
        raise InputError(f"{name}: no such file")
    if is_text and words is None and readers.is_word_list(path):
        return _similarity(DEFAULT_SIGLIP, path, device)
    if name.lower() == SIGLIP:
        return _similarity(DEFAULT_SIGLIP, words, device)
    if name.lower() == LEARNT:
        source: Source = lambda builder: builder.learnt(builder.data.extractor)  # noqa: E731
    elif is_text:
        lists = readers.read_concepts(path)
        source = lambda builder: builder.listed(path, lists)  # noqa: E731
    elif os.path.isdir(path) and (lent := _predictor_in(path, device)):  # noqa: PTH112
        source = lambda builder: builder.borrowed(lent())  # noqa: E731
    elif name not in extractors and identify(find_weights(name), as_detector=False) == SIGLIP:
        return _similarity(name, words, device)
    else:
        spec = open_extractor(name, device=device).spec
        source = lambda builder: builder.learnt(spec)  # noqa: E731
    if words is not None:
        raise InputError(f"{words}: only SigLIP takes a word list, and --concepts {name} is no SigLIP model")
    return source


def _similarity(model: str, word_list: StrPath | None, device: str | None) -> Source:
    words = None if word_list is None else [*dict.fromkeys(readers.read_word_list(word_list))]
    if words is not None and not 0 < len(words) <= MOST_WORDS:
        raise InputError(f"{word_list}: holds {len(words):,} words; a word list holds from 1 to {MOST_WORDS:,}")
    weights = find_weights(model)
    load_tokenizer(weights)
    return lambda builder: builder.similar(SiglipEmbedding(weights, device=device), words)


def _predictor_in(folder: Path, device: str | None) -> Callable[[], ConceptPredictor] | None:
    """What gives the predictor of a data set or a run; None if `folder` is neither."""
    if (folder / MANIFEST).exists():
        data = PreparedData(folder)
        return lambda: _lendable(kept_concepts(data, device)[0].predictor, folder)
    for place in (folder / CONCEPTS_NAME, folder):
        if (place / RECORD_NAME).exists():
            predictor = _lendable(ConceptPredictor.load(place), folder)
            return lambda: predictor
    if (folder / VOCABULARIES_NAME).exists():
        raise InputError(f"{folder}: this run reads no concepts, so it has no extractor; name its data set instead")
    return None


def _lendable(predictor: ConceptPredictor, folder: Path) -> ConceptPredictor:
    if predictor.head is None:
        raise InputError(f"{folder}: its concepts came from {predictor.source}, so it has no extractor to lend")
    return predictor
