"""What a file's place and name say about its records: which folder their photos are in, and which split."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mia.data.readers.documents import Document
from mia.data.readers.ids import split_in_folders, split_in_name, split_named
from mia.data.readers.rows import Row
from mia.data.readers.sources import Source


@dataclass
class Part:
    """A document among those that are read together.

    `folder` leads to it from the folder of photos, or from the one that all the documents share. If `local`, its
    names surely start there. `named_split` is what its place or name suggests, and `split` the same if that counts.
    """

    document: Document
    folder: Path
    local: bool
    named_split: str | None
    split: str | None = None
    takes_splits: bool = True
    rows: list[Row] = field(default_factory=list)


def parts_of(sources: Sequence[Source], images: Path | None, *, splits: bool) -> list[list[Part]]:
    """A lone val.csv is just a file, but beside a train.csv it is a split."""
    resolved = cache(Path.resolve)
    folders = {resolved(document.path.parent) for source in sources for document in source.documents}
    shared = Path(os.path.commonpath(folders)) if len({folder.anchor for folder in folders}) == 1 else None

    def part(document: Document, source: Source) -> Part:
        here = resolved(document.path.parent)
        apart = source.sidecars and not (here / document.value[0]["file_name"]).is_file()
        roots = [resolved(source.path) if apart else images and resolved(images), shared, here]
        folder = here.relative_to(next(root for root in roots if root and here.is_relative_to(root)))
        is_metadata = document.path.name.lower().startswith("metadata.")
        names = [] if source.sidecars else [document.sheet, document.member("data_subtype"), document.path.name]
        named = [split_in_name(name) for name in names if isinstance(name, str)]
        split = next(filter(None, [*named, split_in_folders(folder.parts)]), None)
        return Part(document, folder, is_metadata or source.sidecars, split, split if is_metadata else None, splits)

    parts = [[part(document, source) for document in source.documents] for source in sources]
    everything = [part for own in parts for part in own]
    if len({part.named_split for part in everything} - {None}) > 1:
        for one in everything:
            one.split = one.named_split
    return parts


def locate(parts: Sequence[Part], images: Path | None, embedded: Container[str]) -> None:
    """Complete the rows' file names and splits, so that equal names in two folders are two photos."""
    for part in parts:
        starts: dict[str | None, str] = {}
        for row in part.rows:
            split = split_named(str(row.values["split"])) if "split" in row.values else row.split or part.split
            name = row.values.get("file_name", row.values.get("image_id") if part.local else None)
            if isinstance(name, str | int) and name != "" and name not in embedded:
                if split not in starts:
                    starts[split] = _start(part, str(name), split, images)
                if starts[split] and not str(name).startswith(starts[split]):
                    row.values["file_name"] = starts[split] + str(name).strip()
            if split and part.takes_splits and "split" not in row.values:
                row.values["split"] = split
    rows = [row for part in parts for row in part.rows]
    if len(parts) > 1 or any(row.split for row in rows):
        _drop_restarting_ids(rows)


def _start(part: Part, name: str, split: str | None, images: Path | None) -> str:
    """The folder that a part's names start from, judged by one of them."""
    if part.local or _is_file(part.document.path.parent / name):
        return "".join(f"{folder}/" for folder in part.folder.parts)
    if images and split and images.is_dir() and not _is_file(images / name):
        own = [folder for folder in sorted(images.iterdir()) if split_named(folder.name) == split]
        if len(own) == 1 and _is_file(own[0] / name):
            return f"{own[0].name}/"
    return ""


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's own raises on a name that is too long


def _drop_restarting_ids(rows: Sequence[Row]) -> None:
    """Exports number each split's photos from the start. Only their file names then tell them apart."""
    named = [row for row in rows if "image_id" in row.values and row.values.get("file_name")]
    files: dict[tuple[str, str], str] = {}
    for row in named:
        name = str(row.values["file_name"])
        if files.setdefault((str(row.values.get("split")), str(row.values["image_id"])), name) != name:
            return  # a contradiction within a split, which is reported later
    if len({(id_, name) for (_, id_), name in files.items()}) > len({id_ for _, id_ in files}):
        for row in named:
            del row.values["image_id"]
