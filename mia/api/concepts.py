"""Which concepts a run reads from a data set."""

from dataclasses import replace
from pathlib import Path

from mia.config import Recipe
from mia.data.dataset import MANIFEST, PreparedData
from mia.data_prep.concepts import Concepts, concepts_for, concepts_from, load_concept_predictor
from mia.data_prep.concepts.building import Builder
from mia.data_prep.concepts.features import has_features_of
from mia.data_prep.concepts.sources import open_source
from mia.errors import InputError
from mia.training.run import CONCEPTS_NAME, Run


def concepts_of_recipe(data: PreparedData, recipe: Recipe, device: str) -> Concepts:
    """The data set's own concepts, or those that the key `concepts` names as `mia prepare --concepts` would."""
    if not recipe.concepts:
        return concepts_for(data, recipe.concept_folds, device=device)
    if (Path(recipe.concepts) / MANIFEST).exists() and (twin := PreparedData(recipe.concepts)).photos == data.photos:
        # The same photos under another backbone: its table serves as it is, held-out folds included.
        concepts = concepts_for(twin, recipe.concept_folds, device=device)
        elsewhere = not has_features_of(data, concepts.predictor.extractor)
        return replace(concepts, predictor=replace(concepts.predictor, own_extractor=elsewhere))
    builder = Builder(data, device)
    folder = open_source(recipe.concepts, None, device)(builder)
    if recipe.concept_folds > 1 and folder.name.startswith("concepts-learnt-"):
        folder = builder.held_out(Concepts.open(folder), recipe.concept_folds)
    return Concepts.open(folder)


def concepts_of_run(data: PreparedData, run: Run, recipe: Recipe, device: str) -> Concepts:
    """The concepts that the run was trained with or, on other data, what its concept extractor gives."""
    predictor = load_concept_predictor(run.folder / CONCEPTS_NAME)
    same_data = data.fingerprint == run.data.get("fingerprint")
    if same_data and (not recipe.concepts or Path(recipe.concepts).exists()):
        concepts = concepts_of_recipe(data, recipe, device)
        if concepts.fingerprint == run.data.get("concepts"):
            return concepts
    if same_data and predictor.head is None:
        raise InputError(f"{data.folder}: no longer has the concepts of {run.folder}, from {predictor.source}")
    return concepts_from(data, predictor, device=device)
