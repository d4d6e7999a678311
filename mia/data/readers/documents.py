"""What one file holds, whatever its name says: text, JSON, Parquet, Arrow, a workbook or a tar shard.

Photos inside a file pass through a few at a time.
"""

import csv
import io
import json
import re
import tarfile
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mia.data.readers.ids import PHOTO_SUFFIX, is_photo_name
from mia.errors import InputError, import_extra
from mia.files import check_unpacked_size, decode_text, parse_json

MAX_LINE_CHARACTERS = 1 << 24
MAX_MEMBER_BYTES = 1 << 30
SIDECAR_SUFFIXES = (".txt", ".caption", ".json")

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as .xlsx or CSV",
    **dict.fromkeys([b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"], "compressed; unpack it first"),
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\xff\xd8\xff": "a photo",
    b"\x89PNG": "a photo",
    **{bytes([0x80, protocol]): "a pickle, which could run code; save it as JSON" for protocol in range(2, 6)},
}
# Not `[2024] trip.jpg`.
_JSON_START = re.compile(r'\s*(?!\[[^][{"\n]*\] *\S)(\{\s*["}]|\[\s*["{\[\]0-9-])')
_ONE_LIST = re.compile(r'\[(?![^\n]*\][ \t]*\n\s*[\["])')
# As `mia caption` prints them. Nothing is quoted there, so a name may begin as JSON or a quoted cell does.
_NAMED_TEXT = rf"[^\t\n]+{PHOTO_SUFFIX}\t[^\t\n]*+(?:\t-?(?:[0-9]+\.[0-9]{{3}}|inf))?"
_NAMED_TEXTS = re.compile(rf'{_NAMED_TEXT}(?:\n+(?:{_NAMED_TEXT}|[^"\t\n]+\t[^\t\n]*+))*+\n*', re.IGNORECASE)
_TWO_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")
_ROWS_AT_ONCE = 32

Record = dict[str, Any]


@dataclass(frozen=True)
class Document:
    """What one file or sheet holds: `text` to split into cells, or else `value`, which is shaped as JSON is.

    `line_numbers` places the records of JSON Lines. Only a `binary` value can hold photos.
    """

    path: Path
    text: str = ""
    value: Any = None
    line_numbers: list[int] | None = None
    sheet: str | None = None
    binary: bool = False

    @property
    def place(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)

    @property
    def is_named_texts(self) -> bool:
        """Whether each line is a photo's name, a tab and a text, and perhaps a tab and its score."""
        return bool(_NAMED_TEXTS.fullmatch(self.text))

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that hold something, stripped, with their numbers."""
        return ((number, line.strip()) for number, line in enumerate(self.text.split("\n"), 1) if line.strip())

    def member(self, name: str) -> Any:
        """The value under `name` at the top of a JSON object, or None."""
        members = self.value.items() if isinstance(self.value, dict) else ()
        return next((value for key, value in members if str(key).casefold() == name), None)


def _clean_text(raw: bytes, place: Path | str) -> str:
    for mark, what in _OTHER_FORMATS.items():
        if raw.startswith(mark):
            raise InputError(f"{place}: expected text, but this is {what}")
    # Only CR and LF end a line: str.splitlines would also split a caption at U+2028 or a form feed.
    text = decode_text(raw, place).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{place}, line {line}: holds a zero byte, so it is damaged or is not text")
    # Files joined with `cat` keep their marks, and old Windows tools end a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")


def parse_document(raw: bytes, path: Path) -> Document:
    text = _clean_text(raw, path)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    document, suffix = Document(path, text), Path(path.name.lower().removesuffix(".gz")).suffix
    is_json_lines = _TWO_JSON_LINES.match(text) or (suffix in (".jsonl", ".ndjson") and not _ONE_LIST.match(text))
    if document.is_named_texts:
        is_json_lines = False
    elif (_JSON_START.match(text) or suffix == ".json") and not is_json_lines:
        value = parse_json(text, path)
        if not isinstance(value, dict | list):
            raise InputError(f"{path}: the JSON holds a single value, not records")
        return Document(path, value=value)
    for number, line in document.lines():
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number}: a line may hold at most {MAX_LINE_CHARACTERS:,} characters")
    if not is_json_lines:
        return document
    records = {number: parse_json(line, f"{path}, line {number}", "line") for number, line in document.lines()}
    return Document(path, value=list(records.values()), line_numbers=list(records))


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
        unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_unpacked_size(unpacked, path.stat().st_size, path)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()
                rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
                if sheet.sheet_state == "visible" and any(map(any, rows)):
                    text, width = io.StringIO(), max(map(len, rows))
                    csv.writer(text, "excel-tab", lineterminator="\n").writerows(
                        row + [""] * (width - len(row)) if row else [] for row in rows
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
    text = _clean_text(raw, place)
    if not name.lower().endswith(".json"):
        return {"txt": [line for line in text.split("\n") if line.strip()] or [""]}
    value = parse_json(text, place)
    return value if isinstance(value, dict) else {"value": value}


def tar_records(path: Path) -> Iterator[Record]:
    """WebDataset's layout: `7.jpg` with `7.txt` or `7.json`, which need not be next to each other."""
    with _explained(path, "tar archive", tarfile.TarError), tarfile.open(path) as tar:

        def read(member: tarfile.TarInfo) -> bytes:
            return tar.extractfile(member).read()  # type: ignore[union-attr]

        photos: dict[str, tarfile.TarInfo] = {}
        texts: dict[str, Record] = {}
        text_bytes, packed = 0, path.stat().st_size
        for member in tar:
            name, place = PurePosixPath(member.name), f"{path}, {member.name}"
            if member.size > MAX_MEMBER_BYTES:
                raise InputError(f"{place}: a member may hold at most {MAX_MEMBER_BYTES >> 30} GiB")
            if not member.isfile() or name.name.startswith("."):
                continue
            if str(name) in photos or str(name) in texts:
                raise InputError(f"{place}: two members have this name; give each sample a key of its own")
            if is_photo_name(name.name):
                check_unpacked_size(member.size, packed, place)
                photos[str(name)] = member
            elif name.suffix.lower() in SIDECAR_SUFFIXES:
                check_unpacked_size(text_bytes := text_bytes + member.size, packed, path)
                texts[str(name)] = sidecar_fields(name.name, read(member), place)
        # tarfile takes a cut between two members for the end.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
        for key, names in _samples(photos, texts).items():
            record = _joined(key, {name: texts[name] for name in names if name in texts})
            own = sorted((name for name in names if name in photos), key=lambda name: (_part(name, key), name))
            # Beside 7.jpg, 7.1.jpg is another photo, and 7.depth.png is not.
            if own and not _part(own[0], key):
                record |= {_part(name, key): None for name in own if _part(name, key).strip("0123456789")}
                own = [name for name in own if not _part(name, key).strip("0123456789")]
            first = {"bytes": read(photos[own[0]]), "path": photos[own[0]].name} if own else key
            yield record | {"file_name": [first, *own[1:]]}


def _samples(photos: Collection[str], texts: Collection[str]) -> dict[str, list[str]]:
    """The members of each sample, in the order of the photos. A key ends at the first dot of a member's name."""
    groups, samples = defaultdict(list), defaultdict(list)
    for name in (*photos, *texts):
        folder, slash, base = name.rpartition("/")
        groups[folder + slash + base.partition(".")[0]].append(name)
    for key, names in groups.items():
        of_photos, of_texts = ({_stem(name) for name in names if name in kind} for kind in (photos, texts))
        # A packed folder has dots in its names, as in a.1.jpg with a.1.txt, and a.2.jpg with a.2.txt.
        apart = not of_texts or (of_photos & of_texts) - {key} or not (of_photos or key in of_texts)
        for name in names:
            samples[_stem(name) if apart else key].append(name)
    return samples


def _stem(name: str) -> str:
    """`7.jpg`, `7.txt` and `7.jpg.txt` all give `7`."""
    stem = name.rpartition(".")[0]
    return stem.rpartition(".")[0] if is_photo_name(stem) else stem


def _part(name: str, key: str) -> str:
    """The `en` of `7.en.txt`."""
    return _stem(name)[len(key) + 1 :]


def _joined(key: str, texts: Mapping[str, Record]) -> Record:
    """One sample's fields. Those that its members share, as `7.en.txt` and `7.de.txt` do, go by the part."""
    counts = Counter(field for fields in texts.values() for field in fields)
    record: Record = {} if texts else {"txt": []}
    for name, fields in texts.items():
        part = _part(name, key)
        for field, value in fields.items():
            shared = part and counts[field] > 1
            record[(part if field == "txt" else f"{part}.{field}") if shared else field] = value
    return record
