"""What a data set's features were made from. The first line is the extractor's spec; each later one is a batch.

A batch is written here only once its features are on disk, so whatever the journal holds can be kept after a crash.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mia.errors import InputError
from mia.files import write_text
from mia.migrations import upgraded_spec

JOURNAL = "journal.jsonl"
#: The kind of spec of features that were made outside mia.
IMPORTED = "imported"


class Receipt(NamedTuple):
    """The digests of what was read for one photo, each empty if it is not known, and its `fault` if it was skipped."""

    name: str
    digest: str  # of the photo's file, or of the values of imported features
    fault: str | None = None
    pixels: str = ""  # of the decoded photo
    boxes: str = ""  # of the boxes of imported features
    photo: str = ""  # of the file of the photo that imported features came with
    rows: int = 1  # one for each split that the photo is in
    unsized: bool = False  # whether imported boxes were scaled by a guess at the photo's size

    def holds_for(self, today: "Receipt") -> bool:
        pairs = (self.boxes, today.boxes), (self.photo, today.photo)
        return self.digest == today.digest and all(then == now for then, now in pairs if then and now)


def pictures_of(receipts: Sequence[Receipt]) -> list[str]:
    """A text for each, which is the same for photos of equal bytes or equal pixels."""
    decoded = {receipt.digest: receipt.pixels for receipt in receipts if receipt.pixels}
    return [receipt.photo or decoded.get(receipt.digest) or receipt.digest or receipt.name for receipt in receipts]


class Journal:
    """It is empty if the folder has none yet. `stored_spec` is the spec as it was written, which fingerprints hash."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL
        self.stored_spec: dict[str, Any] = {}
        self.batches: list[list[Receipt]] = []
        if self.path.exists():
            try:
                *lines, _cut_short = self.path.read_bytes().split(b"\n")
                self.stored_spec = json.loads(lines[0])
                _ = self.stored_spec["kind"], self.stored_spec["dim"]
                self.batches = [[Receipt(*fields) for fields in json.loads(line)] for line in lines[1:]]
            except (LookupError, TypeError, ValueError, OSError, RecursionError) as error:
                raise InputError(f"{self.path}: damaged, or not mia's; prepare the data set in a new folder") from error

    @property
    def spec(self) -> dict[str, Any]:
        return upgraded_spec(self.stored_spec)

    def receipts(self) -> list[Receipt]:
        return [receipt for batch in self.batches for receipt in batch]

    def restart(self, spec: dict[str, Any], batches: int) -> None:
        """Keep only the first `batches`."""
        self.stored_spec, self.batches = spec, self.batches[:batches]
        write_text(self.path, "".join(map(_line, [spec, *self.batches])))

    def extend(self, batches: Sequence[Sequence[Receipt]]) -> None:
        with self.path.open("ab") as file:
            file.write("".join(map(_line, batches)).encode())
            file.flush()
            os.fsync(file.fileno())
        self.batches += map(list, batches)


def _line(value: object) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"
