"""Write a few made-up photos and annotations in the official downloads' layout, to try the papers' scripts on.

    python experiments/miniature.py miniature
    python experiments/mia_paper.py miniature --out trial --backbone miniature/resnet.safetensors size=small epochs=1

The scores then mean nothing.
"""

import argparse
import base64
import sys
from dataclasses import dataclass
from pathlib import Path

import downloads
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.models.resnet import BasicBlock, ResNet

from mia.cli import run_command
from mia.files import check_destination, write_json, write_text

PEOPLE, ACTIONS = ("man", "woman"), ("riding", "holding", "watching")
CATEGORIES = {"person": 1, "dog": 18, "horse": 19, "kite": 38}
COLOURS = {"dog": "black", "horse": "brown", "kite": "red"}
#: Karpathy's splits of each folder's photos.
PHOTOS = {"train2014": ["train"] * 6, "val2014": ["restval", "val", "test"] * 2, downloads.TEST: [""] * 3}
WIDTH, HEIGHT, FEATURE_WIDTH = 64, 48, 16


@dataclass(frozen=True)
class Photo:
    id: int
    part: str
    split: str

    @property
    def record(self) -> dict[str, object]:
        return {"id": self.id, "file_name": self.name, "width": WIDTH, "height": HEIGHT}

    @property
    def name(self) -> str:
        return f"COCO_{self.part}_{self.id:012}.jpg"

    @property
    def thing(self) -> str:
        return [*COLOURS][self.id % 3]

    @property
    def captions(self) -> list[str]:
        who, thing = PEOPLE[self.id % 2], self.thing
        return [f"A {who} is {ACTIONS[turn % 3]} a {COLOURS[thing]} {thing}." for turn in range(5)]


def write_miniature(root: Path) -> None:
    check_destination(root, "a miniature")
    splits = [(part, split) for part, own in PHOTOS.items() for split in own]
    photos, numbers = [Photo(id_, *pair) for id_, pair in enumerate(splits, 1)], np.random.default_rng(0)
    for at, part in enumerate(PHOTOS):
        own = [photo for photo in photos if photo.part == part]
        (root / part).mkdir(parents=True)
        for photo in own:
            Image.fromarray(numbers.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)).save(
                root / part / photo.name
            )
        _write_vqa(root, at, own)
        if part != downloads.TEST:
            _write_coco(root, at, own)
    known = [photo for photo in photos if photo.split]
    karpathy = [
        {"filepath": photo.part, "filename": photo.name, "imgid": at, "cocoid": photo.id, "split": photo.split}
        | {"sentences": [{"raw": text, "tokens": text.lower().rstrip(".").split()} for text in photo.captions]}
        for at, photo in enumerate(known)
    ]
    write_json(root / downloads.SPLITS, {"images": karpathy, "dataset": "coco"})
    of_split = {
        split: [photo for photo in known if photo.split == split] for split in ("train", "restval", "val", "test")
    }
    for name, own in zip(downloads.FIXED, (known, photos[len(known) :]), strict=True):
        write_text(root / name, "".join(_row(photo, 36, numbers) for photo in own))
    for name, own in zip(downloads.ADAPTIVE, of_split.values(), strict=True):
        write_text(root / name, "".join(_row(photo, 10 + photo.id, numbers) for photo in own))
    words = ["a", "is", "what", "there", "yes", *PEOPLE, *ACTIONS, *COLOURS, *COLOURS.values()]
    vectors = (" ".join([word, *(f"{value:.4f}" for value in numbers.normal(size=300))]) for word in words)
    write_text(root / downloads.GLOVE, "\n".join(vectors) + "\n")
    torch.manual_seed(0)
    save_file(ResNet(BasicBlock, [1] * 4).state_dict(), root / "resnet.safetensors")


def _write_coco(root: Path, at: int, photos: list[Photo]) -> None:
    images = [photo.record for photo in photos]
    texts = [
        {"id": 10 * photo.id + turn, "image_id": photo.id, "caption": text}
        for photo in photos
        for turn, text in enumerate(photo.captions)
    ]
    write_json(root / downloads.CAPTIONS[at], {"images": images, "annotations": texts})
    boxes = [
        {"id": 10 * photo.id + side, "image_id": photo.id, "category_id": CATEGORIES[name], "iscrowd": 0}
        | {"bbox": [side * WIDTH / 2, 0, WIDTH / 2, HEIGHT], "area": WIDTH * HEIGHT / 2}
        for photo in photos
        for side, name in enumerate(("person", photo.thing))
    ]
    categories = [{"id": id_, "name": name} for name, id_ in CATEGORIES.items()]
    write_json(root / downloads.BOXES[at], {"images": images, "annotations": boxes, "categories": categories})


def _write_vqa(root: Path, at: int, photos: list[Photo]) -> None:
    questions, answers = [], []
    for photo in photos:
        asked = [("What is there?", photo.thing, "other"), *[(f"Is there a {photo.thing}?", "yes", "yes/no")] * 2]
        for turn, (text, answer, kind) in enumerate(asked):
            ids = {"image_id": photo.id, "question_id": 1000 * photo.id + turn}
            votes = [{"answer": answer, "answer_confidence": "yes", "answer_id": vote} for vote in range(1, 11)]
            questions.append(ids | {"question": text})
            kinds = {"question_type": " ".join(text.lower().split()[:2]), "answer_type": kind}
            answers.append(ids | kinds | {"multiple_choice_answer": answer, "answers": votes})
    about = {"data_type": "mscoco", "data_subtype": photos[0].part}
    write_json(root / downloads.QUESTIONS[at], about | {"task_type": "Open-Ended", "questions": questions})
    if photos[0].part != downloads.TEST:
        write_json(root / downloads.ANSWERS[at], about | {"annotations": answers})


def _row(photo: Photo, regions: int, numbers: np.random.Generator) -> str:
    """Of a bottom-up TSV. The regions are the photo's two halves, again and again."""
    boxes = [(side % 2 * WIDTH / 2, 0, (side % 2 + 1) * WIDTH / 2, HEIGHT) for side in range(regions)]
    arrays = (np.asarray(part, "<f4").tobytes() for part in (boxes, numbers.random((regions, FEATURE_WIDTH))))
    return (
        "\t".join([*map(str, (photo.id, WIDTH, HEIGHT, regions)), *(base64.b64encode(own).decode() for own in arrays)])
        + "\r\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    sys.exit(run_command(lambda: write_miniature(parser.parse_args().folder)))
