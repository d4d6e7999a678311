"""How a kind of captioner is trained, where that is more than minimising the recipe's objective."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from mia.data.dataset import PreparedData
from mia.models.base import Plan
from mia.models.captioning.batches import CaptionBatch, encode_captions, training_sentences
from mia.models.captioning.objectives import Objective
from mia.models.captioning.recipe import CaptionerRecipe
from mia.models.words import Vocabularies, splitter_of, start_from_word_vectors, words_of
from mia.text.languages import PTB, Splitter
from mia.text.tokenizers import Tokenizer, WordTokenizer
from mia.text.vocabulary import Vocabulary
from mia.training import Examples, Hardware, Loss, Trainable, Training, fit

_PHOTOS_FOR_FREQUENCIES = 10_000


@dataclass(frozen=True)
class Setup:
    """What a captioner may learn from before its main training. Earlier stages keep their files under `folder`."""

    data: PreparedData
    recipe: CaptionerRecipe
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    folder: Path
    hardware: Hardware
    split: Splitter = PTB

    def sentences(self) -> list[list[str]]:
        """The training captions' tokens."""
        return list(training_sentences(self.data, self.split))

    def plain_training(self, epochs: int, lr: float, batch_size: int) -> Training:
        """Adam on a one-cycle schedule, on this run's machine and with its seed."""
        return Training(
            **self.recipe.machine_and_seed(), epochs=epochs, lr=lr, batch_size=batch_size, schedule="one-cycle"
        )

    def fit(self, name: str, model: Trainable, settings: Training, examples: Examples) -> None:
        """Train a stage, or go on with it, or load its finished weights."""
        fit(model, settings, examples, folder=self.folder / name, hardware=self.hardware, name=name)


class CaptionerPlan(Plan):
    """The plan of any captioner that has none of its own. A plan keeps no state."""

    def check(self, recipe: CaptionerRecipe, data: PreparedData) -> None:
        """Before any work starts, refuse a data set or an installation that lacks something."""

    def vocabularies(self, recipe: CaptionerRecipe, data: PreparedData, words: list[str]) -> dict[str, list[str]]:
        """Word lists beyond the captions' `words`. The run keeps them; the constructor may ask for `vocabularies`."""
        return {}

    def tokenizer(self, recipe: CaptionerRecipe, vocabularies: Vocabularies) -> Tokenizer:
        """What numbers the text that the network reads and writes."""
        split, scored = splitter_of(vocabularies), words_of(vocabularies).scored if "pieces" in vocabularies else None
        return WordTokenizer(Vocabulary(vocabularies["words"]), split, split.join, scored)

    def pretrained_parts(self, recipe: CaptionerRecipe, vocabularies: Vocabularies) -> list[tuple[str, str | None]]:
        """The name and revision of each model that the network opens, for `mia export --offline`."""
        return []

    def initialise(self, network: Any, setup: Setup) -> None:
        """Set the weights that come from the training split. A run started with `init=` skips this."""
        if setup.recipe.word_prior:
            _start_at_word_frequencies(network.to_words, setup)
        if setup.recipe.word_vectors and isinstance(network.embedding, nn.Embedding):
            start_from_word_vectors(network.embedding, setup.vocabulary, setup.sentences(), setup.recipe)

    def loss(self, network: Any, objective: Objective, batch: CaptionBatch, epoch: int) -> Loss:
        """A sum, and the number of its terms."""
        return objective(network, batch, epoch)

    def lr_factor(self, network: Any, parameter_name: str) -> float:
        """The multiple of the learning rate at which a parameter trains."""
        return 1.0

    def extras(self, network: Any, data: PreparedData, rows: Sequence[int]) -> Mapping[str, Any]:
        """`Images.extras` for these photos of a data set, on the CPU."""
        return {}

    def extras_of_photos(self, network: Any, photos: Sequence[Image.Image]) -> Mapping[str, Any]:
        """`Images.extras` for new photos."""
        return {}

    @property
    def has_extras(self) -> bool:
        """Whether either of the two methods above has been replaced."""
        return any(
            getattr(type(self), name) is not vars(CaptionerPlan)[name] for name in ("extras", "extras_of_photos")
        )


@torch.no_grad()
def _start_at_word_frequencies(to_words: nn.Module, setup: Setup) -> None:
    """Otherwise a short run learns them first, by saturating its LSTMs, and is slow to recover."""
    data, tokenizer, rows = setup.data, setup.tokenizer, setup.data.rows("train")
    sample = (data.captions[row] for row in rows[:: 1 + len(rows) // _PHOTOS_FOR_FREQUENCIES])
    tokens = [token for own in sample for caption in encode_captions(own, tokenizer) for token in caption]
    counts = torch.tensor(tokens, dtype=torch.long).bincount(minlength=len(tokenizer)) + 1
    for layer in to_words.modules():
        if isinstance(layer, nn.Linear) and layer.bias is not None and layer.out_features == len(tokenizer):
            layer.bias.copy_((counts / counts.sum()).log())
