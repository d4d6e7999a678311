"""Texts and photos as vectors of one space: SigLIP (Zhai et al. 2023) and CLIP (Radford et al. 2021)."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from mia.data.photos import PhotoLike, open_photo
from mia.errors import InputError, a_few, log
from mia.extractors.network import (
    choose_device,
    fast_dtype,
    fast_precision,
    has_bfloat16,
    load_model,
    load_tokenizer,
    to_pixels,
)
from mia.extractors.siglip import TextNetwork
from mia.extractors.specs import PROCESSOR_CONFIG, preprocessing_of_spec, preprocessing_of_weights
from mia.extractors.vision_transformers import SIGLIP_KINDS, TEXT_TOWER
from mia.extractors.weights import Weights, digest_of, weights_of
from mia.metrics.photo_text import Stretch

TEXTS_AT_ONCE = 32

_CLASSES = {"clip": "CLIPModel", "siglip": "SiglipModel"}
_AT_ONCE = 16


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
        if not texts:
            return torch.empty(0, self._network.width)
        texts = [text.lower() for text in texts]  # it was trained so, and SigLIP 2's tokenizer leaves that to us
        # SigLIP pools its last position, padding or not, so every text must be as long as those it was trained on.
        tokens = self._tokenizer(texts, padding="max_length", max_length=self._network.length, truncation=True)
        batches = torch.tensor(tokens["input_ids"], device=self.device).split(TEXTS_AT_ONCE)
        shown = tqdm(batches, "Embedding texts", unit="batch", delay=2, leave=False, disable=None)
        pooled = [self._network(batch).float().cpu() for batch in shown]
        return normalize(torch.cat(pooled))

    @property
    def _tensors(self) -> Mapping[str, Tensor]:
        return self._weights.tensors.only(lambda name: name.startswith(TEXT_TOWER))

    @cached_property
    def _network(self) -> TextNetwork:
        weights = self._weights
        if digest_of(SIGLIP_KINDS[self._spec["kind"]].digested(weights)) != self._spec.get("weights"):
            raise InputError(f"{weights.name}: these are no longer the weights that the photos were embedded with")
        is_int8 = self._spec.get("options", {}).get("int8") and self.device.type == "cpu"
        dtype = torch.int8 if is_int8 else fast_dtype(self.device)
        return TextNetwork(weights.settings().get("text_config", {}), self._tensors, weights.name, self.device, dtype)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._weights)


def text_tower_of(spec: Mapping[str, Any], device: str | None = None) -> TextTower | None:
    """The text tower of the extractor that `spec` describes, if it has one. Its network loads on first use."""
    if spec.get("kind") not in SIGLIP_KINDS:
        return None
    weights = weights_of(spec)
    return TextTower(weights, spec, device) if {"logit_scale", "logit_bias"} <= weights.tensors.keys() else None


class DualEncoder:
    """A CLIP or a SigLIP, whole. Its embeddings are [N, E], in float32 and of unit length."""

    def __init__(self, weights: Weights, device: str | None = None) -> None:
        settings = weights.settings()
        self.name, self._weights, self._kind = weights.name, weights, str(settings.get("model_type"))
        if self._kind not in _CLASSES:
            raise InputError(f"{self.name}: not a CLIP or a SigLIP with both towers, as transformers saves them")
        if self._kind == "clip" and not weights.file(PROCESSOR_CONFIG):
            raise InputError(f"{self.name}: has no {PROCESSOR_CONFIG}, which says how to scale a photo's pixels")
        self._device = choose_device(device)
        self._preprocessing = preprocessing_of_weights(weights, self._kind)
        self._tokenizer = load_tokenizer(weights)
        self._model = load_model(_CLASSES[self._kind], settings, weights.tensors, self.name).to(self._device)
        self._side = self._model.config.vision_config.image_size
        self.digest = digest_of(weights.tensors).removeprefix("sha256:")[:8]
        self.precision = "bf16" if has_bfloat16(self._device) else "fp32"

    @property
    def stretch(self) -> Stretch:
        if self._kind == "clip":
            return Stretch()
        return Stretch.of_siglip(self._model.logit_scale.exp().item(), self._model.logit_bias.item())

    def is_backbone(self, spec: Mapping[str, Any]) -> bool:
        """Whether the extractor that `spec` describes has our weights, under whatever name."""
        grid = SIGLIP_KINDS.get(str(spec.get("kind")))
        return grid is not None and spec.get("weights") == digest_of(grid.digested(self._weights))

    def embeds_as(self, spec: Mapping[str, Any]) -> bool:
        """Whether that extractor's embeddings are ours: it also reads photos at our size, scaled as we scale them."""
        same_size = spec.get("options", {}).get("size", self._side) == self._side
        return self.is_backbone(spec) and same_size and preprocessing_of_spec(spec) == self._preprocessing

    def embed_photos(self, photos: Sequence[PhotoLike]) -> np.ndarray:
        def features(batch: Sequence[PhotoLike]) -> Any:
            framed = [self._framed(open_photo(photo)) for photo in batch]
            pixels = to_pixels(framed, (self._side, self._side), self._device, self._preprocessing)
            return self._model.get_image_features(pixels)

        return self._embed(photos, features, "photo")

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        length = self._model.config.text_config.max_position_embeddings
        texts = [text.lower() for text in texts]  # both were trained so, and SigLIP 2's tokenizer leaves it to us
        lengths = map(len, self._tokenizer(texts, verbose=False)["input_ids"])
        if long := [text[:60] for text, tokens in zip(texts, lengths, strict=True) if tokens > length]:
            log.warning("%s reads %d tokens, so it cuts %d captions: %s", self.name, length, len(long), a_few(long, 2))
        # SigLIP pools its last position, padding or not, so every text must be as long as those it was trained on.
        padding = "max_length" if self._kind == "siglip" else "longest"

        def features(batch: Sequence[str]) -> Any:
            tokens = self._tokenizer(batch, padding=padding, max_length=length, truncation=True, return_tensors="pt")
            return self._model.get_text_features(tokens["input_ids"].to(self._device))

        return self._embed(texts, features, "caption")

    def _framed(self, photo: Image.Image) -> Image.Image:
        """CLIP looks at the square in the middle, and SigLIP at the whole photo, stretched."""
        if self._kind == "siglip":
            return photo
        from torchvision.transforms.functional import center_crop, resize  # it takes seconds to import

        return center_crop(resize(photo, self._side, Image.Resampling.BICUBIC), self._side)

    @torch.inference_mode()
    def _embed(self, items: Sequence[Any], features: Callable[[Sequence[Any]], Any], unit: str) -> np.ndarray:
        pooled = []
        progress = tqdm(total=len(items), desc=f"Embedding {unit}s", unit=unit, delay=2, disable=None, leave=False)
        with progress, fast_precision(self._device):
            for start in range(0, len(items), _AT_ONCE):
                pooled.append(features(items[start : start + _AT_ONCE]).pooler_output.float().cpu())
                progress.update(len(pooled[-1]))
        return normalize(torch.cat(pooled)).numpy()
