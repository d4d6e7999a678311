"""Which photos are for training, validation and testing."""

import re
from collections.abc import Iterator
from pathlib import Path

from mia.data.readers.captions import image_rows
from mia.data.readers.columns import Columns, find_columns
from mia.data.readers.documents import Document, open_document
from mia.data.readers.entries import photo_of, split_named, split_of
from mia.data.readers.ids import id_key
from mia.data.readers.rows import Row
from mia.data.readers.tables import PHOTO, Layout, is_keyed, keyed_rows, read_rows, restore_numbers
from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.files import StrPath

_TABLE = Layout("photos with their splits", (PHOTO, ("split",)), second="split")
_LIST = Layout("a list of photos", (PHOTO,), ("split",))
_LIST_SUFFIXES = ("", ".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".jsonl")


def read_splits(path: StrPath, columns: Columns | None = None) -> dict[Id, str]:
    """Each photo's split, under its file name or else its id. `path` is a file, or a folder of lists."""
    path = Path(path)
    files = _lists_in(path) if path.is_dir() else [path]
    splits: dict[str, tuple[Id, str, Row]] = {}
    for file in files:
        for row in _rows(open_document(file), columns):
            if "image_id" not in row.values:
                row.values["image_id"] = row.values.get("id")
            image_id, file_name = photo_of(row)
            name, split = file_name or image_id, split_of(row)
            if split is None:
                raise row.error(f"{name!r} has no split")
            _, earlier, first = splits.setdefault(id_key(name), (name, split, row))
            if earlier != split:
                raise row.error(f"{name!r} is in {split} here, but in {earlier} at {first.place}")
    if not splits:
        raise InputError(f"{path}: no photos are listed")
    return {name: split for name, split, _ in splits.values()}


def _split_in_name(path: Path) -> str | None:
    """From names such as `val.txt` and `Flickr_8k.devImages.txt`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"(?i)test[-_]dev", "test", path.stem))
    splits = {split for word in words if (split := split_named(word))}
    return splits.pop() if len(splits) == 1 else None


def _lists_in(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and not file.name.startswith(".")]
    lists = [file for file in files if _split_in_name(file) and file.suffix.lower() in _LIST_SUFFIXES]
    if not lists:
        raise InputError(f"{folder}: no split lists; expected files with train, val (or dev) and test in their names")
    if others := [file.name for file in files if file not in lists]:
        log.warning("%s: not read as split lists: %s", folder, a_few(others))
    # An empty file is a split with no photos.
    return [file for file in lists if file.stat().st_size]


def _rows(document: Document, columns: Columns | None) -> list[Row]:
    if isinstance(document.json, dict) and any(split_named(key) for key in document.json):
        return list(_lists_by_split(document))
    split = _split_in_name(document.path)
    rows = image_rows(document, columns)
    if rows is None and is_keyed(document, _TABLE, columns):
        rows = keyed_rows(document, "image_id", "split")
    if rows is None:
        rows = _list_rows(document, columns) if split else read_rows(document, _TABLE, columns)
    for row in rows:
        row.values.setdefault("split", split)
    return rows


def _lists_by_split(document: Document) -> Iterator[Row]:
    """From {"train": [...], "val": [...]}."""
    for split, names in document.json.items():
        if isinstance(names, list):
            for number, name in enumerate(names, 1):
                yield Row(document.path, f"{split} entry", number, {"image_id": name, "split": split})
        elif split_named(split):
            raise InputError(f"{document.path}: expected a list of photos under {split!r}")


def _list_rows(document: Document, columns: Columns | None) -> list[Row]:
    if isinstance(document.json, list) and not any(isinstance(item, dict) for item in document.json):
        return [Row(document.path, "entry", number, {"image_id": name}) for number, name in enumerate(document.json, 1)]
    # A spreadsheet pads a single column with delimiters.
    lines = [(number, name) for number, line in document.lines() if (name := line.rstrip(",; ")) and line[:2] != "# "]
    heads = (re.split(r"[\t,;|]", line) for _, line in lines[:3])
    if document.json is not None or any(find_columns(head, PHOTO, columns or {}, str(document.path)) for head in heads):
        return read_rows(document, _LIST, columns)
    rows = [Row(document.path, "line", number, {"image_id": line.strip('"')}) for number, line in lines]
    restore_numbers(rows)
    return rows
