"""From `coco-captions` to UCM's aerial photos, against training from scratch. Prints a line of JSON a run.

    python benchmarks/transfer.py UCM_FOLDER WORK_FOLDER

The folder holds images/, captions.csv and splits/. Finished work is kept.
"""

import argparse
import json
import random
import time
from pathlib import Path

import mia
from mia.api.recipes import keys_for_small_set, resolve_recipe
from mia.data.dataset import PreparedData
from mia.files import read_text

RECIPE, PARENT = "aligned-captions", "coco-captions"


def prepared(ucm, work, photos):
    """With this many of the training photos. A smaller set is part of each larger one."""
    files = {"images": ucm / "images", "captions": ucm / "captions.csv"}
    names = {split: read_text(ucm / f"splits/{split}.txt").split() for split in ("train", "val", "test")}
    if not (work / "ucm/manifest.json").exists():
        mia.prepare(
            **files, splits=ucm / "splits", backbone="siglip", extractor_options={"int8": True}, out=work / "ucm"
        )
    if photos < len(names["train"]):
        names["train"].sort()
        random.Random(0).shuffle(names["train"])
        splits = {name: split for split, own in names.items() for name in (own[:photos] if split == "train" else own)}
        return mia.prepare(**files, splits=splits, features=work / "ucm", out=work / f"ucm{photos}")
    return PreparedData(work / "ucm")


def measure(data, start, out):
    keys = {"init": PARENT}
    if start == "scratch":  # with as many steps, as high a rate and as rare words as transfer gets
        keys = keys_for_small_set(RECIPE, keys, resolve_recipe(RECIPE, keys)[1], data)
    began = time.process_time()
    mia.train(RECIPE, data, out, **keys)
    seconds, scores = (
        time.process_time() - began,
        mia.load(out).evaluate().values,
    )
    return {"cpu_seconds": round(seconds), **{key: round(100 * scores[key], 1) for key in ("Bleu_4", "CIDEr")}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucm", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--photos", type=int, nargs="+", default=[50, 420])
    parser.add_argument("--starts", nargs="+", choices=["scratch", "ready"], default=["scratch", "ready"])
    arguments = parser.parse_args()
    for photos in arguments.photos:
        data = prepared(arguments.ucm, arguments.work, photos)
        for start in arguments.starts:
            found = measure(data, start, arguments.work / f"runs/{start}-{photos}")
            print(json.dumps({"photos": photos, "start": start, **found}), flush=True)
