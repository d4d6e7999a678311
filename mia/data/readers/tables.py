"""Rows with their columns found by role, from any source, and an account of which fields were read."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mia.data.readers.columns import Columns, Layout, check_roles, plain
from mia.data.readers.delimited import NoHeaderError, delimited_records
from mia.data.readers.embedded import EmbeddedPhotos, is_embedded
from mia.data.readers.entries import photo_of
from mia.data.readers.folders import Part, locate, parts_of
from mia.data.readers.ids import id_key, is_photo_name, split_named, without_address
from mia.data.readers.keys import use_keys
from mia.data.readers.rows import Row, restore_numbers, unpack_list
from mia.data.readers.shapes import Unfolder, holds_records, merged
from mia.data.readers.sources import Source, Sources, open_sources
from mia.errors import InputError, a_few, log

REJECTED = "records marked as rejected or precanned (--column rejected= keeps them)"
FURTHER_PHOTOS = "photos after the first of a record, which alone gets its text"

_IMAGES = Layout("images", (("file_name", "image_id"),), ("split", "caption"))
_LISTS = ("caption", "answer", "concept", "file_name")


@dataclass
class Reading:
    """What became of one source's fields. `unread` has up to two of each one's values."""

    path: Path
    files: list[Path]
    used: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    unread: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def name_of(self, *roles: str) -> str | None:
        """The field that was read for the first of `roles` that has one."""
        return next((name for role in roles for name in self.used.get(role, ())), None)

    @property
    def passed_over(self) -> list[str]:
        return [name for name in self.unread if not any(name in names for names in self.used.values())]

    def __str__(self) -> str:
        used = ", ".join(f"{role} from {a_few(names, 2)}" for role, names in self.used.items())
        return used + (f"; not read: {a_few(self.passed_over, 12)}" if self.passed_over else "")


class Reader:
    """Reads tables with a user's choice of `columns`. `readings` grows by one for each source.

    `images` is the folder of photos, if there is one, and `embedded` takes the photos that records hold.
    """

    def __init__(
        self, columns: Columns | None = None, images: Path | None = None, embedded: EmbeddedPhotos | None = None
    ) -> None:
        check_roles(columns or {})
        self.columns = columns or {}
        self.readings: list[Reading] = []
        self._images, self._embedded = images, embedded or EmbeddedPhotos()

    @classmethod
    def of(cls, columns: "Columns | Reader | None") -> "Reader":
        return columns if isinstance(columns, Reader) else cls(columns)

    def rows(self, given: Sources, layout: Layout) -> list[Row]:
        """Every record's row. COCO's `images` come before its annotations, if the layout is of captions."""
        sources = open_sources(given)
        parts = parts_of(sources, self._images, splits=self.columns.get("split") != "")
        for source, own in zip(sources, parts, strict=True):
            self._read_source(source, own, layout)
        locate([part for own in parts for part in own], self._images, self._embedded.digests)
        return [row for own in parts for part in own for row in part.rows]

    def _read_source(self, source: Source, parts: list[Part], layout: Layout) -> None:
        reading = Reading(source.path, [document.path for document in source.documents])
        self.readings.append(reading)
        refusals = []
        for part in parts:
            try:
                part.rows = self._read_part(part, layout, reading)
            except NoHeaderError as error:
                if not part.document.sheet:
                    raise
                refusals.append(error)
                reading.unread[f"sheet {part.document.sheet}"] = set()
        if not any(part.rows for part in parts):
            raise next(iter(refusals), InputError(f"{source.path}: expected {layout.what}, but it holds no records"))
        sheets = [part for part in parts if part.rows and part.document.sheet]
        if len(sheets) > 1 and not all(part.named_split for part in sheets):
            raise InputError(
                f"{source.path}: the sheets {a_few(part.document.sheet for part in sheets)} all hold {layout.what}; "
                "name them train, val and test, or hide all but one"
            )
        for role, name in self.columns.items():
            if name and role in layout.roles and plain(name) not in map(plain, reading.used.get(role, ())):
                option = f"{layout.option} {role}={name}"
                log.warning("%s: has no column %r, so %s does nothing here", source.path, name, option)

    def _read_part(self, part: Part, layout: Layout, reading: Reading) -> list[Row]:
        document, columns, listed = part.document, self.columns, []
        images = document.member("images")
        if holds_records(images):
            # These ids are COCO's own, whatever the columns of another file are called.
            columns = {role: name for role, name in columns.items() if role not in ("image_id", "id")}
            images[:] = map(_as_photo_record, images)
        unfolder = Unfolder(document, layout, columns)
        if holds_records(images) and unfolder.records_beside_images():
            records = Unfolder(document, _IMAGES, columns).records(images, "image")
            about = {role: name for role, name in columns.items() if role != "caption"}
            listed = list(self._by_role(records, part, _IMAGES, about, reading))
        if document.value is None:
            records = delimited_records(document, layout, columns)
        else:
            records = unfolder.records(document.value, "annotation" if listed else "record")
        rows = list(self._by_role(records, part, layout, columns, reading))
        if document.value is None:
            restore_numbers(rows)
        if role := use_keys(rows, layout, columns, reading.passed_over):
            reading.used[role]["key"] = None
        if listed:
            _add_listed(rows, listed)
        rows = _without_rejected(rows, reading)
        return listed + rows if layout.lists_photos else rows

    def _by_role(
        self, records: Iterator[Row], part: Part, layout: Layout, columns: Columns, reading: Reading
    ) -> Iterator[Row]:
        unfolder = Unfolder(part.document, layout, columns)
        known: dict[tuple[str, ...], tuple[dict[str, list[str]], list[str], bool]] = {}
        names_key = "key" in columns.values()

        def plan(row: Row) -> tuple[dict[str, list[str]], list[str], bool]:
            if names_key and row.key is not None:
                row.values = {"key": row.key} | row.values
            if (header := tuple(row.values)) not in known:
                found = layout.find(map(str, header), columns, row.place)
                others = [name for name in header if not any(name in names for names in found.values())]
                known[header] = found, others, not layout.lacking(found)
                for role, names in found.items():
                    reading.used[role] |= dict.fromkeys(names)
            return known[header]

        for outer in records:
            is_flat = part.document.value is None or plan(outer)[2]
            for row in [outer] if is_flat else unfolder.opened(outer) or [outer]:
                found, others, whole = plan(row)
                record = row.values
                row.values = {role: _value(record, names, role, row) for role, names in found.items()}
                for name in others:
                    if len(seen := reading.unread[name]) < 2 and isinstance(record[name], str | int | float):
                        seen.add(str(record[name]))
                if (others or "file_name" in found) and columns.get("file_name") != "":
                    self._find_photo(row, record, found.get("file_name", []), others, part, layout, reading)
                if not whole and layout.lacking(row.values, keyed=row.key is not None):
                    raise row.error(layout.complaint(record, row.values, columns))
                yield row

    def _find_photo(
        self,
        row: Row,
        record: dict[str, Any],
        named: list[str],
        others: list[str],
        part: Part,
        layout: Layout,
        reading: Reading,
    ) -> None:
        """A photo, or a photo's name, is known by its look under any heading."""
        if "file_name" not in layout.roles:
            return
        name = row.values.get("file_name")
        held = [field for field in named if is_embedded(record[field])] if part.document.binary else []
        if part.document.binary and not held:
            held = [field for field in others if is_embedded(record[field])]
        if len(held) > 1:
            held = layout.find(held, {}, row.place).get("file_name") or held
        if len(held) > 1:
            raise row.error(f"the photo could be in any of {a_few(held)}; choose with {layout.option} file_name=NAME")
        if held:
            reading.used["file_name"][held[0]] = None
            photos = record[held[0]] if isinstance(record[held[0]], list) else [record[held[0]]]
            split = split_named(str(row.values.get("split"))) or row.split or part.split
            name = [self._embedded.add(photos[0], name if isinstance(name, str) else None, split, row)]
            name += [f"photo {number}" for number in range(2, len(photos) + 1)]
        if isinstance(name, dict):
            inner = merged({"": name})
            name = next((inner[names[0]] for names in _IMAGES.find(inner, {}, row.place).values()), name)
        if isinstance(name, list):
            reading.left_out[FURTHER_PHOTOS] += [f"{row.place}: {further}" for further in name[1:]]
            name = name[0] if name else None
        if named or held:
            row.values["file_name"] = name
            return
        hints = {field: record[field] for field in others if _looks_like_photo(record[field])}
        if hints and "image_id" in row.values:
            row.values["other_names"] = tuple(hints.items())
        elif len({without_address(hint).rpartition("/")[2] for hint in hints.values()}) > 1:
            raise row.error(f"the photo could be in any of {a_few(hints)}; choose with {layout.option} file_name=NAME")
        elif hints:
            field, row.values["file_name"] = next(iter(hints.items()))
            reading.used["file_name"][field] = None


def _value(record: dict[str, Any], names: list[str], role: str, row: Row) -> Any:
    if len(names) > 1:
        return [record[name] for name in names if record[name] != ""]
    return unpack_list(record[names[0]], row) if role in _LISTS else record[names[0]]


def _looks_like_photo(value: Any) -> bool:
    return isinstance(value, str) and "." in value and is_photo_name(without_address(value.strip()))


def _as_photo_record(image: Any) -> Any:
    """Among `images`, a plain `id` is the photo's. Karpathy's `imgid` only counts them, and `filepath` is a folder."""
    if not isinstance(image, dict):
        return image
    image = dict(image)
    if image.get("filename"):
        image.pop("imgid", None)
        if (folder := image.pop("filepath", None)) and not is_photo_name(folder):
            image["filename"] = f"{folder}/{image['filename']}"
    own = next((name for name in image if name.casefold() == "id"), None)
    if own and "image_id" not in image and "cocoid" not in image:
        image["image_id"] = image.pop(own)
    return image


def _add_listed(rows: list[Row], listed: list[Row]) -> None:
    """Give each annotation the file name and split that its image has."""
    images = {id_key(photo_of(image)[0]): image for image in listed}
    for row in rows:
        if (image_id := row.id("image_id")) is not None:
            if (image := images.get(id_key(image_id))) is None:
                raise row.error(f"the image_id {image_id!r} is not among the file's images")
            for role in ("file_name", "split"):
                if role in image.values:
                    row.values.setdefault(role, image.values[role])


def _without_rejected(rows: list[Row], reading: Reading) -> list[Row]:
    if "rejected" not in reading.used:
        return rows
    kept = []
    for row in rows:
        if re.search(r"\b(true|yes|1)\b", str(row.values.get("rejected")), re.IGNORECASE):
            reading.left_out[REJECTED].append(row.place)
        else:
            kept.append(row)
    return kept
