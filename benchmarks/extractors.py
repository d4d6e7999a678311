"""Photos a second for each extractor, from decoded photos to features.

python benchmarks/extractors.py coco/images
"""

import argparse
import time
from typing import Any

from mia.data.photos import find_photos, open_photo
from mia.extractors import open_extractor

BATCH = 8
CHOICES: dict[str, dict[str, Any]] = {
    "pixels": {"backbone": "pixels"},
    "resnet18": {"backbone": "resnet18"},
    "resnet50": {"backbone": "resnet50"},
    "dinov2": {"backbone": "facebook/dinov2-small"},
    "siglip": {"backbone": "google/siglip-base-patch16-224"},
    "siglip-int8": {"backbone": "google/siglip-base-patch16-224", "int8": True},
    "detr-480": {"detector": "facebook/detr-resnet-50", "size": 480},
    "detr": {"detector": "facebook/detr-resnet-50"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--only", nargs="+", choices=CHOICES, default=list(CHOICES))
    arguments = parser.parse_args()
    photos = [open_photo(path) for path in find_photos(arguments.images)[: arguments.count]]
    print("| Extractor | Photos a second |\n|---|---|")
    for name in arguments.only:
        extractor = open_extractor(**CHOICES[name])
        extractor(photos[:BATCH])
        start = time.perf_counter()
        for first in range(0, len(photos), BATCH):
            extractor(photos[first : first + BATCH])
        print(f"| {name} | {len(photos) / (time.perf_counter() - start):.1f} |", flush=True)


if __name__ == "__main__":
    main()
