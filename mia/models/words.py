"""A model's words: how it splits its captions or questions, and the vectors that their embeddings start from.

A run's vocabularies say how it splits, which ties that to its weights and passes it to a run started from it:
`splitter` names the words that scores count (absent for English), and `pieces` holds a Hugging Face tokeniser.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence, Sized

import torch
from torch import Tensor, nn

from mia.data.word_vectors import word_vectors
from mia.errors import InputError, log
from mia.models.recipe import Recipe
from mia.text.languages import AUTO, CHARACTERS, MIXED, PTB, SPLITTERS, Language, Pieces, Splitter, open_splitter
from mia.text.vocabulary import Vocabulary

Vocabularies = Mapping[str, list[str]]
#: The value of `word_vectors` that trains them on the training split's text, in place of a file's name.
TRAINED = "train"
_ENTRIES = ("splitter", "pieces")
_pieces = functools.lru_cache(maxsize=2)(Pieces)


def with_tokenizer(name: str, texts: Iterable[str], what: str, inherited: Vocabularies | None) -> dict[str, list[str]]:
    """The `inherited` vocabularies, if any, with the entries for `tokenizer=name` on `texts`, which `what` names.

    A parent's tokeniser stays, unless its words would be whole clauses, or its characters not the data's.
    """
    language, entries = Language(texts), dict(inherited or {})
    if name.lower() != AUTO:
        chosen = open_splitter(name)
    elif inherited and ("pieces" in entries or not _changes_script(entries, language)):
        return entries
    else:
        chosen = language.splitter
        language.announce(what, "tokenizer=")
    language.warn_unless_split(chosen, what, "tokenizer=")
    pieces = [chosen.definition] if isinstance(chosen, Pieces) else []
    if inherited and pieces != inherited.get("pieces", []):
        raise InputError(f"tokenizer={name}: the run that init= names has other tokens; leave out one of the two keys")
    words = language.splitter if pieces else chosen
    found = dict(zip(_ENTRIES, ([] if words is PTB else [words.name], pieces), strict=True))
    return {key: value for key, value in (entries | found).items() if value or key not in _ENTRIES}


def _changes_script(inherited: Vocabularies, language: Language) -> bool:
    if language.splitter is MIXED:
        return words_of(inherited) not in (CHARACTERS, MIXED)
    was_unspaced = words_of(inherited) is CHARACTERS and not any(" " in tokens for tokens in inherited.values())
    return language.splitter is not words_of(inherited) and (was_unspaced or language.splitter is CHARACTERS)


def words_of(vocabularies: Vocabularies) -> Splitter:
    """What splits a run's texts for scores, such as its reward."""
    return SPLITTERS[vocabularies.get("splitter", [PTB.name])[0]]


def splitter_of(vocabularies: Vocabularies) -> Splitter:
    """What splits them into the tokens of its vocabulary."""
    return _pieces(vocabularies["pieces"][0]) if "pieces" in vocabularies else words_of(vocabularies)


def least_count(min_count: int, vocabularies: Vocabularies) -> int:
    """How often a token must occur to get an id. A piece that is left out would break the words that it is part of."""
    return 1 if "pieces" in vocabularies else min_count


def report_cuts(sentences: Sequence[Sized], what: str, max_words: int, *keys: str) -> None:
    """Say how many training texts are longer than `max_words`, and how to set it and the other `keys` to hold them."""
    if cut := sum(len(words) > max_words for words in sentences):
        advice = " ".join(f"{key}={max(map(len, sentences))}" for key in ("max_words", *keys))
        message = "max_words=%d cuts %s of the %s training %s; %s would cut none"
        log.warning(message, max_words, f"{cut:,}", f"{len(sentences):,}", what, advice)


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
