"""Drawn scenes on disk, laid out as COCO and VQA lay out theirs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm

from mia.data.records import SPLITS
from mia.data_prep.scenes.language import Asked, captions_of, questions_of, ten_answers
from mia.data_prep.scenes.layout import KINDS, SIDE, Shape, any_kinds, arrange, kinds_with_pair
from mia.data_prep.scenes.painting import box_of, paint
from mia.errors import InputError
from mia.files import LOCK_NAME, PARTIAL_SUFFIX, StrPath, locked, write_json, write_text

MARKER = "scenes.json"
MOST_SCENES = 100_000
HELD_OUT_SHARE = 0.1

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


def _claim(folder: Path, settings: Record) -> None:
    """Clear away earlier scenes. A real data set's files have the same names as ours, so never write over one."""
    others = [path for path in folder.iterdir() if path.name != LOCK_NAME and path.suffix != PARTIAL_SUFFIX]
    if others and not (folder / MARKER).is_file():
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
    paint(shapes, random).save(folder / "images" / scene.file_name, quality=92, subsampling=0)
    return scene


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
    box = box_of(shape)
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
