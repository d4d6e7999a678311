import pytest

from mia.data.readers import Entry, read_boxes
from mia.data.records import TrueBox
from mia.errors import InputError

IMAGE = {"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}


def instances(images=(IMAGE,), **changes):
    return {
        "images": images,
        "categories": [{"id": 18, "name": "dog"}, {"id": 17, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 17, "bbox": [20, 30, 80, 50]} | changes],
    }


def test_boxes_become_corners_in_fractions(saved, capsys):
    found = read_boxes(saved(instances([IMAGE | {"id": 2, "file_name": "b.jpg"}, IMAGE], image_id="1", iscrowd=1)))
    assert found.photos == [Entry(2, "b.jpg"), Entry(1, "a.jpg")]
    assert found.boxes == [(), (TrueBox("cat", (0.1, 0.3, 0.5, 0.8)),)]
    assert not capsys.readouterr().out


def test_a_box_is_cut_to_the_photo(saved):
    assert read_boxes(saved(instances(bbox=[-5, 50, 105, 60]))).boxes[0][0].box == (0, 0.5, 0.5, 1)


def test_each_file_numbers_its_own_categories(saved):
    other = instances([IMAGE | {"id": 2}], image_id=2) | {"categories": [{"id": 17, "name": "bird"}]}
    paths = [saved(instances(), "a.json"), saved(other, "b.json")]
    assert [boxes[0].label for boxes in read_boxes(paths).boxes] == ["cat", "bird"]
    with pytest.raises(InputError, match="image 1 is also in an earlier file"):
        read_boxes([paths[0], saved(instances(), "c.json")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (instances(image_id=9), "annotation 1: the image_id 9 is not among"),
        (instances(category_id=9), "annotation 1: the category_id 9 is not among"),
        (instances(bbox=[1, 2, 3]), "must be 4 numbers"),
        (instances(bbox=[1, 2, 3, float("nan")]), "must be 4 numbers"),
        (instances(bbox=[9, 9, -3, 3]), "is not x, y, width, height"),
        (instances(bbox=[300, 9, 3, 3]), "in a photo of 200 x 100"),
        (instances(bbox=None), "annotation 1: it has no 'bbox'"),
        (instances([IMAGE | {"width": 0}]), "image 1: the width and height must be above 0"),
        (instances([IMAGE, IMAGE | {"id": "1"}]), "image 2: the id '1' is also that of image 1"),
        ({"images": [IMAGE], "annotations": []}, "no list of 'categories'"),
    ],
)
def test_faults_are_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_boxes(saved(content))


def test_the_real_file_has_its_published_counts(shared_data):
    found = read_boxes(shared_data / "coco/instances.json")
    labels = {box.label for boxes in found.boxes for box in boxes}
    counts = [len(found.photos), sum(map(len, found.boxes)), found.boxes.count(()), len(labels)]
    assert counts == [7533, 58_570, 39, 80]
