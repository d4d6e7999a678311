"""Reading text and JSON as people save them, and writing so that a crash loses nothing."""

import gzip
import io
import json
import math
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mia.errors import InputError, a_few, log

StrPath = str | os.PathLike[str]

MAX_TEXT_BYTES = 4 << 30
LOCK_NAME = ".lock"
PARTIAL_SUFFIX = ".partial"


def read_bytes(path: StrPath) -> bytes:
    """A text file's bytes, unpacked if it is gzipped."""
    try:
        with Path(path).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            raw = io.BytesIO()
            while not too_large and (piece := stream.read(1 << 20)):
                raw.write(piece)
                too_large = raw.tell() > MAX_TEXT_BYTES
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the compressed file is damaged or cut short") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if too_large:
        raise InputError(f"{path}: a text file may hold at most {MAX_TEXT_BYTES >> 30} GiB")
    return raw.getvalue()


def decode_text(raw: bytes, place: StrPath) -> str:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252. Line ends are left as they are."""
    from charset_normalizer import from_bytes

    # Unicode wins whenever it fits: ranked by how natural they look, "5 €" in UTF-8 loses to its garbled reading.
    encodings = [json.detect_encoding(raw).removesuffix("-sig"), "cp1252"]
    readings = from_bytes(raw, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    reading = min(readings, key=lambda one: one.encoding == "cp1252", default=None)
    if reading is None:
        raise InputError(f"{place}: not text in Unicode or Windows-1252; save it as UTF-8")
    if reading.encoding == "cp1252":
        log.warning("%s is not UTF-8; reading it as Windows-1252", place)
    return str(reading).removeprefix("\ufeff")


def read_text(path: StrPath) -> str:
    return decode_text(read_bytes(path), path)


def parse_json(text: str, place: StrPath) -> Any:
    """Parse JSON, refusing a repeated key, which would drop a record in silence. `place` starts each message."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise InputError(f"{place}: the key {repeated!r} occurs more than once in one object")
        return record

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        ended = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file is empty or cut short" if ended else error.msg
        raise InputError(f"{place}: not valid JSON at line {error.lineno}, column {error.colno}: {cause}") from error
    except RecursionError as error:
        raise InputError(f"{place}: the JSON is nested too deeply") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON: {error}") from error


def read_json(path: StrPath) -> Any:
    return parse_json(read_text(path), path)


def read_versioned(path: Path, what: str, newest: int) -> dict[str, Any]:
    """The JSON file at the head of a run or a data set, whose `format` this release must know."""
    if not path.is_file():
        raise InputError(f"{path.parent}: not a {what}: it has no {path.name}")
    record = read_json(path)
    version = record.get("format") if isinstance(record, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path}: not part of a {what}: it has no format version")
    if version > newest:
        raise InputError(f"{path}: this {what} has format {version}, and this mia reads up to {newest}; upgrade mia")
    return record


@contextmanager
def written_aside(path: StrPath) -> Iterator[Path]:
    """Yield a name to write a file or a new folder under; it becomes `path` only once it is whole and on disk."""
    path = Path(path)
    aside = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(aside)
    try:
        yield aside
        for file in aside.rglob("*") if aside.is_dir() else [aside]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        aside.replace(path)
    finally:
        _remove(aside)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with written_aside(path) as aside:
        aside.write_text(text, encoding="utf-8", newline="")


def write_json(path: StrPath, value: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other commands out of `folder`, making it if need be. The system frees the lock if we are killed."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK_NAME)
        lock.acquire(timeout=-1 if wait else 0)
    except Timeout as error:
        raise InputError(f"{folder}: another mia command is writing here; wait for it or use another folder") from error
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def cache_folder() -> Path:
    """Where the user's machine keeps what can be made again."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("MIA_CACHE") or user_cache_path("mia")).expanduser().absolute()


def check_destination(out: Path, what: str, allowed: Collection[str] = ()) -> None:
    """Refuse to begin `what` anywhere but in a new folder, or in one that holds only `allowed` and hidden files."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file; {what} needs a folder")
    if others := sorted(path.name for path in out.glob("[!.]*") if path.name not in (*allowed, "lost+found")):
        raise InputError(f"{out}: holds other files ({a_few(others, 3)}); use a new or empty folder")
