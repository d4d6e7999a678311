import json
from collections import Counter

import pytest

from mia.data.readers import read_splits
from mia.errors import InputError

SPLITS = {"a.jpg": "train", "b c.jpg": "train", "d.jpg": "val", "e.jpg": "test"}
SPELT = {"a.jpg": "Training", "b c.jpg": "restval", "d.jpg": "dev", "e.jpg": "test2015"}


@pytest.mark.parametrize(
    "content",
    [
        SPELT,
        "Photos\nSplit;File name\n" + "".join(f"{split};{name}\n" for name, split in SPELT.items()),
        "".join(f"{name}\t{split}\n" for name, split in SPELT.items()),
        {"train": ["a.jpg", "b c.jpg"], "validation": ["d.jpg"], "test": ["e.jpg"], "version": 2},
        {"images": [{"filename": name, "imgid": 0, "split": split} for name, split in SPELT.items()]},
    ],
)
def test_one_file(saved, content):
    assert read_splits(saved(content)) == SPLITS


@pytest.mark.parametrize(
    "train",
    [
        "a.jpg\nb c.jpg",
        '# the first batch\r\n"a.jpg"\r\n\r\n b c.jpg \r\na.jpg\r\n'.encode("utf-16"),
        "a.jpg;;\n;;\nb c.jpg;;\n",
        "image,size\na.jpg,1\nb c.jpg,2",
        ["a.jpg", "b c.jpg"],
    ],
)
def test_a_folder_of_lists(saved, tmp_path, caplog, train):
    saved(train, "TRAIN.txt"), saved("d.jpg", "Flickr_8k.devImages.txt"), saved("e.jpg", "test-dev.lst")
    saved("d.jpg", "train_val.txt"), saved("d.jpg", "trainval.txt"), saved("", "val2.txt"), saved(b"\0", "._test.txt")
    assert read_splits(tmp_path) == SPLITS
    assert "not read as split lists: 'train_val.txt', 'trainval.txt'\n" in caplog.text


def test_listed_ids_keep_their_zeros(saved):
    assert read_splits(saved("42\n7", "val.txt")) == {42: "val", 7: "val"}
    assert read_splits(saved("007\n7", "val.txt")) == {"007": "val", "7": "val"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train": [42], "test": ["42"]}, "test entry 1: '42' is in test here, but in train at .*train entry 1"),
        ("image,split\na.jpg,extra", "line 2: the split is 'extra'"),
        ("image,split\na.jpg,", r"line 2: 'a\.jpg' has no split"),
        ({"train": "a.jpg"}, "expected a list of photos under 'train'"),
        ({"train": []}, "no photos are listed"),
    ],
)
def test_faults_are_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_splits(saved(content))


def test_a_folder_without_lists_is_refused(saved):
    with pytest.raises(InputError, match="no split lists"):
        read_splits(saved("a.jpg", "latest.txt").parent)


@pytest.mark.parametrize(("name", "sizes"), [("coco", (5646, 952, 935)), ("flickr8k", (6000, 1000, 1000))])
def test_the_real_lists(shared_data, name, sizes):
    counts = Counter(read_splits(shared_data / name / "splits").values())
    assert (counts["train"], counts["val"], counts["test"]) == sizes


def test_karpathys_real_file(shared_data):
    path = shared_data / "formats/karpathy-flickr8k.json"
    images = json.loads(path.read_text(encoding="utf-8"))["images"]
    assert read_splits(path) == {image["filename"]: image["split"] for image in images}
