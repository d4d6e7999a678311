"""Building one of transformers' models from `Weights`, running no code from the model's folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from mia.errors import InputError, a_few, import_extra
from mia.extractors.weights import Weights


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
    try:
        with quiet(transformers.logging):
            return transformers.AutoTokenizer.from_pretrained(
                weights.name, revision=weights.revision, trust_remote_code=False
            )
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
