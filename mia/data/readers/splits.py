"""Which photos are for training, validation and testing."""

import os
import re
from dataclasses import replace
from pathlib import Path

from mia.data.readers.columns import PHOTO, Columns, Layout
from mia.data.readers.documents import Document
from mia.data.readers.ids import id_key, split_in_name
from mia.data.readers.rows import Row, photo_of, restore_numbers, split_of
from mia.data.readers.sources import Source, Sources, open_sources
from mia.data.readers.tables import Reader
from mia.data.records import Id
from mia.errors import InputError, a_few, log

_LIST = Layout(
    "photos with their splits",
    (PHOTO,),
    ("split",),
    "split",
    ("images",),
    {"split": ["split", "subset|set|partition|value"]},
)
_TABLE = replace(_LIST, needs=(PHOTO, ("split",)), extras=())
_LIST_SUFFIXES = ("", ".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".gz", ".parquet")


def read_splits(given: Sources, columns: Columns | None = None) -> dict[Id, str]:
    """Each photo's split, under its file name or else its id, from a file, a folder of lists, or records."""
    is_folder = isinstance(given, str | os.PathLike) and Path(given).is_dir()
    splits: dict[str, tuple[Id, str, Row]] = {}
    for source in open_sources(_lists_in(Path(str(given))) if is_folder else given):
        for row in _rows(source, columns or {}):
            row.values.setdefault("image_id", row.values.get("id"))
            image_id, file_name = photo_of(row)
            name, split = file_name or image_id, split_of(row, advice="")
            if split is None:
                raise row.error(
                    f"{name!r} has no split" + ("" if "split" in row.values else "; name it with --column split=NAME")
                )
            _, earlier, first = splits.setdefault(id_key(name), (name, split, row))
            if earlier != split:
                raise row.error(f"{name!r} is in {split} here, but in {earlier} at {first.place}")
    if not splits:
        raise InputError(f"{given}: no photos are listed")
    return {name: split for name, split, _ in splits.values()}


def _lists_in(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and not file.name.startswith(".")]
    lists = [file for file in files if split_in_name(file.stem) and file.suffix.lower() in _LIST_SUFFIXES]
    if any(split_in_name(file.stem) == "val" for file in lists):
        lists = [file for file in lists if "trainval" not in file.stem.lower()]  # the two others joined
    if not lists:
        raise InputError(f"{folder}: no split lists; expected files with train, val (or dev) and test in their names")
    if others := [file.name for file in files if file not in lists]:
        log.warning("%s: not read as split lists: %s", folder, a_few(others))
    # An empty file is a split with no photos.
    return [file for file in lists if file.stat().st_size]


def _rows(source: Source, columns: Columns) -> list[Row]:
    document, split = source.documents[0], split_in_name(source.path.name)
    if isinstance(document.value, dict) and all(names == [] for names in document.value.values()):
        return []
    if split and not document.sheet and (rows := _bare_names(document, columns)) is not None:
        restore_numbers(rows if document.value is None else [])
    else:
        rows = Reader(columns).rows([source], _LIST if split or document.sheet or not document.text else _TABLE)
    for row in rows:
        if split:
            row.values.setdefault("split", split)
    return rows


def _bare_names(document: Document, columns: Columns) -> list[Row] | None:
    """From a photo a line, or a JSON list of them. None for a table."""
    if isinstance(document.value, list) and not any(isinstance(item, dict) for item in document.value):
        return [Row(document.place, "entry", at, {"image_id": name}) for at, name in enumerate(document.value, 1)]
    # A spreadsheet pads a single column with delimiters.
    lines = [(number, name) for number, line in document.lines() if (name := line.rstrip(",; ")) and line[:2] != "# "]
    heads = (_LIST.find(re.split(r"[\t,;|]", line), columns, document.place) for _, line in lines[:3])
    if document.value is not None or any(not _LIST.lacking(found) for found in heads):
        return None
    return [Row(document.place, "line", number, {"image_id": line.strip('"')}) for number, line in lines]
