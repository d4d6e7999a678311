import io
import random
import struct
import threading
import warnings
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from mia.data.photos import find_photos, list_folder, open_photo, photo_id, photo_size
from mia.errors import InputError

ORANGE = (200, 100, 50)


def saved(folder, name, image, **options):
    image.save(folder / name, **options)
    return folder / name


def palette_image():
    image = Image.new("P", (16, 8), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (16, 8), 90), (90, 90, 90)),
        ("one-bit.png", Image.new("1", (16, 8), 1), (255, 255, 255)),
        ("opaque.png", Image.new("RGBA", (16, 8), (*ORANGE, 255)), ORANGE),
        ("clear.png", Image.new("RGBA", (16, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("half-clear.png", Image.new("LA", (16, 8), (0, 128)), (127, 127, 127)),
        ("palette.png", palette_image(), ORANGE),
        ("palette.gif", palette_image(), ORANGE),
        # With black ink K, each channel is (255 - ink) * (255 - K) / 255. Dropping K would give (255, 128, 0).
        ("print.jpg", Image.new("CMYK", (16, 8), (0, 127, 255, 102)), (153, 77, 0)),
        ("sixteen-bits.png", Image.new("I;16", (16, 8), 90 * 257), (90, 90, 90)),
        ("floats.tif", Image.new("F", (16, 8), 0.2), (51, 51, 51)),
        ("photo.WEBP", Image.new("RGB", (16, 8), ORANGE), ORANGE),
    ],
)
def test_every_mode_becomes_true_rgb(tmp_path, name, image, colour):
    for source in saved(tmp_path, name, image), image:
        photo = open_photo(source)
        assert photo.mode == "RGB"
        np.testing.assert_allclose(np.asarray(photo), np.broadcast_to(colour, (8, 16, 3)), atol=2)


@pytest.mark.parametrize(
    ("dtype", "white"), [("u2", 255), ("u2", 1023), ("u2", 4095), ("u2", 16383), ("f4", 1.2), ("f4", 4095)]
)
def test_a_photo_is_scaled_by_the_depth_it_uses(tmp_path, dtype, white):
    ramp = np.array([[0, 0.2, 0.6, 1]])
    path = saved(tmp_path, "scan.tif", Image.fromarray((ramp * white).astype(dtype)))
    np.testing.assert_allclose(np.asarray(open_photo(path))[..., 0], [[0, 51, 153, 255]], atol=1)


def test_a_scan_with_negative_values_keeps_its_dark_half(tmp_path):
    path = saved(tmp_path, "ct.tif", Image.fromarray(np.array([[-1024, -205, 3071]], np.int32)))
    assert np.asarray(open_photo(path))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(("value", "refused"), [(4095, True), (40_000, False)])
def test_twelve_bits_of_colour_are_not_read_as_black(tmp_path, value, refused):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">B3H", 0, value, value, value)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(row), b"IEND"
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    if refused:
        with pytest.raises(InputError, match=r"deep\.png: 12 bits or fewer"):
            open_photo(tmp_path / "deep.png")
    else:
        assert open_photo(tmp_path / "deep.png").getpixel((0, 0)) == (156, 156, 156)


ODD_TAGS = {
    "a resolution as text": (282, 2, 3, b"72"),
    "a resolution as one letter": (282, 2, 2, b"7"),
    "a resolution of no known type": (282, 99, 1, b"7"),
    "a maker beyond the end": (271, 2, 500, b"\xff"),
    "a place that is text": (34853, 2, 3, b"NY"),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("odd", ODD_TAGS)
def test_a_photo_is_upright_whatever_else_its_exif_holds(tmp_path, odd, suffix):
    tags = sorted([(274, 3, 1, b"\6"), (296, 3, 1, b"\2"), ODD_TAGS[odd]])
    exif = b"Exif\0\0II*\0\x08\0\0\0\3\0" + b"".join(struct.pack("<HHI4s", *tag) for tag in tags) + bytes(4)
    stored = Image.new("RGB", (32, 16))
    stored.paste("white", (0, 0, 16, 16))  # Orientation 6 has the top of the scene on the left.
    path = saved(tmp_path, f"a.{suffix}", stored, exif=exif)
    for photo in open_photo(path), open_photo(path.read_bytes()), open_photo(open_photo(path)):
        assert photo.size == photo_size(path) == (16, 32)
        assert photo.getpixel((8, 4))[0] > 240 and photo.getpixel((8, 28))[0] < 15


@pytest.mark.parametrize("suffix", ["png", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_as_pillow_undoes_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8))
    path = saved(tmp_path, f"a.{suffix}", stored, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(open_photo(path), ImageOps.exif_transpose(image))
    assert photo_size(path) == ((8, 16) if orientation > 4 else (16, 8))


PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
PLANES = torch.from_numpy(PIXELS).permute(2, 0, 1)


@pytest.mark.parametrize(
    "source",
    [
        *(PIXELS, PIXELS / 255, PIXELS.astype(float), PIXELS.astype(int), PIXELS.astype("u2") * 257),
        *(PLANES.numpy(), np.dstack([PIXELS, np.full((6, 9), 255, np.uint8)]), torch.from_numpy(PIXELS)),
        *(PLANES, PLANES[None], (PLANES / 255).requires_grad_(), PLANES.bfloat16()),
    ],
)
def test_arrays_and_tensors_are_photos(source):
    assert np.array_equal(open_photo(source), PIXELS)


def test_a_grey_array_a_mask_and_a_files_bytes_are_photos():
    assert np.array_equal(open_photo(PLANES[:1]), PIXELS[..., [0, 0, 0]])
    assert np.asarray(open_photo(np.eye(2, dtype=bool)))[..., 0].tolist() == [[255, 0], [0, 255]]
    assert open_photo(noise("PNG")).size == (48, 48)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((PLANES / 255 - 0.45) / 0.22, "before it is normalised"),
        (PLANES / 127.5 - 1, "before it is normalised"),
        (np.full((4, 4), np.nan), "from nan"),
        (torch.zeros(2, 3, 8, 8), r"shape \[2, 3, 8, 8\]: one photo"),
        (np.zeros((36, 8, 8)), "one photo"),
        (np.zeros((0, 8)), "one photo"),
        (None, "not NoneType"),
    ],
)
def test_what_is_no_photo_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        open_photo(source)


def test_a_transparent_palette_entry_is_white(tmp_path):
    assert open_photo(saved(tmp_path, "a.png", palette_image(), transparency=1)).getpixel((0, 0)) == (255, 255, 255)


# What the EXIF standard says each tag's stored rows and columns are, applied to the upright picture.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.T,
    6: lambda a: np.rot90(a),
    7: lambda a: a.T[::-1, ::-1],
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("tag", STORED)
def test_photos_come_out_upright(tmp_path, tag, name):
    upright = np.kron(np.arange(6).reshape(2, 3) * 50, np.ones((8, 8))).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = tag
    path = saved(tmp_path, name, Image.fromarray(STORED[tag](upright).copy()), exif=exif)
    photo = open_photo(path)
    np.testing.assert_allclose(np.asarray(photo)[..., 0], upright, atol=2)
    assert np.array_equal(open_photo(photo), photo), "opening it again must not turn it again"
    assert photo_size(path) == (24, 16)


def test_the_content_counts_and_not_the_suffix(tmp_path):
    path = saved(tmp_path, "a.jpg", Image.new("RGB", (4, 4), ORANGE), format="PNG")
    assert open_photo(path).getpixel((0, 0)) == ORANGE


def noise(format):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)).save(buffer, format)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (noise("JPEG")[:1000], "cut short"),
        (noise("PNG")[:1000], "cut short"),
        (b"", "not a photo"),
        (b"<html>404</html>", "not a photo"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not a photo"),
        (None, "No such file"),
    ],
    ids=["jpeg", "png", "empty", "page", "postscript", "absent"],
)
def test_a_broken_photo_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.jpg.*{cause}"):
        open_photo(tmp_path / "bad.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"])
def test_damage_gives_a_photo_or_an_input_error(tmp_path, format):
    draw, whole, refused = random.Random(0), noise(format), 0
    for _ in range(40):
        content = bytearray(whole)
        content[draw.randrange(120)] = draw.randrange(256)
        (tmp_path / "a.jpg").write_bytes(content[: draw.choice([None, draw.randrange(len(whole))])])
        try:
            assert open_photo(tmp_path / "a.jpg").mode == "RGB"
        except InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    content = bytearray(noise("PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png.*at most 120,000,000 pixels"):
        open_photo(tmp_path / "huge.png")


def test_photos_are_found_among_stray_files(tmp_path):
    photos = ["B.JPG", "a.jpeg", "trip/c.Png"]
    strays = [".DS_Store", "._a.jpeg", "Thumbs.db", "jpg", "trip/c.xmp"]
    for name in [*photos, *strays, "__MACOSX/a.jpeg", ".thumbnails/a.jpeg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_folder(tmp_path) == (photos, strays)
    assert find_photos(tmp_path) == [tmp_path / name for name in photos]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    for name in "images", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.jpg").touch()
    (tmp_path / "images/train").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "images")
    assert list_folder(tmp_path / "images")[0] == ["train/a.jpg"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere.*No such file"):
        find_photos(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("COCO_val2014_000000000042.jpg", 42),
        ("val2017/000000000042.JPG", 42),
        ("007.jpg", "007.jpg"),
        ("trip/img_12.jpg", "trip/img_12.jpg"),
    ],
)
def test_photo_id(name, expected):
    assert photo_id(name) == expected


def test_reading_a_photo_silences_pillow_and_no_other_thread():
    is_loading, may_end = threading.Event(), threading.Event()

    class Slow(Image.Image):
        def load(self):
            warnings.warn("odd metadata", stacklevel=1)
            is_loading.set()
            may_end.wait(10)
            return super().load()

    photo = Image.new("RGB", (4, 4))
    photo.__class__ = Slow
    with warnings.catch_warnings(record=True, action="always") as seen:
        (reader := threading.Thread(target=open_photo, args=[photo])).start()
        assert is_loading.wait(10)
        warnings.warn("during", stacklevel=1)
        may_end.set()
        reader.join()
        open_photo(photo)
        warnings.warn("after", stacklevel=1)
    assert [str(each.message) for each in seen] == ["during", "after"]
