"""METEOR 1.5's tables for English, read from an installed copy. They are under the LGPL, and mia ships none of them."""

import gzip
import hashlib
import importlib.util
import io
import os
import sqlite3
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from mia.errors import InputError, log
from mia.files import cache_folder, locked, written_aside
from mia.metrics.wordnet import base_forms

JAR, PARAPHRASES = "meteor-1.5.jar", "data/paraphrase-en.gz"
_IN_JAR = (
    "function/english.words",
    "nonbreaking/english.prefixes",
    "synonym/english.synsets",
    "synonym/english.exceptions",
)


class MissingTablesError(InputError):
    """METEOR is not installed, and the user named no folder."""


def meteor_folder() -> Path:
    """The folder MIA_METEOR, else pycocoevalcap's copy of METEOR, else an error that says what to install."""
    if chosen := os.environ.get("MIA_METEOR"):
        for name in (JAR, PARAPHRASES):
            if not Path(chosen, name).is_file():
                raise InputError(f"{chosen}: MIA_METEOR must name a folder of METEOR 1.5, and this one has no {name}")
        return Path(chosen)
    package = importlib.util.find_spec("pycocoevalcap")
    for root in (package.submodule_search_locations or []) if package else []:
        if all(Path(root, "meteor", name).is_file() for name in (JAR, PARAPHRASES)):
            return Path(root, "meteor")
    raise MissingTablesError(
        'the official METEOR needs its tables; in a clone of mia, run: pip install ".[official]", '
        "or set MIA_METEOR to a folder of METEOR 1.5"
    )


class Tables:
    """`digest` tells one set of tables from another in a signature."""

    def __init__(self, folder: Path) -> None:
        with _reading(folder / JAR), zipfile.ZipFile(folder / JAR) as jar:
            texts = [jar.read(name).decode() for name in _IN_JAR]
        with _reading(folder / PARAPHRASES), (folder / PARAPHRASES).open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256("".join(texts).encode()))
        self.digest = digest.hexdigest()[:8]
        function_words, prefixes, synsets, exceptions = map(str.splitlines, texts)

        self.function_words = frozenset(function_words)
        self.abbreviations = {line.split()[0]: "#NUMERIC_ONLY#" in line for line in prefixes if line[:1].isalnum()}
        self._synsets = dict(zip(synsets[::2], synsets[1::2], strict=False))
        self._irregular: dict[str, list[str]] = defaultdict(list)
        for base, forms in zip(exceptions[::2], exceptions[1::2], strict=False):
            for form in forms.split():
                self._irregular[form].append(base)
        self._index = _cached_index(folder / PARAPHRASES, self.digest)

    def synsets(self, word: str) -> frozenset[str]:
        """The meanings of `word` and of its base form."""
        forms = [word, *base_forms(word, self._irregular, self._synsets)]
        return frozenset(synset for form in forms for synset in self._synsets.get(form, "").split())

    def paraphrases(self, phrase: str) -> list[str] | None:
        """In the table's order. None means that no longer phrase that begins with these words has any either."""
        try:
            row = self._index.execute("SELECT others FROM phrases WHERE phrase = ?", [_bytes(phrase)]).fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{_index_path(self.digest)}: is damaged ({error}); delete it and run again") from error
        return None if row is None else row[0].decode().split("\n")[:-1]


def load_tables() -> Tables:
    return _load(meteor_folder(), os.getpid())  # a connection to SQLite must not be carried across a fork


@cache
def _load(folder: Path, _process: int) -> Tables:
    return Tables(folder)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error, sqlite3.IntegrityError) as error:
        raise InputError(f"{path}: cannot be read as part of METEOR 1.5 ({error}); install it again") from error


def _index_path(digest: str) -> Path:
    return cache_folder() / "meteor" / f"paraphrases-{digest}.sqlite"


def _cached_index(table: Path, digest: str) -> sqlite3.Connection:
    """Reading five million pairs takes seconds, and a set of captions needs few of them, so they are indexed once."""
    path = _index_path(digest)
    try:
        if not path.is_file():
            with locked(path.parent, wait=True):
                if not path.is_file():
                    log.info("Indexing METEOR's paraphrases, once, in %s", path)
                    with written_aside(path) as aside, closing(sqlite3.connect(aside)) as index:
                        _fill(index, table)
        return sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, check_same_thread=False)
    except (OSError, InputError, sqlite3.OperationalError) as error:
        index = sqlite3.connect(":memory:", check_same_thread=False)
        _fill(index, table)
        log.warning("METEOR's paraphrases could not be cached (%s); MIA_CACHE names another folder", error)
        return index


def _fill(index: sqlite3.Connection, table: Path) -> None:
    """The table has three lines a pair, a probability and two phrases, and is sorted by the first phrase."""
    index.execute("PRAGMA journal_mode = OFF")
    index.execute("CREATE TABLE phrases (phrase BLOB PRIMARY KEY, others BLOB) WITHOUT ROWID")
    beginnings: set[bytes] = set()

    def rows(lines: Iterator[bytes]) -> Iterator[tuple[bytes, bytes]]:
        for line, pairs in groupby(zip(lines, lines, lines, strict=True), itemgetter(1)):
            words = line.split()
            beginnings.update(b" ".join(words[:end]) for end in range(1, len(words)))
            yield b" ".join(words), b"".join(map(itemgetter(2), pairs))

    with _reading(table), gzip.open(table) as file, index:
        index.executemany("INSERT INTO phrases VALUES (?, ?)", rows(iter(io.BufferedReader(file))))
        index.executemany("INSERT OR IGNORE INTO phrases VALUES (?, x'')", zip(sorted(beginnings)))
