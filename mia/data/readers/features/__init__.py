"""Features that were extracted elsewhere."""

from collections.abc import Callable
from pathlib import Path

from mia.data.readers.features.arrays import Hdf5Features, PerImageFiles
from mia.data.readers.features.bottom_up import BottomUpTsv
from mia.data.readers.features.source import FeatureSource
from mia.errors import InputError
from mia.files import StrPath

__all__ = ["FeatureSource", "open_features"]

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_ARRAY_SUFFIXES = (".npz", ".npy")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


def open_features(path: StrPath) -> FeatureSource:
    """Bottom-up TSV or HDF5 (a file, or a folder of them), or a folder with a .npz or .npy file for each photo."""
    path = Path(path)
    try:
        return _open_folder(path) if path.is_dir() else _open_file(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror or error}") from error


def _open_file(path: Path) -> FeatureSource:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x89HDF") or path.suffix.lower() in _HDF5_SUFFIXES:
        return Hdf5Features(path, [path])
    if path.suffix.lower() in _PICKLE_SUFFIXES or start.startswith(b"\x80"):
        raise _no_pickles(path)
    if path.suffix.lower() in _ARRAY_SUFFIXES:
        raise InputError(f"{path}: give the folder that holds one such file for each photo")
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise InputError(f"{path}: this is compressed; unpack it first")
    return BottomUpTsv(path, [path])


def _open_folder(folder: Path) -> FeatureSource:
    files = sorted(file for file in folder.rglob("*") if _is_wanted(file.relative_to(folder)) and file.is_file())
    kinds: dict[Callable[[Path, list[Path]], FeatureSource], list[Path]] = {
        PerImageFiles: [file for file in files if file.suffix.lower() in _ARRAY_SUFFIXES],
        Hdf5Features: [file for file in files if file.suffix.lower() in _HDF5_SUFFIXES],
        # The official archive has names such as karpathy_train_resnet101_faster_rcnn_genome.tsv.0.
        BottomUpTsv: [file for file in files if ".tsv" in map(str.lower, file.suffixes) and file.suffix != ".zip"],
    }
    present = [(kind, found) for kind, found in kinds.items() if found]
    if len(present) > 1:
        examples = ", ".join(found[0].name for _, found in present)
        raise InputError(f"{folder}: holds features in several formats ({examples}); give a file or folder of one")
    if present:
        kind, found = present[0]
        return kind(folder, found)
    if pickles := [file for file in files if file.suffix.lower() in _PICKLE_SUFFIXES]:
        raise _no_pickles(pickles[0])
    raise InputError(f"{folder}: no features here; expected .npz, .npy, .tsv or .h5 files")


def _is_wanted(relative: Path) -> bool:
    return not any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def _no_pickles(path: Path) -> InputError:
    return InputError(f"{path}: a pickle could run code, so it is not read; save each photo's features with numpy.save")
