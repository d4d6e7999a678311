"""Each METEOR of mia's beside the jar: scores, time and memory of a whole `mia score`. Needs Java and `official`.

python benchmarks/meteor.py REFERENCES PREDICTIONS
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

from mia.metrics import check_metrics

ENGINES = {
    "the jar": ("meteor-official", {}),
    "Python": ("meteor-python", {"PATH": ""}),
    "approximation": ("meteor-approx", {}),
    "the same without WordNet": ("meteor-approx", {"MIA_WORDNET": "none"}),
}


def score(files: list[str], metric: str, environment: dict[str, str]) -> tuple[float, np.ndarray, str]:
    """The corpus's score, each image's, and what they cost."""
    command = [sys.executable, "-m", "mia", "score", *files, "--metrics", metric, "--each", "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        record = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]  # with its children, so with Java
    cpu = usage.ru_utime + usage.ru_stime
    cost = f"{time.perf_counter() - start:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss >> 10} MB"
    [key] = record["signatures"]
    return record[key], np.array([row[key] for row in record["each"]]), cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("references")
    parser.add_argument("predictions")
    arguments = parser.parse_args()
    check_metrics(["meteor-official", "meteor-python"])  # this indexes the paraphrases, if no earlier run has
    files = ["--references", arguments.references, "--predictions", arguments.predictions]
    results = {name: score(files, *engine) for name, engine in ENGINES.items()}
    official, by_image, _ = results["the jar"]
    for name, (value, each, cost) in results.items():
        gaps = np.abs(each - by_image)
        print(f"{name}: {value:.6f}, off by {abs(value - official):.1e}; {cost}")
        print(f"  images: {np.mean(gaps <= 1e-6):.2%} within 1e-6, at most {gaps.max():.1e} off,", end=" ")
        print(f"r {np.corrcoef(each, by_image)[0, 1]:.3f}")


if __name__ == "__main__":
    main()
