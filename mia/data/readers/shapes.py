"""One step from JSON of any shape to flat records: in a list, under keys or split names, by column, or nested."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from mia.data.readers.columns import Columns, Layout
from mia.data.readers.documents import Document, Stream
from mia.data.readers.ids import split_named
from mia.data.readers.rows import Row
from mia.errors import InputError, a_few, log

MAX_NESTING = 6
_WRAPPERS = ("annotations", "questions", "data", "results", "predictions", "records", "rows", "items", "images")
_ABOUT_THE_FILE = ("info", "license", "licenses", "categories", "schema", "features", "meta", "metadata", "images")
_MOST_FIELDS = 500
_MOST_SPLITS = 20
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant")


class Unfolder:
    """Yields a document's records. A bare value, such as a caption under its id, is a record with the field `value`."""

    def __init__(self, document: Document, layout: Layout, columns: Columns) -> None:
        self._document, self._layout, self._columns = document, layout, columns
        self._wrappers = list(dict.fromkeys([*layout.wrappers, *_WRAPPERS]))

    def records(self, value: Any, unit: str = "record", split: str | None = None, depth: int = 0) -> Iterator[Row]:
        if not isinstance(value, dict):
            return self._listed(value, unit, split)
        if depth > MAX_NESTING:
            raise InputError(f"{self._document.place}: no records within {MAX_NESTING} levels of the top")
        return self._from_object(value, unit, split, depth)

    def records_beside_images(self) -> bool:
        """Whether the records are a list of their own, which refers to the document's `images`."""
        return (self._wrapper(self._document.value) or "images").casefold() != "images"

    def _from_object(self, value: dict[str, Any], unit: str, split: str | None, depth: int) -> Iterator[Row]:
        if len(value) > _MOST_FIELDS:
            yield from self._keyed(value, split)
        elif parts := self._by_split(value):
            if others := self._others(value, parts):
                raise InputError(
                    f"{self._document.place}: {a_few(others)} beside {a_few(parts)} is not train, val or test; "
                    "rename it, or take it out"
                )
            for name in parts:
                yield from self.records(value[name], f"{name} entry", split_named(name), depth + 1)
        elif all(isinstance(value.get(name), list) for name in ("columns", "data")):
            yield from self._under_columns(value, split)
        elif (wrapper := self._wrapper(value)) is not None:
            if others := self._others(value, [wrapper]):
                log.warning("%s: read %r, and not %s", self._document.place, wrapper, a_few(others))
            yield from self.records(value[wrapper], unit, split, depth + 1)
        elif not (found := self._find(value)) or (found.keys() == {"file_name"} and found["file_name"][1:]):
            yield from self._keyed(value, split)  # with no other field, photo1 and photo2 are ids
        elif all(isinstance(value[names[0]], list | dict) for names in found.values()):
            yield from self._by_column(value, [name for names in found.values() for name in names], split)
        else:
            yield from self._listed([value], unit, split)

    def _find(self, names: Iterable[str]) -> dict[str, list[str]]:
        return self._layout.find(names, self._columns, self._document.place)

    def _is_whole(self, record: dict[str, Any]) -> bool:
        return not self._layout.lacking(self._find(record))

    def _by_split(self, value: dict[str, Any]) -> list[str]:
        # Keys such as train_0001 are ids.
        names = [name for name in value if split_named(name) and not re.search(r"\d", re.sub(r"20\d\d$", "", name))]
        if len(value) > _MOST_SPLITS:
            return []
        for name in names:
            if not isinstance(value[name], list | dict | Iterator) and len(names) == len(value):
                raise InputError(f"{self._document.place}: expected a list of photos under {name!r}")
        return [name for name in names if isinstance(value[name], list | dict | Iterator)]

    def _wrapper(self, value: dict[str, Any]) -> str | None:
        """The member that holds the records, where the others only describe them."""
        named = [name for wrapper in self._wrappers for name in value if name.casefold() == wrapper]
        lists = [name for name in named if holds_records(value[name])]
        if lists:
            return next((name for name in lists if self._is_whole(value[name][0])), lists[0])
        # {"answers": [...]} is one question's record only if something beside the list says which question.
        if len(found := [name for names in self._find(value).values() for name in names]) == 1:
            member = value[found[0]]
            if holds_records(member) and self._is_whole(member[0]):
                return found[0]
        if self._is_whole(value):
            return None
        if named and isinstance(member := value[named[0]], dict):
            is_column = any(
                isinstance(c, dict) and c is not member and c.keys() == member.keys() for c in value.values()
            )
            return None if is_column else named[0]
        if named and isinstance(member, list) and not all(isinstance(item, str | int) for item in member or [{}]):
            return named[0]
        fitting = [name for name in value if holds_records(value[name]) and self._is_whole(value[name][0])]
        is_keyed = all(isinstance(member, list) for member in value.values())
        return fitting[0] if len(fitting) == 1 and not is_keyed else None

    def _others(self, value: dict[str, Any], read: list[str]) -> list[str]:
        """The members that hold records too."""
        others = [name for name in value if name not in read and name.casefold() not in _ABOUT_THE_FILE]
        return [name for name in others if holds_records(value[name]) and self._is_whole(value[name][0])]

    def _listed(self, items: Any, unit: str, split: str | None) -> Iterator[Row]:
        if not isinstance(items, list | Iterator | Stream):
            raise InputError(f"{self._document.place}: expected {self._layout.what}, found {reprlib.repr(items)}")
        lines = self._document.line_numbers
        for number, item in enumerate(items, 1):
            row = Row(
                self._document.place, "line" if lines else unit, lines[number - 1] if lines else number, item, split
            )
            if isinstance(item, list) and len(item) == 2:
                row.values = {"image" if self._document.binary else "key": item[0], "value": item[1]}
                row.key, row.shares_key = row.values.pop("key", None), True
            elif split and isinstance(item, str | int):
                row.key, row.values = item, {}
            elif not isinstance(item, dict):
                raise row.error(
                    f"expected {self._layout.what} as objects with named fields, found {reprlib.repr(item)}"
                )
            # JSON Lines may key each line's record: {"42": "a dog"}.
            elif lines and len(item) == 1 and not self._find(item) and not self._is_whole(_merged(item)):
                yield from (replace(one, unit="line", number=row.number) for one in self._keyed(item, split))
                continue
            yield row

    def _keyed(self, value: dict[str, Any], split: str | None) -> Iterator[Row]:
        for number, (key, item) in enumerate(value.items(), 1):
            # {"dog": 0.9} and [{"class": "dog"}] are a photo's concepts, not records about it.
            is_tags = self._layout.text == "concept" and not (
                isinstance(item, dict) and any(isinstance(v, list | str) for v in item.values())
            )
            many = holds_records(item) and not is_tags
            for record in item if many else [item if isinstance(item, dict) and not is_tags else {"value": item}]:
                yield Row(self._document.place, "entry", number, record, split, key, shares_key=many)

    def _by_column(self, table: dict[str, Any], read: list[str], split: str | None) -> Iterator[Row]:
        """From a list or an object for each column, as pandas saves a frame and an experiment its predictions."""
        columns = {name: dict(enumerate(c)) if isinstance(c, list) else c for name, c in table.items()}
        keys = columns[read[0]].keys()
        if uneven := next((name for name in read if columns[name].keys() != keys), None):
            counts = f"{len(keys)} in {read[0]!r}, and {len(columns[uneven])} in {uneven!r}"
            raise InputError(f"{self._document.place}: the columns do not have the same rows: {counts}")
        columns = {name: c for name, c in columns.items() if isinstance(c, dict) and c.keys() == keys}
        for number, key in enumerate(keys, 1):
            record = {name: column[key] for name, column in columns.items()}
            yield Row(self._document.place, "record", number, record, split, key if isinstance(key, str) else None)

    def _under_columns(self, table: dict[str, Any], split: str | None) -> Iterator[Row]:
        """From pandas' orient="split"."""
        header, index = list(map(str, table["columns"])), table.get("index")
        keys = index if isinstance(index, list) and len(index) == len(table["data"]) else [None] * len(table["data"])
        for number, (key, cells) in enumerate(zip(keys, table["data"], strict=True), 1):
            row = Row(self._document.place, "record", number, {}, split, key)
            if not isinstance(cells, list) or len(cells) != len(header):
                raise row.error(f"expected {len(header)} cells, found {reprlib.repr(cells)}")
            row.values = dict(zip(header, cells, strict=True))
            yield row

    def opened(self, row: Row, around: dict[str, Any] | None = None, depth: int = 0) -> list[Row]:
        """The records inside one that lacks a column, each with the fields around it; none if they lack it too."""
        own = _merged(row.values)
        record = (around or {}) | own
        if not self._layout.lacking(self._find(record), keyed=True):
            return [replace(row, values=record)]
        # Where a tool has a list of annotations, an empty one included, its other lists are a model's or drafts.
        lists = [name for name in own if name in self._layout.wrappers] or list(own)
        for name in lists if depth < MAX_NESTING else ():
            if holds_records(own[name]):
                outer = {other: value for other, value in record.items() if other not in (name, "id")}
                key = record.get("id") if row.key is None else row.key
                items = _exchanges(own[name], self._layout.text == "caption") or own[name]
                inner = [replace(row, values=item, key=key, shares_key=True) for item in items]
                if any(opened := [self.opened(one, outer, depth + 1) for one in inner]):
                    return [found for one, some in zip(inner, opened, strict=True) for found in some or [one]]
        return []


def holds_records(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, dict) for item in value)
        and "bytes" not in value[0]
    )


def _merged(record: dict[str, Any]) -> dict[str, Any]:
    """With the fields of the objects inside it, as under `data` or `row`, among its own."""
    inner = {name: value for name, value in record.items() if isinstance(value, dict) and "bytes" not in value}
    fields = {str(name): value for item in inner.values() for name, value in item.items()}
    return fields | {name: value for name, value in record.items() if name not in inner}


def _exchanges(turns: list[Any], as_captions: bool) -> list[dict[str, Any]]:
    """A conversation's questions and answers, as instruction data such as LLaVA's has them."""
    exchanges: list[dict[str, Any]] = []
    for turn in turns:
        speaker, text = turn.get("from", turn.get("role")), turn.get("value", turn.get("content"))
        if holds_records(text):
            text = " ".join(str(part.get("text") or "") for part in text)
        if speaker in _ASKERS and isinstance(text, str):
            exchanges.append({"question": text.replace("<image>", "").strip()})
        elif speaker in _ANSWERERS and exchanges:
            exchanges[-1]["caption" if as_captions else "answer"] = text
    return exchanges
