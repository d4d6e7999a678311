"""Finding weights on the hub, in a folder or in a file, and reading them without running code."""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import torch
from pydantic import AfterValidator
from torch import Tensor

from mia.errors import InputError, unknown
from mia.files import read_json
from mia.hub import COPY, download, download_file
from mia.registry import extractors

SHORT_NAMES = {f"resnet{depth}": f"timm/resnet{depth}.a1_in1k" for depth in (18, 34, 50, 101, 152)}
SHORT_NAMES["siglip"] = "google/siglip-base-patch16-224"
TORCHVISION_DETECTORS = ("fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2", "fasterrcnn_mobilenet_v3_large_fpn")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
MOVED_WEIGHTS = "MIA_WEIGHTS_DIR"
_TOKENIZER_FILES = ("config.json", "tokenizer*", "*.model", "*_tokens*.json", "vocab.*", "merges.txt", "*.jinja")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def _absolute(name: str) -> str:
    path = Path(name).expanduser()
    return os.path.abspath(path) if name and os.path.exists(path) else name  # noqa: PTH100, PTH110 (as find_weights)


#: A hub name, or a folder, which a run must be able to find from anywhere.
ModelName = Annotated[str, AfterValidator(_absolute)]


class Tensors(Mapping[str, Tensor]):
    """Each is read when it is asked for, so a network that keeps them in another form never holds both."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Tensor]) -> None:
        self._names, self._read = dict.fromkeys(names), read

    def only(self, wanted: Callable[[str], bool]) -> "Tensors":
        return Tensors(filter(wanted, self), self._read)

    def __getitem__(self, name: str) -> Tensor:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Weights:
    """Weights and the settings beside them. `name` is a hub name or an absolute path.

    `revision` is the hub's commit. The first file that is fetched fixes it, so that all come from the same one.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision = name, revision
        self.path = Path(name) if Path(name).is_absolute() else None

    def file(self, *names: str) -> Path | None:
        """The first of these files that the model has, downloaded if need be."""
        if self.path:
            return next((self.path / name for name in names if (self.path / name).is_file()), None)
        try:
            path = download_file(f"{self.name}@{self.revision}" if self.revision else self.name, names)
        except InputError:
            if self.revision is None:
                raise
            # A mirror may have only the newest commit. The digest then tells whether its weights are the same.
            path = download_file(self.name, names)
        if path and _COMMIT.fullmatch(path.parent.name):
            self.revision = path.parent.name
        return path

    def settings(self, file_name: str = "config.json") -> dict[str, Any]:
        path = self.file(file_name)
        settings = read_json(path) if path else {}
        if not isinstance(settings, dict):
            raise InputError(f"{path}: must hold a JSON object")
        return settings

    def tokenizer_folder(self) -> Path:
        if self.path:
            return self.path
        self.settings()  # which fixes the revision
        return download(f"{self.name}@{self.revision}" if self.revision else self.name, _TOKENIZER_FILES)

    @functools.cached_property
    def tensors(self) -> Tensors:
        return _read_tensors(self.weight_file())

    def weight_file(self) -> Path:
        if self.path and self.path.is_file():
            return self.path
        if found := self.file(*WEIGHT_FILES):
            return found
        if self.file(*(f"{name}.index.json" for name in WEIGHT_FILES)):
            raise InputError(
                f"{self.name}: its weights are split over several files. Give a folder that transformers wrote with "
                'save_pretrained(FOLDER, max_shard_size="100GB"), and with its processor'
            )
        others = [path for path in self.path.iterdir() if path.suffix.lower() in WEIGHT_SUFFIXES] if self.path else []
        if len(others) > 1:
            raise InputError(f"{self.name}: holds {len(others)} files of weights; name the one to use")
        if not others:
            place = "there" if self.path else "on the hub or, with no network, in its cache"
            raise InputError(f"{self.name}: no weights found: expected {' or '.join(WEIGHT_FILES)} {place}")
        return others[0]


class TorchvisionWeights(Weights):
    """torchvision's own COCO weights for one of TORCHVISION_DETECTORS, kept in its cache."""

    def file(self, *names: str) -> None:
        return None

    def weight_file(self) -> Path:
        from torchvision.models import get_model_weights

        url = get_model_weights(self.name)["COCO_V1"].url
        path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
        try:
            if not path.is_file():
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2])
        except (OSError, RuntimeError) as error:
            raise InputError(f"{self.name}: cannot download {url} ({error}); fetch it and give the file") from error
        return path


def find_weights(name: str) -> Weights:
    """A short name, a path that exists, or else a name on the hub."""
    path = Path(name).expanduser()
    if name and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        path = Path(os.path.abspath(path))  # noqa: PTH100 (resolving a link would lose the file's name)
        folder = Weights(str(path.parent))  # its settings belong to its own file of weights
        return folder if folder.file("config.json") and folder.file(*WEIGHT_FILES) == path else Weights(str(path))
    if short := SHORT_NAMES.get(name.lower().replace("resnet-", "resnet")):
        return Weights(short)
    if name in TORCHVISION_DETECTORS:
        return TorchvisionWeights(name)
    looks_like_file = path.suffix.lower() in WEIGHT_SUFFIXES
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not looks_like_file:
        return Weights(name)
    if looks_like_file or re.search(r"[/\\]", name):
        raise InputError(f"{name}: no such file or folder")
    choices = unknown("extractor", name, [*extractors.names(), *SHORT_NAMES, *TORCHVISION_DETECTORS])
    raise InputError(f"{choices}; or give a hub name (owner/model), a folder or a file")


def weights_of(spec: Mapping[str, Any]) -> Weights:
    """The weights that a spec names, or its run's own copy of them."""
    return find_again(spec.get(COPY) or spec["name"], spec.get("revision"))


def find_again(name: str, revision: str | None = None) -> Weights:
    """By a stored name. Local weights that have moved are sought in $MIA_WEIGHTS_DIR."""
    written = PureWindowsPath(name)  # reads both kinds of separator
    if name in TORCHVISION_DETECTORS:
        return TorchvisionWeights(name)
    if not written.root:
        return Weights(name.partition("@")[0], revision) if _COMMIT.fullmatch(str(revision)) else Weights(name)
    if Path(name).exists():
        return Weights(name)
    folder = os.environ.get(MOVED_WEIGHTS)
    if folder and (moved := Path(folder, written.name)).exists():
        return Weights(str(moved.absolute()))
    raise InputError(
        f"{name}: these weights are no longer here; set {MOVED_WEIGHTS} to a folder that holds {written.name}"
    )


def digest_of(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of the floating tensors' names, shapes and values, whatever file held them."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        if (tensor := tensors[name]).is_floating_point():
            digest.update(f"{name}{list(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return f"sha256:{digest.hexdigest()}"


def _read_tensors(path: Path) -> Tensors:
    from safetensors import safe_open

    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            opened = safe_open(path, "pt", backend="pread")
            return _renamed(opened.keys(), opened.get_tensor)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    except Exception as error:  # a damaged file fails in as many ways as there are parsers
        raise InputError(
            f"{path}: not a whole safetensors file or PyTorch state dict (a file that holds code is never loaded)"
        ) from error
    for wrapper in ("state_dict", "model"):  # training scripts keep the weights beside their optimiser
        if isinstance(saved, Mapping) and isinstance(saved.get(wrapper), Mapping):
            saved = saved[wrapper]
    if not isinstance(saved, Mapping) or not saved or not all(isinstance(part, Tensor) for part in saved.values()):
        raise InputError(f"{path}: holds no state dict (a mapping from names to tensors)")
    return _renamed(saved, saved.__getitem__)


def _renamed(names: Iterable[Any], read: Callable[[Any], Tensor]) -> Tensors:
    stored = {str(name).removeprefix("module."): name for name in names}
    return Tensors(stored, lambda name: read(stored[name]))
