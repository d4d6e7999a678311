"""Finding and opening photos. Preparing data and captioning a new photo share this one loader."""

import contextlib
import functools
import io
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mia.data.records import Id
from mia.errors import InputError
from mia.files import StrPath

if TYPE_CHECKING:
    import torch

PhotoLike: TypeAlias = "StrPath | bytes | Image.Image | np.ndarray | torch.Tensor"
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
# What undoes each of EXIF's orientations.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_START, _AT_72_DPI = b"\xff\xd8", b"\xff\xe0\0\x10JFIF\0\1\1\1\0\x48\0\x48\0\0"
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
COCO_STEM = re.compile(r"(?:COCO_[a-z-]+[0-9]{4}_)?([0-9]{12})", re.IGNORECASE)


def photo_id(file_name: StrPath) -> Id:
    """The number in a COCO name (`COCO_val2014_000000000042.jpg`, `000000000042.jpg`); any other name is its own id."""
    name = Path(file_name).as_posix()
    match = COCO_STEM.fullmatch(PurePosixPath(name).stem)
    return int(match[1]) if match else name


def find_photos(folder: StrPath) -> list[Path]:
    """The photos in `folder` and below it, by name: the order of the results where a call is given a folder."""
    if not (names := list_folder(folder)[0]):
        raise InputError(f"{folder}: there are no photos in this folder")
    return [Path(folder, name) for name in names]


def list_folder(folder: StrPath) -> tuple[list[str], list[str]]:
    """The sorted relative names of the photos below `folder`, and of its other files. Hidden folders are skipped."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read as a folder of photos: {error.strerror}") from error

    photos: list[str] = []
    others: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}
        folders[:] = [name for name in folders if not is_hidden(name) and (here / name).resolve() not in above]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        for name in files:
            is_photo = not is_hidden(name) and name[name.rfind(".") :].lower() in PHOTO_SUFFIXES
            (photos if is_photo else others).append(prefix + name)
    return sorted(photos), sorted(others)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def open_photo(source: PhotoLike) -> Image.Image:
    """A photo as a viewer shows it: upright, in 8-bit RGB, with white behind whatever is transparent.

    It may be a path, a file's bytes, a PIL image, or an array or tensor: [H, W], [H, W, C] or [C, H, W], in RGB order.
    """
    if isinstance(source, Image.Image):
        place: StrPath = getattr(source, "filename", "") or "the image"
        with _explained(place):
            return _decode(source, place)
    if isinstance(source, bytes | str | os.PathLike):
        place = "the bytes" if isinstance(source, bytes) else source
        with _explained(place), _open(source) as image:
            return _decode(image, place)
    if not hasattr(source, "__array__"):
        raise InputError(f"a photo is a path, a PIL image, an array or a tensor, not {type(source).__name__}")
    return open_photo(_from_array(source))


def photo_size(path: StrPath) -> tuple[int, int]:
    """The width and height that `open_photo` would give, without decoding a JPEG's pixels."""
    with _explained(path), _open(path) as image:
        if image.format not in ("JPEG", "MPO"):
            return _decode(image, path).size
        return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


_is_reading = ContextVar("is_reading", default=False)


class _MatchesWhileReading(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_reading.get()


class _ReadersWarning(Warning, metaclass=_MatchesWhileReading):
    """Any warning of a thread that is reading a photo. `catch_warnings` would silence the other threads too."""


@contextlib.contextmanager
def _explained(place: StrPath) -> Iterator[None]:
    if not warnings.filters or warnings.filters[0][2] is not _ReadersWarning:
        warnings.simplefilter("ignore", _ReadersWarning)  # Pillow's are of large photos and of odd metadata
    before = _is_reading.set(True)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{place}: a photo may have at most {MAX_PIXELS:,} pixels; scale it down") from error
    except UnidentifiedImageError as error:
        if str(place).lower().endswith(_SUFFIXES_BY_FORMAT["HEIF"]) and "HEIF" not in _formats():
            raise InputError(f"{place}: HEIC photos need a decoder; run: pip install pillow-heif") from error
        raise InputError(f"{place}: not a photo in a known format ({', '.join(_formats())})") from error
    except Exception as error:  # Each of Pillow's decoders fails in ways of its own.
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"{place}: cannot be read: {cause}") from error
    finally:
        _is_reading.reset(before)


@functools.cache
def _formats() -> tuple[str, ...]:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _SUFFIXES_BY_FORMAT if name in Image.OPEN)


def _open(source: StrPath | bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_formats())
    except UnidentifiedImageError:
        # Pillow gives up on a JPEG whose EXIF has an odd resolution, unless its header has one too.
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            if file.read(2) != _JPEG_START:
                raise
            return Image.open(io.BytesIO(_JPEG_START + _AT_72_DPI + file.read()), formats=["JPEG"])


def _decode(image: Image.Image, place: StrPath) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    # Pillow keeps only the high byte of 16-bit colour, and says how the file stores it only until it is loaded.
    deep_colour = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    elif deep_colour and np.asarray(image)[..., :3].max() < 16:
        raise InputError(f"{place}: 12 bits or fewer in a 16-bit colour file would be read as black; save it with 8")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes all other tags back, and fails if any of them is odd."""
    image.load()  # which turns a TIFF
    turn = _TURNS.get(_orientation(image))
    upright = image.copy() if turn is None else image.transpose(turn)
    # Without its metadata, it is not turned a second time.
    upright.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return upright


def _orientation(image: Image.Image) -> int:
    """EXIF's, or 1 where none can be read: a viewer then shows the pixels as they are stored."""
    with contextlib.suppress(Exception):
        return int(image.getexif()[ExifTags.Base.Orientation])
    # Pillow stops at the first damaged tag, and viewers go on.
    with contextlib.suppress(KeyError, TypeError, struct.error):
        exif = bytes(image.info["exif"]).removeprefix(b"Exif\0\0")
        order = "<" if exif.startswith(b"II") else ">"
        [start] = struct.unpack_from(f"{order}I", exif, 4)
        [count] = struct.unpack_from(f"{order}H", exif, start)
        tags = dict(struct.iter_unpack(f"{order}H6xH2x", exif[start + 2 :][: 12 * count]))
        return int(tags[ExifTags.Base.Orientation])
    return 1


def _from_array(source: Any) -> Image.Image:
    is_tensor = hasattr(source, "detach")
    if is_tensor:  # NumPy has no bfloat16
        source = (source.float() if source.is_floating_point() else source).detach().cpu()
    values = source.numpy() if is_tensor else np.asarray(source)
    place = f"the {'tensor' if is_tensor else 'array'} of shape {list(values.shape)}"
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and len(values) <= 4 and (is_tensor or values.shape[2] > 4):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] > 4 or not values.size or values.dtype.kind not in "buif":
        raise InputError(f"{place}: one photo is numbers of shape [H, W], [H, W, C] or [C, H, W], with C up to 4")
    # Resizing overshoots a little; subtracting a mean goes much further.
    if not np.isfinite(values).all() or values.min() < -0.25 * max(values.max(), 1):
        raise InputError(
            f"{place}: its values run from {values.min():.3g} to {values.max():.3g}; "
            "give the photo before it is normalised, from 0 to 1 or from 0 to 255"
        )
    if values.dtype.kind == "f":
        values = values.clip(0, 255 if 16 <= values.max() < 320 else None)
    pixels = values if values.dtype == np.uint8 else _to_eight_bits(values)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale by the depth that the values use: scanners and microscopes put 10, 12 or 14 bits in a 16-bit file."""
    fractions = values.dtype.kind in "fb"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    brightest = float(values.max())
    if fractions and brightest < 16:
        white = max(brightest, 1)
    else:
        white = next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits), brightest)
    return np.asarray((values * (255 / white)).round().clip(0, 255), dtype=np.uint8)
