import pytest

from mia.data.readers import Entry, PhotoIndex
from mia.errors import InputError

PHOTOS = [
    Entry(42, "val2014/COCO_val2014_000000000042.jpg"),
    Entry("007", "spies/Café.JPG"),
    Entry("7", "one/twin.png"),
    Entry("other", "two/twin.png"),
    Entry("nine", "000000000009.jpg"),
]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        (42, 0),
        ("42", 0),
        ("COCO_val2014_000000000042", 0),
        ("C:\\coco\\val2014\\COCO_val2014_000000000042.jpg", 0),
        ("007", 1),
        ("cafe\u0301.jpg", 1),
        (7, 2),
        ("./two/twin.png", 3),
        (9, 4),
        ("07", None),
        ("042", None),
        ("OTHER", None),
        ("Café.png", None),
        ("three/twin.png", None),
    ],
)
def test_a_photo_is_found_by_id_or_by_name(name, row):
    assert PhotoIndex(PHOTOS).find(name) == row


def test_a_name_that_fits_two_photos_is_refused():
    with pytest.raises(InputError, match=r"any of 'one/twin\.png', 'two/twin\.png'"):
        PhotoIndex(PHOTOS).find("twin.png")


def test_a_name_that_is_one_photos_id_and_anothers_file_needs_the_others_to_decide():
    index = PhotoIndex([Entry(1, "2.jpg"), Entry(2, "3.jpg")])
    with pytest.raises(InputError, match=r"2 is the id of the photo '3\.jpg', and also fits the file '2\.jpg'"):
        index.find(2)
    assert index.candidates(2) == {0, 1}
    assert index.find_all([1, 2]) == index.find_all([2, 3]) == index.find_all(["2.jpg", "3.jpg"]) == [0, 1]


def test_a_photo_with_a_row_in_each_split_is_one_photo():
    assert PhotoIndex([Entry("train/1", "a.jpg", "train"), Entry(1, "a.jpg", "test")]).find("a") == 1
