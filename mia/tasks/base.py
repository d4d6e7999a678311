"""What captioning and VQA share: the way from a recipe and a data set to a task that the trainer can run."""

from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from PIL import Image
from torch import Tensor, nn

from mia.data.dataset import PreparedData
from mia.data.records import Id
from mia.encoding import EncodedData
from mia.errors import InputError, log
from mia.runs.checkpoints import load_weights
from mia.runs.run import WEIGHTS_NAME, Run
from mia.tasks.embeddings import TRAINED
from mia.tasks.recipe import Recipe
from mia.tasks.refining import ADDED_PARTS
from mia.tasks.transfer import Usage, grown_weights
from mia.text.languages import check_tokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Examples, Hardware, Task

if TYPE_CHECKING:
    from mia.metrics import Scores


class RecipeTask(Task):
    """A task that `mia train` can run and `mia.load` can rebuild. A subclass's constructor builds `model` afresh.

    It needs no data set. `run`, where there is one, tells it the rest: the extractor, and what `run_files` wrote.
    """

    name: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]]
    #: The vocabulary that numbers the concepts in `Images`.
    concept_vocabulary: Vocabulary

    def __init__(
        self, recipe: Any, feature_dim: int, vocabularies: Mapping[str, list[str]], run: Run | None = None
    ) -> None:
        super().__init__()
        self.recipe, self._vocabularies = recipe, vocabularies
        self.concept_dim: int = run.data.get("concept_dim", 0) if run else 1

    @classmethod
    def check(cls, recipe: Any, data: PreparedData) -> None:
        """Before any work starts, refuse a data set that lacks something, naming the command that provides it."""
        if not recipe.init and recipe.word_vectors not in ("", TRAINED) and not Path(recipe.word_vectors).is_file():
            raise InputError(f"word_vectors={recipe.word_vectors}: no such file; word_vectors={TRAINED} needs none")
        check_tokenizer(recipe.tokenizer)
        if recipe.freeze_host and not recipe.init:
            raise InputError("freeze_host=true trains only the refiner of a finished run; name that with init=RUN")

    @classmethod
    def vocabularies(
        cls, recipe: Any, encoded: EncodedData, inherited: Mapping[str, list[str]] | None = None
    ) -> dict[str, list[str]]:
        """The run's word lists, by name, from the training split alone, or those of the run that it starts from."""
        raise NotImplementedError

    @classmethod
    def usage(cls, recipe: Any, encoded: EncodedData, inherited: Mapping[str, list[str]]) -> dict[str, Usage]:
        """For each of the `inherited` vocabularies that may grow on other data: what the training split uses."""
        return {}

    def pretrained_parts(self) -> list[tuple[str, str | None]]:
        """The name and revision of each frozen model that the task opens by `find_again`, besides the extractors."""
        return []

    @classmethod
    def run_files(cls, run: Run, data: PreparedData) -> None:
        """Write into a run's folder what predicting will need from the data set, besides the weights."""

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        """Set the weights that training starts from. Earlier stages of training go in `folder`."""
        raise NotImplementedError

    def is_added(self, parameter_name: str) -> bool:
        """Whether the weight is there only for the refiner."""
        return not ADDED_PARTS.isdisjoint(parameter_name.split("."))

    def lr_factor(self, parameter_name: str) -> float:
        return self.recipe.refiner_lr_factor if "refiner" in parameter_name.split(".") else 1.0

    def freeze_host(self) -> None:
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and self.is_added(name))
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError(f"freeze_host=true leaves nothing to train with refiner={self.recipe.refiner}")

    def take_weights(self, network: nn.Module, weights: Mapping[str, Tensor], place: Path) -> None:
        """Load another network's weights. What a new refiner brings stays as it is; all else must fit."""
        fresh = {name: tensor for name, tensor in network.state_dict().items() if self.is_added(name)}
        load_weights(network, fresh | dict(weights), place)

    def start_from(self, parent: Run, network: nn.Module) -> None:
        weights, theirs, ours = parent.weights(), parent.recipe.get("refiner"), self.recipe.refiner
        if theirs != ours and any(map(self.is_added, weights.keys() - network.state_dict().keys())):
            raise InputError(
                f"init={parent.folder}: that run has refiner={theirs}, whose weights refiner={ours} cannot use; "
                "start from a run with refiner=none, or leave out refiner="
            )
        weights = grown_weights(weights, network, parent.vocabularies, self._vocabularies)
        self.take_weights(network, weights, parent.folder / WEIGHTS_NAME)

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        """`Images.extras` for new photos."""
        return {}

    def training_examples(self, encoded: EncodedData) -> Examples:
        raise NotImplementedError

    def examples(self, encoded: EncodedData, split: str, *, scored: bool = True) -> Examples:
        """A split, or only the part of it that has references. Its batches hold nothing made from them."""
        raise NotImplementedError

    def by_id(self, predictions: Sequence[Any], examples: Any) -> tuple[Any, dict[Id, str]]:
        """The references and the predictions for `examples`, as `scores` takes them."""
        raise NotImplementedError

    def scores(self, references: Any, predictions: Mapping[Id, str]) -> "Scores":
        raise NotImplementedError

    def score(self, predictions: Sequence[Any], examples: Any) -> Mapping[str, float]:
        return self.scores(*self.by_id(predictions, examples)).values


def report_cuts(sentences: Sequence[Sized], what: str, max_words: int, *keys: str) -> None:
    """Say how many training texts are longer than `max_words`, and how to set it and the other `keys` to hold them."""
    if cut := sum(len(words) > max_words for words in sentences):
        advice = " ".join(f"{key}={max(map(len, sentences))}" for key in ("max_words", *keys))
        message = "max_words=%d cuts %s of the %s training %s; %s would cut none"
        log.warning(message, max_words, f"{cut:,}", f"{len(sentences):,}", what, advice)
