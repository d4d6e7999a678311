"""Tensors with a JSON record in one safetensors file, written aside and renamed. Nothing is pickled."""

import errno
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from mia.errors import InputError, a_few
from mia.files import parse_json, written_aside


def save_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    # Cloning parts tied weights, which safetensors refuses. One metadata key keeps the bytes the same every time.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with written_aside(path) as aside:
        try:
            save_file(copies, aside, {"mia": json.dumps(record)})
        except SafetensorError as error:
            raise OSError(errno.EIO, f"cannot be written ({error}); earlier checkpoints are kept", str(path)) from error
        aside.chmod(path.parent.stat().st_mode & 0o666)


def load_tensors(path: Path, advice: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, parse_json(
                (file.metadata() or {}).get("mia", "{}"), path
            )
    except SafetensorError as error:
        raise InputError(f"{path}: the file is cut short or is not a safetensors file ({error}){advice}") from error


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], place: Path) -> None:
    """Load exactly the model's weights, or say which do not fit."""
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    if misfits := sorted(name for name in {*expected, *found} if expected.get(name) != found.get(name)):
        raise InputError(f"{place}: the weights are those of another model: {a_few(misfits, 3)} do not fit")
    model.load_state_dict(weights)
