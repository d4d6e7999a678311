"""Find similar photos with a run's pooled vectors, and with the raw features that the run reads.

python tasks/retrieval.py RUN PHOTOS instances.json

Each photo retrieves the five nearest others. The score is the overlap (Jaccard index) of their labels with its own.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import mia
from mia.extractors import load_extractor

NEAREST = 5


def labels_by_photo(instances: Path) -> dict[str, set[int]]:
    coco, labels = json.loads(instances.read_text(encoding="utf-8")), defaultdict(set)
    names = {image["id"]: image["file_name"] for image in coco["images"]}
    for box in coco["annotations"]:
        labels[names[box["image_id"]]].add(box["category_id"])
    return labels


def overlap(vectors: torch.Tensor, labels: list[set[int]]) -> float:
    units = torch.nn.functional.normalize(vectors - vectors.mean(0))
    nearest = (units @ units.T).fill_diagonal_(-2).topk(NEAREST).indices.tolist()
    pairs = ((own, labels[other]) for own, others in zip(labels, nearest, strict=True) for other in others)
    return 100 * float(np.mean([len(own & theirs) / len(own | theirs) for own, theirs in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("photos", type=Path)
    parser.add_argument("instances", type=Path)
    arguments = parser.parse_args()
    labels = labels_by_photo(arguments.instances)
    paths = [path for path in sorted(arguments.photos.iterdir()) if path.name in labels]

    extractor = load_extractor(mia.PhotoEncoder.load(arguments.run).spec)
    raw = [extractor([Image.open(path)])[0].values.mean(0, dtype=np.float32) for path in paths]
    vectors = {"raw": torch.from_numpy(np.stack(raw)), "refined": mia.load(arguments.run).represent(paths).pooled}
    for name, own in vectors.items():
        print(f"{name}, {own.shape[1]} wide: {overlap(own, [labels[path.name] for path in paths]):.1f}")


if __name__ == "__main__":
    main()
