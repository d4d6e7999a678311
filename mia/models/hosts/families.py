"""For each kind of host: where its visual tokens enter its language model, and which part of the photo each shows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mia.concepts.maps import moved
from mia.data.collate import pad_tensors

#: From a host's config, its inputs, a photo's place among them and its width over its height, to its tokens' boxes.
#: The inputs also hold each photo's number of `tiles`.
Places = Callable[[Any, Mapping[str, Any], int, float], Tensor]
_WHOLE = (0.0, 0.0, 1.0, 1.0)


def _grid(rows: int, columns: int, frame: Sequence[float] | Tensor = _WHOLE) -> Tensor:
    """[rows · columns, 4]: the cells of the box `frame`, row by row."""
    xs, ys = torch.linspace(frame[0], frame[2], columns + 1), torch.linspace(frame[1], frame[3], rows + 1)
    corners, opposite = torch.cartesian_prod(ys[:-1], xs[:-1]), torch.cartesian_prod(ys[1:], xs[1:])
    return torch.cat([corners.flip(1), opposite.flip(1)], 1)


def _side(config: Any) -> int:
    return config.vision_config.image_size // config.vision_config.patch_size


def _stretched(config: Any, inputs: Mapping[str, Any], photo: int, aspect: float) -> Tensor:
    return _grid(_side(config), _side(config))


def _after_a_class_token(config: Any, inputs: Mapping[str, Any], photo: int, aspect: float) -> Tensor:
    return torch.cat([_grid(1, 1), _stretched(config, inputs, photo, aspect)])


def _llava(config: Any, inputs: Mapping[str, Any], photo: int, aspect: float) -> Tensor:
    """CLIP sees the square in the middle. The strategy "default" drops the first token, be it a class token or not."""
    if config.vision_config.model_type == "clip_vision_model":
        x, y = (1 - min(1, 1 / aspect)) / 2, (1 - min(1, aspect)) / 2
        boxes = torch.cat([_grid(1, 1), _grid(_side(config), _side(config), (x, y, 1 - x, 1 - y))])
    else:
        boxes = _stretched(config, inputs, photo, aspect)
    return boxes[1:] if config.vision_feature_select_strategy == "default" else boxes


def _merged(config: Any, inputs: Mapping[str, Any], photo: int, aspect: float) -> Tensor:
    _, rows, columns = (inputs["image_grid_thw"][photo] // config.vision_config.spatial_merge_size).tolist()
    return _grid(rows, columns)


def _tiled(config: Any, inputs: Mapping[str, Any], photo: int, aspect: float) -> Tensor:
    """The tiles row by row, and then the whole photo. Their grid is the one that is most like the photo's shape."""
    cut, side = inputs["tiles"][photo] - 1, _side(config) // config.scale_factor
    shapes = ((rows, cut // rows) for rows in range(1, cut + 1) if cut % rows == 0)
    frames = [*_grid(*min(shapes, key=lambda own: abs(math.log(own[1] / own[0] / aspect))))] if cut else []
    return torch.cat([_grid(side, side, frame) for frame in [*frames, _WHOLE]])


def tiles_of(inputs: Mapping[str, Any]) -> list[int]:
    """How many each row of the batch has. Its processor pads them with tiles of zeros."""
    return inputs["pixel_values"].flatten(2).any(2).sum(1).tolist()


class Family(NamedTuple):
    """`after` names the sub-module whose output the language model reads. Without `places`, they are unknown."""

    after: str
    places: Places | None
    has_tiles: bool = False


FAMILIES = {
    "blip": Family("vision_model", _after_a_class_token),
    "blip-2": Family("language_projection", None),
    "idefics3": Family("model.connector", _tiled, has_tiles=True),
    "llava": Family("model.multi_modal_projector", _llava),
    "paligemma": Family("model.multi_modal_projector", _stretched),
    "qwen2_5_vl": Family("model.visual", _merged),
    "qwen2_vl": Family("model.visual", _merged),
    "smolvlm": Family("model.connector", _tiled, has_tiles=True),
}


def token_width(config: Any) -> int:
    """Of the tokens at the family's own place."""
    return (config.vision_config if config.model_type == "blip" else config.get_text_config()).hidden_size


def maps_over_tokens(maps: Tensor, boxes: Tensor, places: Sequence[Tensor]) -> Tensor:
    """From maps [B, C, N] over the regions' `boxes` [B, N, 4], to [B, C, L] over each photo's tokens' `places`."""
    own = map(moved, maps.float().cpu(), boxes.float().cpu(), places)
    return F.normalize(pad_tensors(list(own)), p=1, dim=2)
