"""What gpu_check.py trains, and what it asks of each run. The recipes are `size=small`, on a few drawn scenes."""

import contextlib
import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from safetensors.torch import save_file
from tiny_language_model import write_language_model

import mia
from mia.api.recipes import resolve_recipe
from mia.data.dataset import PreparedData
from mia.data_prep.scenes import prepare_scenes
from mia.data_prep.scenes.layout import COLOURS, KINDS
from mia.errors import log
from mia.registry import answerers, captioners
from mia.runs.checkpoints import load_tensors, save_tensors
from mia.text.graphs import SceneGraph
from mia.text.ptb import tokenize
from mia.training import trainer

SCENES, LAST_STEP_SAVED = 60, 4  # 48 scenes train, so an epoch has three steps
KEYS = {"size": "small", "epochs": 2, "validate_every": 2, "batch_size": 16, "min_count": 1, "concept_folds": 0}
KEYS_IF_KNOWN = {"label_min_count": 1, "iod_epochs": 2}
#: How far a loss may lie from the CPU's in fp32, as a share of it.
TOLERANCE = {"fp32": 1e-3, "bf16": 3e-2, "fp16": 1e-2}
DECODINGS = {"greedy": {"beam": 1}, "beam": {"beam": 3}, "consensus": {"consensus": 8}, "sampled": {"temperature": 1}}


def recipes(work: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each way of training that has code of its own, the slowest first; then every registered model."""
    sampling = {"scheduled_sampling": 0.25, "scheduled_sampling_every": 1}
    self_critical = {"objective": "scst", "lr": 1e-3}
    return {
        "workers": ("aoanet", {"workers": 2}),
        "finetune": ("up-down", {"finetune": True, "finetune_after": 1, "refiner": "none"}),
        "self-critical": ("transformer", self_critical),
        "self-critical-greedy": ("up-down", {**self_critical, "baseline": "greedy"}),
        "scheduled-sampling": ("aoanet", sampling),
        "adapter-and-text": ("transformer", {"refiner": "adapter", "output": "joined", "text": work / "text.txt"}),
        "ensemble": ("visual-attention", {"ensemble": 2, "accumulation": 2}),
        "word-scores": ("vqa-up-down", {"word_scores": "both", "whole_photo": True, "answer_loss": "softmax"}),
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
        data = self._with_resnet() if keys.get("finetune") else self.work / "data"
        with _no_spacy():
            return mia.train(self.recipe, data, self.folder(run), **keys, deterministic=True)

    def _with_resnet(self) -> Path:
        """The scenes through a small, untrained ResNet."""
        from torchvision.models.resnet import BasicBlock, ResNet

        def build(folder: Path) -> None:
            torch.manual_seed(0)
            save_file(ResNet(BasicBlock, [1] * 4).state_dict(), self.work / "resnet.safetensors")
            files = {"images": "images", "captions": "captions.json", "splits": "splits"}
            mia.prepare(
                **{key: self.work / "scenes" / name for key, name in files.items()},
                backbone=self.work / "resnet.safetensors",
                extractor_options={"size": 64},
                device=self.device,
                out=self.work / "resnet-data",
            )

        PreparedData(self.work / "data").derived("resnet", build)  # once, whoever comes first
        return self.work / "resnet-data"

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
        for name, keys in DECODINGS.items() if model.run.task == "captioning" else [("answers", {})]:
            here, there = (each.predict_all(**keys) for each in (model, on_cpu))
            if "temperature" not in keys:
                agreement[name] = round(sum(here[id_] == there[id_] for id_ in there) / len(there), 2)
        if self.precision == "fp32":
            require(min(agreement.values()) >= 0.5, f"too few predictions are the CPU's: {agreement}")
        said = model.caption([photo])[0] if model.run.task == "captioning" else model.ask(photo, "Is there a star?")
        return {"agreement_with_cpu": agreement, "of_a_photo": said}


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
