"""From a name to a folder: one on this machine, a ready model's inside the package, or a download from the hub."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mia.errors import InputError, unknown
from mia.files import StrPath, read_json

READY = Path(__file__).parent / "ready"
CARD_NAME, PRETRAINED_NAME = "README.md", "pretrained"
_HUB_ID = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*(?P<revision>@[\w./-]+)?", re.ASCII)
_FILE_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx", ".jpg", ".jpeg", ".png")
#: A run has the first, a saved encoder the second, and a prepared data set the third.
_MARKS = ("vocabularies.json", "encoder.json", "manifest.json")
_RUN_FILES = ("*.json", "*.safetensors", CARD_NAME, f"{PRETRAINED_NAME}/*")
COPY = "copy"


def ready_models() -> dict[str, Path]:
    return {card.parent.name: card.parent for card in sorted(READY.glob(f"*/{CARD_NAME}"))}


def is_hub_id(name: StrPath) -> bool:
    """`owner/model` or `owner/model@revision`. Beside a folder `runs`, `runs/typo` is a mistake, and no download."""
    match = _HUB_ID.fullmatch(name) if isinstance(name, str) else None
    if not match or os.path.exists(name) or match[0].lower().endswith(_FILE_SUFFIXES):  # noqa: PTH110 (long names)
        return False
    return bool(match["revision"]) or not os.path.isdir(match["owner"])  # noqa: PTH112


def is_ready_model(name: StrPath) -> bool:
    """A folder of that name wins if mia made it."""
    return str(name) in ready_models() and not _is_ours(Path(name))


def find_run(name: StrPath) -> Path:
    """The folder of a ready model, of a run or a saved encoder on the hub, or else `name` itself."""
    if is_ready_model(name):
        return READY / name
    if not is_hub_id(name):
        return Path(name)
    # Any other model's weights, which may be huge, are not fetched.
    if not _is_ours(download(str(name), ["config.json", *_MARKS])):
        raise InputError(f"{name}: this model on the hub is not a run that `mia export` wrote")
    return download(str(name), _RUN_FILES)


def is_other_model(name: StrPath) -> bool:
    """Whether it is a folder or a hub id with a model that transformers saved."""
    if is_ready_model(name):
        return False
    folder = download(str(name), ["config.json", *_MARKS]) if is_hub_id(name) else Path(name)
    if _is_ours(folder) or not os.path.isfile(folder / "config.json"):  # noqa: PTH113 (long names)
        return False
    return isinstance(config := read_json(folder / "config.json"), dict) and "model_type" in config


def no_such_run(name: StrPath) -> InputError:
    is_bare = re.fullmatch(r"[\w-]+", str(name)) and ready_models()
    hint = f", and it is an {unknown('ready model', str(name), ready_models())}" if is_bare else ""
    return InputError(f"{name}: not a run: there is no such folder{hint}")


def download(hub_id: str, patterns: Sequence[str]) -> Path:
    """The folder, in the hub's cache, with the files that match `patterns`. With no network, the cache serves."""
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class PassingBar(tqdm):
        def __init__(self, *items: Any, **options: Any) -> None:
            super().__init__(*items, **options | {"leave": False, "disable": None})

    repository, _, revision = hub_id.partition("@")
    try:
        folder = snapshot_download(
            repository, revision=revision or None, allow_patterns=list(patterns), tqdm_class=PassingBar
        )
    except Exception as error:  # the hub's client raises the errors of whichever HTTP library it uses
        raise InputError(f"{hub_id}: not a folder here, and it cannot be downloaded: {_why(error)}") from error
    return Path(folder)


def download_file(hub_id: str, names: Sequence[str]) -> Path | None:
    """The first of these files that the model has. One in the cache wins: earlier runs were made with it."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = hub_id.partition("@")
    for name in names:
        if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision or None), str):
            return Path(cached)
    # With a file that nearly all models have, since the client warns if nothing matches.
    paths = (download(hub_id, ["config.json", name]) / name for name in names)
    return next(filter(Path.is_file, paths), None)


def _why(error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, GatedRepoError):
        return f"the model is gated. Accept its terms on its page of the hub, and {log_in}"
    if isinstance(error, RevisionNotFoundError):
        return "the model has no such revision"
    statuses = {getattr(getattr(each, "response", None), "status_code", None) for each in (error, error.__cause__)}
    if statuses & {401, 403, 404}:  # the hub does not tell a stranger which of these it is
        return f"the hub has no such model, or it is private. Check the name; for a private one, {log_in}"
    cause = str(error).strip().partition("\n")[0]
    return f"{cause} (check the network, or give a folder that holds the model)"


def place_of_copy(run: Path, name: str, revision: str | None) -> Path:
    """Where `mia export --offline` puts a pretrained part."""
    return run / PRETRAINED_NAME / re.sub(r"[^\w.@-]+", "--", f"{name}@{(revision or 'main')[:12]}").lstrip("-.")


def with_copy(spec: Mapping[str, Any], run: Path) -> dict[str, Any]:
    """An extractor's spec that also says where this run keeps a copy of its weights, if it does."""
    copy = place_of_copy(run, str(spec.get("name")), spec.get("revision"))
    return {**spec, COPY: str(copy.absolute())} if copy.is_dir() else dict(spec)


def without_copy(spec: Mapping[str, Any]) -> dict[str, Any]:
    """The spec to store, since a copy's place holds only while its run is open."""
    return {key: value for key, value in spec.items() if key != COPY}


def _is_ours(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _MARKS)
