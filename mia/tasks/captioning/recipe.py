"""The keys of a captioning recipe. docs/training.md explains each."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mia.config.settings import Added, Count, Network, NonNegative, Size, keys_of, settings
from mia.decoding.search import Decoding, Limited
from mia.errors import InputError
from mia.registry import captioners
from mia.tasks.captioning.bare_text import TextSettings
from mia.tasks.captioning.objectives import ObjectiveSettings
from mia.tasks.recipe import Recipe
from mia.text.languages import AUTO


@settings
class FrontSettings:
    """What may stand in front of any captioner: CIIC's detector head, and a backbone that is trained too."""

    features: Network[Literal["bottom-up", "only-iod", "+ent", "+iod"]] = "bottom-up"
    iod_width: Network[Size] = 1024
    iod_epochs: Network[Size] = 4
    iod_prior: Network[bool] = True

    finetune: Network[bool] = False
    finetune_after: Count = 8
    finetune_lr: NonNegative = 1e-5


@settings
class CaptioningRecipe(Decoding, FrontSettings, TextSettings, ObjectiveSettings, Recipe):
    models = captioners

    ensemble: Added[Network[Annotated[int, Field(ge=1, lt=100)]]] = 1
    captions_per_image: Size = 5
    word_prior: bool = False
    validation_beam: Limited = 1

    def __post_init__(self) -> None:
        if self.objective == "scst" and self.baseline == "mean" and self.samples < 2:
            raise InputError("baseline=mean compares each sample with the others, so it needs samples=2 or more")
        if self.finetune and self.ensemble > 1:
            raise InputError("finetune=true needs ensemble=1: train the members as runs, and load them together")

    def earlier_stage(self) -> dict[str, Any]:
        text = {key: getattr(self, key) for key in keys_of(TextSettings)} if self.text else {}
        text |= {} if self.tokenizer == AUTO else {"tokenizer": self.tokenizer}
        return {"objective": "xe", **text} if self.objective == "scst" else {}
