import json
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from mia.data_prep.scenes import CONFOUNDED_PAIR, draw_scenes
from mia.errors import InputError

COLOURS = {
    "red": (230, 30, 30),
    "green": (30, 160, 30),
    "blue": (30, 80, 230),
    "yellow": (240, 220, 20),
    "purple": (150, 30, 160),
    "orange": (245, 150, 20),
}
# The share of its box that each kind fills, by geometry.
FILLS = {"square": 1, "circle": np.pi / 4, "triangle": 0.5, "diamond": 0.5, "star": 0.385}
NAMED = rf"(?:(small|large) )?({'|'.join(COLOURS)}) ({'|'.join(FILLS)})"
PLACE = r"((?:top|bottom) (?:left|right)|top|bottom|left|right|middle)"


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def listed(folder, split):
    return (folder / "splits" / f"{split}.txt").read_text().split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"), 120)


@pytest.fixture(scope="module")
def seen(folder):
    """Image id -> kind -> what the picture itself shows inside that shape's box."""
    coco = COCO(folder / "instances.json")
    scenes = {}
    for image_id, image in coco.imgs.items():
        pixels = np.asarray(Image.open(folder / "images" / image["file_name"]), int)
        inked = np.ptp(pixels, axis=2) > 60
        scenes[image_id] = {}
        for instance in coco.imgToAnns[image_id]:
            x, y, width, height = instance["bbox"]
            centre = pixels[y + height // 2, x + width // 2]
            row, column = (y + height // 2) * 3 // 224, (x + width // 2) * 3 // 224
            scenes[image_id][coco.cats[instance["category_id"]]["name"]] = {
                "colour": min(COLOURS, key=lambda name: np.abs(centre - COLOURS[name]).sum()),
                "size": "large" if width > 45 else "small",
                "place": f"{['top', '', 'bottom'][row]} {['left', '', 'right'][column]}".strip() or "middle",
                "cell": (row, column),
                "fill": inked[y : y + height, x : x + width].mean(),
            }
            inked[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1] = False
        assert not inked.any()
    return scenes


def holds(first, relation, second):
    down, across = np.subtract(first["cell"], second["cell"])
    return {"above": down < 0, "below": down > 0, "left of": across < 0, "right of": across > 0}[relation]


def test_each_box_holds_the_kind_that_it_names(seen):
    for shapes in seen.values():
        for kind, shape in shapes.items():
            assert shape["fill"] == pytest.approx(FILLS[kind], abs=0.06)


def test_five_different_captions_are_true_of_each_picture(folder, seen):
    coco = COCO(folder / "captions.json")
    relations = 0
    for image_id, shapes in seen.items():
        captions = {annotation["caption"].lower() for annotation in coco.imgToAnns[image_id]}
        assert len(captions) == 5
        for caption in captions:
            named = re.findall(rf"{NAMED}(?: (?:at|in|on) the {PLACE})?", caption)
            assert sorted(kind for _, _, kind, _ in named) == sorted(shapes)
            for size, colour, kind, place in named:
                assert {size, colour, place} <= {"", *(shapes[kind][key] for key in ("size", "colour", "place"))}
            for at, relation in enumerate(re.findall("above|below|left of|right of", caption)):
                assert holds(shapes[named[at][2]], relation, shapes[named[at + 1][2]])
                relations += 1
    assert relations == sum(len(shapes) - 1 for shapes in seen.values())


def answer_from(shapes, question):
    kind = next((kind for kind in FILLS if kind in question), None)
    if question.startswith("Is there"):
        return "yes" if kind in shapes else "no"
    if question.startswith("How many"):
        return str(sum(question.split()[2] in ("shapes", shape["colour"]) for shape in shapes.values()))
    if kind:
        return shapes[kind]["colour" if "color" in question else "place"]
    return next(kind for kind, shape in shapes.items() if question.endswith(f"the {shape['place']}?"))


def test_answers_are_true_and_of_all_three_types(folder, seen):
    answers = {answer["question_id"]: answer for answer in read(folder, "answers")["annotations"]}
    questions = read(folder, "questions")["questions"]
    assert len(questions) == len(answers)
    for question in questions:
        answer = answers[question["question_id"]]
        truth = answer_from(seen[question["image_id"]], question["question"])
        given = [one["answer"] for one in answer["answers"]]
        assert answer["multiple_choice_answer"] == truth
        assert len(given) == 10
        assert given.count(truth) >= 7
    assert Counter(answer["answer_type"] for answer in answers.values()) == {"yes/no": 120, "number": 120, "other": 240}
    assert 45 < sum(answer["multiple_choice_answer"] == "yes" for answer in answers.values()) < 75


def test_graphs_are_true(folder, seen):
    graphs = read(folder, "graphs")
    assert [graph["image_id"] for graph in graphs] == list(seen)
    for graph in graphs:
        shapes = [seen[graph["image_id"]][node["label"]] for node in graph["objects"]]
        assert [node["attributes"] for node in graph["objects"]] == [[one["size"], one["colour"]] for one in shapes]
        assert len(graph["relations"]) == len(shapes) * (len(shapes) - 1) // 2
        assert all(holds(shapes[first], relation, shapes[second]) for first, relation, second in graph["relations"])


def test_the_same_seed_gives_the_same_files_even_over_earlier_scenes(tmp_path):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}

    first = contents(draw_scenes(tmp_path / "a", 5))
    assert contents(draw_scenes(tmp_path / "b", 5, seed=1)) != first
    draw_scenes(tmp_path / "b", 9)
    assert contents(draw_scenes(tmp_path / "b", 5)) == first


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (30, [24, 3, 3])])
def test_splits_share_out_the_scenes(tmp_path, count, sizes):
    splits = [listed(draw_scenes(tmp_path, count), split) for split in ("train", "val", "test")]
    assert list(map(len, splits)) == sizes
    assert [name for split in splits for name in split] == sorted(path.name for path in tmp_path.glob("images/*"))


def test_the_pair_is_tied_in_training_and_free_elsewhere(tmp_path):
    graphs = read(draw_scenes(tmp_path, 1000, confounded=True), "graphs")
    kinds = [{node["label"] for node in graph["objects"]} for graph in graphs]
    present = np.array([[kind in scene for kind in CONFOUNDED_PAIR] for scene in kinds])
    train, held_out = np.split(present, [len(listed(tmp_path, "train"))])
    assert 0.9 < np.corrcoef(train.T)[0, 1] < 1
    assert abs(np.corrcoef(held_out.T)[0, 1]) < 3 / len(held_out) ** 0.5  # three standard errors
    assert held_out.mean(0) == pytest.approx(train.mean(0), abs=0.1)


def test_someone_elses_files_are_never_written_over(tmp_path):
    (tmp_path / "captions.json").write_text("mine")
    with pytest.raises(InputError, match=r"holds other files, such as captions\.json"):
        draw_scenes(tmp_path, 5)
    assert (tmp_path / "captions.json").read_text() == "mine"


@pytest.mark.parametrize("count", [2, -1, 10**9, 7.5])
def test_bad_counts(tmp_path, count):
    with pytest.raises(InputError, match="from 3 to 100,000"):
        draw_scenes(tmp_path, count)


def test_another_projects_scenes_are_not_drawn_over(tmp_path):
    (tmp_path / "scenes.json").write_text('{"scenes": []}')
    with pytest.raises(InputError, match="holds other files"):
        draw_scenes(tmp_path, 3)
    assert read(tmp_path, "scenes") == {"scenes": []}
