"""Word vectors for a captioner's vocabulary."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from mia.data.word_vectors import word_vectors
from mia.text.ptb import tokenize
from mia.text.vocabulary import SPECIAL_WORDS

if TYPE_CHECKING:
    from mia.tasks.captioning.captioner import Setup

#: The value of `word_vectors` that trains them on the training captions, in place of a file's name.
TRAINED = "train"


def vocabulary_vectors(setup: "Setup", width: int) -> Tensor:
    """[words, width], from the recipe's file or the training captions. Special tokens are not among the words."""
    data, name = setup.source.data, setup.recipe.word_vectors
    sentences = [tokenize(caption) for row in data.rows("train") for caption in data.captions[row]]
    source = None if name in ("", TRAINED) else name
    found = word_vectors(setup.vocabulary.words, source=source, sentences=sentences, dim=width, seed=setup.recipe.seed)
    vectors = torch.tensor(found, dtype=torch.float)
    if vectors.shape[1] == width:
        return vectors
    # A wider space holds the vectors exactly, lengths and angles; a narrower one holds their main directions.
    if vectors.shape[1] < width or len(vectors) < width:
        return vectors @ nn.init.orthogonal_(torch.empty(vectors.shape[1], width))
    return vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh[:width].T


@torch.no_grad()
def start_from_word_vectors(embedding: nn.Embedding, setup: "Setup") -> None:
    """Replace the words' rows, at the scale that the model chose for them."""
    rows = embedding.weight[len(SPECIAL_WORDS) :]
    vectors = vocabulary_vectors(setup, embedding.embedding_dim)
    rows.copy_(vectors * float(rows.std() / vectors.std()))
