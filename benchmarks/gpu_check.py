"""Train, resume and decode every model on this machine's GPU, in fp32, bf16 and fp16; then run the benchmark.

    python benchmarks/gpu_check.py [--out gpu-check.json] [--no-benchmark]

It needs mia's dependencies and nothing else: no installation, no network and no data, since it draws its own. A check
that fails leaves its traceback in the JSON file, the others go on, and the exit status is 1.
"""

import argparse
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import gpu_cases  # noqa: E402
import torch  # noqa: E402

import mia  # noqa: E402
from mia.errors import InputError, unknown  # noqa: E402
from mia.files import write_json  # noqa: E402
from mia.training.hardware import DTYPES, Hardware  # noqa: E402

MOST_LANES, MEMORY_FOR_A_LANE = 8, 3 * 2**30


class Report:
    """The JSON file. It is written after every check, so that one that hangs loses none of the others."""

    def __init__(self, path: Path, hardware: Hardware) -> None:
        self.path, self.started, self._lock = path, time.monotonic(), Lock()
        self.record: dict[str, Any] = {
            "hardware": hardware.describe(),
            "gpus": torch.cuda.device_count(),
            "versions": {"mia": mia.__version__, "torch": torch.__version__, "cuda": torch.version.cuda},
            "python": platform.python_version(),
            "system": platform.platform(),
            "finished": False,
            "failed": [],
            "checks": {},
        }

    def attempt(self, name: str, check: Callable[..., dict[str, Any]], *arguments: Any) -> Exception | None:
        """Record what `check` finds. Returns its error, if any."""
        started, failure = time.monotonic(), None
        try:
            found = check(*arguments)
        except Exception as error:
            found, failure = {"traceback": traceback.format_exc()}, error
        with self._lock:
            seconds = round(time.monotonic() - started, 1)
            self.record["checks"][name] = {"passed": failure is None, "seconds": seconds, **found}
            self.record["failed"] += [name] if failure else []
            print(f"{name}: {f'FAILED: {failure!r:.200}' if failure else 'ok'} ({seconds} s)", file=sys.stderr)
            self.write()
        return failure

    def write(self, **entries: Any) -> None:
        self.record |= {"seconds": round(time.monotonic() - self.started, 1), **entries}
        write_json(self.path, self.record, indent=1)


def work_through(cases: Iterator[gpu_cases.Case], report: Report) -> None:
    """A lane is two processes, so that a run resumes in another than the one that began it, as it does in life."""

    def check(case: gpu_cases.Case) -> dict[str, Any]:
        for job in [first.submit(case.train_and_break_off), second.submit(case.train_unbroken)]:
            job.result()
        return second.submit(case.resume_and_decode).result()

    spawn = multiprocessing.get_context("spawn")
    while True:
        with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
            for case in cases:
                error = report.attempt(case.title, check, case)
                if isinstance(error, BrokenExecutor) or "CUDA error" in str(error):
                    break  # all that these processes did from now on would fail too
            else:
                return


def count_lanes(hardware: Hardware) -> int:
    lanes = min(MOST_LANES, (os.cpu_count() or 1) // 2)
    if hardware.device.type == "cuda":
        lanes = min(lanes, torch.cuda.get_device_properties(hardware.device).total_memory // MEMORY_FOR_A_LANE)
    return max(1, lanes)


def python(*arguments: Any) -> str:
    """What Python prints, run in the repository's root."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=HERE.parent, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {done.returncode}:\n{done.stderr[-4000:]}")
    return done.stdout


def check_two_processes(work: Path, device: str) -> dict[str, Any]:
    """Learn concepts, train and score an ensemble under torchrun, each process on a device of its own."""
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    run, keys = work / "two-processes", ["size=small", "epochs=2", "min_count=1", "concept_folds=2"]
    python(*launch, "-m", "mia", "train", "up-down", "--data", work / "data", "--out", run, *keys, f"device={device}")
    scoring = ["-m", "mia", "evaluate", run, run, "--json", "--device", device, "--precision", "fp32"]
    together, alone = (json.loads(python(*start, *scoring))["CIDEr"] for start in (launch, []))
    gpu_cases.require(together == alone, f"two processes score {together}, and one {alone}")
    return {"CIDEr": together}


def run_benchmark(device: str) -> dict[str, Any]:
    return {"figures": json.loads(python(HERE / "run.py", "--device", device, "--json"))}


def check_all(arguments: argparse.Namespace, work: Path) -> Report:
    if arguments.device == "auto" and Hardware.choose().device.type == "cpu":
        raise InputError("torch finds no GPU here; --device cpu runs the same checks on the CPU")
    hardware, recipes = Hardware.choose(arguments.device), gpu_cases.recipes(work)
    device, report = hardware.device.type, Report(arguments.out, hardware)
    names = [*recipes, "two-processes"]
    for name in sorted({*arguments.only} - {*names}):
        raise unknown("check", name, names)
    cases = [
        gpu_cases.Case(name, *recipes[name], device, precision, work)
        for name in recipes
        for precision in arguments.precisions
        if name in (arguments.only or recipes)
    ]
    if report.attempt("data", gpu_cases.draw_data, work):
        return report
    lanes, waiting = count_lanes(hardware), iter(cases)
    with ThreadPoolExecutor(lanes) as pool:
        for lane in [pool.submit(work_through, waiting, report) for _ in range(lanes)]:
            lane.result()
    if "two-processes" in arguments.only or (not arguments.only and device == "cuda" and report.record["gpus"] > 1):
        report.attempt("two-processes", check_two_processes, work, device)
    if not arguments.no_benchmark and device != "mps":
        report.attempt("benchmark", run_benchmark, device)
    report.write(finished=True)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--out", type=Path, default=Path("gpu-check.json"), metavar="FILE", help="default: gpu-check.json")
    add("--device", default="auto", choices=["auto", "cuda", "mps", "cpu"])
    add("--precisions", nargs="+", default=[*DTYPES], choices=[*DTYPES])
    add("--only", nargs="+", default=[], metavar="CHECK", help="such as up-down or self-critical")
    add("--no-benchmark", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mia-gpu-check-") as work:
        try:
            record = check_all(arguments, Path(work)).record
        except InputError as error:
            parser.error(str(error))
    passed = len(record["checks"]) - len(record["failed"])
    print(f"{passed} of {len(record['checks'])} checks passed in {record['seconds']:.0f} s; see {arguments.out}")
    return int(bool(record["failed"]))


if __name__ == "__main__":
    sys.exit(main())
