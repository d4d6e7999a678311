"""How often a word's point lies in its true box, where `mia locate --boxes` cannot tell.

python benchmarks/pointing.py classes DATA                  a data set's true boxes, from its stored patches
python benchmarks/pointing.py attention RUN...              the refiner's own attention, for concepts that are a label
python benchmarks/pointing.py phrases RUN PHOTOS ENTITIES   Flickr30k Entities' phrases, as JSON Lines
"""

import argparse
import gzip
import json
from collections import defaultdict
from pathlib import Path

import torch

import mia
from mia.concepts.locating import Located
from mia.concepts.maps import TextMapper
from mia.concepts.vectors import TextVectors
from mia.data.dataset import PreparedData
from mia.metrics import Scores, score_pointing

ENTITIES_FRAME = 224


def true_boxes(data: PreparedData, split: str) -> dict[int, dict[str, list]]:
    boxes: dict[int, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in data.rows(split):
        for true in data.true_boxes[row]:
            boxes[row][true.label].append(true.box)
    return boxes


def classes(folder: str, split: str) -> Scores:
    data = PreparedData(folder)
    mapper, boxes = TextMapper(TextVectors(data.extractor, data=data)), true_boxes(data, split)
    mapper.vectors(sorted({label for own in boxes.values() for label in own}))
    found = {row: Located.of([mapper(data.features[row], list(own))]) for row, own in boxes.items()}
    return score_pointing(
        boxes, {row: dict(zip(boxes[row], found[row].points[0].tolist(), strict=True)) for row in boxes}
    )


def attention(run: str, split: str) -> Scores:
    """The centre of the region that a concept weighs most in the last iteration, by the mean of the heads."""
    model = mia.load(run)
    encoded = model.encoded(data := model.open_data(None))
    photos, boxes, points = model.text_model.stored_photos(encoded), true_boxes(data, split), {}
    for row in boxes:
        with model.text_model.refiner_watched() as returned, model.predicting():
            model.text_model.encode((images := photos([row])).to(model.hardware.device))
        weights = returned[0].attention[-1].to_visual[0].mean(0)[: model.recipe.concept_count or None]
        centres = torch.stack(images.boxes[0].chunk(2, 1)).mean(0)[weights.argmax(1).cpu()]
        points[row] = dict(zip(encoded.table.of(row), centres.tolist(), strict=False))
    read = {row: {word: own[word] for word in own if word in points[row]} for row, own in boxes.items()}
    return score_pointing(read, points)


def phrases(run: str, photos: Path, entities: Path, split: str, captions: int) -> Scores:
    encoder, boxes, points = mia.PhotoEncoder.load(run), {}, {}
    with gzip.open(entities, "rt", encoding="utf-8") as file:
        records = [record for record in map(json.loads, file) if record["split"] == split]
    for record in records:
        name, true = record["file"], record["boxes"]
        named = [each for own in record["captions"][:captions] for each in own["phrases"] if each["entity"] in true]
        if named:
            found = encoder.locate([photos / name], [each["text"].lower() for each in named])
            corners = (torch.tensor(true[each["entity"]]).div(ENTITIES_FRAME).clamp(0, 1).tolist() for each in named)
            boxes[name] = {str(at): own for at, own in enumerate(corners)}
            points[name] = dict(zip(boxes[name], found.points[0].tolist(), strict=True))
    return score_pointing(boxes, points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["classes", "attention", "phrases"])
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--captions", type=int, default=5, help="take the phrases of each photo's first so many")
    arguments = parser.parse_args()
    if arguments.what == "phrases":
        run, photos, entities = arguments.inputs
        print(phrases(run, Path(photos), Path(entities), arguments.split, arguments.captions))
    else:
        for name in arguments.inputs:
            print(name, {"classes": classes, "attention": attention}[arguments.what](name, arguments.split), sep="\n")


if __name__ == "__main__":
    main()
