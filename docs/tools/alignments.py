"""Draw the README's picture: python -m docs.tools.alignments PHOTO"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import mia
from mia.explain import explain
from mia.explain.pictures import TILE, concept_tiles, thumbnail

CONCEPTS = 5

if __name__ == "__main__":
    seen = explain(mia.load("coco-captions"), sys.argv[1])
    tiles = [("the photo", thumbnail(seen.photo, TILE), ""), *concept_tiles(seen, seen.iterations[0], CONCEPTS)]
    figure = Figure(figsize=(9, 1.8), layout="constrained")
    for axes, (word, picture, largest) in zip(figure.subplots(1, len(tiles)), tiles, strict=True):
        axes.imshow(picture)
        axes.set_title(f"{word} ({largest})" if largest else word, fontsize=10)
        axes.set_axis_off()
    figure.savefig(Path(__file__).parents[1] / "alignments.jpg", dpi=110)
