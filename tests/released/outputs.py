"""What a run says, through released names only. The fixture's expected.json holds what mia 0.2.0 gave for this."""

import json

import numpy as np

import mia
from mia.explain import explain

QUESTION = "What color is the circle?"


def on_stored_features(run):
    model = mia.load(run, device="cpu", precision="fp32")
    predictions = {str(id_): text for id_, text in model.predict_all(split="train").items()}
    return {"predictions": predictions, "scores": model.evaluate(split="train").values}


def on_photos(run, photos, asks):
    """Attention and the answers' scores move with any weight, where a tiny model's words might not."""
    model = mia.load(run, device="cpu", precision="fp32")
    said = [model.answers(photo, QUESTION, top=3) for photo in photos] if asks else model.caption(photos)
    seen = explain(model, photos[0], QUESTION if asks else None).to_json()
    last_maps = [maps["regions_of_concepts"][0] for maps in seen["iterations"][-1:]]
    return {"said": said, "concepts": seen["concepts"], "looked": seen["looked"][-1:], "refined": last_maps}


def logged_losses(run):
    records = map(json.loads, (run / "log.jsonl").read_text(encoding="utf-8").splitlines())
    return [[record["step"], record["loss"]] for record in records if "loss" in record]


def assert_same(found, expected, place="outputs"):
    """Equal texts, and numbers as near as two processors come. `found` may have more keys."""
    if isinstance(expected, dict):
        for key, part in expected.items():
            assert_same(found[key], part, f"{place}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(expected, float):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5, err_msg=place)
    else:
        assert found == expected, place
