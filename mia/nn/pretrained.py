"""A module as two files that hold no code: KIND.json, its constructor's keywords, and KIND.safetensors."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from mia.errors import InputError
from mia.files import StrPath, read_versioned, write_json, written_aside
from mia.hub import download, is_hub_id

Module = TypeVar("Module", bound=nn.Module)


def save_module(module: nn.Module, settings: dict[str, Any], folder: StrPath, kind: str, version: int) -> None:
    from safetensors.torch import save

    folder = Path(folder).expanduser()
    try:
        with written_aside(folder / f"{kind}.safetensors") as aside:
            aside.write_bytes(save(module.state_dict()))
        write_json(folder / f"{kind}.json", {"format": version, "settings": settings}, indent=2)
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}") from error


def load_module(build: Callable[..., Module], folder_or_hub_id: StrPath, kind: str, newest: int) -> Module:
    from safetensors import SafetensorError
    from safetensors.torch import load

    folder = _find(folder_or_hub_id, kind)
    head, weights = folder / f"{kind}.json", folder / f"{kind}.safetensors"
    settings = read_versioned(head, f"saved {kind}", newest).get("settings", {})
    try:
        with torch.device("meta"):  # takes no memory, whatever sizes the file names
            module = build(**settings)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{head}: its settings are wrong: {error}") from error
    try:
        module.load_state_dict(load(weights.read_bytes()), assign=True)
    except OSError as error:
        raise InputError(f"{weights}: cannot be read: {error.strerror}") from error
    except SafetensorError as error:
        raise InputError(f"{weights}: not a whole safetensors file") from error
    except RuntimeError as error:
        raise InputError(f"{weights}: does not fit {head.name}: {str(error).splitlines()[-1].strip()}") from error
    return module.eval()


def _find(name: StrPath, kind: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(f"{name}: is a file; give the folder that holds {kind}.json")
    if path.is_dir():
        return path
    if not is_hub_id(name):
        raise InputError(f"{name}: no such folder")
    return download(str(name), [f"{kind}.json", f"{kind}.safetensors"])
