"""Saving one of our modules by itself: NAME.json for its constructor, and NAME.safetensors. Neither holds code."""

from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from mia.errors import InputError
from mia.files import StrPath, read_versioned, write_json, written_aside
from mia.hub import download, is_hub_id

FORMAT = 1


class Saveable(nn.Module):
    """`settings` holds the keywords that build the same module."""

    file_stem: ClassVar[str]
    settings: dict[str, Any]

    def save_pretrained(self, folder: StrPath) -> None:
        """Write its settings and its weights, as two files. Other files in the folder stay."""
        from safetensors.torch import save

        stem = Path(folder).expanduser() / self.file_stem
        try:
            with written_aside(stem.with_suffix(".safetensors")) as aside:
                aside.write_bytes(save(self.state_dict()))
            write_json(stem.with_suffix(".json"), {"format": FORMAT, "settings": self.settings}, indent=2)
        except OSError as error:
            raise InputError(f"{stem.parent}: cannot write here: {error.strerror}") from error

    @classmethod
    def from_pretrained(cls, folder_or_hub_id: StrPath) -> Self:
        """What `save_pretrained` wrote, on the CPU and in evaluation mode."""
        from safetensors import SafetensorError
        from safetensors.torch import load

        names = [f"{cls.file_stem}.json", f"{cls.file_stem}.safetensors"]
        head, weights = map(_find(folder_or_hub_id, names).joinpath, names)
        settings = read_versioned(head, f"saved {cls.file_stem}", FORMAT).get("settings", {})
        try:
            with torch.device("meta"):  # takes no memory, whatever sizes the file names
                module = cls(**settings)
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


def _find(name: StrPath, files: list[str]) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(f"{name}: is a file; give the folder that holds {files[0]}")
    if path.is_dir():
        return path
    if not is_hub_id(name):
        raise InputError(f"{name}: no such folder")
    return download(str(name), files)
