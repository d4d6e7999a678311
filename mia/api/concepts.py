"""Which concepts a run reads from a data set."""

from pathlib import Path

from mia.concepts import Concepts, concepts_for
from mia.concepts.building import borrowed
from mia.concepts.growing import grown
from mia.concepts.similarity import ConceptVectors
from mia.concepts.sources import load_source
from mia.concepts.table import table_with
from mia.data.dataset import PreparedData
from mia.encoding import EncodedData
from mia.errors import InputError
from mia.registry import concept_sources
from mia.runs.run import CONCEPTS_NAME, Run
from mia.tasks.recipe import Recipe


def encode_data(data: PreparedData, recipe: Recipe, device: str, run: Run | None, *, to_train: bool) -> EncodedData:
    """`data` with the concepts of `run`, or else with those that the recipe names."""
    if not recipe.reads_concepts:
        return EncodedData(data)
    if run is None:
        concepts = _of_recipe(data, recipe, device)
    elif to_train and not recipe.keep_vocabulary and not run.was_trained_on(data.fingerprint):
        source = load_source(run.folder / CONCEPTS_NAME, device)
        concepts = (
            concepts_for(data, device=device) if source.from_file else grown(data, source, recipe.concept_folds, device)
        )
    else:
        concepts = _of_run(data, run, recipe, device, to_train)
    if recipe.concept_embedding == "table":
        return EncodedData(data, concepts)
    vectors = ConceptVectors(concepts.source, data.extractor, device)
    vectors([{word for row in range(len(data.photos)) for word in concepts.of(row)}])  # once, not in each worker
    return EncodedData(data, concepts, vectors)


def _of_recipe(data: PreparedData, recipe: Recipe, device: str) -> Concepts:
    return concepts_for(data, recipe.concept_folds, device=device, source=recipe.concepts, options=recipe.options)


def _of_run(data: PreparedData, run: Run, recipe: Recipe, device: str, to_train: bool) -> Concepts:
    """The table that the run was trained on or, on other data, what its source gives."""
    same_data, wanted = run.was_trained_on(data.fingerprint), run.data.get("concepts")
    if same_data and (table := table_with(data, wanted, run.data.get("concept_table", "concepts-*"))):
        return table
    source = load_source(run.folder / CONCEPTS_NAME, device)
    at_hand = not recipe.concepts or recipe.concepts in concept_sources or Path(recipe.concepts).exists()
    # Only the table itself holds a file's concepts, and the training photos' held-out ones.
    if same_data and at_hand and (to_train or source.from_file or Path(recipe.concepts or "-").is_dir()):
        table = _of_recipe(data, recipe, device)
        if table.fingerprint == wanted:
            return table
    if not source.from_file:
        return borrowed(data, source, device)
    if same_data:
        raise InputError(f"{data.folder}: no longer has the concepts of {run.folder}, from {source.description}")
    return concepts_for(data, device=device)
