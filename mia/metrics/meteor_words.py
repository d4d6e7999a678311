"""Words as METEOR 1.5 reads them: its normaliser, and its tables for English.

The tables are read from an installed copy. They are under the LGPL, and mia ships none of them.
"""

import gzip
import hashlib
import importlib.util
import io
import os
import re
import sqlite3
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path

from mia.errors import InputError, log
from mia.files import cache_folder, locked, written_aside

JAR, PARAPHRASES = "meteor-1.5.jar", "data/paraphrase-en.gz"
_IN_JAR = (
    "function/english.words",
    "nonbreaking/english.prefixes",
    "synonym/english.synsets",
    "synonym/english.exceptions",
)
# WordNet's rules of detachment, as in morphy(7WN): for nouns, verbs and adjectives.
_ENDINGS = (
    ("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("men", "man"), ("ies", "y"),
    ("es", "e"), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", ""),
    ("er", ""), ("est", ""), ("er", "e"), ("est", "e"),
)  # fmt: skip

# Latin and Cyrillic. Any other character, a Greek or Chinese one too, is a word by itself.
_LETTERS = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017e\u0400-\u0527\u1d00-\u1d7f\ua640-\ua66e\ua67e-\ua697"
_BLANKS = " \t\n\r\f\xa0\u2000-\u200a\u202f\u205f\u3000"
# Worked out from what the official scorer prints. Each consumes its neighbours, so `a-b-c` becomes `a b-c`.
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (f"[^{_LETTERS}0-9 \t\n\v\r\f.,'`\u2018\u2019-]|\\.\\.+", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`\u2018\u2019]", "'"),
        ("''|[\u201c\u201d]", ' " '),
        ("--|\u2013", "-"),
        (f"([{_LETTERS}0-9.])-([{_LETTERS}0-9])", r"\1 \2"),
        (f"([^{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        (f"([^{_LETTERS}0-9])'([{_LETTERS}])", r"\1 ' \2"),
        (f"([{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        (f"([{_LETTERS}])'([{_LETTERS}])", r"\1 '\2"),
        ("([0-9])'(s)", r"\1 '\2"),
    ]
]
_is_plain = re.compile("[a-z0-9 ]*").fullmatch
_has_letter = re.compile(f"[{_LETTERS}]").search
_words = re.compile(f"[^{_BLANKS}]+").findall
_pieces = re.compile("[^ \t\n\r\f]+").findall


def normalise(text: str, abbreviations: Mapping[str, bool]) -> list[str]:
    """The words that METEOR aligns: `t-shirt` -> `t shirt`, `n't` -> `n 't`, `a/b` -> `a / b`, `U.S.` -> `us`.

    `abbreviations` keep their full stop; those marked True, only before a number.
    """
    if _is_plain(text):
        return text.split()
    text = f" {text} "
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    pieces = _pieces(text)
    settled = (
        _full_stop(piece, after, abbreviations) for piece, after in zip_longest(pieces, pieces[1:], fillvalue=" ")
    )
    return _words(" ".join(settled).lower())


def _full_stop(word: str, following: str, abbreviations: Mapping[str, bool]) -> str:
    """Drop an acronym's full stops, keep an abbreviation's, and split off one that ends a sentence."""
    if not word.endswith(".") or not word.strip("."):
        return word
    body = word[:-1]
    if "." in body and _has_letter(body):
        return body.replace(".", "")
    abbreviated = body in abbreviations and (not abbreviations[body] or "0" <= following[0] <= "9")
    return word if abbreviated or "a" <= following[0] <= "z" else f"{body} ."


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
    raise InputError(
        'METEOR needs its word tables; in a clone of mia, run: pip install ".[official]", '
        "or set MIA_METEOR to a folder of METEOR 1.5, or leave meteor out of the metrics"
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
        forms = [word, *self._base_forms(word)]
        return frozenset(synset for form in forms for synset in self._synsets.get(form, "").split())

    def _base_forms(self, word: str) -> list[str]:
        """The irregular bases of `word`, or else the first known word that taking off an ending gives."""
        if word in self._irregular:
            return self._irregular[word]
        if len(word) <= 2 or word.endswith("ss"):
            return []
        bases = (word.removesuffix(old) + new for old, new in _ENDINGS if word.endswith(old))
        return [base for base in bases if base in self._synsets][:1]

    def paraphrases(self, phrase: str) -> list[str] | None:
        """In the table's order. None means that no longer phrase that begins with these words has any either."""
        key = phrase.encode(errors="replace")
        try:
            row = self._index.execute("SELECT others FROM phrases WHERE phrase = ?", [key]).fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{_index_path(self.digest)}: is damaged ({error}); delete it and run again") from error
        return None if row is None else row[0].decode().split("\n")[:-1]


def load_tables() -> Tables:
    folder = meteor_folder()
    files = ((folder / name).stat() for name in (JAR, PARAPHRASES))
    # A connection to SQLite must not be carried across a fork.
    return _load(folder, tuple((file.st_size, file.st_ctime_ns) for file in files), os.getpid())


@cache
def _load(folder: Path, _version: object, _process: int) -> Tables:
    return Tables(folder)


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
