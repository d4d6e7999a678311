"""A run's folder and its checkpoints: JSON and tensors, and no code."""

import errno
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from mia.data.dataset import MANIFEST, PreparedData
from mia.errors import InputError, a_few
from mia.files import (
    StrPath,
    content_digest,
    parse_json,
    read_json,
    read_versioned,
    short_digest,
    write_json,
    written_aside,
)
from mia.hub import find_run, no_such_run, with_copy, without_copy
from mia.migrations import upgraded_learnt, upgraded_run
from mia.runs.learnt import Learnt
from mia.version import __version__

FORMAT = 2
CONFIG_NAME, VOCABULARIES_NAME, CONCEPTS_NAME, STAGES_NAME = "config.json", "vocabularies.json", "concepts", "stages"
NGRAMS_NAME, SPELLING_NAME, TRAINED_ON_NAME = "ngrams.safetensors", "spelling.json", "trained-on.json"
WEIGHTS_NAME, RESUME_NAME, RESULT_NAME = "model.safetensors", "resume.safetensors", "result.json"
_GO_ON = "run its `mia train` command again"
_CONFIG_TYPES = {"task": str, "recipe": dict, "data": dict, "extractor": dict, "feature_dim": int}
_HEAD = (*_CONFIG_TYPES, "inputs")


@dataclass(frozen=True)
class Run:
    """`data` holds the path and the fingerprints of the data set; `extractor` says how its features were made.

    `inputs` holds, for each key that names a file, a run or concepts, the digest of their content; None if unknown.
    """

    folder: Path
    task: str
    recipe: dict[str, Any]
    data: dict[str, Any]
    extractor: dict[str, Any]
    feature_dim: int
    vocabularies: Mapping[str, list[str]]
    inputs: Mapping[str, str] | None = None
    release: str = __version__
    #: The `trained_with` of the head as it is stored, which may be in an older shape.
    stored_digests: dict[str, str] | None = None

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
        digests = _digests(vocabularies, config["extractor"])
        config = upgraded_run(config)
        head = {key: config[key] for key in _HEAD}
        head["extractor"] = with_copy(config["extractor"], folder)
        return cls(folder, **head, vocabularies=vocabularies, release=str(config.get("mia")), stored_digests=digests)

    def write(self) -> None:
        """Write the head of the run. Its config comes last: a folder without one is not a run yet."""
        write_json(self.folder / VOCABULARIES_NAME, self.vocabularies)
        config = {"format": FORMAT, "mia": self.release, **{key: getattr(self, key) for key in _HEAD}}
        config |= {"extractor": without_copy(self.extractor), "vocabularies": short_digest(self.vocabularies)}
        write_json(self.folder / CONFIG_NAME, config, indent=2)

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT_NAME).exists()

    @property
    def trained_with(self) -> dict[str, str]:
        """Ties the weights to the vocabularies and the features that give them meaning."""
        return self.stored_digests or _digests(self.vocabularies, without_copy(self.extractor))

    @property
    def has_weights(self) -> bool:
        """Whether the main training has saved any, so that it needs nothing to start from."""
        return self.finished or (self.folder / RESUME_NAME).exists()

    def weights(self) -> dict[str, Tensor]:
        path = self.folder / WEIGHTS_NAME
        advice = "restore it from a copy, or train into a new folder" if self.finished else _GO_ON
        if not path.exists():
            raise InputError(f"{path}: {'this file is missing' if self.finished else 'not written yet'}; {advice}")
        weights, trained_with = load_tensors(path, f"; {advice}")
        for key, digest in self.trained_with.items():
            if trained_with.get(key) != digest:
                raise InputError(f"{path}: these weights were not trained with this run's {key}")
        return weights

    def was_trained_on(self, fingerprint: str) -> bool:
        """Whether this is the fingerprint of the run's own data set."""
        return fingerprint == self.data.get("fingerprint")

    @property
    def digest(self) -> str:
        """Of all that a run which starts from this one takes from it."""
        parts = (self.folder / name for name in (WEIGHTS_NAME, CONCEPTS_NAME))
        return short_digest([content_digest(part) for part in parts if part.exists()])

    def own_data(self) -> PreparedData | None:
        """The data set that it was trained on, if that is still where it was."""
        if not self.data.get("path") or not Path(self.data["path"], MANIFEST).is_file():
            return None
        data = PreparedData(self.data["path"])
        return data if self.was_trained_on(data.fingerprint) else None

    def learnt(self, data: PreparedData | None = None) -> Learnt:
        """The photos that it, its parents and its concept source have learnt. `data` may be its own data set."""
        path = self.folder / TRAINED_ON_NAME
        learnt = Learnt.read(upgraded_learnt(read_json(path) if path.exists() else {}), path)
        own = data if data and self.was_trained_on(data.fingerprint) else self.own_data()
        return learnt.including(own) if own else learnt


def _digests(vocabularies: Mapping[str, list[str]], extractor: Mapping[str, Any]) -> dict[str, str]:
    return {"vocabularies": short_digest(vocabularies), "extractor": short_digest(extractor)}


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
