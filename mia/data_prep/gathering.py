"""Finding a data set's photos: in a folder, or inside its records, from which they are written out as files."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mia.data.dataset import MANIFEST
from mia.data.photos import list_folder
from mia.data.readers import Reader, Sources
from mia.data.readers.columns import Layout
from mia.data.readers.embedded import EmbeddedPhotos, is_embedded
from mia.data.readers.sources import SHARD_SUFFIXES
from mia.data_prep.annotations import Annotations, Inputs, read_annotations
from mia.data_prep.summary import Summary
from mia.errors import InputError, a_few
from mia.files import PARTIAL_SUFFIX

UNPACKED = "unpacked-photos"
_PHOTOS = Layout("photos", (("file_name",),))


@dataclass(frozen=True)
class Gathered:
    """The annotations, and the names of the photos in `folder`, which is None if there are no photos."""

    annotations: Annotations
    folder: Path | None
    names: Sequence[str]


def gather(inputs: Inputs, out: Path, claim: Callable[[], object], summary: Summary, *, needs_photos: bool) -> Gathered:
    """`claim` is called before anything is written into `out`."""

    def keep(name: str, content: bytes) -> None:
        claim()
        _write_photo(out, name, content)

    embedded = EmbeddedPhotos(keep)
    folder = _folder_of(inputs)
    names, others = list_folder(folder) if folder else ([], [])
    if names:
        summary.read([str(folder)], photos=len(names))
    annotations = read_annotations(inputs, folder if names else None, embedded, summary)
    is_packed = not folder or any(name.lower().endswith(SHARD_SUFFIXES) for name in others)
    if inputs.images is not None and not names and not embedded.digests and is_packed:
        _unpack(inputs.images, Reader(embedded=embedded), summary)

    if embedded.digests:
        summary.notes.append(f"the photos came inside the records, and were written to {out / UNPACKED}")
        summary.leave_out("photos of the folder, as the records hold their own", names)
        _note_copies(embedded.digests, summary)
        return Gathered(annotations, out / UNPACKED, sorted(embedded.digests))
    if names:
        unread = (name for name in others if Path(str(folder), name).absolute() not in summary.files)
        summary.leave_out("files that are not photos", unread)
        return Gathered(annotations, folder, names)
    if not needs_photos:
        return Gathered(annotations, None, ())
    if inputs.images is not None:
        only = f", only {a_few(others, 3)}" if others else ""
        raise InputError(f"{folder or 'images'}: holds no photos{only}")
    return _at_their_paths(annotations)


def _folder_of(inputs: Inputs) -> Path | None:
    """`images`, or else a folder of annotations, which may hold the photos too."""
    if inputs.images is not None:
        is_folder = isinstance(inputs.images, str | os.PathLike) and not Path(inputs.images).is_file()
        return Path(str(inputs.images)) if is_folder else None
    for given in inputs.captions, inputs.questions:
        first = given[0] if isinstance(given, list) and len(given) == 1 else given
        if isinstance(first, str | os.PathLike) and Path(first).is_dir():
            return Path(first)
    return None


def _unpack(images: Sources, reader: Reader, summary: Summary) -> None:
    """Photos with no annotations of their own: in shards, or in memory by name or by position."""
    if (isinstance(images, list | tuple) and is_embedded(images[0])) or getattr(images, "ndim", 0) > 2:
        images = dict(enumerate(images))  # type: ignore[arg-type]
    if isinstance(images, Mapping) and all(map(is_embedded, images.values())):
        images = ({"file_name": str(name), "image": photo} for name, photo in images.items())
    rows = reader.rows(images, _PHOTOS)
    summary.read_fields(reader.readings, photos=len(rows))


def _write_photo(out: Path, name: str, content: bytes) -> None:
    path = out / UNPACKED / name
    if path.is_file() and path.read_bytes() == content:
        return
    if path.is_file() and (out / MANIFEST).exists():
        raise InputError(f"{out}: holds a data set of other photos; use a new folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Under torchrun, each process may come to write the same photo.
    aside = path.with_name(f".{os.getpid()}{PARTIAL_SUFFIX}")
    aside.write_bytes(content)
    aside.replace(path)


def _note_copies(digests: Mapping[str, str], summary: Summary) -> None:
    counts = Counter(digests.values())
    if copies := sorted((name for name in digests if counts[digests[name]] > 1), key=digests.__getitem__):
        summary.notes.append(f"{len(copies):,} photos have a copy under another name or split: {a_few(copies, 4)}")


def _at_their_paths(annotations: Annotations) -> Gathered:
    """With no folder of photos, the records may give whole paths."""
    names = {entry.file_name for entries in annotations.photos.values() for entry in entries if entry.file_name}
    paths = [path for name in names if (path := Path(name)).is_absolute() and path.is_file()]
    if not paths:
        raise InputError("give --images, or --features if you have the features already")
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    return Gathered(annotations, folder, sorted({path.relative_to(folder).as_posix() for path in paths}))
