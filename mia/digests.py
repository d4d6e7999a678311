"""Short names for values and for the content of files, the same on every machine and in every release."""

import hashlib
import json
from pathlib import Path
from typing import Any


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """Of a file's bytes, or of the names and bytes of a folder's visible files. Where it lies does not count."""
    if path.is_dir():
        return short_digest({part.name: content_digest(part) for part in path.glob("[!.]*")})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
