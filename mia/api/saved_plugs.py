"""What `mia.plug`'s module saves: JSON and tensors, and no code.

plug.json                 the adapter's place, the kind of host, and the settings of any LoRA
adapter.*                 as `Adapter.save_pretrained` writes them
encoder.json, concepts/   as `PhotoEncoder.save` writes them
host.safetensors          any of the host's weights that were trained, such as a LoRA's

A Trainer saves a state dict instead. It holds these files, less host.safetensors, as one tensor of bytes.
"""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from mia.api.recipes import recipe_of
from mia.concepts import PhotoEncoder, encoder, sources
from mia.errors import InputError, a_few, import_extra
from mia.files import StrPath, read_versioned, write_json, written_aside
from mia.hub import find_run
from mia.models.hosts.families import FAMILIES
from mia.models.hosts.model import TRAINABLE, lora_settings, new_adapter
from mia.models.hosts.recipe import PRETRAINED
from mia.nn.adapter import Adapter
from mia.nn.attachment import ADAPTER_NAME, find_module
from mia.runs.run import CONCEPTS_NAME, VOCABULARIES_NAME, WEIGHTS_NAME, Run, load_tensors, load_weights, save_tensors

FORMAT = 1
RECORD_NAME, HOST_NAME = "plug.json", "host.safetensors"
_OF_SOURCE = (f"{CONCEPTS_NAME}/{name}" for name in (sources.RECORD_NAME, sources.HEAD_NAME, sources.VECTORS_NAME))
_FILES = (HOST_NAME, "adapter.safetensors", "adapter.json", *_OF_SOURCE, encoder.RECORD_NAME, RECORD_NAME)
_PACKED = "_extra_state"
#: A LoRA's other settings only say how it starts, or name code to import.
_LORA_KEYS = (
    *("r", "lora_alpha", "lora_dropout", "target_modules", "exclude_modules", "modules_to_save", "bias", "lora_bias"),
    *("use_rslora", "use_dora", "rank_pattern", "alpha_pattern", "layers_to_transform", "layers_pattern"),
    "fan_in_fan_out",
)


def is_saved(name: StrPath) -> bool:
    folder = find_run(name).expanduser()
    if (folder / VOCABULARIES_NAME).exists():
        return Run.open(folder).recipe["model"] == PRETRAINED
    return (folder / RECORD_NAME).is_file() or (folder / WEIGHTS_NAME).is_file()


@dataclass(frozen=True)
class Saved:
    """`weights` are the host's trained ones, `loras` the settings of each LoRA by its name."""

    adapter: Adapter
    encoder: PhotoEncoder
    after: str
    host: str
    loras: Mapping[str, Mapping[str, Any]]
    weights: Mapping[str, Tensor]
    place: StrPath = ""

    @classmethod
    def of(
        cls,
        adapter: Adapter,
        encoder: PhotoEncoder,
        after: str,
        host: nn.Module,
        peft_configs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
    ) -> Self:
        loras = {name: _lora_keys(vars(own)) for name, own in peft_configs.items() if own.peft_type == "LORA"}
        return cls(adapter, encoder, after, _kind_of(host), json.loads(json.dumps(loras, default=sorted)), weights)

    def _files(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as scratch:
            self.encoder.save(folder := Path(scratch))
            self.adapter.save_pretrained(folder)
            record = {"format": FORMAT, "after": self.after, "host": self.host, "loras": self.loras}
            write_json(folder / RECORD_NAME, record, indent=2)
            if self.weights:
                save_tensors(folder / HOST_NAME, self.weights, {})
            return {name: (folder / name).read_bytes() for name in _FILES if (folder / name).exists()}

    def write(self, name: StrPath) -> None:
        """Over an earlier save, but over no other file of one of our names."""
        folder, files = Path(name).expanduser(), self._files()
        if not (folder / RECORD_NAME).exists() and (taken := [own for own in _FILES if (folder / own).exists()]):
            raise InputError(f"{folder}: holds {a_few(taken, 3)} of something else; name a new folder")
        try:
            for own in reversed(_FILES):  # the record first, so that an interrupted save can be repeated
                if own in files:
                    with written_aside(folder / own) as aside:
                        aside.write_bytes(files[own])
                else:
                    (folder / own).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot write here: {error.strerror}") from error

    def packed(self) -> Tensor:
        return _as_tensor(safetensors.torch.save({name: _as_tensor(own) for name, own in self._files().items()}))

    @classmethod
    def read(cls, name: StrPath, host: nn.Module) -> Self:
        """A save, a Trainer's checkpoint, or a run of the recipe `pretrained`."""
        if ((folder := find_run(name).expanduser()) / VOCABULARIES_NAME).exists():
            return cls._from_run(Run.open(folder), host)
        return cls._from_files(folder) if (folder / RECORD_NAME).is_file() else cls._from_state(folder / WEIGHTS_NAME)

    @classmethod
    def _from_run(cls, run: Run, host: Any) -> Self:
        recipe: Any = recipe_of(run)
        if recipe.refiner == "none" or (kind := _kind_of(host)) not in TRAINABLE:
            cause = "has no adapter" if recipe.refiner == "none" else f"was trained in {recipe.options['host']}"
            raise InputError(f"{run.folder}: {cause}; use it with mia.load")
        state, adapter = run.weights(), new_adapter(recipe, host.config, run.data["concept_dim"])
        load_weights(adapter, _part(state, "refiner."), run.folder / WEIGHTS_NAME)
        loras = {"default": lora_settings(rank, host)} if (rank := recipe.options["lora"]) else {}
        found = PhotoEncoder.load(run.folder)
        return cls(adapter, found, FAMILIES[kind].after, kind, loras, _part(state, "host."), run.folder)

    @classmethod
    def _from_files(cls, folder: Path) -> Self:
        match read_versioned(folder / RECORD_NAME, "plugged adapter", FORMAT):
            case {"after": str(after), "host": str(host), "loras": dict(loras)}:
                weights = load_tensors(folder / HOST_NAME)[0] if loras or (folder / HOST_NAME).exists() else {}
                adapter, found = Adapter.from_pretrained(folder), PhotoEncoder.load(folder)
                return cls(adapter.train(), found, after, host, loras, weights, folder)
        raise InputError(f"{folder / RECORD_NAME}: a part of it is missing or damaged")

    @classmethod
    def _from_state(cls, path: Path) -> Self:
        state, _ = load_tensors(path)
        try:
            files = safetensors.torch.load(state.pop(_PACKED).numpy().tobytes())
        except (KeyError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{path}: not a checkpoint of a module that mia.plug made") from error
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch)).joinpath(CONCEPTS_NAME).mkdir()
            save_tensors(folder / HOST_NAME, {}, {})
            for name in files.keys() & _FILES:
                (folder / name).write_bytes(files[name].numpy().tobytes())
            saved = cls._from_files(folder)
        load_weights(saved.adapter, _part(state, f"{ADAPTER_NAME}."), path)
        weights = {name.removeprefix("base_model.model."): own for name, own in _part(state, "host.").items()}
        return replace(saved, weights=weights, place=path)

    def load_into(self, host: nn.Module) -> None:
        """Give `host` its trained weights, and any LoRA that it lacks."""
        if _kind_of(host) != self.host:
            raise InputError(f"{self.place}: was trained in a {self.host}, not in a {_kind_of(host)}")
        find_module(host, self.after)
        for name in self.loras.keys() - getattr(host, "peft_config", {}).keys():
            peft = import_extra("peft", "pretrained", f"{self.place}: its LoRA")
            try:
                peft.inject_adapter_in_model(peft.LoraConfig(**_lora_keys(self.loras[name])), host, name)
            except (AttributeError, TypeError, ValueError) as error:
                raise InputError(f"{self.place}: its LoRA does not fit this host: {error}") from error
        shapes = {name: weight.shape for name, weight in host.named_parameters()}
        if misfits := [name for name, weight in self.weights.items() if shapes.get(name) != weight.shape]:
            raise InputError(f"{self.place}: was trained in another host: {a_few(misfits, 3)} do not fit")
        host.load_state_dict(self.weights, strict=False)


def _part(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): own for name, own in state.items() if name.startswith(prefix)}


def _kind_of(host: nn.Module) -> str:
    return getattr(getattr(host, "config", None), "model_type", "") or type(host).__name__


def _lora_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in _LORA_KEYS}


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
