"""Small captions with known scores, and the public data as dictionaries."""

import json

REFERENCES = {
    1: ["a dog runs on the grass", "a brown dog is running outside"],
    2: ["a cat sleeps on a sofa", "the cat is lying on a couch"],
    3: ["two men ride red bikes", "people cycling down the street"],
}
PREDICTIONS = {1: "a dog runs on the grass", 2: "a cat on a sofa", 3: "two men ride bikes"}
# From pycocoevalcap 1.2.
SCORES = {
    "Bleu_1": 0.875173,
    "Bleu_2": 0.798920,
    "Bleu_3": 0.719454,
    "Bleu_4": 0.635358,
    "ROUGE_L": 0.921952,
    "CIDEr": 3.557141,
}
CIDER_BY_IMAGE = [5.379837, 2.973968, 2.317618]


def published(shared_data, name):
    """References, predictions and pycocoevalcap's scores for one published system."""
    folder = shared_data / "scoring/captions"

    def read(file):
        return json.loads((folder / file).read_text(encoding="utf-8"))

    references = {}
    for record in read("fakecap-references.json" if name == "fakecap" else "references.json")["annotations"]:
        references.setdefault(record["image_id"], []).append(record["caption"])
    predictions = {record["image_id"]: record["caption"] for record in read(f"{name}.json")}
    return references, predictions, read("expected.json")[f"{name}.json"]
