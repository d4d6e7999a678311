"""Grids from the patch tokens of DINOv2 (Oquab et al. 2023) and SigLIP (Zhai et al. 2023)."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, PositiveFloat, ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from mia.config.settings import Size
from mia.data.records import PATCH_GRID, Regions, whole_photo_boxes
from mia.errors import InputError, import_extra
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor, check_range
from mia.extractors.network import (
    choose_device,
    fast_dtype,
    fast_precision,
    grid_regions,
    load_model,
    to_pixels,
)
from mia.extractors.specs import Preprocessing
from mia.extractors.weights import Weights, digest_of
from mia.nn.attention import split_heads
from mia.nn.products import Int8Linear, packed, product

TEXT_TOWER = ("text_", "logit_")  # how the names of its weights begin
SIGLIP_EMBEDDING = "siglip-embedding"
_USUAL_ACTIVATION = "gelu_pytorch_tanh"
_ROWS_IN_THE_CACHE = 400
_Layer = Callable[[Tensor], Tensor]


class PatchGrid(Extractor):
    def __init__(
        self, weights: Weights, preprocessing: Preprocessing, *, size: int = 224, device: str | None = None
    ) -> None:
        check_range("size", size, MIN_SIZE, MAX_SIZE)
        self.size, self.preprocessing = size, preprocessing
        self.device = choose_device(device)
        self.digest = digest_of(self.digested(weights))
        self.model = self.load(weights)
        self.dim = self.model.config.hidden_size

    @staticmethod
    def digested(weights: Weights) -> Mapping[str, Tensor]:
        """The tensors whose digest a spec holds."""
        return weights.tensors

    @abstractmethod
    def load(self, weights: Weights) -> Any: ...

    @abstractmethod
    def encode(self, pixels: Tensor) -> list[Regions]: ...

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        return self.encode(to_pixels(photos, (self.size, self.size), self.device, self.preprocessing))


def _as_square(rows: Tensor) -> Tensor:
    """[B, side², F], row by row, to [B, F, side, side]."""
    return rows.mT.unflatten(2, (math.isqrt(rows.shape[1]), -1))


class DinoGrid(PatchGrid):
    def load(self, weights: Weights) -> Any:
        return load_model("Dinov2Model", weights.settings(), weights.tensors, weights.name).to(self.device)

    def encode(self, pixels: Tensor) -> list[Regions]:
        with fast_precision(self.device):
            tokens = self.model(pixels).last_hidden_state
        return grid_regions(_as_square(tokens[:, 1:]))  # the class token comes first


def _vision_tower(weights: Weights) -> dict[str, Tensor]:
    return {name: part for name, part in weights.tensors.items() if not name.startswith(TEXT_TOWER)}


class SiglipGrid(PatchGrid):
    """Also gives the embedding and the patches, from the same pass, unless the checkpoint lacks the pooling head."""

    def __init__(
        self,
        weights: Weights,
        preprocessing: Preprocessing,
        *,
        size: int = 224,
        int8: bool = False,
        device: str | None = None,
    ) -> None:
        if not isinstance(int8, bool):
            raise InputError(f"int8 must be true or false, not {int8!r}")
        self.int8 = int8
        super().__init__(weights, preprocessing, size=size, device=device)

    @staticmethod
    def digested(weights: Weights) -> Mapping[str, Tensor]:
        return _vision_tower(weights)

    def load(self, weights: Weights) -> Any:
        settings = weights.settings()
        settings = settings.get("vision_config", settings)
        dtype = torch.int8 if self.int8 else fast_dtype(self.device)
        return ImageTower(settings, _vision_tower(weights), weights.name, self.device, dtype)

    def encode(self, pixels: Tensor) -> list[Regions]:
        rows, pooled = self.model(pixels)
        grids = grid_regions(_as_square(rows), pooled)
        if pooled is None:
            return grids
        return [replace(grid, patches=own) for grid, own in zip(grids, self._patches(rows, pixels), strict=True)]

    def _patches(self, rows: Tensor, pixels: Tensor) -> np.ndarray:
        units = F.normalize(F.adaptive_avg_pool2d(_as_square(self.model.alone(rows)).float().cpu(), PATCH_GRID))
        levels = 255 * pixels.cpu() * torch.tensor(self.preprocessing.std)[:, None, None]
        grey = levels.mean(1, keepdim=True)
        mean, square = (F.adaptive_avg_pool2d(part, PATCH_GRID) for part in (grey, grey * grey))
        return torch.cat([units, (square - mean * mean).relu().sqrt()], 1).flatten(2).mT.contiguous().half().numpy()


class SiglipEmbedding(SiglipGrid):
    """One region a photo: its unit embedding, at the model's own size. Its digest covers both towers."""

    def __init__(self, weights: Weights, preprocessing: Preprocessing, *, device: str | None = None) -> None:
        super().__init__(weights, preprocessing, device=device)
        self.size = self.model.config.image_size
        if not self.model.head:
            raise InputError(f"{weights.name}: this SigLIP has no pooling head, so it cannot embed a photo")

    @staticmethod
    def digested(weights: Weights) -> Mapping[str, Tensor]:
        return weights.tensors

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        grids = super().extract(photos)
        return [replace(grid, values=np.asarray(grid.embedding)[None], boxes=whole_photo_boxes()) for grid in grids]


SIGLIP_KINDS: dict[str, type[SiglipGrid]] = {"siglip": SiglipGrid, SIGLIP_EMBEDDING: SiglipEmbedding}


class TowerSettings(BaseModel):
    """The keys of its config.json, with transformers' defaults."""

    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    image_size: Size = 224
    patch_size: Size = 16
    hidden_act: str = _USUAL_ACTIVATION
    layer_norm_eps: PositiveFloat = 1e-6


class ImageTower:
    """Pre-norm Transformer layers over a photo's patches. Products run in `dtype`, and sums and norms in float32.

    SigLIP's, frozen. Unlike transformers' own, it casts and lays out each weight once, and a caption does not wait
    for transformers' models to import, which takes longer than all the rest.

    `torch.int8` holds for the layers' products alone. The patches' embedding and the head are then in float32.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        place: str,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.config = config = _checked(settings, place)
        layers = _Parts(config, tensors, place, device, dtype)
        parts = _Parts(config, tensors, place, device, torch.float32) if dtype == torch.int8 else layers
        width, patch, side = config.hidden_size, config.patch_size, config.image_size // config.patch_size
        self._embed = parts.linear("embeddings.patch_embedding.", width, 3, patch, patch)
        positions = parts.take("embeddings.position_embedding.weight", side * side, width)
        self._positions = positions.T.reshape(1, width, side, side)
        self._sublayers = [
            sublayer
            for name in (f"encoder.layers.{index}." for index in range(config.num_hidden_layers))
            for sublayer in (layers.self_attention(name), layers.feed_forward(name, "layer_norm2."))
        ]
        self._norm = parts.norm("post_layernorm.")
        self.head: _Layer | None = None
        if any(name.endswith("head.probe") for name in tensors):
            #: `alone` gives what the head's attention would make of each patch if it looked at no other.
            self.head, self.alone = parts.head()

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """[B, 3, S, S] -> the patches [B, P, D], row by row, and each photo's embedding [B, D] if there is a head."""
        patch = self.config.patch_size
        cut = pixels.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)  # [B, side, side, ...]
        positions = self._positions
        if positions.shape[2] != cut.shape[1]:
            positions = F.interpolate(positions, cut.shape[1], mode="bicubic")
        rows = self._embed(cut.flatten(3).flatten(1, 2)) + positions.flatten(2).mT.contiguous()
        for group in rows.split(max(1, _ROWS_IN_THE_CACHE // rows.shape[1]) if rows.is_cpu else len(rows)):
            for sublayer in self._sublayers:
                group.add_(sublayer(group))
        rows = self._norm(rows)
        return rows, self.head(rows) if self.head else None


def _checked(settings: Mapping[str, Any], place: str) -> TowerSettings:
    refusal = f"{place}: its config.json does not describe a SiglipVisionModel"
    try:
        config = TowerSettings.model_validate(settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{refusal}: {' '.join(map(str, fault['loc']))}: {fault['msg']}") from error
    if config.hidden_size % config.num_attention_heads:
        raise InputError(f"{refusal}: num_attention_heads must divide hidden_size")
    return config


class _Parts:
    """Builds layers from the weights whose names begin alike."""

    def __init__(
        self, config: TowerSettings, tensors: Mapping[str, Tensor], place: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._tensors = {name.removeprefix("vision_model."): tensor for name, tensor in tensors.items()}
        self._config, self._width, self._place = config, config.hidden_size, place
        self._device, self._dtype = device, dtype

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self._tensors or self._tensors[name].shape != shape:
            raise InputError(f"{self._place}: weights are missing, or do not fit its config.json: {name!r}")
        return self._tensors[name].to(self._device, torch.float32)

    def linear(self, name: str, *shape: int, gelu: bool = False) -> _Layer:
        return self._linear(self.take(f"{name}weight", *shape).flatten(1), self.take(f"{name}bias", shape[0]), gelu)

    def _linear(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> _Layer:
        if self._dtype == torch.int8:
            layer, after = Int8Linear(weight, bias), nn.GELU("tanh") if gelu else nn.Identity()
            return lambda rows: after(layer(rows.flatten(0, 1))).unflatten(0, rows.shape[:2])
        weight, bias = packed(weight.to(self._dtype)), bias.to(self._dtype)
        return lambda rows: product(rows.flatten(0, 1).to(bias.dtype), weight, bias, gelu=gelu).unflatten(
            0, rows.shape[:2]
        )

    def norm(self, name: str) -> _Layer:
        weight, bias = (self.take(name + part, self._width) for part in ("weight", "bias"))
        epsilon = self._config.layer_norm_eps
        return lambda rows: F.layer_norm(rows.float(), weight.shape, weight, bias, epsilon)

    def feed_forward(self, name: str, norm_name: str) -> _Layer:
        inner, activation = self._config.intermediate_size, self._activation()
        norm, widen = (
            self.norm(name + norm_name),
            self.linear(f"{name}mlp.fc1.", inner, self._width, gelu=not activation),
        )
        narrow = self.linear(f"{name}mlp.fc2.", self._width, inner)
        return lambda rows: narrow(activation(widen(norm(rows))) if activation else widen(norm(rows)))

    def _activation(self) -> _Layer | None:
        """None for the usual one, which the product applies itself."""
        if (name := self._config.hidden_act) == _USUAL_ACTIVATION:
            return None
        known = import_extra("transformers.activations", "backbones", self._place).ACT2FN
        if name not in known:
            raise InputError(f"{self._place}: its config.json names an unknown hidden_act, {name!r}")
        return known[name]

    def self_attention(self, name: str) -> _Layer:
        norm, width, heads = self.norm(f"{name}layer_norm1."), self._width, self._config.num_attention_heads
        weight, bias = (
            torch.cat([self.take(f"{name}self_attn.{role}_proj.{part}", *shape) for role in "qkv"])
            for part, shape in (("weight", (width, width)), ("bias", (width,)))
        )
        project, merge = self._linear(weight, bias), self.linear(f"{name}self_attn.out_proj.", width, width)
        return lambda rows: merge(_attend(heads, *project(norm(rows)).chunk(3, 2)))

    def head(self) -> tuple[_Layer, _Layer]:
        """One learnt query attends to the patches, and a feed-forward layer follows."""
        width, heads = self._width, self._config.num_attention_heads
        weight = self.take("head.attention.in_proj_weight", 3 * width, width)
        bias = self.take("head.attention.in_proj_bias", 3 * width)
        query = F.linear(self.take("head.probe", 1, 1, width), weight[:width], bias[:width]).to(self._dtype)
        project = self._linear(weight[width:], bias[width:])
        merge = self.linear("head.attention.out_proj.", width, width)
        feed_forward = self.feed_forward("head.", "layernorm.")

        def pool(rows: Tensor) -> Tensor:
            pooled = merge(_attend(heads, query.expand(len(rows), -1, -1), *project(rows).chunk(2, 2))).float()
            return (pooled + feed_forward(pooled))[:, 0]

        return pool, lambda rows: merge(project(rows)[..., width:])


def _attend(heads: int, *queries_keys_values: Tensor) -> Tensor:
    queries, keys, values = (split_heads(rows, heads) for rows in queries_keys_values)
    return F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
