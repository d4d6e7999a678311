"""What a task is. It asks its model for a loss and for text, and keeps nothing itself."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from mia.concepts import EncodedData
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.errors import InputError
from mia.models.base import TextModel
from mia.models.recipe import Recipe
from mia.runs.run import Run
from mia.training import Examples, Hardware

if TYPE_CHECKING:
    from mia.metrics import Scores


class ScoredExamples(Examples, Protocol):
    """A split to predict. Its batches hold nothing made from its references."""

    def by_id(self, predictions: Sequence[str]) -> tuple[Any, dict[Id, str]]:
        """The references and the predictions, as `Task.scores` takes them."""

    def validate(self, predictions: Sequence[str]) -> Mapping[str, float]: ...


class Task:
    name: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]]
    model_type: ClassVar[type[TextModel]]
    #: Whether a photo may be in two splits of one data set by design.
    splits_may_share: ClassVar[bool] = False

    def check(self, recipe: Any, data: PreparedData) -> None:
        """Before any work starts, refuse a data set or a file that lacks something."""
        if getattr(recipe, "text", "") and not Path(recipe.text).is_file():
            raise InputError(f"text={recipe.text}: no such file")
        self.model_type.check(recipe, data)

    def bare_text(self, recipe: Any, data: PreparedData) -> Sequence[Any]:
        """What the file `text=` holds, less all that belongs to validation and test photos."""
        raise NotImplementedError

    def start_with_text(
        self, model: Any, text: Sequence[Any], encoded: EncodedData, parent: Run | None, hardware: Hardware
    ) -> None:
        """Initialise `model`, and train it on `text`."""
        raise NotImplementedError

    def training_examples(self, model: Any, encoded: EncodedData) -> Examples:
        raise NotImplementedError

    def rows_with_references(self, data: PreparedData, split: str) -> list[int]:
        raise NotImplementedError

    def learnt_rows(self, run: Run, data: PreparedData, split: str) -> set[int]:
        """Those of the rows with references whose photos the run has learnt."""
        learnt = run.learnt(data).among(data, split, splits_may_share=self.splits_may_share)
        return learnt.intersection(self.rows_with_references(data, split))

    def examples(self, model: Any, encoded: EncodedData, rows: Collection[int], *, scored: bool) -> ScoredExamples:
        """These photos or, if they are to be `scored`, only what has references."""
        raise NotImplementedError

    def scores(self, references: Any, predictions: Mapping[Id, str]) -> "Scores":
        raise NotImplementedError
