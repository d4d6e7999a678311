import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mia.data.dataset import PreparedData
from mia.data.records import Photo, Question, TrueBox
from mia.errors import InputError

FORMAT_1 = Path(__file__).parents[1] / "fixtures/data-format-1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "data")


def test_format_1_still_opens():
    """Never write this folder again: it stands for the data sets that users have."""
    data = PreparedData(FORMAT_1)
    assert data.photos == [Photo(1, "a.png", "train"), Photo("007", "b.png", "val"), Photo(3, "c.png", "test")]
    assert [data.rows(split) for split in ("train", "val", "test")] == [[0], [1], [2]]
    assert data.captions == [("A red dot.", "Un café 猫"), ("A blue dot.",), ()]
    assert data.questions == [
        Question(10, 0, "What colour?", ("red", "red", "pink"), "red", "what colour", "other"),
        Question(11, 2, "How many?"),
    ]
    assert data.true_boxes == [(TrueBox("dot", (0.25, 0.25, 0.75, 0.5)),), (), ()]
    assert (data.features.dim, data.features.max_regions, data.label_names) == (2, 3, ["dot", "line"])
    regions = data.features[1]
    assert regions.values.tolist() == [[1, 0], [1, 1]]
    assert regions.boxes.tolist() == [[0, 0, 0.5, 1]] * 2
    assert (regions.labels.tolist(), regions.scores.tolist()) == ([0, 1], [0.5, 0.5])


def test_a_newer_format_says_so(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(InputError, match=r"format 2.*upgrade mia"):
        PreparedData(folder)


@pytest.mark.parametrize(
    "name", ["manifest.json", "photos.jsonl", "questions.jsonl", "features/store.json", "features/scores.f32"]
)
def test_a_file_cut_short_or_lost_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-6])
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        PreparedData(folder)
    (folder / name).unlink()
    with pytest.raises(InputError, match="not fully prepared" if name == "manifest.json" else Path(name).name):
        PreparedData(folder)


def test_a_garbled_table_is_named(folder):
    (folder / "photos.jsonl").write_bytes(bytes((folder / "photos.jsonl").stat().st_size))
    with pytest.raises(InputError, match=r"photos\.jsonl: damaged"):
        PreparedData(folder).rows("train")


def test_other_folders_and_splits_are_refused(tmp_path):
    with pytest.raises(InputError, match="not a prepared data set"):
        PreparedData(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'val'"):
        PreparedData(FORMAT_1).rows("valid")


def test_derived_data_is_built_once_however_many_ask(folder):
    builds, all_asking = [], threading.Barrier(3)

    def build(aside):
        builds.append(aside)
        (aside / "words.txt").write_text("dot")

    def ask(_):
        all_asking.wait()
        return (PreparedData(folder).derived("words", build) / "words.txt").read_text()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ask, range(3))) == ["dot"] * 3
    assert len(builds) == 1


def test_a_failed_build_leaves_nothing_and_builds_may_nest(folder):
    data = PreparedData(folder)

    def fail(aside):
        (aside / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        data.derived("outer", fail)
    outer = data.derived("outer", lambda aside: (aside / data.derived("inner", lambda _: None).name).touch())
    assert [path.name for path in outer.iterdir()] == ["inner"]


def test_a_photo_is_opened_only_while_it_is_the_one_that_was_prepared(album):
    data = album.add("a.png", "b.png").prepare()
    assert data.open_photo(1).getpixel((0, 0)) == (96, 32, 32)
    shutil.copy(album.images / "a.png", album.images / "b.png")
    with pytest.raises(InputError, match=r"b\.png: has changed since"):
        data.open_photo(1)
    (album.images / "a.png").unlink()
    with pytest.raises(InputError, match=r"a\.png: .* is gone"):
        data.open_photo(0)
    with pytest.raises(InputError, match="made without them"):
        PreparedData(FORMAT_1).open_photo(0)
