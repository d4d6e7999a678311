"""Records from Parquet, Arrow, tar shards, workbooks and tables in memory. Photos pass through a few at a time."""

import csv
import io
import json
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mia.data.readers.documents import Document, clean_text
from mia.data.readers.ids import is_photo_name
from mia.errors import InputError, import_extra
from mia.files import MAX_TEXT_BYTES, parse_json

MAX_MEMBER_BYTES = 1 << 30
SIDECAR_SUFFIXES = (".txt", ".caption", ".json")
_ROWS_AT_ONCE = 32

Record = dict[str, Any]


@dataclass(frozen=True)
class Stream:
    """Records that are read afresh on each pass, so that they need not fit in memory."""

    read: Callable[[], Iterator[Record]]

    def __iter__(self) -> Iterator[Record]:
        return self.read()


@contextmanager
def _explained(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, zlib.error, *errors)
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise InputError(f"{path}: this {what} is damaged or cut short ({error})") from error


def parquet_records(path: Path) -> Iterator[Record]:
    pyarrow, parquet = (import_extra(name, "tables", f"{path}: Parquet") for name in ("pyarrow", "pyarrow.parquet"))
    with (
        _explained(path, "Parquet file", pyarrow.ArrowException),
        parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file,
    ):
        yield from _arrow_records(file.iter_batches(_ROWS_AT_ONCE, use_threads=False), file.schema_arrow)


def arrow_records(path: Path) -> Iterator[Record]:
    """From Feather, or from the stream that `datasets` saves to disk."""
    pyarrow = import_extra("pyarrow", "tables", f"{path}: Arrow")
    with _explained(path, "Arrow file", pyarrow.ArrowException), pyarrow.OSFile(str(path)) as file:
        if file.read_at(6, 0) == b"ARROW1":
            reader = pyarrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            reader = batches = pyarrow.ipc.open_stream(file)
        yield from _arrow_records(batches, reader.schema)


def _arrow_records(batches: Iterable[Any], schema: Any) -> Iterator[Record]:
    # Hugging Face stores a class as its number, and the names of the classes apart.
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    classes = {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
    for batch in batches:
        for record in batch.to_pylist():
            for name in classes.keys() & record.keys():
                record[name] = classes[name][record[name]] if record[name] in range(len(classes[name])) else None
            yield record


def in_memory(value: Any) -> Any:
    """A data frame or a data set as records, with Python's own types in place of NumPy's. Photos stay as they are."""
    if isinstance(value, Mapping):
        return {str(key): in_memory(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [in_memory(item) for item in value]
    if hasattr(value, "with_format"):  # datasets, which would otherwise decode each photo
        batches = value.with_format("arrow").iter(_ROWS_AT_ONCE)
        return (
            record
            for batch in batches
            for record in _arrow_records([batch], (value.features and value.features.arrow_schema) or batch.schema)
        )
    if hasattr(value, "to_batches"):  # pyarrow
        return _arrow_records(value.to_batches(_ROWS_AT_ONCE), value.schema)
    if hasattr(value, "iter_rows"):  # polars
        return map(in_memory, value.iter_rows(named=True))
    if hasattr(value, "reset_index"):  # pandas
        frame = (
            value.reset_index(drop=value.index.dtype.kind == "i" and not value.index.name) if value.ndim == 2 else value
        )
        frame = frame.astype(object).where(frame.notna(), None)
        if value.ndim == 1:
            return in_memory(frame.to_dict())
        if not frame.columns.is_unique:
            raise InputError(f"the data frame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
        return in_memory(frame.rename(columns={"index": "key"}).to_dict("records"))
    if hasattr(value, "tolist") and getattr(value, "ndim", 0) < 2:
        return in_memory(value.tolist())
    if isinstance(value, Iterator):
        return map(in_memory, value)
    if isinstance(value, float) and value != value:
        return None
    return str(value) if isinstance(value, Path) else value


def sheets(path: Path) -> list[Document]:
    """Each visible sheet as text with tabs, a line a row, so that it is read as any other table is."""
    openpyxl = import_extra("openpyxl", "tables", f"{path}: an Excel workbook")
    found = {}
    with (
        _explained(path, "workbook", zipfile.BadZipFile, KeyError, SyntaxError),
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,
    ):
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: a workbook may hold at most {MAX_TEXT_BYTES >> 30} GiB")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()
                rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
                if sheet.sheet_state == "visible" and any(map(any, rows)):
                    text, width = io.StringIO(), max(map(len, rows))
                    csv.writer(text, "excel-tab", lineterminator="\n").writerows(
                        row + [""] * (width - len(row)) for row in rows
                    )
                    found[sheet.title] = text.getvalue()
    if not found:
        raise InputError(f"{path}: the workbook is empty")
    return [Document(path, text, sheet=title if len(found) > 1 else None) for title, text in found.items()]


def _shown(cell: Any) -> str:
    if isinstance(cell.value, int) and not cell.number_format.strip("0"):
        return str(cell.value).zfill(len(cell.number_format))  # the id 007
    return "" if cell.value is None else str(cell.value).replace("\r", "").replace("\n", " ").replace("\t", " ")


def sidecar_fields(name: str, raw: bytes, place: Path | str) -> Record:
    """What a file says of the photo beside it. A line of text is a caption."""
    text = clean_text(raw, place)
    if not name.lower().endswith(".json"):
        return {"txt": [line for line in text.split("\n") if line.strip()] or [""]}
    value = parse_json(text, place)
    return value if isinstance(value, dict) else {"value": value}


def tar_records(path: Path) -> Iterator[Record]:
    """WebDataset's layout: `7.jpg` with `7.txt` or `7.json`, which need not be next to each other."""
    with _explained(path, "tar archive", tarfile.TarError), tarfile.open(path) as tar:

        def read(member: tarfile.TarInfo) -> bytes:
            if member.size > MAX_MEMBER_BYTES:
                raise InputError(f"{path}, {member.name}: a member may hold at most {MAX_MEMBER_BYTES >> 30} GiB")
            return tar.extractfile(member).read()  # type: ignore[union-attr]

        photos = []
        beside: dict[str, Record] = {}
        for member in tar:
            name = PurePosixPath(member.name)
            if not member.isfile() or name.name.startswith("."):
                continue
            if is_photo_name(name.name):
                photos.append(member)
            elif name.suffix.lower() in SIDECAR_SUFFIXES:
                fields = sidecar_fields(name.name, read(member), f"{path}, {member.name}")
                beside.setdefault(_sample_key(name), {}).update(fields)
        # tarfile takes a cut between two members for the end.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
        keys = [_sample_key(PurePosixPath(member.name)) for member in photos]
        for key in sorted(beside.keys() - set(keys)):
            yield beside[key] | {"file_name": key}
        for key, member in zip(keys, photos, strict=True):
            yield beside.get(key, {"txt": []}) | {"file_name": {"bytes": read(member), "path": member.name}}


def _sample_key(name: PurePosixPath) -> str:
    """`7.jpg`, `7.txt` and `7.jpg.txt` all give `7`."""
    stem = name.with_suffix("")
    return str(stem.with_suffix("") if is_photo_name(stem.name) else stem)
