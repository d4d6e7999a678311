"""What a task asks of any model: a loss, and text."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from PIL import Image
from torch import Tensor, nn

from mia.concepts import EncodedData
from mia.data.dataset import PreparedData
from mia.errors import InputError
from mia.models.transfer import Usage, grown_weights
from mia.models.words import TRAINED, Vocabularies
from mia.nn.refiners import Refiner, Streams
from mia.runs.run import WEIGHTS_NAME, Run, load_weights
from mia.structures import Images
from mia.text.languages import check_tokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Trainable

#: The sub-modules that a refiner brings to a network.
_ADDED_PARTS = frozenset(["refiner", "concept_embedding", "gathering"])


class TextModel(Trainable):
    """A `network` with its words. The constructor builds it afresh, and needs no data set.

    `run`, where there is one, tells it the rest: the extractor, and what `write_files` wrote.
    """

    #: The vocabulary that numbers the concepts in `Images`.
    concept_vocabulary: Vocabulary
    #: Whether its network needs `Images.patches`.
    reads_patches = False
    #: Whether it is a large pretrained model, which is built only once, and may be at its best before any training.
    starts_trained = False

    def __init__(self, recipe: Any, feature_dim: int, vocabularies: Vocabularies, run: Run | None = None) -> None:
        super().__init__()
        self.recipe, self.feature_dim, self.vocabularies, self.run = recipe, feature_dim, vocabularies, run
        self.concept_dim: int = run.data.get("concept_dim", 0) if run else 1

    def score(self, predictions: Sequence[Any], examples: Any) -> Mapping[str, float]:
        return examples.validate(predictions)

    @classmethod
    def check(cls, recipe: Any, data: PreparedData) -> None:
        """Before any work starts, refuse a data set that lacks something, naming the command that provides it."""
        if not recipe.init and recipe.word_vectors not in ("", TRAINED) and not Path(recipe.word_vectors).is_file():
            raise InputError(f"word_vectors={recipe.word_vectors}: no such file; word_vectors={TRAINED} needs none")
        check_tokenizer(recipe.tokenizer)
        if recipe.refiner == "mia" and recipe.output == "concepts" and "concepts" not in recipe.streams:
            raise InputError(
                f"output=concepts: {recipe.model} reads no concepts, so MIA would have no effect; leave it out"
            )
        if recipe.freeze_host and not recipe.init:
            raise InputError("freeze_host=true trains only the refiner of a finished run; name that with init=RUN")
        if recipe.concept_maps != "none" and not (recipe.reads_maps or cls.finds_words(recipe, data.extractor)):
            raise InputError(
                f"concept_maps={recipe.concept_maps}: refiner={recipe.refiner} reads none; add concept_maps=none"
            )

    @classmethod
    def finds_words(cls, recipe: Any, extractor: Mapping[str, Any]) -> bool:
        """Whether the network makes maps of its own from this extractor's patches."""
        return False

    @classmethod
    def word_lists(
        cls, recipe: Any, encoded: EncodedData, bare_text: Sequence[Any] = (), inherited: Vocabularies | None = None
    ) -> dict[str, list[str]]:
        """Its vocabularies, from the training split and any text without photos, or else from its parent's."""
        raise NotImplementedError

    @classmethod
    def usage(cls, recipe: Any, encoded: EncodedData, inherited: Vocabularies) -> dict[str, Usage]:
        """For each of the `inherited` vocabularies that may grow on other data: what the training split uses."""
        return {}

    @classmethod
    def pretrained_parts(cls, recipe: Any, vocabularies: Vocabularies) -> list[tuple[str, str | None]]:
        """The name and revision of each frozen model that one of its keys names."""
        return []

    def run_on(self, hardware: Hardware) -> None:
        """Say where it will work, before it is asked for any examples."""

    def check_keys(self) -> None:
        """Refuse now what its words cannot meet, and would otherwise show only when it first predicts."""

    def write_files(self, run: Run, data: PreparedData, bare_text: Sequence[Any] = ()) -> None:
        """Add to a run's folder what predicting will need from the data set, besides the weights."""

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        """Set the weights that training starts from. Earlier stages of training go in `folder`."""
        raise NotImplementedError

    def stored_photos(self, encoded: EncodedData) -> Callable[[Sequence[int]], Any]:
        """What makes the network's input from rows of a data set. Each of a loader's workers gets a copy."""
        raise NotImplementedError

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        """`Images.extras` for new photos."""
        return {}

    def encode(self, images: Images) -> Any:
        """All the work that depends on the photos alone."""
        raise NotImplementedError

    @contextlib.contextmanager
    def refiner_watched(self) -> Iterator[list[Streams]]:
        """Yields a list that takes what the refiner returns. What a network makes of that is its own affair."""
        returned: list[Streams] = []
        refiner = next((module for module in self.network.modules() if isinstance(module, Refiner)), Refiner())
        with refiner.register_forward_hook(lambda _, given, streams: returned.append(streams)):
            yield returned

    def is_added(self, parameter_name: str) -> bool:
        """Whether the weight is there only for the refiner."""
        return not _ADDED_PARTS.isdisjoint(parameter_name.split("."))

    def lr_factor(self, parameter_name: str) -> float:
        return self.recipe.refiner_lr_factor if "refiner" in parameter_name.split(".") else 1.0

    def freeze_host(self) -> None:
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and self.is_added(name))
        if not any(parameter.requires_grad for parameter in self.network.parameters()):
            raise InputError(f"freeze_host=true leaves nothing to train with refiner={self.recipe.refiner}")

    def may_be_new(self, tensor_name: str) -> bool:
        """Whether a network that this one takes its weights from may lack the tensor."""
        return self.is_added(tensor_name) or self.is_pretrained(tensor_name)

    def take_weights(self, network: nn.Module, weights: Mapping[str, Tensor], place: Path) -> None:
        """Load another network's weights. What is new stays as it is; all else must fit."""
        fresh = {name: tensor for name, tensor in network.state_dict().items() if self.may_be_new(name)}
        load_weights(network, fresh | dict(weights), place)

    def start_from(self, parent: Run, network: nn.Module) -> None:
        weights, theirs, ours = parent.weights(), parent.recipe["refiner"], self.recipe.refiner
        if theirs != ours and any(map(self.is_added, weights.keys() - network.state_dict().keys())):
            raise InputError(
                f"init={parent.folder}: that run has refiner={theirs}, whose weights refiner={ours} cannot use; "
                "start from a run with refiner=none, or leave out refiner="
            )
        weights = grown_weights(weights, network, parent.vocabularies, self.vocabularies)
        self.take_weights(network, weights, parent.folder / WEIGHTS_NAME)


class Plan:
    """A network only computes. Whatever is special about training one kind of network is that kind's plan.

    `class MyPlan(CaptionerPlan, network=MyCaptioner)` becomes the plan of that network and of its subclasses.
    """

    _by_network: ClassVar[dict[type, Any]] = {}

    def __init_subclass__(cls, network: type | None = None) -> None:
        if network:
            cls._by_network[network] = cls

    @classmethod
    def of(cls, network: Any) -> Self:
        """The plan of a class of networks."""
        kinds = getattr(network, "__mro__", ())
        return next((cls._by_network[kind] for kind in kinds if kind in cls._by_network), cls)()
