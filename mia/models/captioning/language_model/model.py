"""A language model continues a prefix that stands for the photo, as in ClipCap (Mokady et al. 2021).

B images, K rows for each, P rows of the prefix, M real tokens, D width, E the language model's width, V its pieces.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mia.config.settings import NonNegative, Share, Size
from mia.data.dataset import PreparedData
from mia.decoding import Step
from mia.errors import InputError
from mia.extractors.weights import ModelName
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.language_model.pretrained import Past, Pretrained
from mia.models.captioning.plan import CaptionerPlan, Setup
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.words import Vocabularies, words_of
from mia.nn import fast
from mia.nn.attention import DecoderLayer, xavier
from mia.nn.layers import RegionProjection
from mia.nn.packing import Captions, Grouping
from mia.nn.refiners import Refiner
from mia.registry import captioners
from mia.structures import Features, Images
from mia.text.languages import AUTO
from mia.text.tokenizers import PretrainedTokenizer
from mia.text.vocabulary import Vocabulary

#: The entry of a run's vocabularies that holds its language model's revision and digest.
PIN = "language_model"
#: The sub-module that holds it, if it is trained.
TUNED = "tuned_language_model"


class Prefix(nn.Module):
    """P learnt queries attend to any number of rows [B, N, D], and become vectors [B, P, E] of this `spread`."""

    def __init__(
        self,
        length: int,
        width: int,
        out: int,
        spread: float,
        layers: int,
        heads: int,
        feedforward: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.queries, self.source_norm = nn.Parameter(torch.empty(length, width)), nn.LayerNorm(width)
        self.layers: Any = nn.ModuleList(DecoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.norm, self.out, self.spread = nn.LayerNorm(width), fast.Linear(width, out), spread
        xavier(self.layers)
        nn.init.normal_(self.queries)
        nn.init.normal_(self.out.weight, std=width**-0.5)

    def forward(self, visual: Features) -> Tensor:
        source, layout = self.source_norm(visual.zero_padding()), Grouping(len(visual.mask), len(self.queries))
        rows = self.queries.repeat(layout.groups, 1)
        for layer in self.layers:
            rows, _ = layer.read_words(rows, layout, None)
            rows = layer.read_image(rows, layout, layer.image.source(source), visual.mask)
        return layout.pad(self.out(self.norm(rows)).float() * self.spread)


def pinned(name: str, vocabularies: Mapping[str, list[str]]) -> Pretrained:
    """The language model `name`, as it was when the run with these vocabularies began."""
    revision, digest = vocabularies.get(PIN, ["", ""])
    pretrained = Pretrained(name, revision or None)
    if digest and digest != pretrained.digest:
        raise InputError(
            f"{name}: these are not the weights and tokens of the language model that the run was made for"
        )
    return pretrained


@captioners.register("language-model")
class LanguageModel(Captioner):
    """The language model reads its own `bos`, the prefix, and the caption. It is frozen unless it has a learning rate.

    A step's output is its logits. The ids are the language model's, but concepts have a table of their own.
    """

    pretrained_modules = (TUNED,)

    def __init__(
        self,
        *,
        feature_dim: int,
        vocab_size: int,
        vocabularies: Mapping[str, list[str]],
        refiner: Refiner,
        width: int,
        language_model: ModelName = "distilbert/distilgpt2",
        language_model_lr_factor: NonNegative = 0.0,
        prefix_length: Size = 8,
        layers: Size = 2,
        heads: Size = 8,
        feedforward: Size = 2048,
        dropout: Share = 0.1,
        feature_dropout: Share = 0.1,
    ) -> None:
        super().__init__()
        self.pretrained, self.lr_factor_of_tuned = pinned(language_model, vocabularies), language_model_lr_factor
        self.tuned_language_model = (
            self.pretrained.load().float().requires_grad_() if language_model_lr_factor else None
        )
        self.refiner, self.vocab_size, self.to_words = refiner, vocab_size, nn.Identity()
        self.projection = RegionProjection(feature_dim, width, after=feature_dropout)
        self.embedding = fast.Embedding(len(Vocabulary(vocabularies["words"])), width).requires_grad_(refiner.mixes)
        words = self.pretrained.vectors(list(range(0, vocab_size // 2, 1 + vocab_size // 2000)))
        sizes = (words.shape[1], float(words.std()), layers, heads, feedforward, dropout)
        self.prefix = Prefix(prefix_length, width, *sizes)

    def encode(self, images: Images) -> Tensor:
        """[B, 1 + P, E]. A first position draws much idle attention, so it is left to the `bos`."""
        prefix = self.prefix(self.refine(self.projection(images.regions), images).visual)
        bos = torch.full((len(prefix), 1), self.pretrained.special.bos, device=prefix.device)
        return torch.cat([self._embed(bos), prefix], 1)

    def start(self, context: Tensor, per_image: int) -> Past:
        return Past()

    def step(self, context: Tensor, tokens: Tensor, state: Past) -> Step:
        """The prefix takes the place of the first token."""
        if state.length:
            rows, ids = self._embed(tokens[:, None]), tokens[:, None]
        else:
            rows, ids = self._prefixes(context, len(tokens) // len(context))
        logits, state = self.pretrained.step(self._model(rows.device), rows, ids, state)
        return Step(logits[:, : self.vocab_size], state)

    def forward(self, context: Tensor, captions: Captions) -> Tensor:
        (rows, ids), words = self._prefixes(context, captions.tokens.shape[1]), captions.previous[:, 1:]
        rows, ids, first = torch.cat([rows, self._embed(words)], 1), torch.cat([ids, words], 1), ids.shape[1] - 1
        model = self._model(rows.device)
        output = self.pretrained.read(model, rows, ids, lambda hidden: captions.by_caption.pack(hidden[:, first:]))
        return output.logits[:, : self.vocab_size]

    def _prefixes(self, context: Tensor, per_image: int) -> tuple[Tensor, Tensor]:
        """[B·K, 1 + P, E], and the ids that stand for them: the `bos`, then padding."""
        rows, special = context.repeat_interleave(per_image, 0), self.pretrained.special
        ids = torch.full(rows.shape[:2], special.pad, device=rows.device)
        ids[:, 0] = special.bos
        return rows, ids

    def _model(self, device: torch.device) -> Any:
        return self.pretrained.placed(device) if self.tuned_language_model is None else self.tuned_language_model

    def _embed(self, tokens: Tensor) -> Tensor:
        return self._model(tokens.device).get_input_embeddings()(tokens)


class LanguageModelPlan(CaptionerPlan, network=LanguageModel):
    """It trains in the language model's own tokens."""

    def check(self, recipe: CaptionerRecipe, data: PreparedData) -> None:
        if recipe.tokenizer.lower() != AUTO:
            raise InputError(f"tokenizer={recipe.tokenizer}: a language model has its own; leave out tokenizer=")
        pretrained = pinned(recipe.options["language_model"], {})
        pretrained.check_causal()
        pretrained.check_length(1 + recipe.options["prefix_length"] + max(recipe.max_words, recipe.max_length))

    def vocabularies(self, recipe: CaptionerRecipe, data: PreparedData, words: list[str]) -> dict[str, list[str]]:
        pretrained = pinned(recipe.options["language_model"], {})
        return {PIN: [pretrained.weights.revision or "", pretrained.digest]}

    def tokenizer(self, recipe: CaptionerRecipe, vocabularies: Vocabularies) -> PretrainedTokenizer:
        pretrained = pinned(recipe.options["language_model"], vocabularies)
        return PretrainedTokenizer(pretrained.pieces, pretrained.special, words_of(vocabularies))

    def pretrained_parts(self, recipe: CaptionerRecipe, vocabularies: Vocabularies) -> list[tuple[str, str | None]]:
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
