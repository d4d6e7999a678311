"""Training a prefix for a pretrained language model, in that model's own tokens."""

from typing import Any

import torch
from torch import nn

from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.models.captioning.language_model.model import PIN, TUNED, LanguageModel, pinned
from mia.tasks.captioning.plan import CaptionerPlan, Setup
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.splitting import Vocabularies, words_of
from mia.text.languages import AUTO
from mia.text.tokenizers import PretrainedTokenizer


class LanguageModelPlan(CaptionerPlan, network=LanguageModel):
    def check(self, recipe: CaptioningRecipe, data: PreparedData) -> None:
        if recipe.tokenizer.lower() != AUTO:
            raise InputError(f"tokenizer={recipe.tokenizer}: a language model has its own; leave out tokenizer=")
        pretrained = pinned(recipe.options["language_model"], {})
        pretrained.check_causal()
        pretrained.check_length(1 + recipe.options["prefix_length"] + max(recipe.max_words, recipe.max_length))

    def vocabularies(self, recipe: CaptioningRecipe, data: PreparedData, words: list[str]) -> dict[str, list[str]]:
        pretrained = pinned(recipe.options["language_model"], {})
        return {PIN: [pretrained.weights.revision or "", pretrained.digest]}

    def tokenizer(self, recipe: CaptioningRecipe, vocabularies: Vocabularies) -> PretrainedTokenizer:
        pretrained = pinned(recipe.options["language_model"], vocabularies)
        return PretrainedTokenizer(pretrained.pieces, pretrained.special, words_of(vocabularies))

    def pretrained_parts(self, recipe: CaptioningRecipe, vocabularies: Vocabularies) -> list[tuple[str, str | None]]:
        return [(recipe.options["language_model"], vocabularies[PIN][0] or None)]

    @torch.no_grad()
    def initialise(self, network: Any, setup: Setup) -> None:
        """A concept starts as the mean of its pieces' vectors, so that like words start alike."""
        pretrained, table = network.pretrained, network.embedding.weight[len(setup.vocabulary.special) :]
        pieces = (setup.tokenizer.encode(f"a {word}")[1:] for word in setup.vocabulary.words)
        vectors = torch.stack([pretrained.vectors(ids or [pretrained.special.unk]).mean(0) for ids in pieces])
        rows = (vectors - vectors.mean(0)) @ nn.init.orthogonal_(torch.empty(vectors.shape[1], table.shape[1]))
        table.copy_(nn.functional.layer_norm(rows, rows.shape[1:], eps=1e-12))
        super().initialise(network, setup)

    def lr_factor(self, network: Any, parameter_name: str) -> float:
        return network.lr_factor_of_tuned if parameter_name.startswith(TUNED) else 1.0
