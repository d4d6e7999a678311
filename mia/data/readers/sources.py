"""Opening files, folders and records in memory, and telling where their photos are and in which split."""

import hashlib
import io
import os
import re
import reprlib
import tarfile
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from mia.data.photos import is_hidden, list_folder, open_photo
from mia.data.readers.documents import (
    SIDECAR_SUFFIXES,
    Document,
    Record,
    Stream,
    arrow_records,
    in_memory,
    parquet_records,
    parse_document,
    sheets,
    sidecar_fields,
    tar_records,
)
from mia.data.readers.ids import is_photo_name, split_in_folders, split_in_name, split_named
from mia.data.readers.rows import Row
from mia.errors import InputError, a_few, log
from mia.files import StrPath, read_bytes

# A path, records in memory (a list, a mapping, a data frame, a `datasets.Dataset`), or several of either.
Sources: TypeAlias = StrPath | Iterable[Any] | None

IN_MEMORY = Path("the records")
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet", ".arrow")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".gz")
_LONGEST_NAME = 150
_SUFFIXES = {b"\x89PNG": ".png", b"RIFF": ".webp", b"GIF8": ".gif", b"BM": ".bmp", b"II*": ".tif", b"MM": ".tif"}
_STREAMS = {b"PAR1\x15": parquet_records, b"ARROW1\0": arrow_records, b"\xff" * 4: arrow_records}


@dataclass(frozen=True)
class Source:
    """One thing that the user named. `sidecars` are a folder's files that each describe the photo of their name."""

    path: Path
    documents: list[Document]
    sidecars: bool = False


def open_sources(given: Sources) -> list[Source]:
    if given is None:
        return []
    if _is_one_source(given) or isinstance(given, Mapping):
        return [_open_source(given)]
    try:
        items = iter(given)  # type: ignore[arg-type]
    except TypeError as error:
        raise InputError(f"expected a path or records, not {reprlib.repr(given)}") from error
    first = next(items, None)
    if first is None:
        return []
    if not _is_one_source(first):
        return [_open_source(chain([first], items))]
    sources = [_open_source(item) for item in chain([first], items)]
    documents = (document for source in sources if source.path != IN_MEMORY for document in source.documents)
    files = [document.path.resolve() for document in documents if not document.sheet]
    if len(set(files)) < len(files):
        raise InputError(f"a file is given twice: {names_of(sources)}")
    return sources


def names_of(sources: Iterable[Source]) -> str:
    return ", ".join(str(source.path) for source in sources)


def _is_one_source(given: object) -> bool:
    is_table = any(hasattr(given, name) for name in ("columns", "column_names")) and not isinstance(given, Mapping)
    return isinstance(given, str | os.PathLike | Source) or is_table or hasattr(given, "reset_index")


def _open_source(given: Any) -> Source:
    if isinstance(given, Source):
        return given
    if not isinstance(given, str | os.PathLike):
        return Source(IN_MEMORY, [Document(IN_MEMORY, value=in_memory(given), binary=True)])
    path = Path(given)
    return _open_folder(path) if path.is_dir() else Source(path, _open_file(path))


def _open_file(path: Path) -> list[Document]:
    if path.is_file() and os.access(path, os.R_OK):  # A pipe can be read only once; read_bytes explains the rest.
        if read := _stream_reader(path):
            return [Document(path, value=Stream(lambda: read(path)), binary=True)]
        if _is_workbook(path):
            return sheets(path)
    return [parse_document(read_bytes(path), path)]


def _stream_reader(path: Path) -> Callable[[Path], Iterator[Record]] | None:
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    if (start[257:262] == b"ustar" and b"\0" in start) or path.name.lower().endswith((".tar.gz", ".tgz")):
        return tar_records
    return next((read for mark, read in _STREAMS.items() if start.startswith(mark)), None)


def _is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _open_folder(folder: Path) -> Source:
    photos, others = list_folder(folder)
    files = [name for name in others if not is_hidden(Path(name).name) and not Path(name).name.startswith("~$")]
    stems = {*photos, *(name.rpartition(".")[0] for name in photos)}

    def ending(*suffixes: str) -> list[str]:
        return [name for name in files if name.lower().endswith(suffixes)]

    def if_beside_photos(names: list[str]) -> list[str]:
        return names if any(name.rpartition(".")[0] in stems for name in names) else []

    texts, tables = ending(*SIDECAR_SUFFIXES[:2]), ending(*_TABLE_SUFFIXES, ".parquet")
    # The surest sign of the folder's layout comes first.
    layouts = [
        (ending(*SHARD_SUFFIXES[:3]), False),
        ([name for name in tables if Path(name).name.lower().startswith("metadata.")], False),
        (if_beside_photos(texts) + if_beside_photos(ending(".json")), True),
        (ending(*SHARD_SUFFIXES[3:]), False),
        (texts if not photos and len(texts) > len(tables) else [], True),
        (tables or texts, False),
    ]
    chosen, sidecars = next((layout for layout in layouts if layout[0]), ([], False))
    if not chosen:
        raise InputError(f"{folder}: holds no tables, no shards and no text files beside photos")
    if passed := sorted({*texts, *tables} - set(chosen)):
        log.warning("%s: not read: %s", folder, a_few(passed))
    if sidecars:
        return Source(folder, _sidecars(folder, chosen, photos), sidecars=True)
    return Source(folder, [document for name in chosen for document in _open_file(folder / name)])


def _sidecars(folder: Path, names: list[str], photos: list[str]) -> list[Document]:
    by_stem: dict[str, list[str]] = {}
    for photo in photos:
        by_stem.setdefault(photo.rpartition(".")[0], []).append(photo)
    documents: dict[str, Document] = {}
    for name in names:
        path, stem = folder / name, name.rpartition(".")[0]
        photo = by_stem[stem][0] if len(by_stem.get(stem, ())) == 1 else stem
        record = documents.setdefault(photo, Document(path, value=[{}])).value[0]
        record |= sidecar_fields(name, read_bytes(path), path) | {"file_name": Path(photo).name}
    return list(documents.values())


@dataclass
class Part:
    """A document among those that are read together.

    `folder` leads to it from the folder of photos, or from the one that all the documents share. If `local`, its
    names surely start there. `named_split` is what its place or name suggests, and `split` the same if that counts.
    """

    document: Document
    folder: Path
    local: bool
    named_split: str | None
    split: str | None = None
    takes_splits: bool = True
    rows: list[Row] = field(default_factory=list)


def parts_of(sources: Sequence[Source], images: Path | None, *, splits: bool) -> list[list[Part]]:
    """A lone val.csv is just a file, but beside a train.csv it is a split."""
    resolved = cache(Path.resolve)
    folders = {resolved(document.path.parent) for source in sources for document in source.documents}
    shared = Path(os.path.commonpath(folders)) if len({folder.anchor for folder in folders}) == 1 else None

    def part(document: Document, source: Source) -> Part:
        here = resolved(document.path.parent)
        apart = source.sidecars and not (here / document.value[0]["file_name"]).is_file()
        roots = [resolved(source.path) if apart else images and resolved(images), shared, here]
        folder = here.relative_to(next(root for root in roots if root and here.is_relative_to(root)))
        is_metadata = document.path.name.lower().startswith("metadata.")
        names = [] if source.sidecars else [document.sheet, document.member("data_subtype"), document.path.name]
        named = [split_in_name(name) for name in names if isinstance(name, str)]
        split = next(filter(None, [*named, split_in_folders(folder.parts)]), None)
        return Part(document, folder, is_metadata or source.sidecars, split, split if is_metadata else None, splits)

    parts = [[part(document, source) for document in source.documents] for source in sources]
    everything = [part for own in parts for part in own]
    if len({part.named_split for part in everything} - {None}) > 1:
        for one in everything:
            one.split = one.named_split
    return parts


def locate(parts: Sequence[Part], images: Path | None, embedded: Container[str]) -> None:
    """Complete the rows' file names and splits, so that equal names in two folders are two photos."""
    for part in parts:
        starts: dict[str | None, str] = {}
        for row in part.rows:
            split = split_named(str(row.values["split"])) if "split" in row.values else row.split or part.split
            name = row.values.get("file_name", row.values.get("image_id") if part.local else None)
            if isinstance(name, str | int) and name != "" and name not in embedded:
                if split not in starts:
                    starts[split] = _start(part, str(name), split, images)
                if starts[split] and not str(name).startswith(starts[split]):
                    row.values["file_name"] = starts[split] + str(name).strip()
            if split and part.takes_splits and "split" not in row.values:
                row.values["split"] = split
    rows = [row for part in parts for row in part.rows]
    if len(parts) > 1 or any(row.split for row in rows):
        _drop_restarting_ids(rows)


def _start(part: Part, name: str, split: str | None, images: Path | None) -> str:
    """The folder that a part's names start from, judged by one of them."""
    is_file = os.path.isfile  # Path's own raises on a name that is too long
    if part.local or is_file(part.document.path.parent / name):
        return "".join(f"{folder}/" for folder in part.folder.parts)
    if images and split and images.is_dir() and not is_file(images / name):
        own = [folder for folder in sorted(images.iterdir()) if split_named(folder.name) == split]
        if len(own) == 1 and is_file(own[0] / name):
            return f"{own[0].name}/"
    return ""


def _drop_restarting_ids(rows: Sequence[Row]) -> None:
    """Exports number each split's photos from the start. Only their file names then tell them apart."""
    named = [row for row in rows if "image_id" in row.values and row.values.get("file_name")]
    files: dict[tuple[str, str], str] = {}
    for row in named:
        name = str(row.values["file_name"])
        if files.setdefault((str(row.values.get("split")), str(row.values["image_id"])), name) != name:
            return  # a contradiction within a split, which is reported later
    if len({(id_, name) for (_, id_), name in files.items()}) > len({id_ for _, id_ in files}):
        for row in named:
            del row.values["image_id"]


def is_embedded(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and not isinstance(value[0], list) and is_embedded(value[0])
    is_image = hasattr(value, "getpixel") or getattr(value, "ndim", 0) > 1
    return is_image or isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


class EmbeddedPhotos:
    """Names photos, and hands each new one to `keep`. Rows that hold the same bytes are about one photo."""

    def __init__(self, keep: Callable[[str, bytes], None] | None = None) -> None:
        self.digests: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._keep = keep

    def add(self, photo: Any, name: Any, split: str | None, row: Row) -> str | None:
        """`name` is what the record calls the photo, if it does. Each split's photos have a folder of their own."""
        if isinstance(photo, dict):
            photo, name = photo["bytes"], name or photo.get("path")
            if photo is None:
                return name
        content = photo if isinstance(photo, bytes) else _as_png(photo, row)
        digest = hashlib.sha256(content).hexdigest()[:16]
        name = _safe(name or getattr(photo, "filename", "") or "") or digest
        if not is_photo_name(name):
            name += next((suffix for mark, suffix in _SUFFIXES.items() if content.startswith(mark)), ".jpg")
        if split and "/" not in name:
            name = f"{split}/{name}"
        # Shards reuse names such as 0.jpg, and some file systems ignore letter case.
        if self.digests.get(self._names.get(name.casefold(), name), digest) != digest:
            stem, _, suffix = name.rpartition(".")
            name = f"{stem}-{digest}.{suffix}"
        name = self._names.setdefault(name.casefold(), name)
        if name not in self.digests and self._keep:
            self._keep(name, content)
        self.digests[name] = digest
        return name


def _safe(name: object) -> str:
    """A name that stays inside a folder, on any system. An absolute path keeps only its last part."""
    parts = str(name).partition("::")[0].replace("\\", "/").split("/")
    if not parts[0] or ":" in parts[0]:
        parts = parts[-1:]
    safe = "/".join(filter(None, (re.sub(r'[<>:"|?*\x00-\x1f\ud800-\udfff]', "_", part).strip(". ") for part in parts)))
    return safe if len(safe.encode()) <= _LONGEST_NAME else ""


def _as_png(photo: Any, row: Row) -> bytes:
    content = io.BytesIO()
    try:
        open_photo(photo).save(content, "PNG", compress_level=1)
    except InputError as error:
        raise row.error(str(error)) from error
    return content.getvalue()
