"""The user's splits are kept however they are spelt, and equal photos are never drawn apart."""

import hashlib
import random
import shutil
from collections import Counter

import pytest
from PIL import Image, PngImagePlugin

from mia.data.readers import PhotoIndex
from mia.data.records import Photo
from mia.data_prep.samples import Sample
from mia.data_prep.splitting import Draw
from mia.data_prep.summary import format_summary
from mia.errors import InputError
from mia.extractors.pixels import Pixels


@pytest.fixture
def six(album):
    return album.add(*(f"{letter}.png" for letter in "abcdef"))


def table(album, name, letters):
    return album.write(name, "image,caption\n" + "".join(f"{letter}.png,see {letter}\n" for letter in letters))


def splits_of(data):
    return {photo.file_name: photo.split for photo in data.photos}


@pytest.mark.parametrize(
    ("train", "test"),
    [("trainset.csv", "testset.csv"), ("trainval.csv", "TEST.csv"), ("train_data/a.csv", "test_data/a.csv")],
)
def test_files_named_as_splits_are_the_splits(six, train, test):
    data = six.prepare(captions=[table(six, train, "abcd"), table(six, test, "ef")])
    assert [photo.split for photo in data.photos] == ["train"] * 4 + ["test"] * 2


def test_a_captioned_photo_in_two_splits_is_asked_about(six):
    files = [table(six, "train.csv", "abcd"), table(six, "test.csv", "def")]
    with pytest.raises(InputError, match=r"test\.csv, line 2: photo 'd\.png' is in test here, .*train\.csv, line 5"):
        six.prepare(captions=files)
    assert not six.out.exists()
    table(six, "train.csv", "abc")
    assert six.prepare(captions=files).rows("test") == [3, 4, 5]


@pytest.mark.parametrize(
    "names",
    [
        ["train.csv", "holdout.csv"],
        ["seen.csv", "unseen.csv"],
        ["entrenamiento/a.csv", "prueba/a.csv"],
        ["train.csv", "val.csv", "eval.csv"],
    ],
)
def test_files_that_may_be_splits_are_asked_about(six, names):
    files = [table(six, name, "abcdef"[at :: len(names)]) for at, name in enumerate(names)]
    with pytest.raises(InputError, match=r"put train, val or test in the name of each.*--column split=$"):
        six.prepare(captions=files)
    assert len(six.prepare(captions=files, columns={"split": ""}).rows("train")) == 4


def test_numbered_files_are_parts_of_one(six):
    data = six.prepare(captions=[table(six, "part-1.csv", "abc"), table(six, "part-2.csv", "def")])
    assert len(data.rows("train")) == 4


@pytest.mark.parametrize(("column", "values"), [("usage", ["Training", "Testing"]), ("is_train", [1, 0])])
def test_a_column_that_may_give_splits_is_asked_about(six, column, values):
    records = [{"image": name, "caption": "a", column: values[at > 3]} for at, name in enumerate(six.names)]
    with pytest.raises(InputError, match=f"add --column split={column}"):
        six.prepare(captions=records)
    records = [record | {column: "test" if at > 3 else "train"} for at, record in enumerate(records)]
    assert six.prepare(captions=records, columns={"split": column}).rows("test") == [4, 5]


@pytest.mark.parametrize(
    "names", [["train/a.png", "holdout/b.png"], ["a.png", "my_test_photos/b.png"], ["train_1.png", "test_1.png"]]
)
def test_photos_whose_folders_or_names_may_give_splits_are_asked_about(album, names):
    with pytest.raises(InputError, match=r"the photos' .* may (be|give) splits"):
        album.add(*names).prepare(captions=album.captions())


def test_folders_are_splits_without_a_training_one(album):
    data = album.add("dev/a.png", "testset/b.png").prepare(captions=album.captions())
    assert splits_of(data) == {"dev/a.png": "val", "testset/b.png": "test"}


@pytest.fixture
def shared(six):
    """As in VQA-RAD: b and c are asked about in both files."""

    def asked(name, letters, first):
        records = [
            {"qid": first + at, "image": f"{n}.png", "question": f"{n}?", "answer": name}
            for at, n in enumerate(letters)
        ]
        return six.write(f"{name}.json", records)

    return [asked("testset", "bcf", 100), asked("trainset", "abbcde", 0)]


def test_a_published_split_of_questions_may_share_photos(six, shared, monkeypatch):
    photos, extract = [], Pixels.extract
    monkeypatch.setattr(Pixels, "extract", lambda self, batch: photos.extend(batch) or extract(self, batch))
    data = six.prepare(questions=shared, captions=six.captions(), batch_size=2)
    assert len(photos) == 6
    assert {q.id: data.photos[q.photo].split for q in data.questions} == dict.fromkeys(
        range(6), "train"
    ) | dict.fromkeys([100, 101, 102], "test")
    assert all(data.photos[q.photo].file_name == f"{q.text[0]}.png" for q in data.questions)
    assert data.photos[1:3] == [Photo("train/b.png", "b.png", "train"), Photo("b.png", "b.png", "test")]
    assert data.captions[1:3] == [("see b.png",), ()]
    assert (data.named_rows, PhotoIndex(data.photos).find_file("b")) == ([0, 2, 2, 4, 4, 5, 6, 7], 2)
    assert [row.values.tolist() == data.features[1].values.tolist() for row in data.features][:4] == [0, 1, 1, 0]
    assert "2 photos are shared between splits: 'b.png', 'c.png'" in format_summary(data)
    again = {"questions": shared, "captions": six.captions()}
    assert six.prepare(**again).fingerprint == data.fingerprint
    assert six.prepare(**again, features=six.out, out=six.folder / "copy").fingerprint == data.fingerprint


def test_a_split_that_shares_photos_goes_on_after_a_pause_and_lends_validation_photos(six, shared):
    arguments = {"questions": shared, "hold_out": 2, "batch_size": 2}
    unbroken = six.prepare(**arguments, out=six.folder / "unbroken")
    photo = (six.images / "e.png").read_bytes()
    (six.images / "e.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"e\.png"):
        six.prepare(**arguments)
    (six.images / "e.png").write_bytes(photo)
    data = six.prepare(**arguments)
    assert six.contents() == six.contents(unbroken.folder)
    assert Counter(photo.split for photo in data.photos) == {"train": 3, "val": 2, "test": 3}
    assert [q.id for q in data.questions if data.photos[q.photo].split == "test"] == [100, 101, 102]


def with_a_comment(path, copy):
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Comment", "a copy")
    Image.open(path).save(copy, pnginfo=comment)


@pytest.mark.parametrize("copy", [shutil.copy, with_a_comment])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_twins_are_drawn_into_one_split(six, copy, given, seed):
    for name in list(six.names):
        six.names.append(name.replace(".", " (1)."))
        copy(six.images / name, six.images / six.names[-1])
    splits = dict.fromkeys(six.names, "train") if given else None
    drawn = splits_of(six.prepare(captions=six.captions(), splits=splits, hold_out=2, seed=seed))
    assert all(drawn[f"{letter}.png"] == drawn[f"{letter} (1).png"] for letter in "abcdef")
    assert Counter(drawn.values()) == {"train": 8, "val": 2, "test": 2}


def test_twins_in_given_splits_are_counted_and_named(six):
    shutil.copy(six.images / "a.png", six.images / "e.png")
    with_a_comment(six.images / "b.png", six.images / "f.png")
    data = six.prepare(captions=[table(six, "train.csv", "abc"), table(six, "test.csv", "def")])
    assert "2 test photos have a twin in train, so they are shared: 'e.png = a.png', 'f.png = b.png'" in format_summary(
        data
    )
    assert [data.pictures.index(picture) for picture in data.pictures] == [0, 1, 2, 3, 0, 1]


def test_without_twins_the_draw_is_the_order_of_a_hash(six):
    order = sorted(six.names, key=lambda name: hashlib.sha256(f"3 {name}".encode()).digest())
    drawn = splits_of(six.prepare(captions=six.captions(), seed=3, hold_out=2))
    assert [drawn[name] for name in order] == ["val", "val", "test", "test", "train", "train"]


def test_any_draw_keeps_twins_together_and_leaves_photos_to_train_on():
    chance = random.Random(0)
    for seed in range(300):
        rows = [Sample(number, f"{number}.jpg", True) for number in range(chance.randint(3, 30))]
        kinds = chance.randint(1, 30)
        pictures = {row.file_name: str(chance.randrange(kinds)) for row in rows}
        Draw(rows, ["val", "test"], chance.randint(0, (len(rows) - 1) // 2), seed).apply(pictures)
        assert len({(pictures[row.file_name], row.split) for row in rows}) == len(set(pictures.values()))
        assert any(row.split == "train" for row in rows)
