"""What every loaded run can do: turn photos into its inputs, and predict and score a prepared data set."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from tqdm import tqdm

from mia.api.concepts import concepts_of_run
from mia.api.recipes import TASKS, recipe_of
from mia.data.collate import collate_images
from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.data.records import Id
from mia.data_prep.concepts import load_concept_predictor
from mia.errors import InputError, log
from mia.extractors import Extractor, check_same_extractor, load_extractor
from mia.files import StrPath
from mia.structures import Images
from mia.tasks.base import Source
from mia.training import Hardware, predict
from mia.training.run import CONCEPTS_NAME, Run

if TYPE_CHECKING:
    from mia.extractors.concepts.predictor import ConceptPredictor
    from mia.metrics import Scores

PhotoLike = StrPath | Image.Image
PHOTOS_AT_ONCE = 8


class Model:
    """A trained run. `mia.load` gives one that captions or one that answers; `network` is its torch module."""

    def __init__(self, run: Run, hardware: Hardware) -> None:
        self.run, self.hardware, self.recipe = run, hardware, recipe_of(run)
        with torch.random.fork_rng(devices=[]):
            self.task: Any = TASKS[run.task](self.recipe, run.feature_dim, run.vocabularies)
            self.task.use_extractor(run.extractor)
        run.load_into(self.task.model)
        self.task.to(hardware.device).eval()
        if not run.finished:
            log.warning("%s has not finished training; using its best weights so far", run.folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.run.folder)!r})"

    @property
    def network(self) -> torch.nn.Module:
        return self.task.model

    def caption(self, photos: Iterable[PhotoLike], **decoding: Any) -> list[str]:
        raise InputError(f"{self.run.folder}: this run answers questions; use `mia ask`")

    def ask(self, photo: PhotoLike, question: str) -> str:
        raise InputError(f"{self.run.folder}: this run writes captions; use `mia caption`")

    def evaluate(self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any) -> "Scores":
        """The task's usual scores on a split of `data`, by default the data set that the run was trained on."""
        return self.task.scores(*self.predict_split(data, split, **decoding))

    def predict_split(
        self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any
    ) -> tuple[Any, dict[Id, str]]:
        """The references, and the predictions by id, for the part of a split that has references."""
        examples = self.examples(self.open_data(data), split, scored=True)
        return self.task.by_id(self._predict(examples, decoding), examples)

    def predict_all(
        self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any
    ) -> dict[Id, str]:
        """The predictions by id for a whole split, with references or without, from its stored features."""
        examples = self.examples(self.open_data(data), split, scored=False)
        return self.task.by_id(self._predict(examples, decoding), examples)[1]

    def open_data(self, data: StrPath | PreparedData | None) -> PreparedData:
        if data is None:
            data = Path(self.run.data["path"])
            if not data.is_dir():
                raise InputError(f"{self.run.folder}: its data set is no longer in {data}; name one with --data DATA")
            if (data := PreparedData(data)).fingerprint != self.run.data["fingerprint"]:
                raise InputError(f"{data.folder}: is no longer the run's data set; name one with --data DATA")
        return data if isinstance(data, PreparedData) else PreparedData(data)

    def source(self, data: PreparedData) -> Source:
        check_same_extractor(self.run.extractor, data.extractor, data.folder)
        if not self.task.reads_concepts(self.recipe):
            return Source(data)
        return Source(data, concepts_of_run(data, self.run, self.recipe, str(self.hardware.device)))

    def examples(self, data: PreparedData, split: str, *, scored: bool) -> Any:
        source = self.source(data)
        examples = self.task.scored_examples(source, split) if scored else self.task.all_examples(source, split)
        if not len(examples):
            wanted = "with references to score against" if scored else "to predict"
            raise InputError(f"{data.folder}: its {split} split has nothing {wanted}")
        return examples

    def _predict(self, examples: Any, decoding: dict[str, Any]) -> list[Any]:
        if decoding:
            raise InputError(f"{next(iter(decoding))} is a setting of captioners, and {self.run.folder} is none")
        return predict(self.task, examples, self.hardware)

    def read_photos(self, photos: Sequence[Image.Image]) -> tuple[Images, list[list[str]]]:
        """Opened photos as the network's input, and each one's concepts."""
        regions = self._extractor(photos)
        concepts = self._concepts(photos, regions) if self._concepts else [[] for _ in photos]
        images = collate_images(regions, [self.task.concept_vocabulary.encode(words) for words in concepts])
        return replace(images, extras=self.task.extras_of_photos(photos)).to(self.hardware.device), concepts

    @contextmanager
    def predicting(self) -> Iterator[None]:
        with torch.no_grad(), self.hardware.forward_pass():
            yield

    @cached_property
    def _extractor(self) -> Extractor:
        return load_extractor(self.run.extractor, device=str(self.hardware.device))

    @cached_property
    def _concepts(self) -> "ConceptPredictor | None":
        reads = self.task.reads_concepts(self.recipe)
        return load_concept_predictor(self.run.folder / CONCEPTS_NAME) if reads else None


def opened_in_batches(photos: Iterable[PhotoLike], doing: str) -> Iterator[list[Image.Image]]:
    """A few photos at a time, so that memory does not grow with their number."""
    listed = [photos] if isinstance(photos, str | os.PathLike | Image.Image) else list(photos)
    with tqdm(desc=doing, total=len(listed), unit="photo", delay=2, leave=False, disable=None) as bar:
        for start in range(0, len(listed), PHOTOS_AT_ONCE):
            batch = [open_photo(photo) for photo in listed[start : start + PHOTOS_AT_ONCE]]
            yield batch
            bar.update(len(batch))
