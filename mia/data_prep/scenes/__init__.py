"""Drawn scenes of coloured shapes: a data set that needs no download, and whose truth is known.

On disk they are laid out as COCO and VQA lay out theirs.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageDraw
from tqdm import tqdm

from mia.data.dataset import MANIFEST, PreparedData
from mia.data.records import SPLITS
from mia.data_prep.preparation import prepare
from mia.data_prep.scenes.layout import (
    COLOURS,
    CONFOUNDED_PAIR,
    KINDS,
    SIDE,
    Asked,
    Shape,
    any_kinds,
    arrange,
    captions_of,
    kinds_with_pair,
    questions_of,
    ten_answers,
)
from mia.errors import InputError
from mia.files import LOCK_NAME, PARTIAL_SUFFIX, StrPath, locked, read_json, write_json, write_text

__all__ = ["CONFOUNDED_PAIR", "draw_scenes", "prepare_scenes"]

MARKER = "scenes.json"
MOST_SCENES = 100_000
HELD_OUT_SHARE = 0.1
OVERSAMPLING = 2
SHADE_SPREAD = 12

Record = dict[str, Any]


@dataclass(frozen=True)
class Scene:
    id: int
    split: str
    shapes: list[Shape]
    captions: list[str]
    questions: list[tuple[Asked, list[str]]]

    @property
    def file_name(self) -> str:
        return f"scene_{self.id:06d}.jpg"


def prepare_scenes(out: StrPath, count: int, seed: int = 0, confounded: bool = False) -> PreparedData:
    """Draw scenes into `out`/scenes, and take them through `prepare` into `out`/data, as real photos go."""
    files, data = Path(out, "scenes"), Path(out, "data")
    if (data / MANIFEST).exists():
        if _drawn_in(files) != {"count": count, "seed": seed, "confounded": confounded}:
            raise InputError(f"{out}: holds other data than these {count} scenes; use a new folder")
        return PreparedData(data)
    draw_scenes(files, count, seed, confounded)
    return prepare(
        images=files / "images",
        captions=files / "captions.json",
        questions=files / "questions.json",
        answers=files / "answers.json",
        boxes=files / "instances.json",
        splits=files / "splits",
        backbone="pixels",
        out=data,
    )


def draw_scenes(folder: StrPath, count: int, seed: int = 0, confounded: bool = False) -> Path:
    """Write `count` scenes into a folder that is new, empty or holds earlier scenes, and return it.

    A tenth are for validation and a tenth for testing. With `confounded`, the two kinds in CONFOUNDED_PAIR nearly
    always occur together in training scenes, and independently of each other in the rest.
    """
    if not isinstance(count, int) or not len(SPLITS) <= count <= MOST_SCENES:
        raise InputError(f"the number of scenes must be from {len(SPLITS)} to {MOST_SCENES:,}, not {count!r}")
    folder = Path(folder)
    with locked(folder):
        _claim(folder, {"count": count, "seed": seed, "confounded": confounded})
        held_out = max(1, round(count * HELD_OUT_SHARE))
        splits = ["train"] * (count - 2 * held_out) + ["val"] * held_out + ["test"] * held_out
        progress = tqdm(splits, desc="drawing", unit="scene", leave=False, disable=None)
        scenes = [_draw(folder, number, split, seed, confounded) for number, split in enumerate(progress, 1)]
        _write_annotations(folder, scenes)
    return folder


def _drawn_in(folder: Path) -> Record:
    settings = read_json(folder / MARKER) if (folder / MARKER).is_file() else {}
    return settings if isinstance(settings, dict) else {}


def _claim(folder: Path, settings: Record) -> None:
    """Clear away earlier scenes. A real data set's files have the same names as ours, so never write over one."""
    others = [path for path in folder.iterdir() if path.name != LOCK_NAME and path.suffix != PARTIAL_SUFFIX]
    if others and _drawn_in(folder).keys() != settings.keys():
        raise InputError(f"{folder}: holds other files, such as {min(others).name}; draw scenes into a new folder")
    write_json(folder / MARKER, settings)
    (folder / "images").mkdir(exist_ok=True)
    for earlier in folder.glob("images/scene_??????.jpg"):
        earlier.unlink()


def _draw(folder: Path, number: int, split: str, seed: int, confounded: bool) -> Scene:
    random = Random(f"{seed} {number}")
    shapes = arrange(kinds_with_pair(random, together=split == "train") if confounded else any_kinds(random), random)
    questions = [(asked, ten_answers(asked.answer, random)) for asked in questions_of(shapes, random)]
    scene = Scene(number, split, shapes, captions_of(shapes, random), questions)
    _paint(shapes, random).save(folder / "images" / scene.file_name, quality=92, subsampling=0)
    return scene


def _ring(radii: Sequence[float]) -> list[tuple[float, float]]:
    """Corners at even angles, clockwise from the top."""
    step = 2 * math.pi / len(radii)
    return [(radius * math.sin(turn * step), -radius * math.cos(turn * step)) for turn, radius in enumerate(radii)]


_OUTLINES: dict[str, list[tuple[float, float]]] = {
    "circle": _ring([1] * 48),
    "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "triangle": [(0, -0.9), (1, 0.9), (-1, 0.9)],
    "diamond": _ring([1] * 4),
    "star": _ring([1, 0.45] * 5),
}


def _paint(shapes: Sequence[Shape], random: Random) -> Image.Image:
    picture = Image.new("RGB", (SIDE * OVERSAMPLING,) * 2, (random.randint(225, 250),) * 3)
    brush = ImageDraw.Draw(picture)
    for shape in shapes:
        shade = tuple(level + random.randint(-SHADE_SPREAD, SHADE_SPREAD) for level in COLOURS[shape.colour])
        brush.polygon([(x * OVERSAMPLING, y * OVERSAMPLING) for x, y in _corners(shape)], fill=shade)
    return picture.reduce(OVERSAMPLING)


def _box_of(shape: Shape) -> list[int]:
    """Left, top, width and height in pixels, as COCO writes a box."""
    xs, ys = zip(*_corners(shape), strict=True)
    left, top = round(min(xs)), round(min(ys))
    return [left, top, round(max(xs)) - left, round(max(ys)) - top]


def _corners(shape: Shape) -> list[tuple[float, float]]:
    return [(shape.x + x * shape.radius, shape.y + y * shape.radius) for x, y in _OUTLINES[shape.kind]]


def _write_annotations(folder: Path, scenes: Sequence[Scene]) -> None:
    images = [{"id": scene.id, "file_name": scene.file_name, "width": SIDE, "height": SIDE} for scene in scenes]
    captions = [{"image_id": scene.id, "caption": caption} for scene in scenes for caption in scene.captions]
    boxes = [_instance(scene, shape) for scene in scenes for shape in scene.shapes]
    kinds = [{"id": number, "name": kind, "supercategory": "shape"} for number, kind in enumerate(KINDS, 1)]
    questions, answers = zip(*itertools.chain.from_iterable(map(_question_records, scenes)), strict=True)

    head = {"info": {"description": "Scenes of coloured shapes, drawn and described by mia"}, "licenses": []}
    vqa_head = {"info": head["info"], "license": {}, "data_type": "scenes", "data_subtype": "scenes"}
    write_json(folder / "captions.json", {**head, "images": images, "annotations": _numbered(captions)})
    write_json(
        folder / "instances.json", {**head, "images": images, "categories": kinds, "annotations": _numbered(boxes)}
    )
    write_json(folder / "questions.json", {**vqa_head, "task_type": "Open-Ended", "questions": questions})
    write_json(folder / "answers.json", {**vqa_head, "annotations": answers})
    write_json(folder / "graphs.json", [_graph(scene) for scene in scenes])
    for split in SPLITS:
        names = [f"{scene.file_name}\n" for scene in scenes if scene.split == split]
        write_text(folder / "splits" / f"{split}.txt", "".join(names))


def _numbered(records: Sequence[Record]) -> list[Record]:
    return [{"id": number, **record} for number, record in enumerate(records, 1)]


def _instance(scene: Scene, shape: Shape) -> Record:
    box = _box_of(shape)
    category = KINDS.index(shape.kind) + 1
    return {"image_id": scene.id, "category_id": category, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}


def _question_records(scene: Scene) -> list[tuple[Record, Record]]:
    records = []
    for number, (asked, answers) in enumerate(scene.questions):
        ids = {"image_id": scene.id, "question_id": scene.id * 1000 + number}
        annotation = {
            "question_type": asked.question_type,
            "answer_type": asked.answer_type,
            "multiple_choice_answer": asked.answer,
            "answers": [
                {"answer": answer, "answer_confidence": "yes", "answer_id": answer_id}
                for answer_id, answer in enumerate(answers, 1)
            ],
        }
        records.append(({**ids, "file_name": scene.file_name, "question": asked.text}, ids | annotation))
    return records


def _graph(scene: Scene) -> Record:
    shapes = scene.shapes
    return {
        "image_id": scene.id,
        "objects": [{"label": shape.kind, "attributes": [shape.size, shape.colour]} for shape in shapes],
        "relations": [
            [first, shapes[first].relation_to(shapes[second]), second]
            for first, second in itertools.combinations(range(len(shapes)), 2)
        ],
    }
