"""A run's folder: JSON and tensors, and no code."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from mia.digests import short_digest
from mia.errors import InputError
from mia.files import StrPath, read_json, read_versioned, write_json
from mia.hub import find_run, no_such_run, with_copy, without_copy
from mia.migrations import upgraded_spec
from mia.runs.checkpoints import load_tensors
from mia.version import __version__

FORMAT = 1
CONFIG_NAME, VOCABULARIES_NAME, CONCEPTS_NAME, STAGES_NAME = "config.json", "vocabularies.json", "concepts", "stages"
NGRAMS_NAME, SPELLING_NAME, TRAINED_ON_NAME = "ngrams.safetensors", "spelling.json", "trained-on.json"
WEIGHTS_NAME, RESUME_NAME, RESULT_NAME = "model.safetensors", "resume.safetensors", "result.json"
_GO_ON = "run its `mia train` command again"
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
    #: The `stamp` of the head as it is stored, which may be in an older shape.
    stored_stamp: dict[str, str] | None = None

    @classmethod
    def open(cls, folder: StrPath) -> Self:
        """`folder` may also be a ready model's name or a hub id."""
        if not (folder := find_run(folder)).is_dir():
            raise no_such_run(folder)
        config = read_versioned(folder / CONFIG_NAME, "run", FORMAT)
        for key, kind in _CONFIG_TYPES.items():
            if not isinstance(config.get(key), kind):
                raise InputError(f"{folder / CONFIG_NAME}: {key!r} is missing or damaged")
        vocabularies = read_json(folder / VOCABULARIES_NAME)
        if short_digest(vocabularies) != config.get("vocabularies"):
            raise InputError(
                f"{folder / VOCABULARIES_NAME}: these are not the vocabularies that the run was trained with"
            )
        stamp = _stamp(vocabularies, config["extractor"])
        head = {key: config[key] for key in _CONFIG_TYPES}
        head["extractor"] = with_copy(upgraded_spec(config["extractor"]), folder)
        return cls(folder, **head, vocabularies=vocabularies, release=str(config.get("mia")), stored_stamp=stamp)

    def write(self) -> None:
        """Write the head of the run. Its config comes last: a folder without one is not a run yet."""
        write_json(self.folder / VOCABULARIES_NAME, self.vocabularies)
        config = {"format": FORMAT, "mia": self.release, **{key: getattr(self, key) for key in _CONFIG_TYPES}}
        config |= {"extractor": without_copy(self.extractor), "vocabularies": short_digest(self.vocabularies)}
        write_json(self.folder / CONFIG_NAME, config, indent=2)

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT_NAME).exists()

    @property
    def stamp(self) -> dict[str, str]:
        """Ties the weights to the vocabularies and the features that give them meaning."""
        return self.stored_stamp or _stamp(self.vocabularies, without_copy(self.extractor))

    @property
    def has_weights(self) -> bool:
        """Whether the main training has saved any, so that it needs nothing to start from."""
        return self.finished or (self.folder / RESUME_NAME).exists()

    def weights(self) -> dict[str, Tensor]:
        path = self.folder / WEIGHTS_NAME
        advice = "restore it from a copy, or train into a new folder" if self.finished else _GO_ON
        if not path.exists():
            raise InputError(f"{path}: {'this file is missing' if self.finished else 'not written yet'}; {advice}")
        weights, stamp = load_tensors(path, f"; {advice}")
        for key, digest in self.stamp.items():
            if stamp.get(key) != digest:
                raise InputError(f"{path}: these weights were not trained with this run's {key}")
        return weights

    def was_trained_on(self, fingerprint: str) -> bool:
        """Whether this is the fingerprint of the run's own data set."""
        return fingerprint == self.data.get("fingerprint")

    def trained_on(self) -> list[str]:
        """The names of the photos that this run, or one that it started from, has learnt. Old runs do not say."""
        return read_json(path) if (path := self.folder / TRAINED_ON_NAME).exists() else []


def _stamp(vocabularies: Mapping[str, list[str]], extractor: Mapping[str, Any]) -> dict[str, str]:
    return {"vocabularies": short_digest(vocabularies), "extractor": short_digest(extractor)}
