"""A command's work on many photos: a few at a time, printed as it is done, and kept so that it can go on."""

import argparse
import contextlib
import csv
import json
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from mia.cli.options import PartlyFailedError, is_main_process
from mia.errors import InputError, a_few, log
from mia.files import check_destination, content_digest, locked, read_versioned, short_digest, write_json
from mia.outputs import Output, inert

if TYPE_CHECKING:
    from mia.concepts import OpenedPhotos
    from mia.data.records import Id

FORMAT = 1
_HEAD, _JOURNAL, _NOTE = "job.json", "done.jsonl", "written"
#: The file is written again after this many seconds, and at most for this share of the time.
_SECONDS_BETWEEN_WRITES, _SHARE_OF_WRITING = 2, 0.05
_CELLS = {"point": ("x", "y"), "box": ("x1", "y1", "x2", "y2")}

Record = dict[str, Any]


class GivenPhoto(NamedTuple):
    path: Path
    id: "Id"
    name: str


#: From some photos, opened and as they were given, to a result for each.
Work = Callable[["OpenedPhotos", list[GivenPhoto]], Sequence[Any]]


class Done(NamedTuple):
    """The `digest` of the file that the `result` is of. If it could not be read, `fault` says why."""

    photo: GivenPhoto
    digest: str = ""
    result: Any = ()
    fault: str = ""


def add_photos(parser: argparse.ArgumentParser, meaning: str = "photos, or folders of them", *, out: str = "") -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="PHOTO_OR_DIR", help=meaning)
    records = "also write the records, as .jsonl, .csv or .json; the same command goes on where it stopped"
    add("--out", metavar="FILE", required=bool(out), help=out or records)
    add("--force", action="store_true", help="replace a file that another command, model or keys have made")
    add("--skip-broken", action="store_true", help="exit with 0 even if some photos cannot be read")


def given_photos(places: Sequence[str]) -> list[GivenPhoto]:
    """A name is relative to its folder, unless two photos would then share an id."""
    from mia.data.photos import find_photos, photo_id

    if not places:
        raise InputError("give photos or folders of photos")
    names: dict[Path, str] = {}
    for place in map(Path, places):
        if not place.exists():
            raise InputError(f"{place}: no such photo or folder")
        folder, found = (place, find_photos(place)) if place.is_dir() else (place.parent, [place])
        names |= {path: path.relative_to(folder).as_posix() for path in found}
    if len({*map(photo_id, names.values())}) < len(names):
        return [GivenPhoto(path, path.as_posix(), path.as_posix()) for path in names]
    return [GivenPhoto(path, photo_id(name), name) for path, name in names.items()]


class Job:
    """Make it before loading a model, since it refuses an `--out` that cannot be written.

    Under torchrun the processes take batches in turn, and the first alone prints and writes.
    """

    def __init__(
        self, arguments: argparse.Namespace, command: str, photos: Sequence[GivenPhoto], *, keeps_records: bool = True
    ) -> None:
        self.photos, self._arguments = photos, arguments
        self._unread: list[str] = []
        self._file = RecordFile(arguments, command) if keeps_records and arguments.out and is_main_process() else None

    def results(self, work: Work, wanted: Sequence[int] | None = None) -> Iterator[list[Done]]:
        """Batch by batch, for the photos at the places `wanted`, and only in the first process."""
        from tqdm import tqdm

        from mia.concepts.photos import PHOTOS_AT_ONCE, one_ahead
        from mia.data_prep.extraction import launched_processes

        with launched_processes() as processes:
            wanted = processes.broadcast(range(len(self.photos)) if wanted is None else wanted)
            # A batch is the same after a stop, so that its last digits are too.
            batches: dict[int, list[GivenPhoto]] = {}
            for place in wanted:
                batches.setdefault(place // PHOTOS_AT_ONCE, []).append(self.photos[place])
            own = one_ahead(_opened, list(batches.values())[processes.rank :: processes.count])
            total, quiet = len(self.photos), True if processes.rank else None
            with tqdm(
                total=total, initial=total - len(wanted), unit="photo", delay=1, leave=False, disable=quiet
            ) as bar:
                for _ in range(0, len(batches), processes.count):
                    for batch in processes.gather(_carried_out(work, *next(own, _opened([])))):
                        for done in (done for done in batch if done.fault):
                            self._unread.append(done.fault)
                            if len(self.photos) > 1:
                                log.warning("Left out %s", done.fault)
                        yield batch
                        bar.update(len(batch))

    def write(
        self, work: Work, made_by: Mapping[str, Any], columns: Sequence[str], lines: Callable[[Record], str]
    ) -> None:
        """Print and keep the records that `work` gives for each photo. `made_by` has all else that decides them."""
        from tqdm import tqdm

        with contextlib.ExitStack() as stack:
            wanted = stack.enter_context(self._file.opened(self.photos, made_by, columns)) if self._file else None
            as_json = self._arguments.json and is_main_process()
            array = stack.enter_context(_JsonArray(sys.stdout)) if as_json else None
            for batch in stack.enter_context(contextlib.closing(self.results(work, wanted))):  # type: ignore[type-var]
                if self._file:
                    self._file.add(batch)
                with tqdm.external_write_mode():
                    for record in (record for done in batch for record in done.result):
                        array.add(record) if array else print(lines(record))
                    sys.stdout.flush()
        self.finish()

    def finish(self) -> None:
        """End the command with a status that says whether every photo was read."""
        if len(self._unread) == len(self.photos):
            raise InputError(f"{'no photo can be read; ' * (len(self.photos) > 1)}{self._unread[0]}")
        if self._unread and not self._arguments.skip_broken:
            raise PartlyFailedError(
                f"{len(self._unread):,} of {len(self.photos):,} photos cannot be read; the others are done"
            )


def _opened(photos: list[GivenPhoto]) -> tuple["OpenedPhotos", list[Done]]:
    from mia.concepts import OpenedPhotos
    from mia.data.photos import open_photo

    batch, each = OpenedPhotos([]), []
    for photo in photos:
        try:
            digest = _digest(photo.path)  # first, so that a photo which changes meanwhile is done again
            batch.images.append(open_photo(photo.path))
            each.append(Done(photo, digest))
        except InputError as error:
            each.append(Done(photo, fault=str(error)))
    return batch, each


def _carried_out(work: Work, batch: "OpenedPhotos", each: list[Done]) -> list[Done]:
    results = iter(work(batch, [done.photo for done in each if not done.fault]) if batch.images else ())
    return [done if done.fault else done._replace(result=next(results)) for done in each]


def _digest(path: Path) -> str:
    try:
        return content_digest(path)
    except OSError:
        return ""


class _Entry(NamedTuple):
    digest: str
    path: str
    offset: int


class RecordFile:
    """The file that `--out` names. It is always whole, since it is made from a journal in a hidden folder beside it.

    job.json     the format, and digests of what makes the records
    done.jsonl   a line a photo: its name, its file's digest and place, and its records. A later line wins
    """

    def __init__(self, arguments: argparse.Namespace, command: str) -> None:
        self.path, self._force = Path(arguments.out), arguments.force
        if self.path.suffix.lower() not in (".jsonl", ".csv", ".json"):
            raise InputError(f"{self.path}: --out names a .jsonl, a .csv or a .json file")
        self._folder = self.path.with_name(f".{self.path.name}.job")
        inputs = [
            arguments.folder,
            *(path for key in ("others", "questions") for path in vars(arguments).get(key) or ()),
        ]
        self._out = Output(self.path, command, inputs=inputs, force=self._force, note=self._folder / _NOTE)
        self._entries: dict[str, _Entry] = {}

    @contextlib.contextmanager
    def opened(
        self, photos: Sequence[GivenPhoto], made_by: Mapping[str, Any], columns: Sequence[str]
    ) -> Iterator[list[int]]:
        """Yields the places of the photos that are new or changed. The file is written however the block ends."""
        check_destination(self._folder, "a job's journal", allowed=[_HEAD, _JOURNAL, _NOTE])
        with locked(self._folder):
            self._begin({key: short_digest(value) for key, value in made_by.items()})
            with (self._folder / _JOURNAL).open("a+b") as self._journal:
                self._read()
                self._columns, self._names = columns, self._names_to_keep(photos)
                wanted = [place for place, photo in enumerate(photos) if not self._is_done(photo)]
                for place in wanted:
                    self._entries.pop(photos[place].name, None)
                if done := len(photos) - len(wanted):
                    log.info("%s has %s of the %s photos already", self.path, f"{done:,}", f"{len(photos):,}")
                self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
                try:
                    yield wanted
                finally:
                    if self._entries or self.path.exists():
                        self._write()

    def _begin(self, made_by: dict[str, str]) -> None:
        head = self._folder / _HEAD
        before = read_versioned(head, "job", FORMAT).get("made_by", {}) if head.exists() else {}
        was_deleted = (self._folder / _NOTE).exists() and not self.path.exists()
        if before == made_by and not was_deleted:
            return
        if before and self.path.exists() and not self._force:
            other = " and ".join(key for key in made_by if before.get(key) != made_by[key]) or "command"
            raise InputError(
                f"{self.path}: was made with other {other}; name another file, or add --force to start again"
            )
        for name in (_JOURNAL, _NOTE) if was_deleted else (_JOURNAL,):
            (self._folder / name).unlink(missing_ok=True)
        write_json(head, {"format": FORMAT, "made_by": made_by})

    def _read(self) -> None:
        """A line that a crash has cut short goes, with all after it."""
        offset = self._journal.seek(0)
        with contextlib.suppress(ValueError, TypeError):
            while (line := self._journal.readline()).endswith(b"\n"):
                name, digest, path, _ = json.loads(line)
                self._entries[name] = _Entry(digest, path, offset)
                offset += len(line)
        self._journal.truncate(offset)

    def _names_to_keep(self, photos: Sequence[GivenPhoto]) -> list[str]:
        """Those given, and then earlier photos that are not among them under any name."""
        paths = {photo.name: os.path.realpath(photo.path) for photo in photos}
        for name, entry in self._entries.items():
            is_elsewhere = paths.get(name, entry.path) != entry.path and Path(entry.path).exists()
            if is_elsewhere and _digest(Path(paths[name])) != entry.digest and not self._force:
                advice = "name another file, give both folders at once, or add --force to replace such records"
                raise InputError(f"{self.path}: its {name} is {entry.path}, and not {paths[name]}; {advice}")
        given = set(paths.values())
        absent = [name for name, entry in self._entries.items() if name not in paths and entry.path not in given]
        if absent:
            log.info("%s keeps its records of photos that are not given now: %s", self.path, a_few(absent, 3))
        return [*paths, *absent]

    def _is_done(self, photo: GivenPhoto) -> bool:
        entry = self._entries.get(photo.name)
        return bool(entry and entry.digest and entry.digest == _digest(photo.path))

    def add(self, batch: Sequence[Done]) -> None:
        """A photo that could not be read has no records and no digest, so it is tried again next time."""
        offset, lines = self._journal.seek(0, os.SEEK_END), list[bytes]()
        for photo, digest, records, _ in batch:
            entry = _Entry(digest, os.path.realpath(photo.path), offset + sum(map(len, lines)))
            lines.append(json.dumps([photo.name, digest, entry.path, records]).encode() + b"\n")
            self._entries[photo.name] = entry
        self._journal.write(b"".join(lines))
        self._journal.flush()
        if (started := time.monotonic()) >= self._next_write:
            self._write()
            self._next_write = started + max(_SECONDS_BETWEEN_WRITES, (time.monotonic() - started) / _SHARE_OF_WRITING)

    def _records(self) -> Iterator[Record]:
        for entry in filter(None, map(self._entries.get, self._names)):
            self._journal.seek(entry.offset)
            yield from json.loads(self._journal.readline() or "[[]]")[-1]

    def _write(self) -> None:
        os.fsync(self._journal.fileno())
        # Without the mark at its start, Excel takes a CSV file for the system's old encoding.
        encoding = "utf-8-sig" if (kind := self.path.suffix.lower()) == ".csv" else "utf-8"
        with (
            self._out.writing() as aside,
            aside.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
        ):
            if kind == ".csv":
                table = csv.DictWriter(file, self._columns)
                table.writeheader()
                table.writerows(row for record in self._records() for row in _rows(record))
            elif kind == ".jsonl":
                file.writelines(f"{json.dumps(record)}\n" for record in self._records())
            else:
                with _JsonArray(file) as array:
                    for record in self._records():
                        array.add(record)


def _rows(record: Record) -> Iterable[Record]:
    """A row for each item of the list that a record may hold, such as its concepts."""
    cells: Record = {}
    items: list[Record] = []
    for key, value in record.items():
        if key in _CELLS:
            cells |= zip(_CELLS[key], value, strict=True)
        elif isinstance(value, list):
            items = value
        else:
            cells[key] = inert(value)
    return [cells | row for item in items for row in _rows(item)] or [cells]


class _JsonArray(contextlib.AbstractContextManager):
    """Writes what `json.dumps(records, indent=1)` gives, a record at a time. It is closed however the block ends."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._before = file, "[\n"

    def add(self, record: Record) -> None:
        self._file.write(self._before + textwrap.indent(json.dumps(record, indent=1), " "))
        self._before = ",\n"

    def __exit__(self, kind: object, *_: object) -> None:
        if self._before != "[\n":
            self._file.write("\n]\n")
        elif kind is None:
            self._file.write("[]\n")
