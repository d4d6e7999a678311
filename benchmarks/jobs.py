"""The peak memory of a folder job, by the number of photos: python benchmarks/jobs.py RUN PHOTOS [--counts 1000 10000]

The folder's photos are linked to over and over, to make up each count.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mia import find_photos

OUTPUTS = {"caption": "captions.csv", "encode": "features.safetensors"}


def peak_megabytes(command: list[object]) -> float:
    job = subprocess.Popen([sys.executable, "-m", "mia", *map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"mia {command[0]} failed")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("photos")
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 10_000])
    arguments = parser.parse_args()
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as name:
            (photos := Path(name, "photos")).mkdir()
            for number, path in zip(range(count), itertools.cycle(find_photos(arguments.photos))):
                (photos / f"{number}{path.suffix}").symlink_to(path.resolve())
            for command, out in OUTPUTS.items():
                peak = peak_megabytes([command, arguments.run, photos, "--out", Path(name, out)])
                print(f"{command}, {count:,} photos: {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
