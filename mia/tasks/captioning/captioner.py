"""What every captioner is. B images, K rows for each, M real tokens, D width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor, nn

from mia.config import Training
from mia.data.dataset import PreparedData
from mia.decoding import Step, step_through
from mia.decoding.decoder import first_rows, select_rows
from mia.nn.packing import Captions, Grouping
from mia.nn.refiners import Refiner, Streams, embed_concepts
from mia.structures import Features, Images
from mia.tasks.base import Source
from mia.tasks.captioning.examples import CaptionBatch, encoded_captions, training_sentences
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.embeddings import start_from_word_vectors
from mia.text.vocabulary import Vocabulary
from mia.training import Examples, Hardware, Loss, Task, fit

_PHOTOS_FOR_FREQUENCIES = 10_000


@dataclass(frozen=True)
class Setup:
    """What a captioner may learn from before its main training. Earlier stages keep their files under `folder`."""

    source: Source
    recipe: CaptioningRecipe
    vocabulary: Vocabulary
    folder: Path
    hardware: Hardware

    def sentences(self) -> list[list[str]]:
        """The training captions' words."""
        return list(training_sentences(self.source.data))

    def plain_training(self, epochs: int, lr: float, batch_size: int) -> Training:
        """Adam on a one-cycle schedule, on this run's machine and with its seed."""
        return Training(
            **self.recipe.machine_and_seed(), epochs=epochs, lr=lr, batch_size=batch_size, schedule="one-cycle"
        )

    def fit(self, name: str, task: Task, settings: Training, examples: Examples) -> None:
        """Train a stage, or go on with it, or load its finished weights."""
        fit(task, settings, examples, folder=self.folder / name, hardware=self.hardware, name=name)


class Captioner(nn.Module):
    """A subclass sets `refiner`, `embedding` and `to_words`, and writes `encode`, `start` and `step`.

    Its constructor gets those of feature_dim, vocab_size, refiner and width that it names. Its other keywords, if
    they have plain defaults, become keys of its recipe.
    """

    #: The refiner's streams that the model reads.
    streams: ClassVar[tuple[str, ...]] = ("visual",)
    #: What `Step.attention` is over: "regions", "concepts", or "regions and more" if other rows follow the regions.
    attends: str = "regions"

    refiner: Refiner
    embedding: nn.Module
    to_words: nn.Module

    def encode(self, images: Images) -> Any:
        """The context: all that depends on the image alone, as a nest of tensors with B rows."""
        raise NotImplementedError

    def start(self, context: Any, per_image: int) -> Any:
        """The state before the first word, as a nest of tensors with B·K rows, image by image."""
        raise NotImplementedError

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        """Read the previous tokens [B·K]. The model itself keeps nothing between calls."""
        raise NotImplementedError

    def logits(self, output: Tensor) -> Tensor:
        return self.to_words(output)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        """Teacher forcing: the outputs [M, D] for `captions.targets`. Override it only to be faster than stepping."""
        return step_through(self, context, captions)

    def loss_under(self, objective: "Objective", batch: CaptionBatch, epoch: int) -> Loss:
        return objective(self, batch, epoch)

    def refine(self, regions: Features, images: Images) -> Streams:
        """Run the refiner on projected regions and on the concepts, which share the words' embedding."""
        return self.refiner(regions, embed_concepts(images.concepts, self.embedding, regions.mask))

    @classmethod
    def check(cls, recipe: CaptioningRecipe, data: PreparedData) -> None:
        """Before any work starts, refuse a data set or an installation that lacks something."""

    @classmethod
    def vocabularies(cls, recipe: CaptioningRecipe, data: PreparedData, words: list[str]) -> dict[str, list[str]]:
        """Word lists beyond the captions' `words`. The run keeps them; the constructor may ask for `vocabularies`."""
        return {}

    def initialise(self, setup: Setup) -> None:
        """Set the weights that come from the training split. A run started with `init=` skips this."""
        if setup.recipe.word_prior:
            _start_at_word_frequencies(self.to_words, setup)
        if setup.recipe.word_vectors and isinstance(self.embedding, nn.Embedding):
            start_from_word_vectors(self.embedding, setup.vocabulary.words, setup.sentences(), setup.recipe)

    def lr_factor(self, parameter_name: str) -> float:
        """The multiple of the learning rate at which a parameter trains."""
        return 1.0

    def extras(self, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        """`Images.extras` for these photos of a data set, on the CPU."""
        return {}

    def extras_of_photos(self, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        """`Images.extras` for new photos."""
        return {}


Objective = Callable[[Captioner, CaptionBatch, int], Loss]


@torch.no_grad()
def _start_at_word_frequencies(to_words: nn.Module, setup: Setup) -> None:
    """Otherwise a short run learns them first, by saturating its LSTMs, and is slow to recover."""
    data, vocabulary = setup.source.data, setup.vocabulary
    rows = data.rows("train")
    sample = rows[:: 1 + len(rows) // _PHOTOS_FOR_FREQUENCIES]
    tokens = [token for row in sample for caption in encoded_captions(data, row, vocabulary) for token in caption]
    counts = torch.tensor(tokens, dtype=torch.long).bincount(minlength=len(vocabulary)) + 1
    for layer in to_words.modules():
        if isinstance(layer, nn.Linear) and layer.bias is not None and layer.out_features == len(vocabulary):
            layer.bias.copy_((counts / counts.sum()).log())


class RecurrentCaptioner(Captioner):
    """A captioner whose step falls into a part that needs only the word, and a part that needs the state.

    Teacher forcing does the first for all tokens at once, and the second only for captions that have not ended.
    """

    def read(self, context: Any, tokens: Tensor, by_image: Grouping) -> Tensor:
        """[rows] -> [rows, any width]."""
        raise NotImplementedError

    def advance(self, context: Any, word: Tensor, state: Any, by_image: Grouping) -> Step:
        """One step, on what `read` gave."""
        raise NotImplementedError

    def step(self, context: Any, tokens: Tensor, state: Any) -> Step:
        by_image = Grouping.evenly(len(tokens), len(context.mask))
        return self.advance(context, self.read(context, tokens, by_image), state, by_image)

    def forward(self, context: Any, captions: Captions) -> Tensor:
        images, per_image, _ = captions.tokens.shape
        rows = captions.longest_first
        state = select_rows(self.start(context, per_image), rows)
        outputs = []
        for word in self.read(context, captions.inputs, captions.by_image).split(list(captions.live)):
            rows, state = first_rows((rows, state), len(word))
            output, state, _ = self.advance(context, word, state, Grouping(images, per_image, rows))
            outputs.append(output)
        return torch.cat(outputs)
