"""The keys of the recipes `pretrained` and `pretrained-vqa`."""

from typing import Literal

from mia.concepts.batch import CONCEPTS_KEPT
from mia.config.settings import Count, Network, NonNegative, Size, keys_of, settings
from mia.decoding.search import Decoding, Limited
from mia.errors import InputError
from mia.extractors.weights import ModelName
from mia.models.recipe import Recipe
from mia.registry import Registry

PRETRAINED = "pretrained"
_models = Registry("model")


@_models.register(PRETRAINED)
class HostKeys:
    """`lora` is a rank. With `tiles`, the host's processor may cut a photo up, or keep it at any size."""

    streams = ("visual",)

    def __init__(self, host: ModelName = "", lora: Count = 0, tiles: bool = False) -> None:
        pass


@settings
class Asking:
    """The keys that `mia caption`, `ask` and `evaluate` let a user change. Lengths count the host's tokens."""

    instruction: str = ""
    prompt: str = ""
    beam: Limited = 1
    max_length: Limited = 64
    min_length: Count = 0
    temperature: NonNegative = 0.0


@settings
class HostRecipe(Asking, Decoding, Recipe):
    task = "captioning"
    models = _models
    unused = frozenset(
        {*keys_of(Decoding).keys() - keys_of(Asking).keys(), "init", "keep_vocabulary", "width", "tokenizer"}
        | {"min_count", "max_words", "word_vectors", "output", "outer_skip", "refiner_feedforward", "freeze_host"}
        | {"concept_embedding", "concept_scores"}
    )

    refiner: Network[Literal["adapter", "none"]] = "adapter"
    concept_embedding: Literal["vectors"] = "vectors"
    texts_per_photo: Size = 1
    shuffle_concepts: bool = False

    @property
    def concepts_read(self) -> int:
        return self.concept_count or CONCEPTS_KEPT

    @property
    def trains(self) -> bool:
        return self.refiner != "none" or self.options["lora"] > 0

    @property
    def uses_seed(self) -> bool:
        return self.trains or self.temperature > 0

    def require_host(self) -> str:
        if not self.options["host"]:
            raise InputError("name a model on the hub or a folder, as in host=HuggingFaceTB/SmolVLM-256M-Instruct")
        return self.options["host"]


@settings
class HostVQARecipe(HostRecipe):
    task = "vqa"
