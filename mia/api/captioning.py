"""Loaded captioners, alone or as an ensemble."""

from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image

from mia.api.model import Model, PhotoLike, opened_in_batches
from mia.config.recipes import with_overrides
from mia.data.dataset import PreparedData
from mia.decoding import Ensemble
from mia.errors import InputError
from mia.metrics.cider import Rarities
from mia.structures import Images
from mia.tasks.captioning.examples import Photos
from mia.tasks.captioning.recipe import DECODING_KEYS
from mia.tasks.captioning.writing import load_rarities, training_rarities
from mia.training import Task, predict
from mia.training.run import RARITIES_NAME


class CaptioningModel(Model):
    def caption(self, photos: Iterable[PhotoLike], **decoding: Any) -> list[str]:
        """A caption for each path or PIL image. `decoding` changes keys of the recipe, such as `beam`."""
        writer = self._writer(decoding)
        captions: list[str] = []
        for batch in opened_in_batches(photos, "Captioning"):
            inputs = self._inputs(batch)
            with self.predicting():
                captions += writer.predict(inputs)
        return captions

    def _inputs(self, photos: Sequence[Image.Image]) -> Any:
        return self.read_photos(photos)[0]

    def decode_with(self, decoding: dict[str, Any]) -> None:
        """Ready the task to write under the recipe's decoding keys, but for these."""
        self.task.decoding = keys = with_overrides(self.recipe, decoding, DECODING_KEYS)
        if keys.consensus and not keys.temperature and self.task.rarities is None:
            self.task.rarities = self._rarities()

    def _rarities(self) -> Rarities:
        if (path := self.run.folder / RARITIES_NAME).exists():
            return load_rarities(path, self.run.stamp)
        try:
            return training_rarities(self.open_data(None), self.task.vocabulary)
        except InputError as error:
            raise InputError(
                f"{self.run.folder}: has no {RARITIES_NAME}, so consensus needs the data set that it was trained on, "
                f"in {self.run.data['path']}; put that back, or use consensus=0"
            ) from error

    def _writer(self, decoding: dict[str, Any]) -> Task:
        self.decode_with(decoding)
        return self.task

    def _predict(self, examples: Any, decoding: dict[str, Any]) -> list[str]:
        return predict(self._writer(decoding), examples, self.hardware)


class CaptioningEnsemble(CaptioningModel):
    """Averages its members' word probabilities. The first member gives the decoding keys and the default data."""

    def __init__(self, members: Sequence[Model]) -> None:
        first = members[0]
        for member in members:
            if not isinstance(member, CaptioningModel):
                raise InputError(f"{member.run.folder}: only captioners form an ensemble, and this run is none")
            if member.run.vocabularies["words"] != first.run.vocabularies["words"]:
                raise InputError(
                    f"{member.run.folder}: its vocabulary is not that of {first.run.folder}; "
                    "train the members of an ensemble on the same captions, with the same min_count"
                )
        self.members = members
        self.run, self.hardware, self.recipe, self.task = first.run, first.hardware, first.recipe, first.task

    def examples(self, data: PreparedData, split: str, *, scored: bool) -> Photos:
        each = [member.examples(data, split, scored=scored) for member in self.members]
        return Photos(data, each[0].rows, lambda rows: [examples.images(rows) for examples in each])

    def _inputs(self, photos: Sequence[Image.Image]) -> list[Images]:
        return [member.read_photos(photos)[0] for member in self.members]

    def _writer(self, decoding: dict[str, Any]) -> Task:
        self.decode_with(decoding)
        return _Together([member.task for member in self.members])


class _Together(Task):
    def __init__(self, tasks: Sequence[Any]) -> None:
        super().__init__()
        self.tasks = tasks

    def predict(self, batch: Sequence[Images]) -> list[str]:
        models, first = [task.model for task in self.tasks], self.tasks[0]
        contexts = [model.encode(images) for model, images in zip(models, batch, strict=True)]
        return first.spell(first.write(Ensemble(models), contexts))
