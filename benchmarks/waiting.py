"""What users wait for: a caption beside the bare backbone, a cold start, words' vectors, and importing features.

python benchmarks/waiting.py FOLDER_OF_FULL_SIZE_JPEGS [--only caption cold words import]
"""

import argparse
import base64
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mia.data.photos import find_photos
from mia.files import write_json

ROUNDS, ROWS = 5, 12_300


def caption(photos: list[Path]) -> str:
    """In turns, so that a busy neighbour slows both alike. The tower gets ready-made pixels, in batches as large."""
    import torch
    from run import seconds
    from transformers import SiglipVisionModel

    import mia

    model, photos = mia.load("coco-captions", device="cpu"), (photos * 16)[:16]
    tower, pixels = SiglipVisionModel.from_pretrained(model.run.extractor["name"]).eval(), torch.randn(8, 3, 224, 224)
    with torch.inference_mode():
        works = {"mia": (lambda: model.caption(photos), len(photos)), "tower": (lambda: tower(pixels), len(pixels))}
        rounds = [[seconds(work, 1) / count for work, count in works.values()] for _ in range(3)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    return f"coco-captions takes {ours:.3f} s a photo, and transformers' tower {bare:.3f}: {ours / bare:.2f} times"


def command(*arguments: object) -> tuple[float, float]:
    """Its seconds, and its peak of resident memory in GB, on Linux."""
    started, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, arguments)], **quiet).pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def cold(photos: list[Path]) -> str:
    def median(*arguments: object) -> str:
        times, memory = zip(*(command(*arguments) for _ in range(ROUNDS)), strict=True)
        return f"{statistics.median(times):.1f} s and {max(memory):.2f} GB"

    whole = median("-m", "mia", "caption", "coco-captions", photos[0], "--device", "cpu")
    return f"A cold `mia caption` takes {whole}; importing torch alone, {median('-c', 'import torch')}"


def words(_: list[Path]) -> str:
    """A tenth of them, since each costs the same."""
    from mia.concepts.vectors import embed_words
    from mia.extractors.dual_encoder import text_tower_of
    from mia.runs.run import Run

    run = Run.open("coco-vqa")
    tower, every = text_tower_of(run.extractor, "cpu"), sorted({w for own in run.vocabularies.values() for w in own})
    embed_words(tower, every[:1])
    started = time.perf_counter()
    each = (len(embed_words(tower, every[::10])), time.perf_counter() - started)
    return f"The {len(every):,} words of coco-vqa take {each[1] / each[0] * len(every):.0f} s"


def importing(_: list[Path]) -> str:
    boxes, values = (base64.b64encode(np.float32(part).tobytes()).decode() for part in ([0, 0, 5, 5] * 4, [1] * 64))
    with tempfile.TemporaryDirectory(dir=".") as name:  # on a real disk
        work = Path(name)
        (work / "features.tsv").write_text("".join(f"{id_}\t10\t10\t4\t{boxes}\t{values}\n" for id_ in range(ROWS)))
        write_json(work / "captions.json", [{"image_id": id_, "caption": f"photo {id_}"} for id_ in range(ROWS)])
        files = "--features", work / "features.tsv", "--captions", work / "captions.json", "--out", work / "data"
        return f"Importing {ROWS:,} small rows takes {command('-m', 'mia', 'prepare', *files)[0]:.1f} s"


if __name__ == "__main__":
    # A child's peak memory starts at this process's, so those come before torch is imported.
    parts = {"cold": cold, "import": importing, "caption": caption, "words": words}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in (part for name, part in parts.items() if name in arguments.only):
        print(part(find_photos(arguments.photos)), flush=True)
