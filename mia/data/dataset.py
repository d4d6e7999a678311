"""A prepared data set: the folder that `mia prepare` writes and every recipe trains on.

manifest.json     format, fingerprint, extractor, file sizes and the summary; written last
photos.jsonl      a line a photo: [id, file name, split]. A photo's line number, from 0, is its row.
                  A photo that splits of questions share has a row in each; all but the last have ids such as train/42
captions.jsonl    a line a photo: its captions
boxes.jsonl       a line a photo: [[label, [x1, y1, x2, y2]], ...]; absent without true boxes
questions.jsonl   a line a question: [id, row, text, answers, main answer, question type, answer type]
journal.jsonl     see `mia.data.journal`
features/         see `mia.data.store`
derived/          what is built on first use and kept; for a read-only data set, that goes to the user's cache
"""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from mia.data.journal import IMPORTED, JOURNAL, Journal, Receipt, pictures_of
from mia.data.photos import open_photo
from mia.data.records import SPLITS, Id, Photo, Question, TrueBox, whole_photo_boxes
from mia.data.store import FeatureStore, check_size
from mia.errors import InputError, unknown
from mia.files import StrPath, cache_folder, content_digest, locked, read_versioned, write_json, written_aside
from mia.migrations import upgraded_spec
from mia.version import __version__

FORMAT = 1
MANIFEST = "manifest.json"
FEATURES = "features"
DERIVED = "derived"
_LOCKS = ".locks"
_PHOTOS, _CAPTIONS, _BOXES, _QUESTIONS = "photos.jsonl", "captions.jsonl", "boxes.jsonl", "questions.jsonl"
_BYTES_AT_ONCE = 1 << 20

Record = TypeVar("Record")


class PreparedData:
    """A folder that `mia prepare` made. `features[row]` gives a photo's `Regions`.

    Opening one reads its manifest and checks its files' sizes. Each table is read when it is first asked for.
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        if (self.folder / JOURNAL).exists() and not (self.folder / MANIFEST).exists():
            raise InputError(f"{folder}: not fully prepared; run the same `mia prepare` command again to finish it")
        manifest = read_versioned(self.folder / MANIFEST, "prepared data set", FORMAT)
        try:
            self.fingerprint: str = manifest["fingerprint"]
            self.extractor: dict[str, Any] = upgraded_spec(manifest["extractor"])
            self.label_names: list[str] = manifest["label_names"]
            self.images_dir: Path | None = manifest["images_dir"] and self.folder / manifest["images_dir"]
            self.summary: dict[str, Any] = manifest["summary"]
            self._sizes: dict[str, int] = manifest["tables"]
        except KeyError as error:
            raise InputError(f"{self.folder / MANIFEST}: damaged: it has no {error}") from error
        for name, size in self._sizes.items():
            check_size(self.folder / name, size)
        self.features = FeatureStore(self.folder / FEATURES)

    def __repr__(self) -> str:
        return f"PreparedData({str(self.folder)!r})"

    @cached_property
    def photos(self) -> list[Photo]:
        """Each photo's `id`, `file_name` and `split`. A photo's place in this list is its *row*."""
        return self._read(_PHOTOS, lambda id, file_name, split: Photo(id, file_name, sys.intern(split)))

    @cached_property
    def captions(self) -> list[tuple[str, ...]]:
        """Each row's captions, as the user wrote them."""
        return self._read(_CAPTIONS, lambda *captions: captions)

    @cached_property
    def questions(self) -> list[Question]:
        """Every split's questions, each with its answers and the row of its photo."""
        # Millions of answers are a few thousand words, so equal ones share one object.
        seen: dict[Any, Any] = {}
        shared = seen.setdefault

        def question(id: Any, photo: int, text: str, answers: list[str], *labels: Any) -> Question:
            return Question(id, photo, text, tuple(map(shared, answers, answers)), *map(shared, labels, labels))

        return self._read(_QUESTIONS, question)

    @cached_property
    def true_boxes(self) -> list[tuple[TrueBox, ...]] | None:
        """Each row's labelled objects, or None if the data set was prepared without them."""
        if _BOXES not in self._sizes:
            return None
        return self._read(_BOXES, lambda *boxes: tuple(TrueBox(sys.intern(label), tuple(box)) for label, box in boxes))

    @cached_property
    def named_rows(self) -> list[int]:
        """For each row, the one that its photo's id and name stand for: itself, unless splits share the photo."""
        last = {photo.file_name: row for row, photo in enumerate(self.photos)}
        return [last[photo.file_name] for photo in self.photos]

    @cached_property
    def receipts(self) -> list[Receipt]:
        """What each row's features were made from."""
        receipts = [one for one in Journal(self.folder).receipts() if not one.fault for _ in range(one.rows)]
        if len(receipts) != len(self.features):
            raise InputError(f"{self.folder / JOURNAL}: missing or cut short; copy or prepare the data set again")
        return receipts

    @cached_property
    def digests(self) -> list[str]:
        """Each row's digest of its photo's file, or of its features if they were imported without the photo."""
        return [receipt.photo or receipt.digest for receipt in self.receipts]

    @cached_property
    def pictures(self) -> list[str]:
        """A text for each row, which two rows of this data set share if their photos have equal bytes or pixels."""
        return pictures_of(self.receipts)

    @cached_property
    def box_fault(self) -> str:
        """Why the regions' boxes do not say where they lie, and what to do about it. Empty if they do."""
        if self.extractor.get("kind") != IMPORTED:
            return ""
        if len(boxes := self.features[0].boxes) > 1 and (boxes == whole_photo_boxes()).all():
            advice = "prepare features that have them, or extract the photos with --backbone or --detector"
            return f"these features came without boxes; {advice}"
        if any(receipt.unsized for receipt in self.receipts):
            advice = "prepare their files again into a new folder, with --images or with image_w and image_h in them"
            return f"these features' boxes are in pixels of photos of unknown size; {advice}"
        return ""

    def photo_digest(self, row: int) -> str:
        """That of the photo's file as it was prepared. Empty if the photo was never read."""
        return self.receipts[row].photo if self.extractor.get("kind") == IMPORTED else self.receipts[row].digest

    def open_photo(self, row: int) -> Image.Image:
        """A row's photo, from `images_dir`. One that is no longer what was prepared is refused."""
        advice = f"prepare a new data set with --images, and with --features {self.folder} to keep the features"
        if self.images_dir is None:
            raise InputError(f"{self.folder}: its photos are needed, but it was made without them; {advice}")
        path = self.images_dir / self.photos[row].file_name
        if not path.is_file():
            raise InputError(f"{path}: this photo of {self.folder} is needed, but is gone; put it back, or {advice}")
        photo = open_photo(path)
        if self.photo_digest(row) not in ("", content_digest(path)):
            raise InputError(f"{path}: has changed since {self.folder} was prepared; put the old one back, or {advice}")
        return photo

    def true_labels(self) -> dict[Id, set[str]] | None:
        """The labels of each photo's true objects, by id."""
        if self.true_boxes is None:
            return None
        return {photo.id: {box.label for box in own} for photo, own in zip(self.photos, self.true_boxes, strict=True)}

    def rows(self, split: str) -> list[int]:
        """The rows of the photos in "train", "val" or "test"."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return [row for row, photo in enumerate(self.photos) if photo.split == split]

    def other_photos(self, seed: int) -> np.ndarray:
        """For each row, that of another photo of its split, as a control needs."""
        others = np.arange(len(self.photos))
        for split in SPLITS:
            rows = np.random.default_rng(seed).permutation(self.rows(split)).astype(int)
            others[rows] = np.roll(rows, 1)
        return others

    def derived(self, name: str, build: Callable[[Path], None]) -> Path:
        """The folder `derived_path(name)`. If it is missing, `build` fills an empty folder, which then takes that name.

        Another process that wants the same one waits for it. `build` may itself ask for others.
        """
        path = self.derived_path(name)
        if not path.exists():
            with locked(path.parent / _LOCKS / name, wait=True):
                if not path.exists():
                    with written_aside(path) as aside:
                        aside.mkdir()
                        build(aside)
        return path

    def derived_path(self, name: str) -> Path:
        """Where that entry is, or would be written: in `derived/`, or in the user's cache if that is read-only."""
        own = self.folder / DERIVED
        if (own / name).exists() or (_can_write(own / _LOCKS) and _can_write(own)):
            return own / name
        return cache_folder() / DERIVED / Path(self.fingerprint).name / name

    def _read(self, name: str, make: Callable[..., Record]) -> list[Record]:
        records: list[Record] = []
        try:
            with (self.folder / name).open("rb") as file, _no_garbage_collection():
                while lines := file.readlines(_BYTES_AT_ONCE):
                    records += [make(*fields) for fields in json.loads(b"[%b]" % b",".join(lines))]
        except (ValueError, TypeError, RecursionError) as error:
            advice = "copy or prepare the data set again"
            raise InputError(f"{self.folder / name}: damaged at or after line {len(records) + 1}; {advice}") from error
        return records


def _can_write(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet. A read-only mount stops root too."""
    return os.access(next(place for place in (folder, *folder.parents) if place.exists()), os.W_OK)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector would search the growing table again and again for cycles, of which it has none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def encode_tables(
    photos: Iterable[Photo],
    captions: Iterable[Sequence[str]],
    questions: Iterable[Question],
    true_boxes: Iterable[Sequence[TrueBox]] | None,
) -> dict[str, bytes]:
    """The bytes of each table, by file name."""
    tables: dict[str, Iterable[Any]] = {
        _PHOTOS: ((photo.id, photo.file_name, photo.split) for photo in photos),
        _CAPTIONS: captions,
        _QUESTIONS: (
            (q.id, q.photo, q.text, q.answers, q.main_answer, q.question_type, q.answer_type) for q in questions
        ),
    }
    if true_boxes is not None:
        tables[_BOXES] = ([(box.label, box.box) for box in boxes] for boxes in true_boxes)
    encode = json.JSONEncoder(separators=(",", ":")).encode
    return {name: "".join(f"{encode(line)}\n" for line in lines).encode() for name, lines in tables.items()}


def write_data(folder: Path, tables: dict[str, bytes], **manifest: Any) -> None:
    """Complete a folder that holds its features. Until the manifest is in place, nothing takes it for a data set."""
    for name, table in tables.items():
        with written_aside(folder / name) as aside:
            aside.write_bytes(table)
    sizes = {name: len(table) for name, table in tables.items()}
    write_json(folder / MANIFEST, {"format": FORMAT, "mia": __version__, **manifest, "tables": sizes}, indent=2)
