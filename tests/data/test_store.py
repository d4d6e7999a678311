import pickle
import tracemalloc

import numpy as np
import pytest

from mia.data.records import Regions
from mia.data.store import FeatureStore, FeatureWriter
from mia.errors import InputError


def random_regions(count, dim=5, seed=0):
    draw = np.random.default_rng(seed)
    return [
        Regions(
            draw.normal(size=(rows, dim)).astype(np.float16),
            draw.random((rows, 4), np.float32),
            draw.integers(0, 90, rows),
            draw.random(rows, np.float32),
        )
        for rows in draw.integers(1, 9, count)
    ]


def write(folder, photos, **options):
    with FeatureWriter(folder, dim=5, **options) as writer:
        for regions in photos:
            writer.append(regions)
        writer.finish()
    return FeatureStore(folder)


@pytest.mark.parametrize("labelled", [False, True])
def test_what_is_written_is_read(tmp_path, labelled):
    photos = random_regions(20)
    store = write(tmp_path, photos, labelled=labelled)
    assert (len(store), store.dim, store.max_regions) == (20, 5, max(len(photo.values) for photo in photos))
    for found, given in zip(store, photos, strict=True):
        assert found.values.dtype == np.float16
        np.testing.assert_array_equal(found.values, given.values)
        np.testing.assert_array_equal(found.boxes, given.boxes)
        np.testing.assert_equal(
            (found.labels, found.scores), (given.labels, given.scores) if labelled else (None, None)
        )


def test_going_on_cuts_off_what_followed(tmp_path):
    photos = random_regions(9)
    write(tmp_path / "whole", photos, labelled=True)
    write(tmp_path / "resumed", photos[:4] + random_regions(30, seed=1), labelled=True)
    write(tmp_path / "resumed", photos[4:], labelled=True, keep=4)
    for file in (tmp_path / "whole").iterdir():
        assert file.read_bytes() == (tmp_path / "resumed" / file.name).read_bytes()


@pytest.mark.parametrize("name", ["values.f16", "counts.i32"])
def test_a_file_cut_short_is_named(tmp_path, name):
    write(tmp_path, random_regions(3))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-2])
    with pytest.raises(InputError, match=f"{name}: cut short"):
        FeatureStore(tmp_path)
    with pytest.raises(InputError, match=f"{name}: cut short"):
        FeatureWriter(tmp_path, dim=5, keep=3)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((2, 6)), r"shape \(2, 6\), not \(2, 5\)"),
        (np.zeros((3, 5)), "boxes have shape"),
        (np.zeros((0, 5)), "no regions"),
        (np.full((2, 5), np.nan), "NaN"),
        (np.full((2, 5), 1e5), "too large for half precision"),
    ],
)
def test_regions_that_do_not_fit_are_refused(tmp_path, values, cause):
    with FeatureWriter(tmp_path, dim=5) as writer, pytest.raises(InputError, match=f"cat.jpg: .*{cause}"):
        writer.append(Regions(values, np.zeros((2, 4))), "cat.jpg")


def test_memory_does_not_follow_the_size_of_the_store(tmp_path):
    """A sparse file stands for 24 GB of features: as many as all of COCO's."""
    photos, regions, dim = 123_287, 123_287 * 49, 2048
    (tmp_path / "store.json").write_text(
        f'{{"format": 1, "photos": {photos}, "regions": {regions}, "dim": {dim}, "labelled": false}}'
    )
    np.full(photos, 49, "<i4").tofile(tmp_path / "counts.i32")
    for name, size in {
        "values.f16": regions * dim * 2,
        "boxes.f32": regions * 16,
        "labels.i32": 0,
        "scores.f32": 0,
    }.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    with (tmp_path / "values.f16").open("rb+") as file:
        file.seek(-2, 2)
        file.write(np.array(7, "<f2").tobytes())

    tracemalloc.start()
    try:
        sent_to_a_worker = pickle.dumps(FeatureStore(tmp_path))
        last = pickle.loads(sent_to_a_worker)[photos - 1].values
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (last.shape, last[-1, -1], last.sum()) == ((49, dim), 7, 7)
    assert peak < 8 << 20
    assert len(sent_to_a_worker) < 1000
    (tmp_path / "values.f16").unlink()
