"""Reference captions: COCO's and Karpathy's JSON, Flickr8k's token file, and tables."""

from mia.data.readers.columns import Columns
from mia.data.readers.documents import Document, Paths, as_paths, open_document
from mia.data.readers.entries import Entries, Entry, adopt_plain_ids, photo_of
from mia.data.readers.rows import Row
from mia.data.readers.tables import PHOTO, Layout, is_keyed, keyed_rows, read_rows, record_rows
from mia.errors import InputError

_TABLE = Layout("captions", (PHOTO, ("caption",)), ("split",), second="caption")
_IMAGES = Layout("images", (PHOTO,), ("split", "caption"))
_ANNOTATIONS = Layout("captions", (("image_id",), ("caption",)))


def read_captions(paths: Paths, columns: Columns | None = None) -> list[Entry]:
    """The photos of one or several files, in the order of their first mention. Empty captions are kept."""
    entries = Entries()
    paths = as_paths(paths)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"a file of captions is given twice: {', '.join(map(str, paths))}")
    for path in paths:
        document = open_document(path)
        images, annotations = image_rows(document, columns), document.member("annotations")
        if images is None:
            _add(entries, _table_rows(document, columns))
            continue
        _add(entries, images)
        if isinstance(annotations, list):
            rows = record_rows(document, annotations, _ANNOTATIONS, _only(columns, "caption"), "annotation")
            if images and (stray := next((row for row in rows if photo_of(row)[0] not in entries), None)):
                raise stray.error(f"the image_id {stray.id('image_id')!r} is not among the file's images")
            _add(entries, rows)
        if not annotations and not any("caption" in row.values for row in images):
            raise InputError(f"{path}: the file lists images but no captions")
    return entries.finished()


def image_rows(document: Document, columns: Columns | None) -> list[Row] | None:
    """The `images` of COCO's or Karpathy's layout, or None for a file with neither."""
    images = document.member("images")
    if not isinstance(images, list):
        return None
    rows = record_rows(document, images, _IMAGES, _only(columns, "split"), "image")
    for row, image in zip(rows, images, strict=True):
        if "imgid" in image and "cocoid" not in image and "file_name" in row.values:
            del row.values["image_id"]  # Karpathy's imgid only counts the records.
        if "id" in row.values:
            row.values.setdefault("image_id", row.values["id"])
        if image.get("filepath") and image.get("filename"):
            row.values["file_name"] = f"{image['filepath']}/{image['filename']}"
    return rows


def _table_rows(document: Document, columns: Columns | None) -> list[Row]:
    if is_keyed(document, _TABLE, columns):
        return keyed_rows(document, "image_id", "caption")
    rows = read_rows(document, _TABLE, columns)
    adopt_plain_ids(rows)
    return rows


def _add(entries: Entries, rows: list[Row]) -> None:
    for row in rows:
        position = entries.add(row)
        entries.captions[position] += [caption.strip() for caption in row.texts("caption")]


def _only(columns: Columns | None, role: str) -> Columns:
    return {role: columns[role]} if columns and role in columns else {}
