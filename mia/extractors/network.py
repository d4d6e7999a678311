"""Loading a frozen network without running code from its folder, and running it on photos."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize

from mia.data.records import Regions
from mia.errors import InputError, a_few, import_extra
from mia.extractors.base import GRID, grid_boxes
from mia.extractors.specs import Preprocessing
from mia.extractors.weights import Weights
from mia.training.hardware import Hardware

DEFAULT_EPSILON = 1e-5


def choose_device(name: str | None) -> torch.device:
    return Hardware.choose(name or "auto").device


def fast_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    return torch.autocast(device.type, torch.bfloat16) if has_bfloat16(device) else nullcontext()


def fast_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    return Hardware.choose(str(device)).precision == "bf16"


def load_weights(network: nn.Module, tensors: Mapping[str, Tensor], place: str, what: str) -> None:
    """Fill a network that was built on the meta device, which skips a random start. Every weight must fit."""
    try:
        report = network.to_empty(device="cpu").load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise InputError(
            f"{place}: these are not the weights of {what}: {str(error).splitlines()[1].strip()}"
        ) from error
    faults = {"missing": report.missing_keys, "not expected": report.unexpected_keys}
    if listed := "; ".join(f"{fault}: {a_few(names, 3)}" for fault, names in faults.items() if names):
        raise InputError(f"{place}: these are not the weights of {what} ({listed})")


def freeze(network: nn.Module, device: torch.device) -> None:
    """Ready a convolutional network for inference: channels last, and each batch norm merged into its convolution."""
    network.eval().requires_grad_(False)
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm).__name__.endswith("BatchNorm2d"):  # frozen kinds too
                _fold(norm, conv)
                setattr(parent, name, nn.Identity())
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fold(norm: Any, conv: nn.Conv2d) -> None:
    epsilon = getattr(norm, "eps", DEFAULT_EPSILON)
    conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, epsilon, norm.weight, norm.bias
    )


def to_pixels(
    photos: Sequence[Image.Image], size: tuple[int, int], device: torch.device, preprocessing: Preprocessing
) -> Tensor:
    """[B, 3, height, width], channels last. Photos are stretched to `size` (width, height), so nothing is cut off."""
    stacked = np.stack([np.asarray(preprocessing.resize(photo, size)) for photo in photos])
    pixels = torch.from_numpy(stacked).to(device).float().div_(255)
    mean, std = pixels.new_tensor([preprocessing.mean, preprocessing.std])
    return pixels.sub_(mean).div_(std).permute(0, 3, 1, 2)


def grid_regions(maps: Tensor, embeddings: Tensor | None = None) -> list[Regions]:
    """Pool feature maps [B, F, height, width] to 7 x 7 cells. `embeddings` [B, E] are scaled to unit length."""
    cells = adaptive_avg_pool2d(maps.float().cpu(), GRID).flatten(2).transpose(1, 2)  # [B, 49, F]
    units = [None] * len(cells) if embeddings is None else normalize(embeddings.float()).cpu().numpy()
    return [Regions(own, grid_boxes(), embedding=unit) for own, unit in zip(cells.half().numpy(), units, strict=True)]


def load_model(class_name: str, settings: Mapping[str, Any], tensors: Mapping[str, Tensor], place: str) -> Any:
    transformers = import_extra("transformers", "backbones", place)
    model_class = getattr(transformers, class_name)
    try:
        with quiet(transformers.logging):
            config = model_class.config_class.from_dict(dict(settings))
            model, report = model_class.from_pretrained(
                None,
                config=config,
                state_dict=dict(tensors),
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are reported below, by name
            )
    except Exception as error:  # transformers has no one class for a bad setting
        raise InputError(f"{place}: its config.json does not describe a {class_name}: {error}") from error
    if unfilled := [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]:
        raise InputError(f"{place}: weights are missing, or do not fit its config.json: {a_few(sorted(unfilled), 3)}")
    for module in model.modules():
        if type(module).__name__ == "SiglipMultiheadAttentionPoolingHead":
            module.register_forward_pre_hook(_lay_out_rows_first)
    return model.eval().requires_grad_(False)


def _lay_out_rows_first(_head: object, inputs: tuple[Tensor]) -> Tensor:
    """The same [B, P, F], contiguous once nn.MultiheadAttention has transposed it.

    Otherwise torch copies the frozen weights for each of the P rows, which costs a quarter of the whole network's time.
    """
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)


def load_tokenizer(weights: Weights) -> Any:
    transformers = import_extra("transformers", "backbones", weights.name)
    folder = weights.tokenizer_folder()  # given a hub name, transformers waits for the hub even if all is cached
    try:
        with quiet(transformers.logging):
            return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # transformers has no one class for a missing or damaged file
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{weights.name}: its tokenizer cannot be loaded: {cause}") from error


@contextmanager
def quiet(logging: ModuleType) -> Iterator[None]:
    """Its loading report lists every weight that is left out on purpose, such as a classifier."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
