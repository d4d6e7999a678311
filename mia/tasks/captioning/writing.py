"""From an encoded image to its caption, under a recipe's decoding keys."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mia.data.dataset import PreparedData
from mia.decoding import Decoder, beam_search, consensus, sample
from mia.errors import InputError
from mia.metrics.caption_metrics import BROKEN_ENDINGS
from mia.metrics.cider import Rarities
from mia.tasks.captioning.examples import captioned_rows, encoded_captions
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.text.vocabulary import Vocabulary
from mia.training.checkpoints import load_tensors, save_tensors


def search(
    model: Decoder, context: Any, recipe: CaptioningRecipe, vocabulary: Vocabulary, rarities: Rarities | None
) -> Tensor:
    """[B, T]: a sample, the consensus of many, which needs `rarities`, or the best that a beam finds."""
    if recipe.temperature:
        return sample(model, context, 1, recipe.max_length, recipe.temperature).tokens[:, 0]
    if recipe.consensus:
        assert rarities is not None
        return consensus(model, context, rarities, recipe.consensus, recipe.max_length, recipe.consensus_temperature)
    endings = [word for word in sorted(BROKEN_ENDINGS) if word in vocabulary] if recipe.no_broken_endings else []
    best = beam_search(
        model,
        context,
        recipe.beam,
        recipe.max_length,
        length_penalty=recipe.length_penalty,
        alpha=recipe.length_alpha,
        no_repeats=recipe.no_repeats,
        bad_endings=vocabulary.encode(endings),
    )
    return best.tokens


def training_rarities(data: PreparedData, vocabulary: Vocabulary) -> Rarities:
    return Rarities.of([encoded_captions(data, row, vocabulary) for row in captioned_rows(data, "train")])


def save_rarities(rarities: Rarities, path: Path, stamp: dict[str, str]) -> None:
    save_tensors(path, {name: torch.from_numpy(array) for name, array in rarities.to_arrays().items()}, stamp)


def load_rarities(path: Path, stamp: dict[str, str]) -> Rarities:
    tensors, found = load_tensors(path)
    if found != stamp or "words" not in tensors:
        raise InputError(f"{path}: these are not this run's n-gram counts; delete the file to have them counted again")
    return Rarities.from_arrays({name: tensor.numpy() for name, tensor in tensors.items()})
