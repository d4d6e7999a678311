"""Which words share a meaning, from an installed WordNet. Nothing is downloaded.

nltk's own reader refuses the layout that Linux distributions install, and only the index files are needed here.
"""

import hashlib
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mia.errors import InputError

Folder = Path | zipfile.Path

_PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
_SYSTEM_FOLDERS = ("/usr/share/wordnet", "/usr/share/wordnet-3.0/dict", "/usr/local/WordNet-3.0/dict")


class WordNet:
    """`name` tells one release from another in a signature."""

    def __init__(self, folder: Folder) -> None:
        self._entries: dict[str, list[str]] = defaultdict(list)
        for part in _PARTS_OF_SPEECH:
            for line in _lines(folder, f"index.{part}"):
                lemma, _, entry = line.partition(" ")
                self._entries[lemma].append(entry)
        # Distributions rebuild the database, which moves its offsets but keeps its words.
        self.name = "wordnet:" + hashlib.sha256(" ".join(sorted(self._entries)).encode()).hexdigest()[:8]

    def synsets(self, word: str) -> frozenset[str]:
        """The meanings of `word` as it stands, in any part of speech. A phrase may hold blanks."""
        found: list[str] = []
        for part, count, *rest in map(str.split, self._entries.get(word.replace(" ", "_"), ())):
            found += [part + offset for offset in rest[-int(count) :]]
        return frozenset(found)


def _lines(folder: Folder, name: str) -> list[str]:
    try:
        text = (folder / name).read_text(encoding="latin-1")
    except OSError as error:
        raise InputError(f"{folder}: not a whole WordNet: {name} cannot be read; check MIA_WORDNET") from error
    return [line for line in text.splitlines() if line[:1].strip()]  # the licence's lines are indented


def load_wordnet() -> WordNet | None:
    """The WordNet in the folder MIA_WORDNET (`none` turns it off), else the system's or nltk's, else None."""
    return _load(os.environ.get("MIA_WORDNET", ""))


@cache
def _load(chosen: str) -> WordNet | None:
    if chosen:
        return None if chosen.lower() == "none" else WordNet(Path(chosen))
    return next((WordNet(folder) for folder in _usual_folders() if (folder / "index.noun").is_file()), None)


def _usual_folders() -> Iterator[Folder]:
    yield from map(Path, _SYSTEM_FOLDERS)
    import nltk.data

    for root in nltk.data.path:
        folder = Path(root, "corpora", "wordnet")
        yield folder
        if zipfile.is_zipfile(archive := folder.with_suffix(".zip")):
            yield zipfile.Path(archive, "wordnet/")
