"""`mia export`: a run as a folder to share. It is still a run, and says nothing of this machine's folders."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor

from mia.api.cards import model_card
from mia.api.model import Model
from mia.concepts.sources import HEAD_NAME, RECORD_NAME, Head
from mia.digests import short_digest
from mia.errors import InputError, a_few, log
from mia.extractors.hub_models import load_tokenizer
from mia.extractors.opening import REGISTERED
from mia.extractors.vision_transformers import SIGLIP_KINDS
from mia.extractors.weights import MOVED_WEIGHTS, WEIGHT_SUFFIXES, find_again, weights_of
from mia.files import check_destination, read_json, write_json, write_text
from mia.hub import CARD_NAME, place_of_copy
from mia.runs.checkpoints import load_tensors, save_tensors
from mia.runs.run import (
    CONCEPTS_NAME,
    CONFIG_NAME,
    RESULT_NAME,
    RESUME_NAME,
    SPELLING_NAME,
    TRAINED_ON_NAME,
    WEIGHTS_NAME,
    Run,
)

#: Keys that may name a file or a folder which only training reads.
_PATH_KEYS = ("init", "concepts", "word_vectors", "graphs", "text", "tokenizer")
#: Besides the tensors. A folder may also hold a user's own files, such as predictions, which are not for sharing.
_KEPT = (CARD_NAME, RESULT_NAME, TRAINED_ON_NAME, SPELLING_NAME)
_SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".jinja")

#: The revision of each pretrained part, by its name.
Parts = dict[str, str | None]


def export_model(model: Model, out: Path, *, offline: bool, half: bool) -> None:
    run = model.run
    if not run.finished:
        raise InputError(f"{run.folder}: has not finished training; run its `mia train` command again first")
    check_destination(out, "an exported run")
    parts = _parts_of(model, fetch=offline)
    renamed = {name: _without_folders(name) for name in parts if _is_absolute(name)}
    if renamed and not offline:
        message = "Others will need %s in their %s, since it is not on the hub; --offline adds it"
        log.warning(message, a_few(PureWindowsPath(name).name for name in renamed), MOVED_WEIGHTS)
    out.mkdir(parents=True, exist_ok=True)
    # `out` may be a clone of a hub repository, so the files move into it, and only once all are written.
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        shared = _shared(run, Path(scratch, "run"), renamed)
        _copy_files(run, shared, renamed, half)
        with contextlib.suppress(InputError):  # an older run may lack what predicting needs from its data set
            model.task.run_files(shared, model.open_data(None))
        for name, revision in parts.items() if offline else ():
            _copy_part(name, revision, run, place_of_copy(shared.folder, renamed.get(name, name), revision))
        if not (shared.folder / CARD_NAME).exists():
            write_text(shared.folder / CARD_NAME, model_card(shared, [renamed.get(name, name) for name in parts]))
        for path in sorted(shared.folder.iterdir(), key=lambda path: path.name == CONFIG_NAME):
            path.replace(out / path.name)


def _parts_of(model: Model, *, fetch: bool) -> Parts:
    """With `fetch`, each is opened, which downloads all that it needs and checks that it is the run's."""
    encoder = model.encoder
    specs = [encoder.spec, *([encoder.source.extractor] if isinstance(encoder.source, Head) else [])]
    for spec in specs if fetch else ():
        encoder.extractor(spec)
        if spec["kind"] in SIGLIP_KINDS:
            with contextlib.suppress(InputError):  # a vision tower alone has none
                load_tokenizer(weights_of(spec))
    pretrained = (spec for spec in specs if spec.get("weights") and spec.get("kind") != REGISTERED)
    return {spec["name"]: spec.get("revision") for spec in pretrained} | dict(model.task.pretrained_parts())


def _is_absolute(name: object) -> bool:
    """On any system, since the run may be from another."""
    return isinstance(name, str) and bool(PureWindowsPath(name).root)


def _without_folders(path: str) -> str:
    """Still absolute, so that it is not taken for a hub name, and unlike any other part of the same file name."""
    return path if re.fullmatch(r"/[0-9a-f]{16}/[^/]+", path) else f"/{short_digest(path)}/{PureWindowsPath(path).name}"


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(each, names) for key, each in value.items()}
    for old in sorted(names, key=len, reverse=True) if isinstance(value, str) else ():
        if old in value:
            return value.replace(old, names[old])
    return value


def _shared(run: Run, folder: Path, renamed: Mapping[str, str]) -> Run:
    recipe = _renamed(run.recipe, renamed)
    for key in filter(recipe.get, _PATH_KEYS):
        may_be_hub_id = key in ("init", "concepts", "tokenizer") and not os.path.exists(recipe[key])  # noqa: PTH110
        if _is_absolute(recipe[key]) or not may_be_hub_id:
            recipe[key] = PureWindowsPath(recipe[key]).name
    if left := [
        f"{key}={value}" for key, value in recipe.items() if _is_absolute(value) and value not in renamed.values()
    ]:
        log.warning("The model may need these paths, so they stay in %s: %s", CONFIG_NAME, a_few(left))
    extractor = _renamed(run.extractor, renamed)
    return replace(
        run, folder=folder, recipe=recipe, data=run.data | {"path": ""}, extractor=extractor, stored_stamp=None
    )


def _copy_files(run: Run, shared: Run, renamed: Mapping[str, str], half: bool) -> None:
    for path in [*run.folder.glob("[!.]*"), *(run.folder / CONCEPTS_NAME).glob("[!.]*")]:
        place = shared.folder / path.relative_to(run.folder)
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors" and path.name != RESUME_NAME:
            tensors, stamp = load_tensors(path)
            if half and path.name in (WEIGHTS_NAME, HEAD_NAME):
                tensors = {name: _halved(tensor) for name, tensor in tensors.items()}
            save_tensors(place, tensors, shared.stamp if stamp == run.stamp else stamp)
        elif path.name == RECORD_NAME:
            write_json(place, _renamed(read_json(path), renamed))
        elif path.name in _KEPT:
            shutil.copyfile(path, place)
    shared.write()


def _halved(tensor: Tensor) -> Tensor:
    """A tensor that would overflow stays as it is."""
    return tensor.half() if tensor.dtype == torch.float32 and tensor.half().isfinite().all() else tensor


def _copy_part(name: str, revision: str | None, run: Run, folder: Path) -> None:
    """Its weights, settings and tokeniser, and no code."""
    own = place_of_copy(run.folder, name, revision).absolute()
    weights = find_again(str(own) if own.is_dir() else name, revision)
    config = weights.file("config.json")
    sharded = config and [*config.parent.glob("*-of-*.safetensors")]
    files = sharded or [weights.weight_file()]
    if config:
        files += [path for path in config.parent.iterdir() if path.suffix in _SETTINGS_SUFFIXES]
    folder.mkdir(parents=True)
    for path in files:
        shutil.copyfile(
            path, folder / (path.name if path.suffix in (*WEIGHT_SUFFIXES, *_SETTINGS_SUFFIXES) else "weights.bin")
        )
