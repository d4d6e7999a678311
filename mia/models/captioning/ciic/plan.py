"""Filling CIIC's word vectors and dictionaries from the training split."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.models.captioning.ciic.labels import LabelledRegions, class_means, class_names, require_boxes
from mia.models.captioning.ciic.model import CIIC, ProjectedVectors
from mia.models.captioning.plan import CaptionerPlan, Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.words import fitted_vectors

REGIONS_PER_CENTRE = 40


class CIICPlan(CaptionerPlan, network=CIIC):
    def check(self, recipe: CaptionerRecipe, data: PreparedData) -> None:
        if recipe.options["itd"] and recipe.options["visual_dictionary"] == "class-means":
            require_boxes(data, "visual_dictionary=class-means")
            if (classes := len(class_names(data))) > recipe.options["dictionary_size"]:
                raise InputError(f"{data.folder}: has {classes} classes; add dictionary_size={classes}")

    def initialise(self, network: Any, setup: Setup) -> None:
        super().initialise(network, setup)
        fills, seed = network.intervention is not None and network.dictionaries != "random", setup.recipe.seed
        if not fills and not isinstance(network.embedding, ProjectedVectors):
            return
        vectors = fitted_vectors(setup.vocabulary.words, setup.sentences(), setup.recipe, network.word_dim)
        vectors /= vectors.std().clamp(min=1e-12)
        if isinstance(network.embedding, ProjectedVectors):
            network.embedding.vectors[setup.vocabulary.encode(setup.vocabulary.words)] = vectors
        if fills:
            size = len(network.intervention.visual.entries)
            network.intervention.linguistic.fill(centres(vectors, size, seed))
            network.intervention.visual.fill(_visual_entries(network.visual_dictionary, setup.data, size, seed))


def _visual_entries(kind: str, data: PreparedData, size: int, seed: int) -> Tensor:
    if kind == "k-means":
        return centres(sample_regions(data, size * REGIONS_PER_CENTRE, seed), size, seed)
    labelled = LabelledRegions.of(data)
    return class_means(labelled.batches(), len(labelled.classes), data.features.dim)


def centres(points: Tensor, count: int, seed: int) -> Tensor:
    """At most `count` centres by k-means."""
    from scipy.cluster.vq import kmeans2

    if len(points) <= count:
        return points
    start = points.numpy()[np.random.default_rng(seed).choice(len(points), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre
        return torch.from_numpy(kmeans2(points.numpy(), start, minit="matrix")[0])


def sample_regions(data: PreparedData, count: int, seed: int) -> Tensor:
    """[count, F], drawn from training photos."""
    generator = np.random.default_rng(seed)
    photos = (data.features[row].values for row in np.sort(generator.choice(data.rows("train"), count)))
    return torch.from_numpy(np.stack([values[generator.integers(len(values))] for values in photos])).float()
