"""`mia export`: a run as a folder to share, with a model card. It names no local folder and no photo."""

import contextlib
import json
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor

from mia.api.model import Model
from mia.api.recipes import recipe_of, resolve_recipe
from mia.concepts.sources import HEAD_NAME, RECORD_NAME, VECTORS_NAME, Head, write_vectors
from mia.config import built_in_recipes
from mia.errors import InputError, a_few, log
from mia.extractors.network import load_tokenizer
from mia.extractors.opening import REGISTERED
from mia.extractors.specs import describe
from mia.extractors.vision_transformers import SIGLIP_KINDS
from mia.extractors.weights import MOVED_WEIGHTS, WEIGHT_SUFFIXES, find_again, weights_of
from mia.files import LOCK_NAME, check_destination, locked, read_json, short_digest, write_json, write_text
from mia.hub import CARD_NAME, is_hub_id, place_of_copy
from mia.runs.run import (
    CONCEPTS_NAME,
    CONFIG_NAME,
    NGRAMS_NAME,
    RESULT_NAME,
    SPELLING_NAME,
    TRAINED_ON_NAME,
    WEIGHTS_NAME,
    Run,
    load_tensors,
    save_tensors,
)
from mia.training.trainable import MACHINE_KEYS

#: Besides the tensors. A folder may also hold a user's own files, such as predictions, which are not for sharing.
_KEPT = (CARD_NAME, RESULT_NAME, SPELLING_NAME)
_SCRATCH, _MOVING = ".export.partial", ".export.moving"
_SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".jinja")

#: The revision of each pretrained part, by its name.
Parts = dict[str, str | None]


def export_model(model: Model, out: Path, *, offline: bool, half: bool) -> None:
    run = model.run
    if not run.data:
        raise InputError(f"{run.folder}: is an untouched host, and no run; share it by that name")
    if not run.finished:
        raise InputError(f"{run.folder}: has not finished training; run its `mia train` command again first")
    with _claimed(out):
        parts = _parts_of(model, fetch=offline)
        renamed = {name: _without_folders(name) for name in parts if _is_absolute(name)}
        if renamed and not offline:
            message = "Others will need %s in their %s, since it is not on the hub; --offline adds it"
            log.warning(message, a_few(PureWindowsPath(name).name for name in renamed), MOVED_WEIGHTS)
        shared = _shared(model, out / _SCRATCH, renamed)
        _copy_files(model, shared, renamed, half)
        if data := run.own_data():  # in case the run lacks what predicting needs from it
            model.text_model.write_files(shared, data)
        for name, revision in parts.items() if offline else ():
            _copy_part(name, revision, run, place_of_copy(shared.folder, renamed.get(name, name), revision))
        if not (shared.folder / CARD_NAME).exists():
            write_text(shared.folder / CARD_NAME, model_card(shared, [renamed.get(name, name) for name in parts]))
        # `out` may be a clone of a hub repository, so the files move into it, and only once all are written.
        names = sorted((path.name for path in shared.folder.iterdir()), key=lambda name: name == CONFIG_NAME)
        write_json(out / _MOVING, names)
        for name in names:
            (shared.folder / name).replace(out / name)
        (out / _MOVING).unlink()


@contextlib.contextmanager
def _claimed(out: Path) -> Iterator[None]:
    """`out` for this export alone, and free of all that an unfinished one has left, before and after."""

    def clear() -> None:
        moved = read_json(out / _MOVING) if (out / _MOVING).exists() else []
        for path in [path for path in out.iterdir() if path.name in (*moved, _SCRATCH)] + [out / _MOVING]:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    if not (out / _MOVING).exists():
        check_destination(out, "an exported run")
    with locked(out):
        try:
            clear()
            check_destination(out, "an exported run")
            yield
        finally:
            clear()
            with contextlib.suppress(OSError):  # Windows keeps a file that is open
                (out / LOCK_NAME).unlink()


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
    of_keys = model.task.model_type.pretrained_parts(model.recipe, model.run.vocabularies)
    return {spec["name"]: spec.get("revision") for spec in pretrained} | dict(of_keys)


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


def _shared(model: Model, folder: Path, renamed: Mapping[str, str]) -> Run:
    run, private = model.run, model.recipe.without_folders(model.run.inputs or ())
    recipe = _renamed(run.recipe, renamed)
    recipe |= {key: name for key, name in private.items() if recipe[key] not in renamed.values()}
    extractor = _renamed(run.extractor, renamed)
    return replace(
        run, folder=folder, recipe=recipe, data=run.data | {"path": ""}, extractor=extractor, stored_digests=None
    )


def _copy_files(model: Model, shared: Run, renamed: Mapping[str, str], half: bool) -> None:
    run, source = model.run, model.encoder.source
    shared.write()
    write_json(shared.folder / TRAINED_ON_NAME, run.learnt().nameless().marks)
    if source:
        replace(source, learnt=source.learnt.nameless()).save(shared.folder / CONCEPTS_NAME)
        record = shared.folder / CONCEPTS_NAME / RECORD_NAME
        write_json(record, _renamed(read_json(record), renamed))
    if half and isinstance(source, Head) and source.vectors:
        write_vectors(shared.folder / CONCEPTS_NAME / VECTORS_NAME, source.vectors, in_bytes=True)
    for path in (run.folder / name for name in _KEPT):
        if path.exists():
            shutil.copyfile(path, shared.folder / path.name)
    for name in (WEIGHTS_NAME, NGRAMS_NAME, f"{CONCEPTS_NAME}/{HEAD_NAME}"):
        if (run.folder / name).exists():
            tensors, trained_with = load_tensors(run.folder / name)
            if half and name != NGRAMS_NAME:
                tensors = {key: _halved(tensor) for key, tensor in tensors.items()}
            save_tensors(
                shared.folder / name, tensors, shared.trained_with if trained_with == run.trained_with else trained_with
            )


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


_TASKS = {
    "captioning": ("image-to-text", "An image captioner", "mia caption MODEL photo.jpg"),
    "vqa": ("visual-question-answering", "A visual question answerer", 'mia ask MODEL photo.jpg "What is this?"'),
}
_CARD = """\
---
library_name: mia
pipeline_tag: {tag}
base_model: {bases}
---

# {title}

A `{model}` with `refiner={refiner}`, trained with mia {release}. It has {parameters:,} weights, and reads features from
`{features}`.

## Use

`MODEL` is this folder, or its id on the hub.

```sh
{use}
```

## Training

```sh
{command}
```

It has learnt from {photos}, of the data set with the fingerprint `{fingerprint}`.
The run does not know where that is from, or under what licence: its author should add that here.

## Scores

{scores}

## Limits

It {knows}, and repeats the biases of its training data. It is untested on other kinds of photo.
Pretrained parts keep their own licences.
"""


def model_card(run: Run, parts: Sequence[str]) -> str:
    """`parts` names the pretrained models that the run needs."""
    result, (tag, title, use) = read_json(run.folder / RESULT_NAME), _TASKS[run.task]
    learnt, answers = len(run.learnt()), run.vocabularies.get("answers")
    words = f"{len(answers):,} answers" if answers else "the words that it was trained on"
    return _CARD.format(
        tag=tag,
        bases=json.dumps([name for name in parts if is_hub_id(name)]),
        title=title,
        model=run.recipe["model"],
        refiner=run.recipe["refiner"],
        release=run.release,
        parameters=result["parameters"],
        features=describe(run.extractor),
        use=use,
        command=training_command(run),
        photos=f"{learnt:,} photos" if learnt and not run.recipe.get("init") else "the training split",
        fingerprint=run.data["fingerprint"],
        scores=_scores(result["validation"], 100 if run.task == "captioning" else 1),
        knows="makes its host's mistakes" if "host" in run.recipe else f"knows only {words}",
    )


def training_command(run: Run) -> str:
    """The shortest command that gives the run's recipe. A run keeps its keys, and not its recipe's name."""
    saved = {key: value for key, value in recipe_of(run).keys().items() if key not in MACHINE_KEYS}
    kind = saved["model"], run.task
    names = [name for name, file in built_in_recipes().items() if (file.model, file.task) == kind] or [saved["model"]]
    cases: dict[str, object] = {key: saved[key] for key in ("size", "refiner", "objective") if key in saved}
    commands = []
    for name in names:
        with contextlib.suppress(InputError):
            plain, cased = (resolve_recipe(name, keys)[1].keys() for keys in ({}, cases))
            changed = {
                key: value for key, value in saved.items() if value != (plain if key in cases else cased).get(key)
            }
            commands.append([name, *(f"{key}={_as_typed(value)}" for key, value in changed.items())])
    name, *keys = min(commands, key=len, default=names[:1])
    return shlex.join(["mia", "train", name, "--data", "DATA", "--out", "RUN", *keys])


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _scores(scores: dict[str, float], scale: int) -> str:
    if not scores:
        return "The data set had no validation split, so this model has not been scored."
    rows = [scores, ["--:"] * len(scores), (f"{scale * value:.1f}" for value in scores.values())]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"On the validation split, as training measured them. They chose the epoch, so they err high.\n\n{table}"
