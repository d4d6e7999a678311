import base64
import csv
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from mia.data.readers import FeatureSource
from mia.errors import InputError

VALUES = {"007": np.float32([[1, 2, 3], [4, 5, 6]]), "7": np.float32([[7, 8, 9], [0, -1, 0.5]])}
PIXELS, SIZE = np.float32([[20, 30, 100, 80], [0, 0, 50, 100]]), (200, 100)
FRACTIONS = np.float32([[0.1, 0.3, 0.5, 0.8], [0, 0, 0.25, 1]])


def encoded(array):
    return base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()


def row(id_, values, boxes=PIXELS):
    return f"{id_}\t200\t100\t{len(values)}\t{encoded(boxes)}\t{encoded(values)}"


def assert_holds_the_sample(path, size=None):
    with FeatureSource(path) as source:
        assert (sorted(source.names), source.skipped) == (["007", "7"], [])
        for name, key in [(7, "7"), ("007", "007")]:
            regions = source.read(name, size)
            np.testing.assert_array_equal(regions.values, VALUES[key].astype(np.float16), strict=True)
            np.testing.assert_allclose(regions.boxes, FRACTIONS, rtol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        "{id}\t200\t100\t2\t{boxes}\t{values}\n",
        "{id}\t200.0\t100.0\t2.0\t{boxes}\t{values}\t\r\n\r\n",
        "\ufeff{id}\t200\t100\t2\tb'{boxes}'\tb'{values}'\n",
        "{id}\t100\t200\tAA==\tAA==\tAA==\tAA==\t2\t{boxes}\t{values}\n",
    ],
    ids=["official", "resaved", "Python 3's bytes", "LXMERT"],
)
def test_bottom_up_files(saved, form):
    first, second = (form.format(id=id_, boxes=encoded(PIXELS), values=encoded(VALUES[id_])) for id_ in VALUES)
    assert_holds_the_sample(saved("image_id\timage_w\timage_h\n" + first + second, "one.tsv"))
    saved(first, "parts/train.tsv.0")
    assert_holds_the_sample(saved(second, "parts/train.tsv.1").parent)


@pytest.mark.parametrize("padding", ["", "=", "=="])
def test_a_row_cut_anywhere_gives_way_to_the_intact_one(saved, padding):
    whole = row(7, VALUES["7"])
    for length in range(6, len(whole)):
        for lines, number in ([whole[:length] + padding, whole], 1), ([whole, whole[:length] + padding], 2):
            source = FeatureSource(saved("\n".join(lines), "own.tsv"))
            assert source.read(7).values.tolist() == VALUES["7"].tolist(), length
            [fault] = source.skipped
            assert f"own.tsv, line {number}, image 7: " in fault


@pytest.mark.parametrize(
    ("damaged", "message"),
    [
        (row(9, VALUES["7"])[:-4], "21 bytes, not 2 boxes x width x 4"),
        (row(9, VALUES["7"][:, :2]), "2 wide, not 3"),
        (row(9, VALUES["7"], PIXELS[:1]), "the boxes hold 16 bytes, not 2 boxes"),
        (row(9, VALUES["7"])[:-1] + "!", "the row is damaged"),
        (row(9, VALUES["7"] + np.nan), "NaN"),
        (row(9, VALUES["7"] * 1e5), "too large for half precision"),
        (row(9, VALUES["7"], PIXELS[:, ::-1]), "x1 <= x2"),
    ],
)
def test_a_photos_only_row_is_refused_with_its_place(saved, damaged, message):
    source = FeatureSource(saved(f"{row(7, VALUES['7'])}\n{damaged}", "own.tsv"))
    with pytest.raises(InputError, match=rf"own\.tsv, line 2, image 9: .*{message}"):
        source.read(9)


def test_a_first_row_without_sizes_is_no_title_and_an_id_may_end_in_a_point_and_zero(saved):
    source = FeatureSource(saved(row(9, VALUES["7"]).replace("200\t100", "nan\tnan") + "\n" + row(7.0, VALUES["7"])))
    assert (source.names, len(source.skipped)) == (["9", "7"], 1)


def test_a_row_without_an_id_is_reported(saved):
    [fault] = FeatureSource(saved(f"{row(7, VALUES['7'])}\n{row('', VALUES['7'])}")).skipped
    assert "line 2" in fault and "no id" in fault


@pytest.mark.parametrize("form", ["tsv", "h5"])
def test_full_size_rows_are_streamed(tmp_path, form):
    """Each field is 393,216 characters, three times what the csv module takes."""
    values = np.random.default_rng(0).integers(0, 2048, (36, 2048)).astype(np.float32)
    path, limit = tmp_path / f"large.{form}", csv.field_size_limit()
    if form == "tsv":
        rest = row("", values, np.tile(PIXELS, (18, 1)))
        path.write_text("".join(f"{id_}{rest}\n" for id_ in range(100)))
    else:
        write_hdf5(path, {"ids": range(100), "features": np.tile(values, (100, 1, 1))})
    tracemalloc.start()
    try:
        with FeatureSource(path) as source:
            assert all(np.array_equal(source.read(id_).values, values) for id_ in range(100))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 5
    assert csv.field_size_limit() == limit


def test_an_endless_row_is_refused(saved, monkeypatch):
    monkeypatch.setattr("mia.data.readers.features.MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 1: a row may hold at most 1 MiB"):
        FeatureSource(saved("A" * (2**20 + 1)))


@pytest.mark.parametrize(
    ("arrays", "size"),
    [
        (lambda values: {"x": values, "boxes": PIXELS, "image_w": 200, "image_h": 100}, (999, 999)),
        (lambda values: {"features": np.asfortranarray(values, ">f8"), "bbox": PIXELS}, SIZE),
        (lambda values: {"feat": values[None], "box": np.c_[FRACTIONS, np.ones((2, 2))]}, None),
    ],
)
def test_npz_files(tmp_path, saved, arrays, size):
    saved(b"\0", "._7.npz")
    for id_, values in VALUES.items():
        np.savez_compressed(tmp_path / id_, **arrays(values))
    assert_holds_the_sample(tmp_path, size)


def test_folders_of_features_and_boxes(tmp_path):
    for part in ("att", "box", "fc"):
        (tmp_path / f"own_{part}").mkdir()
        for id_, values in VALUES.items():
            np.save(tmp_path / f"own_{part}" / id_, {"att": values, "box": PIXELS, "fc": values[0]}[part])
    assert_holds_the_sample(tmp_path, SIZE)
    assert_holds_the_sample(tmp_path / "own_att", SIZE)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_a_grid_gets_its_cells_boxes(tmp_path, axes):
    np.save(tmp_path / "a", np.arange(12).reshape(2, 2, 3).transpose(axes))
    regions = FeatureSource(tmp_path).read("a")
    assert regions.values.tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]
    assert regions.boxes.tolist() == [[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]


def test_missing_boxes_and_sizes_are_made_up_with_a_warning(tmp_path, caplog):
    np.save(tmp_path / "bare", [1, 2, 3])
    np.savez(tmp_path / "unsized", x=VALUES["7"], boxes=PIXELS)
    source = FeatureSource(tmp_path)
    assert source.read("bare").boxes.tolist() == [[0, 0, 1, 1]]
    np.testing.assert_allclose(source.read("unsized").boxes, PIXELS / 100)
    assert "without boxes" in caplog.text and "unknown size" in caplog.text


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{"a": 1}])}, "pickled objects"),
        ({"x": np.array(["a"])}, "expected numbers"),
        ({"one": [1], "two": [2]}, "none of the arrays"),
        ({"x": np.ones((0, 3))}, "expected numbers as regions x width"),
        ({"x": np.ones((2, 4))}, "4 wide, but 3 wide in"),
        ({"x": np.ones((3, 3)), "boxes": PIXELS}, "3 regions need 3 x 4 numbers"),
    ],
)
def test_faulty_arrays_are_named(tmp_path, arrays, message):
    np.save(tmp_path / "good", VALUES["7"])
    np.savez(tmp_path / "bad", **arrays)
    source = FeatureSource(tmp_path)
    source.read("good")
    with pytest.raises(InputError, match=rf"bad\.npz.*{message}"):
        source.read("bad")


def test_a_huge_array_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("mia.data.readers.features.MAX_PHOTO_BYTES", 1 << 20)
    np.savez_compressed(tmp_path / "a", x=np.zeros((1024, 129)))
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        FeatureSource(tmp_path).read("a")


def test_boxes_that_leave_the_photo_are_refused(tmp_path):
    np.savez(tmp_path / "a", x=VALUES["7"], boxes=PIXELS)
    with pytest.raises(InputError, match="the boxes reach 100 x 100, but the photo is 200 x 50"):
        FeatureSource(tmp_path).read("a", (200, 50))


def test_two_rows_of_one_photo_must_agree(saved):
    rows = [row(7, VALUES["7"]), row(7, VALUES["7"] + 1e-4), row(9, VALUES["7"]), row(9, VALUES["007"])]
    source = FeatureSource(saved("\n".join(rows), "own.tsv"))
    assert source.read(7).values.tolist() == VALUES["7"].tolist()
    with pytest.raises(InputError, match=r"line 4, image 9: its features are not those at .*line 3"):
        source.read(9)


def test_a_header_that_claims_a_huge_array_is_refused(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(InputError, match=r"a\.npy: cannot be read: it is cut short"):
        FeatureSource(tmp_path).read("a")


def test_a_damaged_archive_is_refused_or_gives_the_true_values(tmp_path):
    path, chance = tmp_path / "a.npz", random.Random(0)
    np.savez_compressed(path, x=VALUES["7"])
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 2):
        for damaged in whole[:at], whole[:at] + chance.randbytes(1) + whole[at + 1 :]:
            path.write_bytes(damaged)
            try:
                assert FeatureSource(tmp_path).read("a").values.tolist() == VALUES["7"].tolist()
            except InputError as error:
                refused += "a.npz" in str(error)
    assert refused > len(whole) / 2


def write_hdf5(path, arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(arrays)
    return path


def by_photo(features, boxes):
    return {features % id_: values for id_, values in VALUES.items()} | {boxes % id_: PIXELS for id_ in VALUES}


STACKED = {"ids": [b"007", b"7"], "features": list(VALUES.values()), "boxes": [PIXELS, PIXELS]}
RAGGED = {
    "image_ids": [b"7", b"007"],
    "image_features": np.concatenate(list(VALUES.values())),
    "image_bb": np.tile(PIXELS, (2, 1)),
    "pos_boxes": [[2, 4], [0, 2]],
}


@pytest.mark.parametrize(
    "arrays", [by_photo("%s/feat", "%s/bbox"), by_photo("%s_features", "%s_boxes"), STACKED, RAGGED]
)
def test_hdf5_layouts(tmp_path, arrays):
    assert_holds_the_sample(write_hdf5(tmp_path / "own.hdf5", arrays), SIZE)


def test_hdf5_files_in_a_folder_add_up_but_may_not_overlap(tmp_path):
    for id_, values in VALUES.items():
        write_hdf5(tmp_path / f"{id_}.h5", {id_: values})
    with FeatureSource(tmp_path) as source:
        assert [source.read(id_).values.tolist() for id_ in VALUES] == [values.tolist() for values in VALUES.values()]
    write_hdf5(tmp_path / "again.h5", {"7": VALUES["7"]})
    with pytest.raises(InputError, match="image 7: the photo is listed twice"):
        FeatureSource(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "holds no features"),
        ({"features": STACKED["features"]}, "add a list named 'ids'"),
        (STACKED | {"ids": [1, 2, 3]}, r"3 ids, but 'features' has shape \(2, 2, 3\)"),
        (RAGGED | {"pos_boxes": [[0, 2], [2, 5]]}, "within the 4 rows"),
    ],
)
def test_hdf5_faults_are_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"own\.h5: .*{message}"):
        FeatureSource(write_hdf5(tmp_path / "own.h5", arrays))


def test_an_hdf5_file_cut_short_says_so(tmp_path, saved):
    with pytest.raises(InputError, match=r"cut\.h5: it is cut short"):
        FeatureSource(saved(write_hdf5(tmp_path / "own.h5", STACKED).read_bytes()[:-10], "cut.h5"))


@pytest.mark.parametrize(
    ("files", "opened", "message"),
    [
        ({"a.bin": pickle.dumps([1])}, "a.bin", "a pickle could run code"),
        ({"a.pth": b"PK"}, "", "a pickle could run code"),
        ({"a.npy": b""}, "a.npy", "give the folder"),
        ({"a.zip": b"PK\x03\x04"}, "a.zip", "unpack it first"),
        ({"a.tsv": row(7, VALUES["7"]).encode("utf-16")}, "a.tsv", "UTF-16"),
        ({"a.tsv": b"image,caption\n"}, "a.tsv", "not a bottom-up TSV"),
        ({"a.tsv.0": row(7, VALUES["7"]).encode(), "a.tsv.1": b"\n" * 40}, "", "a.tsv.1: not a bottom-up TSV"),
        ({"a.tsv": b"", "b.npy": b""}, "", "several formats"),
        ({"a.tsv.0": row(7, VALUES["7"]).encode(), "a.tsv.1": b""}, "", "a.tsv.1: the file is empty"),
        ({"a.npz": b"", "a.npy": b""}, "", "photo 'a' is also in"),
        ({"a.jpg": b""}, "", "no features here"),
        ({}, "lost.tsv", "cannot be read"),
    ],
)
def test_other_files_are_refused(saved, tmp_path, files, opened, message):
    for name, content in files.items():
        saved(content, name)
    with pytest.raises(InputError, match=message):
        FeatureSource(tmp_path / opened)


def test_the_official_rows_and_their_per_image_copies(shared_data):
    path = shared_data / "formats/bottom-up.tsv"
    sources = [FeatureSource(path), FeatureSource(path.with_name("per-image"))]
    assert [source.names for source in sources] == [["150367", "283426", "524881"]] * 2
    for id_, width, height, _, *fields in (line.split("\t") for line in path.read_text().splitlines()):
        boxes, values = (np.frombuffer(base64.b64decode(field), "<f4").reshape(36, -1) for field in fields)
        size = (int(width), int(height))
        for regions in sources[0].read(id_), sources[1].read(id_, size):
            np.testing.assert_array_equal(regions.values, values.astype(np.float16))
            np.testing.assert_allclose(regions.boxes, boxes / (size * 2), atol=1e-6)


def test_another_projects_real_npz_files(shared_data):
    folder = shared_data / "formats/per-image-npz"
    source = FeatureSource(folder)
    assert source.names == ["COCO_val2014_000000058350.jpg", "COCO_val2014_000000124629.jpg"]
    for name in source.names:
        with np.load(folder / f"{name}.npz") as arrays:
            regions, frame = source.read(name), [arrays["image_w"], arrays["image_h"]] * 2
            np.testing.assert_array_equal(regions.values, arrays["x"].astype(np.float16))
            np.testing.assert_allclose(regions.boxes, arrays["boxes"] / frame, atol=1e-6)
