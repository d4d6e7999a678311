"""How soon training starts on a large data set, the memory that it holds, and the share of a step spent loading.

    python benchmarks/opening.py data/simulated --simulate-only
    python benchmarks/scale.py up-down data/simulated size=small refiner=none

The time runs from the start of the process to the end of the model's first update. The memory is the peak of the
process's own pages (Linux), without the page cache, less what it held after importing torch.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from mia.api import train
from mia.cli import parse
from mia.config import parse_overrides
from mia.training import batches, updates

UPDATES = 30


def own_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def watch(peak: list[float]) -> None:
    while True:
        peak[0] = max(peak[0], own_megabytes())
        time.sleep(0.05)


def timed(owner: type, method: str, spans: list[tuple[float, float]]) -> None:
    """Note when each call starts and ends, and stop training after enough of them."""
    original = getattr(owner, method)

    def call(*arguments: Any) -> Any:
        if len(spans) > UPDATES:
            raise KeyboardInterrupt
        started, result = time.time(), original(*arguments)
        spans.append((started, time.time()))
        return result

    setattr(owner, method, call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("data")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parse(parser)
    idle, peak, loads, steps = own_megabytes(), [0.0], [], []
    threading.Thread(target=watch, args=(peak,), daemon=True).start()
    first: list[float] = []

    def after_an_update(_: object) -> None:
        """Only the main training calls back, and not the concepts' before it."""
        if not first:
            first.append(time.time() - psutil.Process().create_time())
            timed(batches._Pieces, "__getitem__", loads)
            timed(updates.Updater, "__call__", steps)

    with tempfile.TemporaryDirectory() as out:
        try:
            train(
                arguments.recipe, arguments.data, out, callback=after_an_update, **parse_overrides(arguments.overrides)
            )
        except KeyboardInterrupt:
            loading, updating = (sum(end - start for start, end in spans[1:]) for spans in (loads, steps))
            print(
                f"first update after {first[0]:.1f} s; "
                f"{peak[0] - idle:.0f} MB at peak; loading is {loading / (loading + updating):.1%} of a step"
            )


if __name__ == "__main__":
    main()
