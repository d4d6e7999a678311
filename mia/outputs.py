"""The one guard of the files that a command writes where the user names them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mia.errors import InputError
from mia.files import StrPath, cache_folder, content_digest, short_digest, write_json, write_text, written_aside

#: A folder that holds all the files of one of these groups is a stored thing.
_STORED = {
    ("config.json", "vocabularies.json"): "run",
    ("manifest.json", "features"): "data set",
    ("journal.jsonl", "features"): "data set",
    ("encoder.json", "concepts"): "photo encoder",
}
#: A stored thing may lack these, and would take a new file of that name for its own.
_OPTIONAL_PARTS = {
    *("result.json", "trained-on.json", "spelling.json", "tokenizer.json", "graphs.json", "log.jsonl"),
    *("model.safetensors", "resume.safetensors", "ngrams.safetensors"),
    *("manifest.json", "concepts.json", "left-out.json", "journal.jsonl"),
}


class Output:
    """A file to write. Make this before the work: it refuses a path whose writing would fail or lose something.

    An existing file is replaced only if it is empty, or just as `command` left it there, or with `force`. A layout
    proves nothing, since annotations can look like predictions, so what was written is noted: in the file `note`, or
    else in the cache. No `force` replaces one of `inputs`, a file in a folder among them, or a part of
    a run or a data set.
    """

    def __init__(
        self,
        path: StrPath,
        command: str,
        *,
        inputs: Iterable[StrPath | None] = (),
        force: bool = False,
        note: Path | None = None,
    ) -> None:
        self.path, self.command, self.force = Path(path), command, force
        self._inputs = [Path(os.path.realpath(each)) for each in inputs if each]
        self._target = Path(os.path.realpath(path))
        self._note = note or cache_folder() / "written" / short_digest(str(self._target))
        self._check()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a name to write under; it becomes the file once it is whole."""
        self._check()  # another file may have come during the work
        with written_aside(self._target) as aside:
            yield aside
            # Both are noted first, so that after a kill whichever is there is known.
            own = [self._signature(aside), *([self._signature(self._target)] if self._is_own() else [])]
            with suppress(OSError):  # without a cache, the next time asks for --force
                write_text(self._note, " ".join(own))

    def write_text(self, text: str) -> None:
        with self.writing() as aside:
            aside.write_text(text, encoding="utf-8", newline="")

    def write_json(self, value: Any, indent: int | None = None) -> None:
        with self.writing() as aside:
            write_json(aside, value, indent)

    def _signature(self, path: Path) -> str:
        return short_digest([self.command, content_digest(path)])

    def _is_own(self) -> bool:
        try:
            return self._signature(self._target) in self._note.read_bytes().decode("ascii", "replace").split()
        except OSError:
            return False

    def _check(self) -> None:
        path, target = self.path, self._target
        if os.path.lexists(path) and not path.is_file():
            raise InputError(f"{path}: is {'a folder' if path.is_dir() else 'no ordinary file'}; name a file to write")
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"{path}: cannot be written, since {folder} is not a folder that you may write in")
        if any(
            each == target or (each.exists() and target.exists() and each.samefile(target)) for each in self._inputs
        ):
            raise InputError(f"{path}: this command uses that file, and would overwrite it; choose another name")
        is_foreign = target.exists() and not self._is_own()
        # A link is a part of the folder that it lies in, as well as of the one that it leads to.
        folders = [*target.parents, path.parent.resolve(), *path.parent.resolve().parents]
        for folder in folders if is_foreign or {path.name, target.name} & _OPTIONAL_PARTS else ():
            for names, kind in _STORED.items():
                if all((folder / name).exists() for name in names):
                    raise InputError(f"{path}: is a part of the {kind} {folder}; choose another name")
            if is_foreign and folder in self._inputs:
                raise InputError(f"{path}: lies in {folder}, which this command reads; choose another name")
        if is_foreign and target.stat().st_size and not self.force:
            advice = "choose another name, or add --force to replace it"
            raise InputError(f"{path}: exists, and is not as `mia {self.command}` left it; {advice}")


def inert(cell: Any) -> Any:
    """For a CSV file. A spreadsheet would run a text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@") else cell
