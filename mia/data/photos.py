"""Finding and opening photos. Preparing data and captioning a new photo share this one loader."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mia.data.records import Id
from mia.errors import InputError
from mia.files import StrPath

MAX_PIXELS = 120_000_000

# Pillow knows more formats, and opens some of them (EPS) by starting another program.
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm"),
}
PHOTO_SUFFIXES = frozenset(suffix for suffixes in _SUFFIXES_BY_FORMAT.values() for suffix in suffixes)
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_COCO_STEM = re.compile(r"(?:COCO_[a-z-]+[0-9]{4}_)?([0-9]{12})", re.IGNORECASE)


def photo_id(file_name: StrPath) -> Id:
    """The number in a COCO name (`COCO_val2014_000000000042.jpg`, `000000000042.jpg`); any other name is its own id."""
    name = Path(file_name).as_posix()
    match = _COCO_STEM.fullmatch(PurePosixPath(name).stem)
    return int(match[1]) if match else name


def find_photos(folder: StrPath) -> list[Path]:
    """The photos in `folder` and below it, by name."""
    return [Path(folder, name) for name in list_folder(folder)[0]]


def list_folder(folder: StrPath) -> tuple[list[str], list[str]]:
    """The sorted relative names of the photos below `folder`, and of its other files. Hidden folders are skipped."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read as a folder of photos: {error.strerror}") from error

    photos: list[str] = []
    others: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}
        folders[:] = [name for name in folders if not _is_hidden(name) and (here / name).resolve() not in above]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        for name in files:
            is_photo = not _is_hidden(name) and name[name.rfind(".") :].lower() in PHOTO_SUFFIXES
            (photos if is_photo else others).append(prefix + name)
    return sorted(photos), sorted(others)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def open_photo(source: StrPath | Image.Image) -> Image.Image:
    """A photo as a viewer shows it: upright, in 8-bit RGB, with white behind whatever is transparent."""
    if isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", "") or "the image"):
            return _decode(source)
    with _explained(source), Image.open(source, formats=_formats()) as image:
        return _decode(image)


def photo_size(path: StrPath) -> tuple[int, int]:
    """The width and height that `open_photo` would give, without decoding a JPEG's pixels."""
    with _explained(path), Image.open(path, formats=_formats()) as image:
        if image.format not in ("JPEG", "MPO"):
            return _decode(image).size
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if on_its_side else image.size


@contextlib.contextmanager
def _explained(place: StrPath) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{place}: a photo may have at most {MAX_PIXELS:,} pixels; scale it down") from error
    except UnidentifiedImageError as error:
        if str(place).lower().endswith(_SUFFIXES_BY_FORMAT["HEIF"]) and "HEIF" not in _formats():
            raise InputError(f"{place}: HEIC photos need a decoder; run: pip install pillow-heif") from error
        raise InputError(f"{place}: not a photo in a known format ({', '.join(_formats())})") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"{place}: cannot be read: {cause}") from error


@functools.cache
def _formats() -> tuple[str, ...]:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _SUFFIXES_BY_FORMAT if name in Image.OPEN)


def _decode(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16") or values.max() > 255:
        values /= 257
    elif image.mode == "F" and values.max() <= 1:
        values *= 255
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
