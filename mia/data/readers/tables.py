"""Any source as a table: each field of a record, the photo inside it and the key that it stands under get a role."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from mia.data.readers.columns import NAMES_A_PHOTO, Columns, Found, Layout, check_roles, plain
from mia.data.readers.ids import id_key, is_photo_name, split_named, without_address
from mia.data.readers.rows import Row, restore_numbers, unpack_list
from mia.data.readers.shapes import NoHeaderError, Unfolder, delimited_records, holds_records
from mia.data.readers.sources import EmbeddedPhotos, Part, Source, Sources, is_embedded, locate, open_sources, parts_of
from mia.errors import InputError, a_few, log

REJECTED = "records marked as rejected or precanned (--column rejected= keeps them)"
_IMAGES = Layout("images", (("file_name", "image_id"),), ("split", "caption"))
_LISTS = ("caption", "answer", "concept", "file_name")
_ROW_NUMBERS = ("index", "unnamed0", "column1", "row")


@dataclass
class Reading:
    """What became of one source's fields: those `used` for each role, and the `unread`, with up to two values each."""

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
        if layout.own_id in reading.used:
            reading.unread |= {name: set() for name in reading.used.pop("id", ())}
        for role, name in self.columns.items():
            if name and role in layout.roles and plain(name) not in map(plain, reading.used.get(role, ())):
                # One option serves all the files of a command, so some may well lack the column.
                fault = f"{source.path}: has no column {name!r} for {layout.choice(role, name)}"
                if role not in reading.used and (near := get_close_matches(name, reading.passed_over, 1, 0.7)):
                    raise InputError(f"{fault}. Did you mean {near[0]!r}?")
                log.warning("%s", fault)

    def leave_out(self, reason: str, rows: list[Row], unfit: Callable[[Row], object]) -> list[Row]:
        """Without the rows that would teach one photo what another shows, which are counted."""
        if places := list(dict.fromkeys(row.place for row in rows if unfit(row))):
            if all(map(unfit, rows)):
                raise rows[0].error(f"there are only {reason}; give each record one photo")
            self.readings[0].left_out[reason] = places
            log.warning("Left out %d %s, from %s on", len(places), reason, places[0])
        return [row for row in rows if not unfit(row)]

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
            listed = list(_RoleFinder(part, _IMAGES, about, reading, self._embedded).rows(records))
        finder = _RoleFinder(part, layout, columns, reading, self._embedded)
        if document.value is None:
            restore_numbers(rows := list(finder.rows(delimited_records(document, layout, columns))))
        else:
            rows = list(finder.rows(unfolder.records(document.value, "annotation" if listed else "record")))
        if role := _use_keys(rows, layout, columns, reading.passed_over):
            reading.used[role]["key"] = None
        if listed:
            _add_listed(rows, listed)
        if rejected := [row.place for row in rows if _is_rejected(row)]:
            reading.left_out[REJECTED] += rejected
            rows = [row for row in rows if not _is_rejected(row)]
        _check_names(rows, layout)
        return listed + rows if layout.lists_photos else rows


def _as_photo_record(image: dict[str, Any]) -> dict[str, Any]:
    """Among `images`, a plain `id` is the photo's. Karpathy's `imgid` numbers them, and `filepath` is a folder."""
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
    images = {id_key(image.photo.id): image for image in listed}
    for row in rows:
        if (image_id := row.id("image_id")) is not None:
            if (image := images.get(id_key(image_id))) is None:
                raise row.error(f"the image_id {image_id!r} is not among the file's images")
            row.values["image_id"] = image.photo.id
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


def _is_rejected(row: Row) -> bool:
    return "rejected" in row.values and bool(re.search(r"\b(true|yes|1)\b", str(row.values["rejected"]), re.IGNORECASE))


class _Plan(NamedTuple):
    found: Found
    others: list[str]
    whole: bool


@dataclass
class _RoleFinder:
    """Turns the records of one part into rows of `layout`."""

    part: Part
    layout: Layout
    columns: Columns
    reading: Reading
    embedded: EmbeddedPhotos
    _plans: dict[tuple[str, ...], _Plan] = field(default_factory=dict)

    def rows(self, records: Iterable[Row]) -> Iterator[Row]:
        unfolder = Unfolder(self.part.document, self.layout, self.columns)
        names_key = "key" in self.columns.values()
        for outer in records:
            if names_key and outer.key is not None:
                outer.values = {"key": outer.key} | outer.values
            if (plan := self._plan(outer)).whole or self.part.document.value is None:
                yield self._by_role(outer, plan)
            else:
                yield from (self._by_role(row, self._plan(row)) for row in unfolder.opened(outer) or [outer])

    def _plan(self, row: Row) -> _Plan:
        if (header := tuple(row.values)) not in self._plans:
            found = self.layout.find(header, self.columns, row.place)
            others = [name for name in header if not any(name in names for names in found.values())]
            self._plans[header] = _Plan(found, others, not self.layout.lacking(found))
            for role, names in found.items():
                self.reading.used[role] |= dict.fromkeys(names)
        return self._plans[header]

    def _by_role(self, row: Row, plan: _Plan) -> Row:
        record, row.values = row.values, {}
        for role, names in plan.found.items():
            value = record[names[0]] if len(names) == 1 else _filled(record[name] for name in names)
            row.values[role] = unpack_list(value, row) if role in _LISTS else value
        for name in plan.others:
            if len(seen := self.reading.unread[name]) < 2 and isinstance(record[name], str | int | float):
                seen.add(str(record[name]))
        if self.columns.get("file_name") != "":
            if self.part.document.binary:
                self._take_embedded(row, record, plan)
            if "file_name" in row.values:
                self._take_one_name(row)
                row.is_reply = "question" in record
            elif plan.others:
                self._look_for_names(row, {name: record[name] for name in plan.others})
        if not plan.whole and self.layout.lacking(row.values, keyed=row.key is not None):
            raise row.error(self.layout.complaint(record, row.values, self.columns))
        return row

    def _take_embedded(self, row: Row, record: dict[str, Any], plan: _Plan) -> None:
        held = [name for name in plan.found.get("file_name", ()) if is_embedded(record[name])]
        if not held and (others := [name for name in plan.others if is_embedded(record[name])]):
            held = self.layout.find(others, {}, row.place).get("file_name") or [self._only(row, others)]
            self.reading.used["file_name"] |= dict.fromkeys(held)
        if not held:
            return
        photos = [one for name in held for one in (record[name] if isinstance(record[name], list) else [record[name]])]
        split = split_named(str(row.values.get("split"))) or row.split or self.part.split
        given = row.values.get("file_name")
        name = self.embedded.add(photos[0], given if isinstance(given, str) else None, split, row)
        row.values["file_name"] = [name, *(f"photo {number}" for number in range(2, len(_filled(photos)) + 1))]

    def _take_one_name(self, row: Row) -> None:
        name = row.values["file_name"]
        if isinstance(name, dict):
            name = next((name[names[0]] for names in NAMES_A_PHOTO.find(name, {}, row.place).values()), name)
        if isinstance(name, list):
            name, *further = _filled(name) or [None]
            row.further_photos = [other for other in further if other != name]
        row.values["file_name"] = name

    def _look_for_names(self, row: Row, others: dict[str, Any]) -> None:
        """A photo's name is known by its look under any heading. Beside an id, it is evidence for the join."""
        names = {name: value for name, value in others.items() if _looks_like_photo(value)}
        if "image_id" in row.values:
            row.other_names = tuple(names.items())
        elif names:
            distinct = {without_address(value).rpartition("/")[2]: name for name, value in names.items()}
            row.values["file_name"] = names[self._only(row, list(distinct.values()))]
        elif "id" in row.values and self.layout.own_id == "image_id":
            rivals = ((name, value) for name, value in others.items() if plain(name) not in _ROW_NUMBERS)
            row.other_names = tuple((name, str(value)) for name, value in rivals if type(value) in (int, str))

    def _only(self, row: Row, names: list[str]) -> str:
        if len(names) > 1:
            advice = f"choose with {self.layout.choice('file_name')}"
            raise row.error(f"the photo could be in any of {a_few(names)}; {advice}")
        self.reading.used["file_name"][names[0]] = None
        return names[0]


def _filled(cells: Iterable[Any]) -> list[Any]:
    return [cell for cell in cells if cell is not None and not (isinstance(cell, str) and not cell)]


def _looks_like_photo(value: Any) -> bool:
    return isinstance(value, str) and "." in value and is_photo_name(without_address(value.strip()))


def _use_keys(rows: Sequence[Row], layout: Layout, columns: Columns, unread: Sequence[str]) -> str | None:
    """Give each key the role that its record lacks, and say which that was. An id inside the record wins."""
    keyed = [row for row in rows if row.key is not None]
    keys = [Row(row.source, row.unit, row.number, {"id": row.key}) for row in keyed]
    if all(isinstance(row.key, str) for row in keyed):
        restore_numbers(keys)
    count_rows = {key.id("id") for key in keys} == set(range(len(keys)))
    own_id, used = layout.own_id, None
    for row, key in zip(keyed, keys, strict=True):
        name, values = key.values["id"], row.values
        if row.shares_key and own_id == "image_id":
            values.pop("id", None)  # it numbers the caption
        has_photo = "file_name" in values or "image_id" in values
        if is_photo_name(name) and "file_name" not in values:
            role = "file_name"
        elif own_id == "question_id" and layout.lacking(values) == [("file_name", "image_id")]:
            role = "image_id"
        elif own_id in values or columns.get(own_id) == "" or (has_photo and (own_id == "image_id" or row.shares_key)):
            continue
        elif count_rows and has_photo and "question" in values:
            continue  # the question and its photo say more than the row's number does
        elif "id" in values:
            if not count_rows and id_key(name) != str(row.id("id")):
                raise row.error(
                    f"the {own_id} could be its key {name!r} or its id {row.id('id')!r}; "
                    f"choose with {layout.choice(own_id, 'key')} or {layout.choice(own_id, 'id')}"
                )
            continue
        else:
            role = own_id
        if role == "image_id" and count_rows and unread and not row.shares_key:
            raise row.error(
                f"the keys may only number the rows; if one of {a_few(unread)} names the photo, add "
                f"{layout.choice('image_id')}, and otherwise {layout.choice('image_id', 'key')}"
            )
        values[role], used = name, role
    for row in keyed:
        if layout.lacking(row.values):
            raise row.error(layout.complaint(["key", *unread], row.values, columns))
    return used
