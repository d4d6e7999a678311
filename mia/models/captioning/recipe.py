"""The keys that all our captioners have. docs/reference/keys.md explains each."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import Field

from mia.config.settings import Count, Key, Network, NonNegative, Size, keywords_of, settings
from mia.decoding.search import Decoding, Limited
from mia.errors import InputError, unknown
from mia.models.captioning.objectives import ObjectiveSettings
from mia.models.recipe import Recipe
from mia.registry import Registry, captioners

#: What `features=` may put in front of a captioner. Each is a `FeatureHead`, and brings its own keys.
feature_heads = Registry("feature head")
STORED_FEATURES = "bottom-up"


@settings
class CaptionerRecipe(Decoding, ObjectiveSettings, Recipe):
    task = "captioning"
    models = captioners

    features: Network[str] = STORED_FEATURES
    finetune: Network[bool] = False
    finetune_after: Count = 8
    finetune_lr: NonNegative = 1e-5
    ensemble: Network[Annotated[int, Field(ge=1, lt=100)]] = 1
    concept_colours: Network[bool] = False
    captions_per_image: Size = 5
    word_prior: bool = False
    validation_beam: Limited = 1

    def __post_init__(self) -> None:
        if self.objective == "scst" and self.baseline == "mean" and self.samples < 2:
            raise InputError("baseline=mean compares each sample with the others, so it needs samples=2 or more")
        if self.finetune and self.concept_maps != "none":
            raise InputError("finetune=true crops and flips photos, which maps cannot follow; leave out concept_maps=")
        if self.finetune and self.ensemble > 1:
            raise InputError("finetune=true needs ensemble=1: train the members as runs, and load them together")

    @classmethod
    def known_keys(cls, model: str, chosen: Mapping[str, Any]) -> dict[str, Key]:
        if (name := str(chosen.get("features", STORED_FEATURES))) not in (
            choices := [STORED_FEATURES, *feature_heads.names()]
        ):
            raise unknown("value of features", name, choices)
        return super().known_keys(model, chosen) | (keywords_of(feature_heads[name]) if name in feature_heads else {})

    @classmethod
    def idle_keys(cls) -> Collection[str]:
        return {key for name in feature_heads.names() for key in keywords_of(feature_heads[name])}

    @property
    def feature_head(self) -> Any:
        return None if self.features == STORED_FEATURES else feature_heads[self.features]
