"""The image half of SigLIP (Zhai et al. 2023), frozen. B photos, P patches, D width.

transformers has this network too, and the tests compare the two. Here each weight is cast and laid out once, not for
every batch, and a caption does not wait for transformers' models to import, which takes longer than all the rest.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pydantic import BaseModel, PositiveFloat, ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from mia.config.settings import Size
from mia.errors import InputError, import_extra
from mia.nn.attention import split_heads
from mia.nn.int8 import Int8Linear
from mia.nn.products import packed, product

_USUAL_ACTIVATION = "gelu_pytorch_tanh"
_ROWS_IN_THE_CACHE = 400
_Layer = Callable[[Tensor], Tensor]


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
        self.head = parts.head() if any(name.endswith("head.probe") for name in tensors) else None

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

    def head(self) -> _Layer:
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

        return pool


def _attend(heads: int, *queries_keys_values: Tensor) -> Tensor:
    queries, keys, values = (split_heads(rows, heads) for rows in queries_keys_values)
    return F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
