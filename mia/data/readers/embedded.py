"""Photos that come inside records, as bytes, images or arrays. Each gets a file name, by which the rest knows it."""

import hashlib
import io
import re
from collections.abc import Callable
from typing import Any

from mia.data.photos import open_photo
from mia.data.readers.ids import is_photo_name
from mia.data.readers.rows import Row
from mia.errors import InputError

_LONGEST_NAME = 150
_SUFFIXES = {b"\x89PNG": ".png", b"RIFF": ".webp", b"GIF8": ".gif", b"BM": ".bmp", b"II*": ".tif", b"MM": ".tif"}


def is_embedded(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and not isinstance(value[0], list) and is_embedded(value[0])
    is_image = hasattr(value, "getpixel") or getattr(value, "ndim", 0) > 1
    return is_image or isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


class EmbeddedPhotos:
    """Names photos, and hands each new one to `keep`. Rows that hold the same bytes are about one photo."""

    def __init__(self, keep: Callable[[str, bytes], None] | None = None) -> None:
        self.digests: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._keep = keep

    def add(self, photo: Any, name: Any, split: str | None, row: Row) -> str | None:
        """`name` is what the record calls the photo, if it does. Each split's photos have a folder of their own."""
        if isinstance(photo, dict):
            photo, name = photo["bytes"], name or photo.get("path")
            if photo is None:
                return name
        content = photo if isinstance(photo, bytes) else _as_png(photo, row)
        digest = hashlib.sha256(content).hexdigest()[:16]
        name = _safe(name or getattr(photo, "filename", "") or "") or digest
        if not is_photo_name(name):
            name += next((suffix for mark, suffix in _SUFFIXES.items() if content.startswith(mark)), ".jpg")
        if split and "/" not in name:
            name = f"{split}/{name}"
        # Shards reuse names such as 0.jpg, and some file systems ignore letter case.
        if self.digests.get(self._names.get(name.casefold(), name), digest) != digest:
            stem, _, suffix = name.rpartition(".")
            name = f"{stem}-{digest}.{suffix}"
        name = self._names.setdefault(name.casefold(), name)
        if name not in self.digests and self._keep:
            self._keep(name, content)
        self.digests[name] = digest
        return name


def _safe(name: object) -> str:
    """A name that stays inside a folder, on any system. An absolute path keeps only its last part."""
    parts = str(name).partition("::")[0].replace("\\", "/").split("/")
    if not parts[0] or ":" in parts[0]:
        parts = parts[-1:]
    safe = "/".join(filter(None, (re.sub(r'[<>:"|?*\x00-\x1f\ud800-\udfff]', "_", part).strip(". ") for part in parts)))
    return safe if len(safe.encode()) <= _LONGEST_NAME else ""


def _as_png(photo: Any, row: Row) -> bytes:
    content = io.BytesIO()
    try:
        open_photo(photo).save(content, "PNG", compress_level=1)
    except InputError as error:
        raise row.error(str(error)) from error
    return content.getvalue()
