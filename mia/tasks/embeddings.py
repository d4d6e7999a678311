"""Word vectors for an embedding of any width."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mia.data.word_vectors import word_vectors
from mia.tasks.recipe import Recipe
from mia.text.vocabulary import Vocabulary

#: The value of `word_vectors` that trains them on the training split's text, in place of a file's name.
TRAINED = "train"


def fitted_vectors(words: Sequence[str], sentences: Sequence[Sequence[str]], recipe: Recipe, width: int) -> Tensor:
    """[words, width], from the recipe's file or else trained on `sentences`."""
    source = None if recipe.word_vectors in ("", TRAINED) else recipe.word_vectors
    found = word_vectors(words, source=source, sentences=sentences, dim=width, seed=recipe.seed)
    return at_width(torch.tensor(found, dtype=torch.float), width)


def at_width(vectors: Tensor, width: int) -> Tensor:
    if vectors.shape[1] == width:
        return vectors
    # A wider space holds the vectors exactly, lengths and angles; a narrower one holds their main directions.
    if vectors.shape[1] < width or len(vectors) < width:
        return vectors @ nn.init.orthogonal_(torch.empty(vectors.shape[1], width))
    return vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh[:width].T


@torch.no_grad()
def start_from_word_vectors(
    embedding: nn.Embedding, vocabulary: Vocabulary, sentences: Sequence[Sequence[str]], recipe: Recipe
) -> None:
    """Replace the rows of a vocabulary's words, at the scale that the model chose for them."""
    rows = embedding.weight[len(vocabulary.special) : len(vocabulary)]
    vectors = fitted_vectors(vocabulary.words, sentences, recipe, embedding.embedding_dim)
    rows.copy_(vectors * float(rows.std() / vectors.std().clamp(min=1e-12)))
