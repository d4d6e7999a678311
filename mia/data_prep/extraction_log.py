"""Which photos are in the feature store so far. The first line names the extractor; each later one is a batch.

A batch is written here only once its features are on disk, so whatever the log holds can be kept after a crash.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mia.data.dataset import JOURNAL
from mia.errors import InputError
from mia.files import write_text


class LoggedPhoto(NamedTuple):
    """A photo that was dealt with: the digest of what was read, and its fault if it was skipped."""

    name: str
    digest: str
    fault: str | None = None


class ExtractionLog:
    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL
        self.extractor: dict[str, Any] | None = None
        self.batches: list[list[LoggedPhoto]] = []
        if self.path.exists():
            *lines, _cut_short = self.path.read_bytes().split(b"\n")
            try:
                self.extractor = json.loads(lines[0])
                self.batches = [[LoggedPhoto(*photo) for photo in json.loads(line)] for line in lines[1:]]
            except (IndexError, TypeError, ValueError) as error:
                raise InputError(f"{self.path}: damaged; prepare the data set in a new folder") from error

    def photos(self) -> list[LoggedPhoto]:
        return [photo for batch in self.batches for photo in batch]

    def restart(self, extractor: dict[str, Any], batches: int) -> None:
        """Keep only the first `batches`."""
        self.extractor, self.batches = extractor, self.batches[:batches]
        write_text(self.path, "".join(map(_line, [extractor, *self.batches])))

    def append(self, batch: Sequence[LoggedPhoto]) -> None:
        with self.path.open("ab") as file:
            file.write(_line(batch).encode())
            file.flush()
            os.fsync(file.fileno())
        self.batches.append(list(batch))


def _line(value: object) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"
