"""Rows with their columns found by role, from any source."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mia.data.readers.columns import Columns, Layout, check_roles, plain
from mia.data.readers.delimited import NoHeaderError, delimited_records
from mia.data.readers.ids import id_key, is_photo_name
from mia.data.readers.roles import EmbeddedPhotos, Reading, RoleFinder, use_keys
from mia.data.readers.rows import Row, photo_of, restore_numbers
from mia.data.readers.shapes import Unfolder, holds_records
from mia.data.readers.sources import Part, Source, Sources, locate, open_sources, parts_of
from mia.errors import InputError, a_few, log

REJECTED = "records marked as rejected or precanned (--column rejected= keeps them)"
_IMAGES = Layout("images", (("file_name", "image_id"),), ("split", "caption"))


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
        if layout.own_id in reading.used:
            reading.unread |= {name: set() for name in reading.used.pop("id", ())}
        for role, name in self.columns.items():
            if name and role in layout.roles and plain(name) not in map(plain, reading.used.get(role, ())):
                # One option serves all the files of a command, so some may well lack the column.
                fault = f"{source.path}: has no column {name!r} for {layout.choice(role, name)}"
                if role not in reading.used and (near := get_close_matches(name, reading.passed_over, 1, 0.7)):
                    raise InputError(f"{fault}. Did you mean {near[0]!r}?")
                log.warning("%s", fault)

    def leave_out(self, reason: str, rows: list[Row], among: list[Row]) -> None:
        """Count rows that are about several photos, which would teach one photo what another shows."""
        if len(rows) == len(among):
            raise rows[0].error(f"there are only {reason}; give each record one photo")
        places = self.readings[0].left_out[reason] = list(dict.fromkeys(row.place for row in rows))
        log.warning("Left out %d %s, from %s on", len(places), reason, places[0])

    def _read_part(self, part: Part, layout: Layout, reading: Reading) -> list[Row]:
        document, columns, listed = part.document, self.columns, []
        images = document.member("images")
        if holds_records(images):
            # These ids are COCO's own, whatever the columns of another file are called.
            columns = {role: name for role, name in columns.items() if role not in ("image_id", "id")}
            images[:] = map(_as_photo_record, images)
        unfolder = Unfolder(document, layout, columns)
        if holds_records(images) and unfolder.records_beside_images():
            records = unfolder.records(images, "image")
            about = {role: name for role, name in columns.items() if role != "caption"}
            listed = list(RoleFinder(part, _IMAGES, about, reading, self._embedded).rows(records))
        if document.value is None:
            records = delimited_records(document, layout, columns)
        else:
            records = unfolder.records(document.value, "annotation" if listed else "record")
        rows = list(RoleFinder(part, layout, columns, reading, self._embedded).rows(records))
        if document.value is None:
            restore_numbers(rows)
        if role := use_keys(rows, layout, columns, reading.passed_over):
            reading.used[role]["key"] = None
        if listed:
            _add_listed(rows, listed)
        rows = _without_rejected(rows, reading)
        _check_names(rows, layout)
        return listed + rows if layout.lists_photos else rows


def _as_photo_record(image: Any) -> Any:
    """Among `images`, a plain `id` is the photo's. Karpathy's `imgid` numbers them, and `filepath` is a folder."""
    if not isinstance(image, dict):
        return image
    image = dict(image)
    if image.get("filename"):
        if (number := image.pop("imgid", None)) is not None and "cocoid" not in image:
            image["image_number"] = number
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
            row.values["image_id"] = photo_of(image)[0]
            for role in ("file_name", "split"):
                if role in image.values:
                    row.values.setdefault(role, image.values[role])


def _check_names(rows: list[Row], layout: Layout) -> None:
    """Where the other records give a file name, the id of one that has lost its own may be another photo's name."""
    nameless = [row for row in rows if row.values.get("file_name") in (None, "")]
    if 0 < len(nameless) < len(rows):
        named = {str(row.values.get("image_id")) for row in rows if row.values.get("file_name") not in (None, "")}
        for row in nameless:
            if "image_id" in row.values and row.key is None and str(row.values["image_id"]) not in named:
                advice = "fill it in" + (f", or go by ids with {layout.option} file_name=" if layout.option else "")
                raise row.error(f"the row has no file name, unlike others; {advice}")
            if "image_id" not in row.values and layout.own_id == "image_id":
                raise row.error("the row names no photo")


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
