"""Reading text and JSON as people save them, writing so that a crash loses nothing, and digests of content."""

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mia.errors import InputError, a_few, log

StrPath = str | os.PathLike[str]

MAX_TEXT_BYTES = 4 << 30
ENCODING_VARIABLE = "MIA_ENCODING"
LOCK_NAME = ".lock"
PARTIAL_SUFFIX = ".partial"

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What spreadsheets and editors write. Rarer encodings would win short files by chance.
_LEGACY = (
    *(f"cp{page}" for page in (*range(1250, 1259), 850, 866, 874, 932, 949)),
    *("gb18030", "big5", "euc-jp", "koi8-r", "iso8859-2", "mac-roman"),
)
# One or two accents fit many encodings almost equally, and then the commonest is the likeliest.
_HEAD_START = {"cp1252": 0.03}
# chardet judges by a file's start, where COCO's layout has only names and numbers.
_LONG_ASCII = re.compile(rb"([\t-~]{10})[\t-~]+(?=[\t-~]{10})")


def read_bytes(path: StrPath) -> bytes:
    """A text file's bytes, unpacked if it is gzipped."""
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES:
                raise InputError(f"{path}: a text file may hold at most {MAX_TEXT_BYTES >> 30} GiB")
            raw = file.read()
        if not raw.startswith(b"\x1f\x8b"):
            return raw
        # Its own note of its size may be wrong, so it is measured before any of it is kept.
        with gzip.open(io.BytesIO(raw)) as unpacked:
            while unpacked.read(1 << 20):
                check_unpacked_size(unpacked.tell(), len(raw), path)
            unpacked.seek(0)
            return unpacked.read()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the compressed file is damaged or cut short") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def check_unpacked_size(unpacked: int, packed: int, place: StrPath) -> None:
    """Real text packs to about a tenth, so a small file that would fill memory is known early."""
    if unpacked > (limit := min(max(100 * packed, 256 << 20), MAX_TEXT_BYTES)):
        raise InputError(
            f"{place}: unpacks to more than {limit >> 20:,} MiB. A packed file may hold 256 MiB or 100 times "
            f"its size; unpack a larger one first, if it holds at most {MAX_TEXT_BYTES >> 30} GiB"
        )


def decode_text(raw: bytes, place: StrPath) -> str:
    """A user's text. What is not Unicode is in the encoding that the user named, or else in the likeliest one."""
    import chardet

    sample = _LONG_ASCII.sub(rb"\1", raw)
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(raw) + 1, include_encodings=_UNICODE + _LEGACY, compat_names=False
    )
    best = max(guesses, key=lambda guess: guess["confidence"] + _HEAD_START.get(str(guess["encoding"]), 0))
    named = None if best["encoding"] in _UNICODE else named_encoding()
    encoding = named or best["encoding"] or "utf-8"
    text = _decode(raw, encoding, place, "save it as UTF-8, or name its encoding with --encoding")
    if encoding not in _UNICODE and (letter := re.search(r"[^\0-\x7f]", text)):
        before, after = text[: letter.start()][-30:], text[letter.start() :][:50]
        line = re.split("[\r\n]", before)[-1] + re.split("[\r\n]", after)[0]
        advice = "" if named else "; if that is wrong, name the encoding with --encoding"
        log.warning("%s is not Unicode, and was read as %s: %r%s", place, encoding, line, advice)
    return text


def named_encoding() -> str | None:
    """What `--encoding` chose. It is kept in the environment, where a command's other processes find it too."""
    if name := os.environ.get(ENCODING_VARIABLE):
        try:
            "".encode(name)
        except (LookupError, UnicodeError):
            raise InputError(f"unknown encoding {name!r}; give one such as cp1251, gbk or shift_jis") from None
    return name or None


def _decode(raw: bytes, encoding: str, place: StrPath, advice: str) -> str:
    try:
        return raw.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{place}, line {line}: damaged, or not text in {encoding}; {advice}") from error


def read_user_text(path: StrPath) -> str:
    """A file that a person or another program wrote. Line ends are left as they are."""
    return decode_text(read_bytes(path), path)


def read_text(path: StrPath) -> str:
    """One of mia's own files, which are UTF-8."""
    return _decode(read_bytes(path), "utf-8", path, "if it was edited, save it as UTF-8")


def parse_json(text: str, place: StrPath, unit: str = "file") -> Any:
    """Parse a file or a line, refusing a repeated key, which would drop a record in silence."""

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
        cause = f"the {unit} is empty or cut short" if ended else error.msg
        line = f"line {error.lineno}, " if unit == "file" else ""
        raise InputError(f"{place}: not valid JSON at {line}column {error.colno}: {cause}") from error
    except RecursionError as error:
        raise InputError(f"{place}: the JSON is nested too deeply") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON: {error}") from error


def read_json(path: StrPath) -> Any:
    return parse_json(read_text(path), path)


def read_user_json(path: StrPath) -> Any:
    return parse_json(read_user_text(path), path)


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


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """Of a file's bytes, or of the names and bytes of a folder's visible files. Where it lies does not count."""
    if path.is_dir():
        return short_digest({part.name: content_digest(part) for part in path.glob("[!.]*")})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def digests_of_files(values: Mapping[str, Any]) -> dict[str, str]:
    """For each value that names a file, or the folder of a model or a tokeniser: the digest of its content."""

    def is_named_by(value: str) -> bool:
        places = (value, f"{value}/config.json", f"{value}/tokenizer.json")
        return any(map(os.path.isfile, places))  # unlike Path's, this bears a text that is too long for a name

    texts = {key: os.path.expanduser(value) for key, value in values.items() if value and isinstance(value, str)}  # noqa: PTH111
    return {key: content_digest(Path(value)) for key, value in texts.items() if is_named_by(value)}
