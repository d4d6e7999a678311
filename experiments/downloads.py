"""The official downloads that the papers need, unpacked into one folder, and the data sets that are made of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mia.data.photos import photo_id
from mia.data.readers import read_questions, read_splits
from mia.errors import InputError

COCO = "http://images.cocodataset.org"
VQA = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
BOTTOM_UP = "https://storage.googleapis.com/up-down-attention"

PARTS = ("train2014", "val2014")
TEST = "test2015"
CAPTIONS = [f"annotations/captions_{part}.json" for part in PARTS]
BOXES = [f"annotations/instances_{part}.json" for part in PARTS]
SPLITS = "dataset_coco.json"
QUESTIONS = [f"v2_OpenEnded_mscoco_{part}_questions.json" for part in (*PARTS, TEST)]
ANSWERS = [f"v2_mscoco_{part}_annotations.json" for part in PARTS]
FIXED = [f"{part}_36/{part}_resnet101_faster_rcnn_genome_36.tsv" for part in ("trainval", TEST)]
ADAPTIVE = [
    f"trainval/karpathy_{split}_resnet101_faster_rcnn_genome.tsv{piece}"
    for split, piece in (("train", ".0"), ("train", ".1"), ("val", ""), ("test", ""))
]
GLOVE = "glove.6B.300d.txt"

#: The archive that holds each file or folder.
ADDRESSES = {
    **{part: f"{COCO}/zips/{part}.zip" for part in (*PARTS, TEST)},
    **dict.fromkeys([*CAPTIONS, *BOXES], f"{COCO}/annotations/annotations_trainval2014.zip"),
    SPLITS: "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    **{
        name: f"{VQA}/v2_Questions_{of}_mscoco.zip"
        for name, of in zip(QUESTIONS, ("Train", "Val", "Test"), strict=True)
    },
    **{name: f"{VQA}/v2_Annotations_{of}_mscoco.zip" for name, of in zip(ANSWERS, ("Train", "Val"), strict=True)},
    **{name: f"{BOTTOM_UP}/{Path(name).parent}.zip" for name in (*FIXED, *ADAPTIVE)},
    GLOVE: "https://nlp.stanford.edu/data/glove.6B.zip",
}


def check(root: Path, names: Iterable[str]) -> None:
    missing: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        path = root / name
        if not (any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size):
            missing.setdefault(ADDRESSES[name], []).append(name)
    if missing:
        lines = "".join(f"\n  {address}\n      for {', '.join(own)}" for address, own in missing.items())
        raise InputError(f"{root}: some downloads are missing. Fetch these, and unzip each in that folder:{lines}")


@dataclass(frozen=True)
class DataSet:
    """`inputs` gives the arguments of `mia.prepare`, from the folder and the grid's backbone.

    At the full size it stores `regions` features in all. `split` is the one that tables score.
    """

    name: str
    needs: tuple[str, ...]
    inputs: Callable[[Path, str], dict[str, Any]]
    regions: int
    split: str = "test"


def _coco(root: Path) -> dict[str, Any]:
    captions, boxes = ([root / name for name in names] for names in (CAPTIONS, BOXES))
    return {"captions": captions, "boxes": boxes, "splits": root / SPLITS}


def _vqa(root: Path, backbone: str) -> dict[str, Any]:
    """Karpathy's validation photos choose the epoch. Nothing learns from them, not even the concepts."""
    *known, asked = (read_questions(root / name).photos for name in QUESTIONS)
    held_out = {photo_id(str(name)) for name, split in read_splits(root / SPLITS, {}).items() if split == "val"}
    splits = {photo.id: "val" if photo.id in held_out else "train" for photos in known for photo in photos}
    files = {"captions": CAPTIONS, "questions": QUESTIONS, "answers": ANSWERS, "features": FIXED}
    inputs = {kind: [root / name for name in names] for kind, names in files.items()}
    return {"images": root, "splits": splits | {photo.id: "test" for photo in asked}, **inputs}


_OF_COCO, _PHOTOS, _WITH_TEST = (*CAPTIONS, *BOXES, SPLITS), 123_287, 204_721
GRID = DataSet(
    "grid",
    (*PARTS, *_OF_COCO),
    lambda root, backbone: _coco(root) | {"images": root, "backbone": backbone},
    _PHOTOS * 49,
)
REGIONS = DataSet(
    "regions",
    (*PARTS, *_OF_COCO, FIXED[0]),
    lambda root, _: _coco(root) | {"images": root, "features": root / FIXED[0]},
    _PHOTOS * 36,
)
# These have 10 to 100 regions a photo, which the estimate counts as 36.
ADAPTIVE_REGIONS = DataSet(
    "adaptive-regions",
    (*_OF_COCO, *ADAPTIVE),
    lambda root, _: _coco(root) | {"features": [root / name for name in ADAPTIVE]},
    _PHOTOS * 36,
)
# It keeps a grid too, for the concepts.
VQA_V2 = DataSet(
    "vqa", (*PARTS, TEST, *CAPTIONS, SPLITS, *QUESTIONS, *ANSWERS, *FIXED), _vqa, _WITH_TEST * (36 + 49), split="val"
)
