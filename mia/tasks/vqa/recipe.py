"""The keys of a VQA recipe. docs/training.md explains each."""

from dataclasses import replace
from typing import Literal, Self

from mia.config.settings import Added, Network, Size, settings
from mia.registry import answerers
from mia.tasks.recipe import Recipe
from mia.tasks.vqa.bare_text import TextSettings

TEXT_WARMUP = 0.05


@settings
class VQARecipe(TextSettings, Recipe):
    models = answerers

    min_answer_count: Size = 9
    shuffle_photos: bool = False
    word_scores: Added[Network[Literal["none", "question", "answers", "both"]]] = "none"
    word_score_rank: Added[Network[Size]] = 256
    whole_photo: Added[Network[bool]] = False

    @property
    def fits_scorer(self) -> bool:
        return self.word_scores != "none" or self.whole_photo

    def for_text(self) -> Self:
        """How the stage on bare text trains."""
        sizes = {"epochs": self.text_epochs, "lr": self.text_lr, "batch_size": self.text_batch_size}
        return replace(self, **sizes, schedule="one-cycle", warmup=TEXT_WARMUP)  # type: ignore[arg-type]
