"""Giving a role to each field of a record, to the photo inside it, and to the key that it stands under."""

import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mia.data.photos import open_photo
from mia.data.readers.columns import NAMES_A_PHOTO, Columns, Found, Layout, plain
from mia.data.readers.ids import id_key, is_photo_name, split_named, without_address
from mia.data.readers.rows import Row, restore_numbers, unpack_list
from mia.data.readers.shapes import Unfolder
from mia.data.readers.sources import Part
from mia.errors import InputError, a_few

_LONGEST_NAME = 150
_SUFFIXES = {b"\x89PNG": ".png", b"RIFF": ".webp", b"GIF8": ".gif", b"BM": ".bmp", b"II*": ".tif", b"MM": ".tif"}

_LISTS = ("caption", "answer", "concept", "file_name")
_ROW_NUMBERS = ("index", "unnamed0", "column1", "row")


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


class _Plan(NamedTuple):
    found: Found
    others: list[str]
    whole: bool


@dataclass
class RoleFinder:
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
                if "further_photos" in row.values and "question" in record:
                    row.values["is_reply"] = True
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
            if further := [other for other in further if other != name]:
                row.values["further_photos"] = further
        row.values["file_name"] = name

    def _look_for_names(self, row: Row, others: dict[str, Any]) -> None:
        """A photo's name is known by its look under any heading. Beside an id, it is evidence for the join."""
        names = {name: value for name, value in others.items() if _looks_like_photo(value)}
        if "image_id" in row.values:
            row.values["other_names"] = tuple(names.items())
        elif names:
            distinct = {without_address(value).rpartition("/")[2]: name for name, value in names.items()}
            row.values["file_name"] = names[self._only(row, list(distinct.values()))]
        elif "id" in row.values and self.layout.own_id == "image_id":
            rivals = ((name, value) for name, value in others.items() if plain(name) not in _ROW_NUMBERS)
            row.values["other_names"] = tuple((name, str(value)) for name, value in rivals if type(value) in (int, str))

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


def use_keys(rows: Sequence[Row], layout: Layout, columns: Columns, unread: Sequence[str]) -> str | None:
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
