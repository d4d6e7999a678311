"""SigLIP's two towers (Zhai et al. 2023), frozen: pre-norm Transformer layers over a photo's patches, or over tokens.

Unlike transformers' own, they cast and lay out each weight once, and nobody waits for transformers' models to import,
which takes longer than all the rest. Products run in `dtype`, and sums and norms in float32. `torch.int8` holds for the
layers' products alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import BaseModel, PositiveFloat, ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from mia.config.settings import Size
from mia.errors import InputError, import_extra
from mia.nn.attention import split_heads
from mia.nn.products import Int8Linear, packed, product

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
    vocab_size: Size = 32_000
    max_position_embeddings: Size = 64
    projection_size: Size | None = None
    hidden_act: str = _USUAL_ACTIVATION
    layer_norm_eps: PositiveFloat = 1e-6


class _Tower(ABC):
    """The layers that both towers have. `kind` is transformers' name for one."""

    kind: ClassVar[str]

    def __init__(
        self,
        settings: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        place: str,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.config = config = _checked(settings, place, self.kind)
        layers, self._sublayers = _Parts(config, tensors, place, device, dtype), list[_Layer]()
        for name in (f"encoder.layers.{index}." for index in range(config.num_hidden_layers)):
            self._sublayers += [layers.self_attention(name), layers.feed_forward(name, "layer_norm2.")]
        self._build_ends(_Parts(config, tensors, place, device, torch.float32) if dtype == torch.int8 else layers)

    @abstractmethod
    def _build_ends(self, parts: "_Parts") -> None: ...


class ImageTower(_Tower):
    kind = "SiglipVisionModel"

    def _build_ends(self, parts: "_Parts") -> None:
        config = self.config
        width, patch, side = config.hidden_size, config.patch_size, config.image_size // config.patch_size
        self._embed = parts.linear("embeddings.patch_embedding.", width, 3, patch, patch)
        positions = parts.take("embeddings.position_embedding.weight", side * side, width)
        self._positions = positions.T.reshape(1, width, side, side)
        self._norm = parts.norm("post_layernorm.")
        self.head: _Layer | None = None
        if parts.has_head:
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
        rows = self._norm(_through(self._sublayers, rows))
        return rows, self.head(rows) if self.head else None


class TextNetwork(_Tower):
    kind = "SiglipTextModel"

    def _build_ends(self, parts: "_Parts") -> None:
        config = self.config
        self.length, self.width = config.max_position_embeddings, config.projection_size or config.hidden_size
        self._tokens = parts.take("embeddings.token_embedding.weight", config.vocab_size, config.hidden_size)
        self._positions = parts.take("embeddings.position_embedding.weight", self.length, config.hidden_size)
        self._norm, self._head = parts.norm("final_layer_norm."), parts.linear("head.", self.width, config.hidden_size)

    def __call__(self, tokens: Tensor) -> Tensor:
        """[T, length] -> [T, width]. It pools the last position, so the last layer feeds only that forward."""
        rows = _through(self._sublayers[:-1], self._tokens[tokens] + self._positions)[:, -1:]
        return self._head(self._norm(rows + self._sublayers[-1](rows)))[:, 0]


def _through(sublayers: Sequence[_Layer], rows: Tensor) -> Tensor:
    """In place."""
    for group in rows.split(max(1, _ROWS_IN_THE_CACHE // rows.shape[1]) if rows.is_cpu else len(rows)):
        for sublayer in sublayers:
            group.add_(sublayer(group))
    return rows


def _checked(settings: Mapping[str, Any], place: str, kind: str) -> TowerSettings:
    refusal = f"{place}: its config.json does not describe a {kind}"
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
        self._tensors, self.has_head = tensors, any(name.endswith("head.probe") for name in tensors)
        self._names = {name.removeprefix("vision_model.").removeprefix("text_model."): name for name in tensors}
        self._config, self._width, self._place = config, config.hidden_size, place
        self._device, self._dtype = device, dtype

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self._names or (tensor := self._tensors[self._names[name]]).shape != shape:
            raise InputError(f"{self._place}: weights are missing, or do not fit its config.json: {name!r}")
        return tensor.to(self._device, torch.float32)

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
