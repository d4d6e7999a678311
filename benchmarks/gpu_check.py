"""Train, resume and decode every model on this machine's GPU, in fp32, bf16 and fp16; then run the benchmark.

    python benchmarks/gpu_check.py [--out gpu-check.json] [--no-benchmark]

It needs mia's dependencies and nothing else: no installation, no network and no data, since it draws its own. A check
that fails leaves its traceback in the JSON file, the others go on, and the exit status is 1.
"""

# ruff: noqa: E402
import argparse
import contextlib
import itertools
import json
import logging
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from types import SimpleNamespace
from typing import Any
from unittest import mock

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import torch
from safetensors.torch import save_file
from tiny_models import small_siglip, write_host, write_language_model

import mia
from mia.api.recipes import resolve_recipe
from mia.data.dataset import PreparedData
from mia.data_prep.scenes import prepare_scenes
from mia.data_prep.scenes.layout import COLOURS, KINDS
from mia.errors import InputError, log, unknown
from mia.files import write_json
from mia.registry import answerers, captioners
from mia.runs.run import load_tensors, save_tensors
from mia.text.graphs import SceneGraph
from mia.text.ptb import tokenize
from mia.training import trainer
from mia.training.hardware import DTYPES, Hardware

MOST_LANES, MEMORY_FOR_A_LANE = 8, 3 * 2**30
SCENES, LAST_STEP_SAVED = 60, 4  # 48 scenes train, so an epoch has three steps
KEYS = {"size": "small", "epochs": 2, "validate_every": 2, "batch_size": 16, "concept_folds": 0}
KEYS_IF_KNOWN = {"min_count": 1, "label_min_count": 1, "iod_epochs": 2}
#: How far a loss may lie from the CPU's in fp32, as a share of it.
TOLERANCE = {"fp32": 1e-3, "bf16": 3e-2, "fp16": 1e-2}
MAPS_TOLERANCE = 0.15  # a backbone runs in bf16 where it can, and a map is a sharp softmax
DECODINGS = {"greedy": {"beam": 1}, "beam": {"beam": 3}, "consensus": {"consensus": 8}, "sampled": {"temperature": 1}}


def ways_of_training(work: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each way of training that has code of its own, the slowest first; then every registered model."""
    sampling = {"scheduled_sampling": 0.25, "scheduled_sampling_every": 1}
    self_critical = {"objective": "scst", "lr": 1e-3}
    maps = {"concept_maps": "aligned", "concept_count": 8, "concept_scores": True}
    host = {"lora": 2, "adapter_width": 8, "max_length": 6}
    return {
        "workers": ("aoanet", {"workers": 2}),
        "finetune": ("up-down", {"finetune": True, "finetune_after": 1, "refiner": "none"}),
        "self-critical": ("transformer", self_critical),
        "self-critical-greedy": ("up-down", {**self_critical, "baseline": "greedy"}),
        "scheduled-sampling": ("aoanet", sampling),
        "adapter-and-text": ("transformer", {"refiner": "adapter", "output": "joined", "text": work / "text.txt"}),
        "ensemble": ("visual-attention", {"ensemble": 2, "accumulation": 2}),
        "word-scores": ("vqa-up-down", {"word_scores": "both", "whole_photo": True}),
        "aligned-mia": ("visual-attention", maps),
        "siglip-maps": ("transformer", {**maps, "refiner": "adapter", "concepts": "logistic", "concept_colours": True}),
        "siglip-gathering": ("vqa-up-down", {**maps, "concepts": "logistic", "word_scores": "both"}),
        "host": ("pretrained", host),
        "host-vqa": ("pretrained-vqa", host),
        "adamax": ("vqa-ban", {"optimizer": "adamax"}),
        **{name: (name, {}) for name in (*captioners.names(), *answerers.names())},
    }


def draw_data(work: Path) -> dict[str, Any]:
    data = prepare_scenes(work, SCENES)
    (work / "text.txt").write_text("".join(f"{text}\n" for row in data.rows("train") for text in data.captions[row]))
    return {"scenes": len(data.photos)}


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class BrokenOff(Exception):
    pass


@dataclass(frozen=True)
class Case:
    name: str
    recipe: str
    keys: dict[str, Any]
    device: str
    precision: str
    work: Path

    @property
    def title(self) -> str:
        return f"{self.name}, {self.precision}"

    def folder(self, run: str) -> Path:
        return self.work / "runs" / f"{self.name}-{self.precision}" / run

    def train_unbroken(self) -> None:
        self._train("unbroken")

    def train_and_break_off(self) -> None:
        """Stop in the middle of the second epoch."""

        def save_and_stop(path: Path, tensors: Any, record: Any) -> None:
            save_tensors(path, tensors, record)
            if path == self.folder("broken") / trainer.RESUME_NAME and record["progress"]["step"] >= LAST_STEP_SAVED:
                raise BrokenOff

        with mock.patch.object(trainer, "save_tensors", save_and_stop), contextlib.suppress(BrokenOff):
            self._train("broken", checkpoint_seconds=0, workers=0)
            raise AssertionError(f"no checkpoint was saved from step {LAST_STEP_SAVED} on")

    def resume_and_decode(self) -> dict[str, Any]:
        halfway = load_tensors(self.folder("broken") / trainer.RESUME_NAME)[0]
        halfway = {name.removeprefix("model."): tensor.clone() for name, tensor in halfway.items()}
        result = self._train("broken", workers=0)
        resumed, unbroken = (load_tensors(self.folder(run) / trainer.WEIGHTS_NAME)[0] for run in ("broken", "unbroken"))
        differing = [name for name in unbroken if not resumed[name].equal(unbroken[name])]
        require(not differing, f"the resumed run differs from the unbroken one in {differing}")

        model = mia.load(self.folder("broken"), device=self.device, precision=self.precision)
        on_cpu = mia.load(self.folder("broken"), device="cpu", precision="fp32")
        # Weight decay moves every matrix that gets a gradient, even one of zeros.
        weights = on_cpu.network.named_parameters()
        trained = [name for name, weight in weights if weight.requires_grad and weight.ndim > 1]
        still = [name for name in trained if resumed[name].equal(halfway[name])] if model.recipe.weight_decay else []
        require(not still, f"these weights stopped training: {still}")
        lines = [json.loads(line) for line in (self.folder("broken") / "log.jsonl").read_text().splitlines()]
        found = {"steps": result["steps"], "losses": [line["loss"] for line in lines if "loss" in line]}
        return found | {"resumes_exactly": True} | self._compare_losses(model, on_cpu) | self._decode(model, on_cpu)

    def _train(self, run: str, **more: Any) -> dict[str, Any]:
        log.setLevel(logging.ERROR)
        torch.set_num_threads(1)
        known = resolve_recipe(self.recipe, {})[1].keys()
        keys = KEYS | {key: value for key, value in KEYS_IF_KNOWN.items() if key in known} | self.keys | more
        # A data set keeps a stage on text for all runs of one seed, and each precision is to train its own.
        keys |= {"device": self.device, "precision": self.precision, "seed": [*TOLERANCE].index(self.precision)}
        if "language_model" in known:
            keys["language_model"] = PreparedData(self.work / "data").derived("language-model", write_language_model)
        if "host" in known:
            keys["host"] = PreparedData(self.work / "data").derived("host", write_host)
        kind = "resnet" if keys.get("finetune") else "siglip" if self.name.startswith("siglip") else ""
        with _no_spacy():
            return mia.train(self.recipe, self._data(kind), self.folder(run), **keys, deterministic=True)

    def _data(self, backbone: str) -> Path:
        """The scenes as pixels, or through a small, untrained "resnet" or "siglip"."""
        from torchvision.models.resnet import BasicBlock, ResNet

        def build(_: Path) -> None:
            torch.manual_seed(0)
            if backbone == "siglip":
                small_siglip(weights := self.work / "siglip")
            else:
                save_file(ResNet(BasicBlock, [1] * 4).state_dict(), weights := self.work / "resnet.safetensors")
            files = {key: self.work / f"scenes/{key}.json" for key in ("captions", "questions", "answers")}
            files |= {key: self.work / "scenes" / key for key in ("images", "splits")}
            mia.prepare(**files, backbone=weights, extractor_options={"size": 64}, device=self.device, out=out)

        out = self.work / (f"{backbone}-data" if backbone else "data")
        if backbone:
            PreparedData(self.work / "data").derived(backbone, build)  # once, whoever comes first
        return out

    def _compare_losses(self, model: Any, on_cpu: Any) -> dict[str, Any]:
        """The loss of one batch here and on the CPU. A self-critical one hangs on what is drawn."""
        if self.keys.get("objective") == "scst":
            return {}
        losses = []
        for each in (model, on_cpu):
            batch = each.task.training_examples(each.text_model, each.encoded(each.open_data(None))).batch(range(8), 0)
            with each.predicting():
                total, terms = each.text_model.loss(batch.to(each.hardware.device), 0)
            losses.append(float(total / terms))
        here, there = losses
        require(abs(here - there) <= TOLERANCE[self.precision] * there, f"the loss is {here}, and {there} on the CPU")
        return {"loss": here, "loss_on_cpu": there}

    def _decode(self, model: Any, on_cpu: Any) -> dict[str, Any]:
        """The share of predictions that are the CPU's. So short a run has near ties, which 16 bits decide otherwise."""
        photo, agreement = self.work / "scenes/images/scene_000001.jpg", {}
        ways = {name: keys for name, keys in DECODINGS.items() if keys.keys() <= model.recipe.keys().keys()}
        for name, keys in ways.items() if model.run.task == "captioning" else [("answers", {})]:
            here, there = (each.predict_all(**keys) for each in (model, on_cpu))
            if "temperature" not in keys:
                agreement[name] = round(sum(here[id_] == there[id_] for id_ in there) / len(there), 2)
        if self.precision == "fp32":
            require(min(agreement.values()) >= 0.5, f"too few predictions are the CPU's: {agreement}")
        said = model.caption([photo])[0] if model.run.task == "captioning" else model.ask(photo, "Is there a star?")
        found = {"agreement_with_cpu": agreement, "of_a_photo": said}
        if "concept_maps" in self.keys:
            here, there = (each.locate([photo], ["star", "red"]).maps for each in (model, on_cpu))
            found["maps_differ_by"] = moved = float((here - there).abs().sum(2).max() / 2)
            require(moved <= MAPS_TOLERANCE, f"{moved:.0%} of a map's weight lies elsewhere than on the CPU")
        return found


@contextlib.contextmanager
def _no_spacy() -> Iterator[None]:
    """SGAE's parser needs a download, and runs on the CPU. The scenes' few words can be read without it."""
    with (
        mock.patch("mia.text.graphs.load_tagger", lambda: SimpleNamespace(name="scenes")),
        mock.patch("mia.models.captioning.sgae.graphs.parse_captions", _scene_graphs),
    ):
        yield


def _scene_graphs(captions: Iterable[str]) -> list[SceneGraph]:
    graphs = []
    for words in map(tokenize, captions):
        coloured = tuple((kind, word) for word, kind in itertools.pairwise(words) if word in COLOURS and kind in KINDS)
        kinds = tuple(dict.fromkeys(kind for kind, _ in coloured))
        graphs.append(SceneGraph(kinds, coloured, tuple((a, "near", b) for a, b in itertools.pairwise(kinds))))
    return graphs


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


def work_through(cases: Iterator[Case], report: Report) -> None:
    """A lane is two processes, so that a run resumes in another than the one that began it, as it does in life."""

    def check(case: Case) -> dict[str, Any]:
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
    scoring = ["-m", "mia", "evaluate", run, "--with", run, "--json", "--device", device, "--precision", "fp32"]
    together, alone = (json.loads(python(*start, *scoring))["CIDEr"] for start in (launch, []))
    require(together == alone, f"two processes score {together}, and one {alone}")
    return {"CIDEr": together}


def run_benchmark(device: str) -> dict[str, Any]:
    figures, shares = (
        json.loads(python(HERE / name, "--device", device, "--json")) for name in ("run.py", "products.py")
    )
    return {"figures": figures, "share_of_products": shares}


def check_all(arguments: argparse.Namespace, work: Path) -> Report:
    if arguments.device == "auto" and Hardware.choose().device.type == "cpu":
        raise InputError("torch finds no GPU here; --device cpu runs the same checks on the CPU")
    hardware, recipes = Hardware.choose(arguments.device), ways_of_training(work)
    device, report = hardware.device.type, Report(arguments.out, hardware)
    names = [*recipes, "two-processes"]
    for name in sorted({*arguments.only} - {*names}):
        raise unknown("check", name, names)
    cases = [
        Case(name, *recipes[name], device, precision, work)
        for name in recipes
        for precision in arguments.precisions
        if name in (arguments.only or recipes)
    ]
    if report.attempt("data", draw_data, work):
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
