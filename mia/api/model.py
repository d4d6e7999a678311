"""What every loaded run can do: turn photos into its inputs, and predict and score a prepared data set."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from mia.api.recipes import as_read_by, recipe_of, task_of, with_copies
from mia.concepts import Concepts, EncodedData, OpenedPhotos, PhotoEncoder, as_images, opened_in_batches
from mia.concepts.choosing import concepts_of_run
from mia.concepts.locating import Located
from mia.concepts.sources import load_source
from mia.data.collate import pad_tensors
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.files import StrPath
from mia.runs.run import CONCEPTS_NAME, WEIGHTS_NAME, Run
from mia.structures import Batch, Features, Images
from mia.training import Hardware, predict

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike
    from mia.metrics import Scores


@dataclass(frozen=True)
class Refined(Batch):
    """What `represent` gives, in float32 on the CPU. Padding is zero.

    features [B, N, D], mask [B, N], boxes [B, N, 4]    each region as the refiner hands it on
    concepts [B, C, D], words                           likewise the concepts that the run reads, and their words
    pooled [B, D]                                       the mean of the rows in the refiner's visual stream
    """

    features: Tensor
    mask: Tensor
    boxes: Tensor
    concepts: Tensor
    words: list[list[str]]
    pooled: Tensor


class Model:
    """A trained run. `mia.load` gives one that captions or one that answers; `network` is its torch module."""

    def __init__(self, run: Run, hardware: Hardware) -> None:
        self.run, self.hardware, self.recipe = run, hardware, recipe_of(run)
        self.task = task_of(run.task, self.recipe.model)
        self.unfinished = not run.finished  # as it is loaded; its training may go on
        with torch.random.fork_rng(devices=[]):
            recipe = with_copies(self.recipe, run)
            self.text_model: Any = self.task.model_type(recipe, run.feature_dim, run.vocabularies, run)
        self.text_model.load_stored(run.weights(), run.folder / WEIGHTS_NAME)
        self.text_model.run_on(hardware)
        self.text_model.to(hardware.device).eval()
        if self.unfinished:
            log.warning("%s has not finished training; using its best weights so far", run.folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.run.folder)!r})"

    @property
    def network(self) -> torch.nn.Module:
        """The torch module. Its inner names are not public."""
        return self.text_model.network

    def using(self, data: PreparedData | None = None, *, task: str = "", **keys: Any) -> Self:
        """This model for a `task`, "captioning" or "vqa", or for that of `data`. Only an untouched host has both.

        `keys`, such as `instruction`, change a host's for all that follows.
        """
        if task and task != self.run.task:
            raise self._other_task()
        if keys:
            raise InputError(f"{next(iter(keys))} is a key of pretrained hosts, and {self.run.folder} is none")
        return self

    def caption(self, photos: "Iterable[PhotoLike]", **decoding: Any) -> list[str]:
        raise self._other_task()

    def ask(self, photo: "PhotoLike", question: str) -> str:
        raise self._other_task()

    def _other_task(self) -> InputError:
        does = "answers questions; use `mia ask`" if self.run.task == "vqa" else "writes captions; use `mia caption`"
        return InputError(f"{self.run.folder}: this run {does}")

    def concepts(self, photos: "Iterable[PhotoLike]", top: int = 10) -> list[dict[str, float]]:
        """Each photo's `top` concepts with their scores, best first."""
        return self.encoder.concepts(photos, top)

    def locate(self, photos: "Iterable[PhotoLike]", words: Iterable[str]) -> Located:
        """Where each of the `words` is in each photo. On SigLIP's features, any word or phrase will do."""
        return self.encoder.locate(photos, words)

    def represent(self, photos: "Iterable[PhotoLike] | OpenedPhotos") -> Refined:
        """The regions and the concepts as the run's refiner hands them to its network."""
        each = [own for batch in opened_in_batches(photos, "Encoding") for own in self._refined(batch)]
        if not each:
            raise InputError("there are no photos to encode")
        words, *tensors = zip(*each, strict=True)
        features, mask, boxes, concepts, pooled = map(pad_tensors, tensors)
        return Refined(features, mask, boxes, concepts, list(words), pooled)

    def _refined(self, photos: OpenedPhotos) -> Iterator[tuple[Any, ...]]:
        images, found = self.read_photos(photos)
        with self.text_model.refiner_watched() as returned, self.predicting():
            self.text_model.encode(images)
        if not returned:
            raise InputError(f"{self.run.folder}: its network never calls its refiner, so it has no representation")
        visual, concepts = (
            Features(stream.values.float(), stream.mask).to("cpu")
            for stream in (returned[0].visual, returned[0].concepts)
        )
        boxes, pooled = images.boxes.cpu(), visual.mean()
        first = boxes.shape[1] if self.recipe.refiner == "join" else 0  # there the concepts' rows follow the regions'
        for row, count in enumerate(images.regions.mask.sum(1).tolist()):
            words = found.words[row][: min(self.recipe.concept_count or count, int(concepts.mask[row, first:].sum()))]
            regions = (part[row, :count] for part in (visual.values, visual.mask, boxes))
            yield words, *regions, concepts.values[row, first : first + len(words)], pooled[row]

    def evaluate(self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any) -> "Scores":
        """The task's usual scores on a split of `data`, by default the data set that the run was trained on.

        Validation and test photos that the run has learnt are left out, and the scores say how many.
        """
        data = self.open_data(data)
        scores = self.task.scores(*self.predict_split(data, split, **decoding))
        return self.with_counts(scores, data, split)

    def with_counts(self, scores: "Scores", data: PreparedData, split: str) -> "Scores":
        """`scores` on a split, with the number of learnt photos that it leaves out or, for "train", holds."""
        learnt = len(self.learnt_rows(data, split)) if split == "train" else 0
        return replace(scores, left_out=self.left_out(data, split), learnt=learnt, unfinished=self.unfinished)

    def predict_split(
        self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any
    ) -> tuple[Any, dict[Id, str]]:
        """The references, and the predictions by id, for the part of a split that can be scored."""
        data = self.open_data(data)
        rows, learnt = self.task.rows_with_references(data, split), self._rows_left_out(data, split)
        if learnt:
            names = a_few((data.photos[row].file_name for row in sorted(learnt)), 3)
            if len(learnt) == len(rows):
                raise InputError(
                    f"{self.run.folder}: has learnt every photo of the {split} split of {data.folder} ({names}), so a "
                    "score there would mean nothing; score it on other photos"
                )
            message = "%s has learnt %d of the %d photos of the %s split, and is scored without them: %s"
            log.warning(message, self.run.folder, len(learnt), len(rows), split, names)
        examples = self.examples(data, split, [row for row in rows if row not in learnt])
        return examples.by_id(self._predict(examples, data, decoding))

    def left_out(self, data: PreparedData, split: str) -> dict[str, int]:
        """How many photos of a split `predict_split` leaves out, by cause."""
        return {"learnt photos": len(rows)} if (rows := self._rows_left_out(data, split)) else {}

    def learnt_rows(self, data: PreparedData, split: str) -> set[int]:
        return self.task.learnt_rows(self.run, data, split)

    def _rows_left_out(self, data: PreparedData, split: str) -> set[int]:
        return set() if split == "train" else self.learnt_rows(data, split)

    def predict_all(
        self, data: StrPath | PreparedData | None = None, split: str = "test", **decoding: Any
    ) -> dict[Id, str]:
        """The predictions by id for a whole split, with references or without, from its stored features."""
        examples = self.examples(data := self.open_data(data), split)
        return examples.by_id(self._predict(examples, data, decoding))[1]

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
        self.text_model.run_on(self.hardware)
        self.network.to(self.hardware.device)

    def encoded(self, data: PreparedData) -> EncodedData:
        data, device = as_read_by(self.run, data), str(self.hardware.device)
        if not self.recipe.reads_concepts:
            return EncodedData(data)
        table = concepts_of_run(data, self.run, self.recipe.concept_folds, device)
        return EncodedData.of(data, table, self.recipe, device, maps=self.recipe.reads_maps)

    def examples(self, data: PreparedData, split: str, to_score: Sequence[int] | None = None) -> Any:
        """A whole split, or only what has references among the rows `to_score`."""
        rows, scored = data.rows(split) if to_score is None else to_score, to_score is not None
        if not len(examples := self.task.examples(self.text_model, self.encoded(data), rows, scored=scored)):
            wanted = "with references to score against" if scored else "to predict"
            raise InputError(f"{data.folder}: its {split} split has nothing {wanted}")
        return examples

    def _predict(self, examples: Any, data: PreparedData, decoding: dict[str, Any]) -> list[Any]:
        if decoding:
            raise InputError(f"{next(iter(decoding))} is a setting of captioners, and {self.run.folder} is none")
        return list(map(str, predict(self.network, self.text_model.predict, examples, self.hardware)))

    @cached_property
    def encoder(self) -> PhotoEncoder:
        device = str(self.hardware.device)
        source = load_source(self.run.folder / CONCEPTS_NAME, device) if self.recipe.reads_concepts else None
        return PhotoEncoder.of(self.run.extractor, source, device)

    def read_photos(self, photos: OpenedPhotos) -> tuple[Images, Concepts]:
        """Photos as the network's input, and each one's concepts."""
        regions, concepts = self.encoder.look(photos, maps=self.recipe.reads_maps)
        vectors = self.encoder.vectors if self.recipe.concept_embedding == "vectors" else None
        vocabulary, patches = self.text_model.concept_vocabulary, self.text_model.reads_patches
        images = as_images(regions, concepts, vocabulary, vectors, patches=patches)
        extras = self.text_model.extras_of_photos(photos.images)
        return replace(images, extras=extras).to(self.hardware.device), concepts

    @contextmanager
    def predicting(self) -> Iterator[None]:
        with torch.no_grad(), self.hardware.forward_pass(self.network):
            yield
