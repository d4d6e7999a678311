import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from mia.cli import main
from mia.data.dataset import PreparedData

SCRIPTS = Path(__file__).parents[2] / "data_prep"


@pytest.fixture(autouse=True)
def in_the_album(album, monkeypatch):
    monkeypatch.chdir(album.folder)


def test_it_ends_with_a_summary(album, capsys):
    album.add("a.png", "b.png", "c.png").write("images/notes.txt", "")
    album.write(
        "captions.csv", "photo;en;split\na.png;a cat;train\na.png;...;train\na.png;one cat;train\nb.png;a dog;val\n"
    )
    command = "prepare --images images --captions captions.csv --column caption=en --backbone pixels --out data"
    assert main(command.split()) == 0
    data = PreparedData("data")
    assert capsys.readouterr().out.splitlines() == [
        "Read",
        "  images: 3 photos",
        "  captions.csv: 2 photos, 4 captions",
        "    file_name from 'photo', caption from 'en', split from 'split'",
        "Kept        photos   captions",
        "  train          1          2",
        "  val            1          1",
        "  test           0          0",
        "Left out (all are listed in data/left-out.json)",
        "  files that are not photos: 1 ('notes.txt')",
        "  captions with no word in them, by photo: 1 ('a.png')",
        "  photos with no caption or question: 1 ('c.png')",
        f"Features: 49 regions of width {data.features.dim} a photo, from pixels",
        f"Prepared data (fingerprint {data.fingerprint})",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "give --images"),
        ("--images nowhere", "nowhere: cannot be read"),
        ("--images images --captions lost.json", "lost.json: cannot be read"),
        ("--images images --answers a.json", "--answers needs --questions"),
        ("--images images --features f.tsv --backbone pixels", "takes the place of an extractor"),
        ("--images images --batch-size 0", "at least 1"),
        ("--images images --option size", "KEY=VALUE"),
        ("--images images --backbone pixels --option size=3", "has no options"),
        ("--images images --backbone pixels --concepts lost.json", "lost.json"),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_written(album, capsys, options, cause):
    album.add("a.png")
    assert main(["prepare", "--out", "data", *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not album.out.exists()


def test_concepts_are_attached(album):
    from mia.concepts import concepts_for

    album.add("a.png").write("concepts.json", [{"image_id": "a.png", "image_concepts": ["cat", "mat"]}])
    assert main(["prepare", "--images=images", "--backbone=pixels", "--concepts=concepts.json", "--out=data"]) == 0
    assert concepts_for(PreparedData("data")).of(0) == ["cat", "mat"]


@pytest.fixture
def run_script(monkeypatch):
    def run(name, *options):
        extractor = [] if "--features=features" in options else ["--backbone=pixels"]
        monkeypatch.setattr(sys, "argv", [name, "images", "--out=data", *extractor, *options])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        return PreparedData("data")

    return run


def coco_name(part, id):
    return f"COCO_{part}_{id:012}.jpg"


def test_the_script_for_coco(album, run_script):
    parts = {"train2014": {9: "train"}, "val2014": {42: "restval", 73: "val", 74: "test"}}
    karpathy = []
    for part, splits in parts.items():
        album.add(*(f"{part}/{coco_name(part, id)}" for id in splits))
        images = [{"id": id, "file_name": coco_name(part, id), "width": 40, "height": 20} for id in splits]
        notes = [
            {"id": id, "image_id": id, "caption": f"see {id}", "category_id": 1, "bbox": [0, 0, 4, 4]} for id in splits
        ]
        for kind in "captions", "instances":
            content = {"images": images, "annotations": notes, "categories": [{"id": 1, "name": "cat"}]}
            album.write(f"images/annotations/{kind}_{part}.json", content)
        karpathy += [
            {"filepath": part, "filename": coco_name(part, id), "cocoid": id, "split": splits[id]} for id in splits
        ]
    album.write("images/dataset_coco.json", {"images": karpathy})
    data = run_script("coco.py")
    assert [(photo.id, photo.split) for photo in data.photos] == [
        (9, "train"),
        (42, "train"),
        (73, "val"),
        (74, "test"),
    ]
    assert (data.captions[3], data.true_boxes[3][0].label) == (("see 74",), "cat")


def test_the_script_for_flickr8k(album, run_script):
    names = {"train": "1_a.jpg", "dev": "2_b.jpg", "test": "3_c.jpg"}
    for split, name in names.items():
        album.add(f"Flicker8k_Dataset/{name}").write(f"images/Flickr_8k.{split}Images.txt", f"{name}\n")
    album.write("images/Flickr8k.token.txt", "".join(f"{name}#0\tA dog .\n" for name in [*names.values(), "4_d.jpg.1"]))
    assert [(photo.id, photo.split) for photo in run_script("flickr8k.py").photos] == [
        ("1_a.jpg", "train"),
        ("2_b.jpg", "val"),
        ("3_c.jpg", "test"),
    ]


@pytest.mark.parametrize(
    ("options", "splits"),
    [([], ["test", "train", "val", "val"]), (["--train-on-val", "--hold-out=1"], ["test", "train", "val", "train"])],
)
@pytest.mark.parametrize("features", [False, True])
def test_the_script_for_vqa_v2(album, run_script, options, splits, features):
    for part, ids in {"test2015": [1], "train2014": [9], "val2014": [42, 73]}.items():
        album.add(*(f"{part}/{coco_name(part, id)}" for id in ids))
        asked = [{"image_id": id, "question_id": id * 1000} for id in ids]
        album.write(
            f"images/v2_OpenEnded_mscoco_{part}_questions.json",
            {"questions": [q | {"question": "Who?"} for q in asked]},
        )
        if part != "test2015":
            answers = {"multiple_choice_answer": "me", "answers": [{"answer": "me"}] * 10}
            album.write(f"images/v2_mscoco_{part}_annotations.json", {"annotations": [q | answers for q in asked]})
        if features:
            shutil.rmtree(album.images / part)
            save_features(ids)
    data = run_script("vqa_v2.py", *options, *["--features=features"] * features)
    assert {photo.id: photo.split for photo in data.photos} == dict(zip([1, 9, 42, 73], splits, strict=True))
    assert {q.id: len(q.answers) for q in data.questions} == {1000: 0, 9000: 10, 42000: 10, 73000: 10}


def save_features(names):
    Path("features").mkdir(exist_ok=True)
    for name in names:
        np.save(f"features/{name}.npy", np.ones((2, 4)))


@pytest.mark.parametrize(
    ("names", "ids"),
    [(["42", "9"], [42, 9]), (["COCO_val2014_000000000042"], [42]), (["007", "7"], ["007", "7"])],
)
def test_imported_features_keep_numbers_as_ids(names, ids):
    save_features(names)
    assert main(["prepare", "--features=features", "--out=data"]) == 0
    assert [photo.id for photo in PreparedData("data").photos] == ids
