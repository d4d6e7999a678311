"""What users wait for, in this checkout and in an earlier release's, timed in turns. About five minutes on two cores.

    git worktree add ../earlier 1a40548
    python benchmarks/against.py ../earlier --captions captions.json --data DATA --run RUN --photos DIR --out speed.json

Both checkouts must open DATA and RUN, so make them with the earlier one. A wait whose input is not given is left out.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
#: The options that each wait of waits.py needs.
NEEDS = {
    "paper": ["captions"],
    "decoding": ["run"],
    "epoch": ["data"],
    "extraction": ["photos"],
    "start": ["run", "photos"],
}
_TIMED_ONCE = ("epoch",)  # long enough to be steady


def time_in(checkout: Path, wait: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(options.threads))
    command = [sys.executable, str(HERE / "waits.py"), wait, json.dumps(vars(options), default=str)]
    environment = os.environ | threads | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure(wait: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Each row's timings in both checkouts, and the ratio of their least: other work can only add to a time."""
    rows: dict[str, dict[str, Any]] = {}
    for _ in range(1 if wait in _TIMED_ONCE else options.rounds):
        for side, checkout in (("earlier", options.earlier), ("now", HERE.parent)):
            for name, found in time_in(checkout, wait, options).items():
                row = rows.setdefault(name, {"earlier": [], "now": []})
                row[side].append(round(found["seconds"], 3))
                if "result" in found:
                    row[f"CIDEr {side}"] = found["result"]
    return {
        name: row | {"times as fast": round(min(row["earlier"]) / min(row["now"]), 2)} for name, row in rows.items()
    }


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=path, help="a checkout of release 0.2 or later")
    parser.add_argument("--captions", type=path, help="COCO's captions, for the workload of run.py")
    parser.add_argument("--data", type=path, help="a data set to train on")
    parser.add_argument("--run", type=path, help="a trained captioner, whose data set is in its place")
    parser.add_argument("--photos", type=path, help="a folder of full-size JPEGs")
    parser.add_argument("--only", nargs="+", choices=NEEDS, default=list(NEEDS))
    parser.add_argument("--rounds", type=int, default=2, help="turns for each checkout (default: 2)")
    parser.add_argument("--repeats", type=int, default=1, help="timings in a turn, after a warm-up (default: 1)")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use it with --threads 1")
    parser.add_argument("--out", type=path, help="a JSON file, written anew after each wait")
    options = parser.parse_args()
    record = {"clock": "CPU" if options.cpu_time else "wall", "threads": options.threads, "rows": {}}
    print("| Work | Earlier, s | Now, s | Times as fast |\n|---|--:|--:|--:|")
    for wait in options.only:
        if all(getattr(options, need) for need in NEEDS[wait]):
            record["rows"] |= (rows := measure(wait, options))
            for name, row in rows.items():
                print(f"| {name} | {min(row['earlier'])} | {min(row['now'])} | {row['times as fast']} |", flush=True)
            if options.out:
                options.out.write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    main()
