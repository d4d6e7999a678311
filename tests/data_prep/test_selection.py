"""Which photos a data set holds, with which annotations, in which split."""

import json
import random
from collections import Counter

import pytest

from mia.data.records import Photo
from mia.errors import InputError


def left_out(data):
    return json.loads((data.folder / "left-out.json").read_text())


def coco(captions, ids):
    return {
        "images": [{"id": id, "file_name": name} for name, id in ids.items()],
        "annotations": [{"image_id": ids[name], "caption": text} for name, text in captions],
    }


def question(id, photo, **more):
    return {"question_id": id, "image_id": photo, "question": f"about {photo}?", **more}


def test_the_scenes_keep_every_annotation_with_its_photo(scenes, scene_files):
    def by_photo(name, key, field):
        records = json.loads((scene_files / name).read_text())[key]
        return [[record[field] for record in records if record["image_id"] == photo.id] for photo in scenes.photos]

    assert [list(captions) for captions in scenes.captions] == by_photo("captions.json", "annotations", "caption")
    asked = [[q.text for q in scenes.questions if q.photo == row] for row in range(60)]
    assert asked == by_photo("questions.json", "questions", "question")
    assert [len(boxes) for boxes in scenes.true_boxes] == list(
        map(len, by_photo("instances.json", "annotations", "id"))
    )
    for split in "train", "val", "test":
        listed = (scene_files / f"splits/{split}.txt").read_text().split()
        assert [scenes.photos[row].file_name for row in scenes.rows(split)] == listed


def test_ids_keep_their_type_and_join_across_files(album):
    album.add("a.png", "b.png", "c.png", "d.png")
    ids = {"a.png": 42, "b.png": "007", "c.png": "7", "d.png": "img_d"}
    data = album.prepare(
        captions=album.write("captions.json", coco([(name, name) for name in ids], ids)),
        questions=album.write("questions.json", [question(1, 7), question(2, "42"), question(3, "007")]),
    )
    assert [photo.id for photo in data.photos] == [42, "007", "7", "img_d"]
    assert {q.id: data.photos[q.photo].file_name for q in data.questions} == {1: "c.png", 2: "a.png", 3: "b.png"}


def test_an_id_is_not_taken_for_the_name_of_another_photo(album):
    album.add("1.png", "2.png")
    captions = album.write("captions.json", coco([("1.png", "one"), ("2.png", "two")], {"1.png": 0, "2.png": 1}))
    with pytest.raises(InputError, match=r"no photo has the id 2: 2\.png has the id 1"):
        album.prepare(captions=captions, questions=album.write("questions.json", [question(9, 2)]))
    with pytest.raises(InputError, match=r"1 is the id of the photo '2\.png', and also fits the file '1\.png'"):
        album.prepare(captions=captions, questions=[question(9, 1)])
    data = album.prepare(captions=captions, questions=[question(9, 1), question(8, 0)], splits={0: "train", 1: "val"})
    assert {q.id: data.photos[q.photo] for q in data.questions} == {
        8: Photo(0, "1.png", "train"),
        9: Photo(1, "2.png", "val"),
    }


def test_karpathys_numbers_are_not_taken_for_the_files_stems(album):
    album.add("1.png", "2.png")
    images = [{"imgid": n, "filename": f"{n + 1}.png", "sentences": [{"raw": "a"}]} for n in (0, 1)]
    data = album.prepare(captions={"images": images}, splits={0: "train", 1: "test"})
    assert [photo.split for photo in data.photos] == ["train", "test"]


def test_bare_ids_find_coco_names_in_sub_folders(album):
    album.add("train2014/COCO_train2014_000000000009.jpg", "val2014/COCO_val2014_000000000042.JPG")
    data = album.prepare(questions=album.write("questions.json", [question(1, 42, answer="no")]))
    assert data.photos == [Photo(42, "val2014/COCO_val2014_000000000042.JPG", "train")]
    assert left_out(data) == {"photos with no caption or question": [album.names[0]]}


def test_a_later_file_may_be_the_one_with_the_names(album):
    album.add("cat.png")
    data = album.prepare(
        captions=album.write("captions.json", [{"image_id": 5, "caption": "a cat"}]),
        questions=album.write("questions.json", [question(1, 5, file_name="cat.png")]),
    )
    assert (data.photos[0].file_name, data.captions, len(data.questions)) == ("cat.png", [("a cat",)], 1)


def test_a_name_that_fits_two_photos_is_refused(album):
    album.add("2023/a.png", "2024/a.png")
    with pytest.raises(InputError, match=r"could be any of '2023/a\.png', '2024/a\.png'"):
        album.prepare(captions=album.captions(["a.png"]))


def test_two_ids_for_one_photo_are_refused(album):
    album.add("a.png")
    with pytest.raises(InputError, match=r"captions\.json: 1 and 2 are both the photo a\.png"):
        album.prepare(captions=album.write("captions.json", coco([("a.png", "x")], {"a.png": 1, "A.PNG": 2})))


def test_one_id_for_two_photos_is_refused(album):
    album.add("val2014/COCO_val2014_000000000042.jpg", "val2017/000000000042.jpg")
    with pytest.raises(InputError, match="both have the id 42"):
        album.prepare()


def test_hugging_face_folders_give_their_splits(album):
    album.add("train/1.png", "validation/1.png")
    files = [
        album.write(f"images/{split}/metadata.jsonl", {"file_name": "1.png", "text": split})
        for split in ("train", "validation")
    ]
    data = album.prepare(captions=files)
    assert [(photo.file_name, photo.split) for photo in data.photos] == list(
        zip(album.names, ["train", "val"], strict=True)
    )
    assert data.captions == [("train",), ("validation",)]


def test_captions_with_no_word_are_named_and_counted(album):
    album.add("a.png", "b.png")
    captions = [("a.png", ""), ("a.png", "..."), ("a.png", "猫"), ("b.png", " ?! ")]
    data = album.prepare(captions=album.write("captions.json", coco(captions, {"a.png": 1, "b.png": 2})))
    assert data.captions == [("猫",)]
    assert left_out(data) == {
        "captions with no word in them, by photo": ["a.png", "a.png", "b.png"],
        "photos with no caption or question": ["b.png"],
    }


def test_all_that_is_left_out_is_listed(album):
    album.add("kept.png", "no-split.png", "no-text.png").write("images/Thumbs.db", "")
    data = album.prepare(
        captions=album.captions(["kept.png", "no-split.png", "gone.png"]),
        splits=album.write("splits/train.txt", "kept.png\nno-text.png\nnever.png\n").parent,
    )
    assert data.photos == [Photo("kept.png", "kept.png", "train")]
    assert left_out(data) == {
        "files that are not photos": ["Thumbs.db"],
        "names in the split lists that match no photo and no annotation": ["never.png"],
        "photos with no caption or question": ["no-text.png"],
        "photos in no split": ["gone.png", "no-split.png"],
    }


def test_a_split_that_lacks_a_photo_needs_consent(album):
    album.add("a.png")
    arguments = {"captions": album.captions(["a.png", "gone.png"]), "splits": {"a.png": "train", "gone.png": "test"}}
    with pytest.raises(InputError, match=r"lacks 1 of the 2 photos.*gone\.png.*--skip-broken"):
        album.prepare(**arguments)
    assert not album.out.exists()
    assert list(left_out(album.prepare(**arguments, skip_broken=True)).values()) == [["gone.png"]]


def test_the_wrong_folder_of_photos_is_refused(album):
    with pytest.raises(InputError, match=r"images: has none of the photos.*x\.png"):
        album.add("a.png").prepare(captions=album.captions(["x.png"]))


def test_split_lists_win_over_the_annotations_and_may_not_overlap(album):
    album.add("a.png", "copy/a.png")
    captions = album.write("captions.json", [{"file_name": "copy/a.png", "caption": "x", "split": "train"}])
    with pytest.raises(InputError, match="listed in both val and test"):
        album.prepare(captions=captions, splits={"a.png": "val", "a": "test"})
    assert album.prepare(captions=captions, splits={"a": "val"}).photos == [Photo("copy/a.png", "copy/a.png", "val")]


def test_a_drawn_split_depends_on_the_seed_alone(album):
    album.add(*(f"{number}.png" for number in range(20)))

    def drawn(out, names, **options):
        return [
            p.split for p in album.prepare(captions=album.captions(names), out=album.folder / out, **options).photos
        ]

    first = drawn("first", album.names)
    assert Counter(first) == {"train": 16, "val": 2, "test": 2}
    assert drawn("shuffled", random.Random(0).sample(album.names, 20)) == first
    assert drawn("other", album.names, seed=1) != first
    assert Counter(drawn("larger", album.names, hold_out=5)) == {"train": 10, "val": 5, "test": 5}
    with pytest.raises(InputError, match="leaves none of 20"):
        drawn("too-large", album.names, hold_out=10)


def test_a_missing_validation_split_is_noted_or_drawn(album):
    album.add("a.png", "b.png", "c.png")
    arguments = {"captions": album.captions(), "splits": {"a": "train", "b": "train", "c": "test"}}
    assert "--hold-out" in album.prepare(**arguments).summary["notes"][0]
    data = album.prepare(**arguments, hold_out=1, out=album.folder / "drawn")
    assert (len(data.rows("train")), len(data.rows("val")), data.rows("test")) == (1, 1, [2])


def test_questions_without_answers_are_the_test_split(album):
    album.add("1.png", "2.png", "3.png", "4.png")
    data = album.prepare(
        questions=[album.write(f"{ids[0]}.json", [question(id, id) for id in ids]) for ids in ([1], [2], [3, 4])],
        answers=[album.write(f"answers-{id}.json", [{"question_id": id, "answer": "yes"}]) for id in (1, 2)],
    )
    assert (len(data.rows("train")), len(data.rows("val")), data.rows("test")) == (1, 1, [2, 3])
    assert [q.answers for q in data.questions] == [("yes",), ("yes",), (), ()]


def test_photos_alone_are_a_test_split(album):
    data = album.add("a.png", "000000000042.png").prepare()
    assert data.photos == [Photo(42, "000000000042.png", "test"), Photo("a.png", "a.png", "test")]
    assert (data.captions, data.questions, data.true_boxes) == ([(), ()], [], None)
