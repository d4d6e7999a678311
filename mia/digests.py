"""Short names for values and for the content of files, the same on every machine and in every release."""

import hashlib
import json
import os
from collections.abc import Mapping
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


def digests_of_files(values: Mapping[str, Any]) -> dict[str, str]:
    """For each value that names a file, or the folder of a model or a tokeniser: the digest of its content."""

    def is_named_by(value: str) -> bool:
        places = (value, f"{value}/config.json", f"{value}/tokenizer.json")
        return any(map(os.path.isfile, places))  # unlike Path's, this bears a text that is too long for a name

    texts = {key: os.path.expanduser(value) for key, value in values.items() if value and isinstance(value, str)}  # noqa: PTH111
    return {key: content_digest(Path(value)) for key, value in texts.items() if is_named_by(value)}
