"""A recipe's network: its captioner, with a detector head or a backbone in front, or several as an ensemble."""

from collections.abc import Mapping
from typing import Any

from mia.config.settings import call_with
from mia.models.captioning.backbone import WithBackbone
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.ciic.detector import DetectorHead, WithDetectorHead
from mia.models.captioning.ensemble import Ensemble
from mia.models.captioning.wrapping import Wrapped
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.refining import build_concept_embedding, build_refiner


def build_network(
    kind: Any,
    recipe: CaptioningRecipe,
    stored_dim: int,
    concept_dim: int,
    vocab_size: int,
    vocabularies: Mapping[str, list[str]],
) -> Captioner:
    """All but the backbone, with fresh weights."""
    detector_dim = 0 if recipe.features == "bottom-up" else recipe.iod_width
    parts = {
        "feature_dim": detector_dim + (0 if recipe.features == "only-iod" else stored_dim),
        "stored_dim": stored_dim,
        "detector_dim": detector_dim,
        "vocab_size": vocab_size,
        "vocabularies": vocabularies,
        "width": recipe.width,
    }

    def member() -> Captioner:
        refiner = build_refiner(recipe, recipe.width, kind.streams)
        captioner = call_with(kind, {**parts, "refiner": refiner, **recipe.options})
        captioner.concept_embedding = build_concept_embedding(recipe, recipe.width, concept_dim)
        if not detector_dim:
            return captioner
        head = DetectorHead(stored_dim, detector_dim, len(vocabularies["classes"]), recipe.iod_prior)
        return WithDetectorHead(captioner, head, recipe.features)

    return Ensemble([member() for _ in range(recipe.ensemble)]) if recipe.ensemble > 1 else member()


def behind_backbone(network: Captioner) -> Captioner:
    return network.captioner if isinstance(network, WithBackbone) else network


def members_of(network: Captioner) -> list[Captioner]:
    return list(network.members) if isinstance(network, Ensemble) else [behind_backbone(network)]


def innermost(network: Captioner) -> Captioner:
    return innermost(network.captioner) if isinstance(network, Wrapped) else network
