"""How long a data set of COCO's size takes to open, and how much memory it holds.

    python benchmarks/opening.py data/simulated

The folder is filled with generated features, captions and questions if it is new. `mia train` accepts it too.
"""

import argparse
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tqdm import trange

from mia.data.dataset import FEATURES, MANIFEST, PreparedData, encode_tables, write_data
from mia.data.journal import Journal, Receipt
from mia.data.records import Photo, Question, Regions
from mia.data.store import FeatureWriter
from mia.files import check_destination

REGIONS, CAPTIONS, HELD_OUT_SHARE = 36, 5, 25
WORDS = [f"word{rank}" for rank in range(10_000)]
ZIPF = np.cumsum(1 / np.arange(1, len(WORDS) + 1)).tolist()


def simulate(folder: Path, photos: int, questions: int, dim: int) -> None:
    check_destination(folder, "a simulated data set")
    draw, numbers = random.Random(0), np.random.default_rng(0)
    boxes = np.sort(numbers.random((REGIONS, 2, 2)), axis=1).reshape(REGIONS, 4)
    with FeatureWriter(folder / FEATURES, dim=dim) as writer:
        for _ in trange(photos, desc="Simulating", unit="photo", mininterval=1):
            writer.append(Regions(numbers.random((REGIONS, dim), np.float32), boxes))
        writer.finish()

    def words(count: int) -> list[str]:
        return draw.choices(WORDS, cum_weights=ZIPF, k=count)

    def question(id: int) -> Question:
        answers = tuple(draw.choices(words(3), k=10))
        return Question(id, id * photos // questions, " ".join(words(6)) + "?", answers, answers[0], "what", "other")

    splits = {0: "val", 1: "test"}
    tables = encode_tables(
        photos=(Photo(id, f"{id:012}.jpg", splits.get(id % HELD_OUT_SHARE, "train")) for id in range(photos)),
        captions=([" ".join(words(draw.randint(8, 13))) for _ in range(CAPTIONS)] for _ in range(photos)),
        questions=map(question, range(questions)),
        true_boxes=None,
    )
    name = f"simulated-{photos}-{questions}-{dim}"
    extractor = {"kind": "imported", "name": name, "dim": dim}
    journal = Journal(folder)
    journal.restart(extractor, 0)
    journal.extend([[Receipt(f"{id:012}.jpg", f"{id:016x}") for id in range(photos)]])
    write_data(folder, tables, fingerprint=name, extractor=extractor, label_names=[], images_dir=None, summary={})


def report(step: str, started: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"{step:<28}{time.process_time() - started:>8.2f} s of CPU{peak:>8.0f} MB at peak so far")


def measure(folder: Path) -> None:
    started = time.process_time()
    data = PreparedData(folder)
    report("manifest and features", started)
    for table in "photos", "captions", "questions":
        started = time.process_time()
        report(f"{len(getattr(data, table)):,} rows of {table}", started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=123_287)
    parser.add_argument("--questions", type=int, default=650_000)
    parser.add_argument("--dim", type=int, default=64, help="the features' width; 2048 takes 18 GB")
    parser.add_argument("--simulate-only", action="store_true")
    arguments = parser.parse_args()
    if arguments.simulate_only:
        simulate(arguments.folder, arguments.photos, arguments.questions, arguments.dim)
        return
    if not (arguments.folder / MANIFEST).exists():
        # In a process of its own, so that its memory is not counted.
        subprocess.run([sys.executable, *sys.argv, "--simulate-only"], check=True)
    measure(arguments.folder)


if __name__ == "__main__":
    main()
