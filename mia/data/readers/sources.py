"""Opening what a user gives as annotations: files of any format, folders of them, or records in memory."""

import os
import reprlib
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from mia.data.photos import is_hidden, list_folder
from mia.data.readers import containers
from mia.data.readers.containers import SIDECAR_SUFFIXES, Record, Stream
from mia.data.readers.documents import Document, parse_document
from mia.errors import InputError, a_few, log
from mia.files import StrPath, read_bytes

# A path, records in memory (a list, a mapping, a data frame, a `datasets.Dataset`), or several of either.
Sources: TypeAlias = StrPath | Iterable[Any] | None

IN_MEMORY = Path("the records")
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet", ".arrow")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".gz")
_STREAMS = {
    b"PAR1\x15": containers.parquet_records,
    b"ARROW1\0": containers.arrow_records,
    b"\xff" * 4: containers.arrow_records,
}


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
    files = [document.path.resolve() for source in sources for document in source.documents if not document.sheet]
    if len(set(files) - {IN_MEMORY.resolve()}) < len(files) - files.count(IN_MEMORY.resolve()):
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
        return Source(IN_MEMORY, [Document(IN_MEMORY, value=containers.in_memory(given), binary=True)])
    path = Path(given)
    return _open_folder(path) if path.is_dir() else Source(path, _open_file(path))


def _open_file(path: Path) -> list[Document]:
    if path.is_file() and os.access(path, os.R_OK):  # A pipe can be read only once; read_bytes explains the rest.
        if read := _stream_reader(path):
            return [Document(path, value=Stream(lambda: read(path)), binary=True)]
        if _is_workbook(path):
            return containers.sheets(path)
    return [parse_document(read_bytes(path), path)]


def _stream_reader(path: Path) -> Callable[[Path], Iterator[Record]] | None:
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    if (start[257:262] == b"ustar" and b"\0" in start) or path.name.lower().endswith((".tar.gz", ".tgz")):
        return containers.tar_records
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
        record |= containers.sidecar_fields(name, read_bytes(path), path) | {"file_name": Path(photo).name}
    return list(documents.values())
