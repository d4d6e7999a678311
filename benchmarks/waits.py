"""Time one thing that users wait for, with whichever mia is on the path. `against.py` calls this for each checkout.

It prints JSON: for each row, its `seconds` and perhaps a `result` by which to tell that the work was the same.
"""

import argparse
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import mia
from mia.data.dataset import PreparedData
from mia.data.photos import find_photos, open_photo

Rows = dict[str, dict[str, float]]
BATCH, DECODED_PHOTOS, DRAWS = 8, 64, 128


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def paper(options: Any) -> Rows:
    """The workload of run.py, as each checkout's own copy runs it."""
    sys.path.insert(0, "benchmarks")
    run = runpy.run_path("benchmarks/run.py")
    work = run["Work"](options.captions, options.repeats)
    return {
        f"{name}, {job}": {"seconds": seconds}
        for name in ("up-down", "transformer")
        for job, seconds in run["time_mia"](name, work, "fp32").items()
    }


def decoding(options: Any) -> Rows:
    class FirstPhotos(PreparedData):
        def rows(self, split: str) -> Any:
            return super().rows(split)[: DECODED_PHOTOS if split == "val" else None]

    model, rows = mia.load(options.run, device="cpu", precision="fp32"), {}
    data = FirstPhotos(model.open_data(None).folder)
    model.evaluate(data, "val", consensus=0, beam=1)
    for name, keys in (("beam", {"consensus": 0, "beam": 3}), ("consensus", {"consensus": DRAWS})):
        seconds, scores = timed(lambda keys=keys: model.evaluate(data, "val", **keys))
        rows[f"trained, {name}"] = {"seconds": seconds, "result": scores.values["CIDEr"]}
    return rows


def epoch(options: Any) -> Rows:
    """With the validation that ends it. Concepts are learnt beforehand, and not counted."""
    keys = {"size": "small", "refiner": "mia", "concept_folds": 0, "epochs": 1, "precision": "fp32", "device": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        result = mia.train("visual-attention", options.data, Path(folder, "run"), **keys)
    seconds = result["cpu_seconds" if options.cpu_time else "seconds"]
    return {"epoch with MIA": {"seconds": seconds, "result": result["validation"]["CIDEr"]}}


def extraction(options: Any) -> Rows:
    """Seconds for a photo, from its file to its features."""
    from mia.extractors import network, open_extractor

    paths, rows = itertools.cycle(find_photos(options.photos)), {}
    for precision in ("fp32", "int8", *(["bf16"] if network.has_bfloat16(torch.device("cpu")) else [])):
        network.has_bfloat16 = lambda _, is_short=precision == "bf16": is_short
        # A release without int8 has only fp32 to offer in that row.
        options_of_row = {"int8": True} if precision == "int8" else {}
        extractor = open_extractor("google/siglip-base-patch16-224", device="cpu", **options_of_row)
        times = [
            timed(lambda own=extractor: own([*map(open_photo, itertools.islice(paths, BATCH))]))[0]
            for _ in range(1 + options.repeats)
        ]
        rows[f"SigLIP, {precision}"] = {"seconds": statistics.median(times[1:]) / BATCH}
    return rows


def start(options: Any) -> Rows:
    def seconds(*words: object) -> float:
        before = sum(os.times()[2:4])
        took, _ = timed(lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True))
        return sum(os.times()[2:4]) - before if options.cpu_time else took

    caption = ["-c", "import sys, mia.cli; sys.exit(mia.cli.main())", "caption", options.run, "--device", "cpu"]
    return {
        "importing torch and transformers": {"seconds": seconds("-c", "import torch, transformers")},
        "first caption": {"seconds": seconds(*caption, find_photos(options.photos)[0])},
    }


if __name__ == "__main__":
    given = argparse.Namespace(**json.loads(sys.argv[2]))
    if given.cpu_time:
        time.perf_counter = time.process_time  # run.py reads this clock too
    torch.set_num_threads(given.threads)
    wait = {wait.__name__: wait for wait in (paper, decoding, epoch, extraction, start)}[sys.argv[1]]
    print(json.dumps(wait(given)))
