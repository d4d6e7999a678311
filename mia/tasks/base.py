"""What captioning and VQA share: the way from a recipe and a data set to a task that the trainer can run."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mia.config import Recipe
from mia.data.collate import collate_images
from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.errors import InputError
from mia.nn.refiners import Refiner
from mia.registry import Registry, refiners
from mia.structures import Images
from mia.tasks.embeddings import TRAINED
from mia.text.vocabulary import Vocabulary
from mia.training import Examples, Hardware, Task
from mia.training.run import Run

if TYPE_CHECKING:
    from PIL import Image

    from mia.data_prep.concepts import Concepts
    from mia.metrics import Scores


@dataclass(frozen=True)
class Source:
    """A prepared data set, with its concepts if the model reads any."""

    data: PreparedData
    concepts: "Concepts | None" = None

    def images(self, rows: Sequence[int], vocabulary: Vocabulary) -> Images:
        """These photos as a batch, their concepts numbered by `vocabulary`."""
        concepts = [vocabulary.encode(self.concepts.of(row)) if self.concepts else [] for row in rows]
        return collate_images([self.data.features[row] for row in rows], concepts)


class RecipeTask(Task):
    """A task that `mia train` can run and `mia.load` can rebuild: the constructor needs no data set."""

    name: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]]
    models: ClassVar[Registry]
    #: The vocabulary that numbers the concepts in `Images`.
    concept_vocabulary: Vocabulary

    def __init__(self, recipe: Any, feature_dim: int, vocabularies: Mapping[str, list[str]]) -> None:
        """Subclasses build `self.model` here, with fresh weights."""
        super().__init__()
        self._refiner_lr_factor = recipe.refiner_lr_factor

    def lr_factor(self, parameter_name: str) -> float:
        return self._refiner_lr_factor if "refiner" in parameter_name.split(".") else 1.0

    @classmethod
    def check(cls, recipe: Any, data: PreparedData) -> None:
        """Before any work starts, refuse a data set that lacks something, naming the command that provides it."""
        if not recipe.init and recipe.word_vectors not in ("", TRAINED) and not Path(recipe.word_vectors).is_file():
            raise InputError(f"word_vectors={recipe.word_vectors}: no such file; word_vectors={TRAINED} needs none")

    @classmethod
    def rehearse(cls, recipe: Any, feature_dim: int) -> None:
        """Build the model once, to find a fault of the recipe (heads that do not divide the width) before any work."""
        cls(recipe, feature_dim, defaultdict(lambda: ["word"]))

    @classmethod
    def reads_concepts(cls, recipe: Any) -> bool:
        return refiners[recipe.refiner].mixes or "concepts" in cls.models[recipe.model].streams

    @classmethod
    def vocabularies(cls, recipe: Any, source: Source) -> dict[str, list[str]]:
        """The run's word lists, by name, from the training split alone."""
        raise NotImplementedError

    def use_extractor(self, spec: Mapping[str, Any]) -> None:
        """Make the extractor part of the model, if the recipe trains it. A second call changes nothing."""

    def extras_of_photos(self, photos: Sequence["Image.Image"]) -> Mapping[str, Any]:
        """`Images.extras` for new photos."""
        return {}

    def initialise(self, source: Source, folder: Path, hardware: Hardware) -> None:
        """Set the weights that come from data, such as word vectors. Earlier stages of training go in `folder`."""

    def keep_with(self, run: Run, source: Source) -> None:
        """Write into a new run's folder what predicting will need from the data set, besides the weights."""

    def training_examples(self, source: Source) -> Examples:
        raise NotImplementedError

    def scored_examples(self, source: Source, split: str) -> Examples:
        """The part of a split that has references. Its batches hold nothing made from them."""
        raise NotImplementedError

    def all_examples(self, source: Source, split: str) -> Examples:
        """A whole split, with references or without."""
        raise NotImplementedError

    def by_id(self, predictions: Sequence[Any], examples: Any) -> tuple[Any, dict[Id, str]]:
        """The references and the predictions for `scored_examples`, as `scores` takes them."""
        raise NotImplementedError

    def scores(self, references: Any, predictions: Mapping[Id, str]) -> "Scores":
        raise NotImplementedError

    def score(self, predictions: Sequence[Any], examples: Any) -> Mapping[str, float]:
        return self.scores(*self.by_id(predictions, examples)).values


def keyword_defaults(constructor: Callable[..., Any]) -> dict[str, Any]:
    """The arguments whose defaults are plain values. For a model, these are recipe keys."""
    parameters = inspect.signature(constructor).parameters.items()
    return {name: each.default for name, each in parameters if isinstance(each.default, bool | int | float | str)}


def call_with(constructor: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    """Call `constructor` with those of the `offered` keywords that it names."""
    named = inspect.signature(constructor).parameters
    return constructor(**{name: value for name, value in offered.items() if name in named})


def build_refiner(recipe: Recipe, streams: Collection[str]) -> Refiner:
    """The recipe's refiner, `recipe.width` wide, for a model that reads `streams`."""
    offered = {
        "dim": recipe.width,
        "heads": recipe.refiner_heads,
        "feedforward": recipe.refiner_feedforward,
        "dropout": recipe.refiner_dropout,
        "iterations": recipe.iterations,
        "guide": recipe.guide,
        "output": recipe.output,
        "outer_skip": recipe.outer_skip,
        "streams": streams,
    }
    return call_with(refiners[recipe.refiner], offered)
