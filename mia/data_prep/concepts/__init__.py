"""Concepts for a prepared data set: each photo's best words. See docs/concepts.md."""

from mia.data.dataset import PreparedData
from mia.data_prep.concepts.building import Builder
from mia.data_prep.concepts.kept import choose, kept_concepts
from mia.data_prep.concepts.sources import open_source
from mia.data_prep.concepts.table import Concepts
from mia.errors import log
from mia.extractors.concepts.predictor import ConceptPredictor
from mia.files import StrPath

__all__ = ["Concepts", "attach_concepts", "concepts_for", "load_concept_predictor"]


def concepts_for(data: PreparedData, folds: int = 0, *, device: str | None = None) -> Concepts:
    """The concepts attached to `data`, or else a noisy-OR head's, trained on first use and kept.

    With two or more `folds`, a training photo's concepts come from a head that has not seen it.
    """
    concepts, learnt_here = kept_concepts(data, device)
    if folds < 2:
        return concepts
    if not learnt_here:
        log.info("concept_folds=%d changes nothing: these concepts were not learnt from this data set", folds)
        return concepts
    return Concepts.open(Builder(data, device).held_out(concepts, folds))


def concepts_from(data: PreparedData, predictor: ConceptPredictor, *, device: str | None = None) -> Concepts:
    """What a run's `predictor` gives the photos of another data set. One from a file leaves the data set's own."""
    if predictor.head is None:
        return concepts_for(data, device=device)
    return Concepts.open(Builder(data, device).borrowed(predictor))


def attach_concepts(
    data: PreparedData, source: str, *, words: StrPath | None = None, device: str | None = None
) -> Concepts:
    """Make the concepts that `source` names, and let them be the data set's from now on. `words` is for SigLIP."""
    folder = open_source(source, words, device)(Builder(data, device))
    choose(data, folder, source)
    return Concepts.open(folder)


def check_concept_source(source: str, *, words: StrPath | None = None, device: str | None = None) -> None:
    """Raise now what `attach_concepts` would raise about `source` itself."""
    open_source(source, words, device)


def load_concept_predictor(folder: StrPath) -> ConceptPredictor:
    """What `Concepts.save_predictor` wrote: `predictor(photos, regions)` gives each photo's concepts."""
    return ConceptPredictor.load(folder)
