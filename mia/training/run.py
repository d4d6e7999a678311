"""A run's folder: JSON and tensors, and no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import nn

from mia.errors import InputError
from mia.files import StrPath, read_json, read_versioned, write_json
from mia.training.checkpoints import load_tensors, load_weights
from mia.training.trainer import RESULT_NAME, WEIGHTS_NAME
from mia.version import __version__

FORMAT = 1
CONFIG_NAME, VOCABULARIES_NAME, CONCEPTS_NAME, STAGES_NAME = "config.json", "vocabularies.json", "concepts", "stages"
RARITIES_NAME = "ngrams.safetensors"
_CONFIG_TYPES = {"task": str, "recipe": dict, "data": dict, "extractor": dict, "feature_dim": int}


@dataclass(frozen=True)
class Run:
    """`data` holds the path and the fingerprints of the data set; `extractor` says how its features were made."""

    folder: Path
    task: str
    recipe: dict[str, Any]
    data: dict[str, Any]
    extractor: dict[str, Any]
    feature_dim: int
    vocabularies: Mapping[str, list[str]]
    release: str = __version__

    @classmethod
    def open(cls, folder: StrPath) -> Self:
        folder = Path(folder)
        if not folder.is_dir():
            raise InputError(f"{folder}: not a run: there is no such folder")
        config = read_versioned(folder / CONFIG_NAME, "run", FORMAT)
        for key, kind in _CONFIG_TYPES.items():
            if not isinstance(config.get(key), kind):
                raise InputError(f"{folder / CONFIG_NAME}: {key!r} is missing or damaged")
        vocabularies = read_json(folder / VOCABULARIES_NAME)
        if _digest(vocabularies) != config.get("vocabularies"):
            raise InputError(
                f"{folder / VOCABULARIES_NAME}: these are not the vocabularies that the run was trained with"
            )
        head = {key: config[key] for key in _CONFIG_TYPES}
        return cls(folder, **head, vocabularies=vocabularies, release=str(config.get("mia")))

    def write(self) -> None:
        """Write the head of the run. Its config comes last: a folder without one is not a run yet."""
        write_json(self.folder / VOCABULARIES_NAME, self.vocabularies)
        config = {"format": FORMAT, "mia": self.release, **{key: getattr(self, key) for key in _CONFIG_TYPES}}
        write_json(self.folder / CONFIG_NAME, config | {"vocabularies": _digest(self.vocabularies)}, indent=2)

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT_NAME).exists()

    @property
    def stamp(self) -> dict[str, str]:
        """Ties the weights to the vocabularies and the features that give them meaning."""
        return {"vocabularies": _digest(self.vocabularies), "extractor": _digest(self.extractor)}

    def load_into(self, model: nn.Module) -> None:
        path = self.folder / WEIGHTS_NAME
        if not path.exists():
            raise InputError(f"{self.folder}: the run has no {WEIGHTS_NAME} yet; run its `mia train` command again")
        weights, stamp = load_tensors(path)
        for key, digest in self.stamp.items():
            if stamp.get(key) != digest:
                raise InputError(f"{path}: these weights were not trained with this run's {key}")
        load_weights(model, weights, path)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
