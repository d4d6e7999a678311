"""A language model continues a prefix that stands for the photo, as in ClipCap (Mokady et al. 2021).

B images, K rows for each, P rows of the prefix, M real tokens, D width, E the language model's width, V its pieces.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from mia.config.settings import NonNegative, Share, Size
from mia.decoding import Step
from mia.errors import InputError
from mia.models.captioning.captioner import Captioner
from mia.models.captioning.language_model.pretrained import ModelName, Pretrained, open_pretrained
from mia.nn import fast
from mia.nn.layers import RegionProjection
from mia.nn.packing import Captions, Grouping
from mia.nn.refiners import Refiner
from mia.nn.transformer import DecoderLayer, xavier
from mia.registry import captioners
from mia.structures import Features, Images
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


@dataclass(frozen=True)
class Past:
    """All that has been read: in the model's cache or, if it keeps none, as `rows` [B·K, length, E] to read again.

    `caches` holds it under the model's own keyword, which differs between releases of transformers.
    """

    length: int = 0
    caches: Mapping[str, Any] = field(default_factory=dict)
    rows: Tensor | None = None

    def copied_caches(self) -> dict[str, Any]:
        """A cache's layers are given new tensors as it goes on, so the tensors themselves need no copy."""
        caches = {name: copy.copy(cache) for name, cache in self.caches.items()}
        for cache in caches.values():
            cache.layers = list(map(copy.copy, cache.layers))
        return caches

    def select_rows(self, rows: Tensor) -> "Past":
        caches = self.copied_caches()
        for cache in caches.values():
            cache.reorder_cache(rows)
        return Past(self.length, caches, None if self.rows is None else self.rows.index_select(0, rows))


def pinned(name: str, vocabularies: Mapping[str, list[str]]) -> Pretrained:
    """The language model `name`, as it was when the run with these vocabularies began."""
    revision, digest = vocabularies.get(PIN, ["", ""])
    pretrained = open_pretrained(name, revision or None)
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
        new = (
            self._embed(tokens[:, None]) if state.length else context.repeat_interleave(len(tokens) // len(context), 0)
        )
        rows, length = new if state.rows is None else torch.cat([state.rows, new], 1), state.length + new.shape[1]
        logits, caches = self._read(rows, length, lambda hidden: hidden[:, -1], **state.copied_caches())
        return Step(logits, Past(length, caches, None if caches else rows))

    def forward(self, context: Tensor, captions: Captions) -> Tensor:
        prefixes = context.repeat_interleave(captions.tokens.shape[1], 0)
        rows = torch.cat([prefixes, self._embed(captions.previous[:, 1:])], 1)
        first = context.shape[1] - 1
        return self._read(rows, rows.shape[1], lambda hidden: captions.by_caption.pack(hidden[:, first:]))[0]

    def _model(self, device: torch.device) -> Any:
        return self.pretrained.placed(device) if self.tuned_language_model is None else self.tuned_language_model

    def _embed(self, tokens: Tensor) -> Tensor:
        return self._model(tokens.device).get_input_embeddings()(tokens)

    def _read(
        self, rows: Tensor, length: int, wanted: Callable[[Tensor], Tensor], **caches: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        """The logits [M, V] of the `wanted` positions, and the cache of all `length` of them."""
        model = self._model(rows.device)
        self.pretrained.check_length(length)
        # The output layer is up to half of the work. A hook spares it the other positions, and leaves the model to
        # scale or cap its logits in its own way.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, given: wanted(given[0])):
            output = model(inputs_embeds=rows, use_cache=True, **caches)
        caches = {name: part for name, part in output.items() if hasattr(part, "layers")}
        return output.logits[:, : self.vocab_size], caches
