"""What every loaded run can do: turn photos into its inputs, and predict and score a prepared data set."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mia.api.concepts import encode_data
from mia.api.recipes import TASKS, recipe_of
from mia.concepts.photos import names_of
from mia.concepts.sources import ScoredWords, load_source
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.encoding import EncodedData, OpenedPhotos, PhotoEncoder, as_images
from mia.errors import InputError, a_few, log
from mia.extractors import check_same_extractor
from mia.files import StrPath
from mia.runs.checkpoints import load_weights
from mia.runs.run import CONCEPTS_NAME, WEIGHTS_NAME, Run
from mia.structures import Images
from mia.training import Hardware, predict

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike
    from mia.metrics import Scores


class Model:
    """A trained run. `mia.load` gives one that captions or one that answers; `network` is its torch module."""

    def __init__(self, run: Run, hardware: Hardware) -> None:
        self.run, self.hardware, self.recipe = run, hardware, recipe_of(run)
        with torch.random.fork_rng(devices=[]):
            self.task: Any = TASKS[run.task](self.recipe, run.feature_dim, run.vocabularies, run)
        load_weights(self.task.model, run.weights(), run.folder / WEIGHTS_NAME)
        self.task.to(hardware.device).eval()
        if not run.finished:
            log.warning("%s has not finished training; using its best weights so far", run.folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.run.folder)!r})"

    @property
    def network(self) -> torch.nn.Module:
        """The torch module. Its inner names are not public."""
        return self.task.model

    def caption(self, photos: "Iterable[PhotoLike]", **decoding: Any) -> list[str]:
        raise InputError(f"{self.run.folder}: this run answers questions; use `mia ask`")

    def ask(self, photo: "PhotoLike", question: str) -> str:
        raise InputError(f"{self.run.folder}: this run writes captions; use `mia caption`")

    def evaluate(self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any) -> "Scores":
        """The task's usual scores on a split of `data`, by default the data set that the run was trained on."""
        return self.task.scores(*self.predict_split(data, split, **decoding))

    def predict_split(
        self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any
    ) -> tuple[Any, dict[Id, str]]:
        """The references, and the predictions by id, for the part of a split that has references."""
        data = self.open_data(data)
        self._warn_of_learnt_photos(data, split)
        examples = self.examples(data, split, scored=True)
        return self.task.by_id(self._predict(examples, data, decoding), examples)

    def left_out(self, data: PreparedData, split: str) -> dict[str, int]:
        """How many photos of a split `predict_split` leaves out, by cause."""
        return {}

    def predict_all(
        self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any
    ) -> dict[Id, str]:
        """The predictions by id for a whole split, with references or without, from its stored features."""
        examples = self.examples(data := self.open_data(data), split, scored=False)
        return self.task.by_id(self._predict(examples, data, decoding), examples)[1]

    def open_data(self, data: StrPath | PreparedData | None) -> PreparedData:
        if data is None:
            if not self.run.data.get("path"):
                raise InputError(f"{self.run.folder}: a shared model comes with no data set; name one with --data DATA")
            data = Path(self.run.data["path"])
            if not data.is_dir():
                raise InputError(f"{self.run.folder}: its data set is no longer in {data}; name one with --data DATA")
            if (data := PreparedData(data)).fingerprint != self.run.data["fingerprint"]:
                raise InputError(f"{data.folder}: is no longer the run's data set; name one with --data DATA")
        return data if isinstance(data, PreparedData) else PreparedData(data)

    def join_other_processes(self) -> None:
        """Share predicting with the processes that torchrun or accelerate started, each on its own device."""
        self.hardware = self.hardware.with_other_processes()
        self.network.to(self.hardware.device)

    def encoded(self, data: PreparedData) -> EncodedData:
        check_same_extractor(self.run.extractor, data.extractor, data.folder)
        return encode_data(data, self.recipe, str(self.hardware.device), self.run, to_train=False)

    def examples(self, data: PreparedData, split: str, *, scored: bool) -> Any:
        if not len(examples := self.task.examples(self.encoded(data), split, scored=scored)):
            wanted = "with references to score against" if scored else "to predict"
            raise InputError(f"{data.folder}: its {split} split has nothing {wanted}")
        return examples

    def _predict(self, examples: Any, data: PreparedData, decoding: dict[str, Any]) -> list[Any]:
        if decoding:
            raise InputError(f"{next(iter(decoding))} is a setting of captioners, and {self.run.folder} is none")
        return predict(self.network, self.task.predict, examples, self.hardware)

    def _warn_of_learnt_photos(self, data: PreparedData, split: str) -> None:
        """A parent's photos count too. Two photos of one data set may share a name, so that much is allowed for."""
        learnt = set(self.run.trained_on())
        if self.run.was_trained_on(data.fingerprint):
            learnt -= {*names_of(data, data.rows("train"))}
        if seen := sorted(learnt.intersection(names_of(data, data.rows(split)))):
            log.warning(
                "%s was trained on photos named like %d of the %s split of %s (%s). "
                "If they are the same photos, its scores will be too high.",
                *(self.run.folder, len(seen), split, data.folder, a_few(seen, 3)),
            )

    @cached_property
    def encoder(self) -> PhotoEncoder:
        device = str(self.hardware.device)
        source = load_source(self.run.folder / CONCEPTS_NAME, device) if self.recipe.reads_concepts else None
        return PhotoEncoder.of(self.run.extractor, source, device)

    def read_photos(self, photos: OpenedPhotos) -> tuple[Images, list[ScoredWords]]:
        """Photos as the network's input, and each one's concepts."""
        regions, concepts = self.encoder.look(photos)
        vectors = self.encoder.vectors if self.recipe.concept_embedding == "vectors" else None
        images = as_images(regions, concepts, self.task.concept_vocabulary, vectors)
        return replace(images, extras=self.task.extras_of_photos(photos.images)).to(self.hardware.device), concepts

    @contextmanager
    def predicting(self) -> Iterator[None]:
        with torch.no_grad(), self.hardware.forward_pass(self.network):
            yield
