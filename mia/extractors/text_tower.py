"""The text half of SigLIP (Zhai et al. 2023), whose vectors lie in the same space as `Regions.embedding`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from mia.errors import InputError
from mia.extractors.hub_models import load_model, load_tokenizer
from mia.extractors.network import choose_device, fast_precision
from mia.extractors.vision_transformers import SIGLIP_KINDS, TEXT_TOWER
from mia.extractors.weights import Weights, digest_of, weights_of

TEXTS_AT_ONCE = 32


class TextTower:
    """SigLIP's text half, whose vectors lie in the same space as `Regions.embedding`.

    The probability that a text fits a photo is σ(scale · x·y + bias), for their unit embeddings x and y.
    """

    def __init__(self, weights: Weights, spec: Mapping[str, Any], device: str | None = None) -> None:
        self._weights, self._spec, self.device = weights, spec, choose_device(device)
        self.scale = weights.tensors["logit_scale"].float().exp().item()
        self.bias = weights.tensors["logit_bias"].item()

    @cached_property
    def digest(self) -> str:
        """Changes with the tower's weights, and does not load its network."""
        return digest_of(self._tensors)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """[T, E], float32 on the CPU and of unit length. A text is cut at the tower's length, 64 tokens as a rule."""
        config = self._network.config
        if not texts:
            return torch.empty(0, config.projection_size)
        texts = [text.lower() for text in texts]  # it was trained so, and SigLIP 2's tokenizer leaves that to us
        # SigLIP pools its last position, padding or not, so every text must be as long as those it was trained on.
        length = config.max_position_embeddings
        tokens = self._tokenizer(texts, padding="max_length", max_length=length, truncation=True)["input_ids"]
        batches = torch.tensor(tokens, device=self.device).split(TEXTS_AT_ONCE)
        with fast_precision(self.device):
            shown = tqdm(batches, "Embedding texts", unit="batch", delay=2, leave=False, disable=None)
            pooled = [self._network(batch).pooler_output.float().cpu() for batch in shown]
        return normalize(torch.cat(pooled))

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {name: part for name, part in self._weights.tensors.items() if name.startswith(TEXT_TOWER)}

    @cached_property
    def _network(self) -> Any:
        weights = self._weights
        if digest_of(SIGLIP_KINDS[self._spec["kind"]].digested(weights)) != self._spec.get("weights"):
            raise InputError(f"{weights.name}: these are no longer the weights that the photos were embedded with")
        settings = weights.settings().get("text_config", {})
        return load_model("SiglipTextModel", settings, self._tensors, weights.name).to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._weights)


def text_tower_of(spec: Mapping[str, Any], device: str | None = None) -> TextTower | None:
    """The text tower of the extractor that `spec` describes, if it has one. Its network loads on first use."""
    if spec.get("kind") not in SIGLIP_KINDS:
        return None
    weights = weights_of(spec)
    return TextTower(weights, spec, device) if {"logit_scale", "logit_bias"} <= weights.tensors.keys() else None
