"""A recipe's refiner and concept embedding."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from mia.concepts.embedding import ConceptEmbedding
from mia.config.settings import Added, Key, Network, NonNegative, Share, Size, call_with, keywords_of, settings
from mia.nn.refiners import Refiner
from mia.registry import refiners

if TYPE_CHECKING:
    from mia.tasks.recipe import Recipe

#: The keywords that any refiner is offered, and the key that holds each.
_OFFERED = {name: name for name in ("iterations", "guide", "output", "outer_skip")} | {
    name: f"refiner_{name}" for name in ("heads", "feedforward", "dropout")
}
#: The sub-modules that a refiner brings to a network.
ADDED_PARTS = frozenset(["refiner", "concept_embedding"])


@settings
class RefinerSettings:
    refiner: Network[str] = "mia"
    guide: Network[Literal["concepts", "visual"]] = "concepts"
    output: Network[Literal["fused", "visual", "concepts", "joined"]] = "fused"
    iterations: Network[Size] = 2
    outer_skip: Network[Literal["both", "visual", "none"]] = "both"
    refiner_heads: Network[Size] = 8
    refiner_feedforward: Network[Size] = 2048
    refiner_dropout: Network[Share] = 0.1
    refiner_lr_factor: NonNegative = 1.0
    freeze_host: Added[bool] = False


def refiner_keys(name: str, taken: Collection[str]) -> dict[str, Key]:
    """The keys that a refiner's own keywords add. One whose name is `taken` gets the prefix `refiner_`."""
    own = keywords_of(refiners[name], but=["dim", *_OFFERED])
    return {f"refiner_{keyword}" if keyword in taken else keyword: key for keyword, key in own.items()}


def build_refiner(recipe: "Recipe", dim: int, streams: Collection[str]) -> Refiner:
    """The recipe's refiner, for a model that reads `streams`."""
    keywords, options = refiner_keys(recipe.refiner, ()), recipe.options
    own = {keyword: options.get(f"refiner_{keyword}", options.get(keyword)) for keyword in keywords}
    offered = {keyword: getattr(recipe, key) for keyword, key in _OFFERED.items()}
    return call_with(refiners[recipe.refiner], {"dim": dim, "streams": streams, **offered, **own})


def build_concept_embedding(recipe: "Recipe", dim: int, vector_dim: int) -> ConceptEmbedding:
    if not recipe.reads_concepts:
        return ConceptEmbedding()
    vector_dim = vector_dim if recipe.concept_embedding == "vectors" else 0
    return ConceptEmbedding(dim, recipe.concept_count, vector_dim=vector_dim, scored=recipe.concept_scores)
