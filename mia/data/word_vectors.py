"""Word vectors to start an embedding from: a file's, or ones trained on the data set's own text."""

import importlib.util
import math
import zlib
from collections.abc import Sequence

import numpy as np

from mia.data.readers.vectors import read_vectors
from mia.errors import InputError, a_few, log
from mia.files import StrPath

# A small corpus needs many passes, and a large one few. A larger one is thinned, so that training starts soon.
_WORDS_TO_TRAIN_ON = 3_000_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
_WINDOW = 5


def word_vectors(
    words: Sequence[str], *, source: StrPath | None, sentences: Sequence[Sequence[str]], dim: int, seed: int
) -> np.ndarray:
    """float32 [len(words), width]: from the file `source`, at its own width, or else trained on `sentences` at `dim`.

    A phrase or a hyphenated word with no vector gets the mean of its parts'. Any other word with none gets a random
    vector with the spread of the others, which depends only on the word and `seed`.
    """
    wanted = {*words, *(part for word in words for part in _parts(word))}
    known, width = (_train(sentences, dim, seed), dim) if source is None else read_vectors(source, wanted)
    found = {}
    for word in words:
        parts = [word] if word in known else [part for part in _parts(word) if part in known]
        if parts:
            found[word] = np.mean([known[part] for part in parts], axis=0)
    if source is not None and (missing := [word for word in words if word not in found]):
        if not found:
            raise InputError(f"{source}: it has no vector for any of the words, such as {a_few(missing)}")
        log.warning("%s: %d of %d words start at random: %s", source, len(missing), len(words), a_few(missing))

    spread = np.std(list(found.values())) if found else 1 / math.sqrt(width)
    vectors = np.empty((len(words), width), np.float32)
    for row, word in enumerate(words):
        vectors[row] = found[word] if word in found else spread * _noise(word, width, seed)
    return vectors


def _parts(word: str) -> list[str]:
    return word.replace("-", " ").replace("_", " ").split()


def _noise(word: str, width: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed % 2**32, zlib.crc32(word.encode(errors="replace"))]).standard_normal(width)


def _train(sentences: Sequence[Sequence[str]], dim: int, seed: int) -> dict[str, np.ndarray]:
    if not (length := sum(map(len, sentences))):
        return {}
    sentences = sentences[:: math.ceil(length * _FEWEST_EPOCHS / _WORDS_TO_TRAIN_ON)]
    log.info("Training word vectors on %d words of text", sum(map(len, sentences)))
    if importlib.util.find_spec("gensim"):
        words, vectors = _skip_gram(sentences, dim, seed)
    else:
        log.warning("gensim is not installed, so word vectors come from counts of neighbouring words, not word2vec")
        words, vectors = counted_vectors(sentences, dim, seed)
    # The vectors share a large common part, which tells no word from another.
    return dict(zip(words, vectors - vectors.mean(0), strict=True)) if words else {}


def _skip_gram(sentences: Sequence[Sequence[str]], dim: int, seed: int) -> tuple[list[str], np.ndarray]:
    """Mikolov et al. 2013, in one thread: with more, the result depends on their timing."""
    from gensim.models import Word2Vec

    epochs = min(max(_WORDS_TO_TRAIN_ON // max(1, sum(map(len, sentences))), _FEWEST_EPOCHS), _MOST_EPOCHS)
    corpus = [list(sentence) for sentence in sentences]
    model = Word2Vec(corpus, vector_size=dim, sg=1, min_count=1, epochs=epochs, workers=1, seed=seed % 2**32)
    return model.wv.index_to_key, model.wv.vectors


def counted_vectors(sentences: Sequence[Sequence[str]], dim: int, seed: int) -> tuple[list[str], np.ndarray]:
    """U √Σ for the positive pointwise mutual information of words and their neighbours (Levy and Goldberg 2014).

    As in skip-gram, a nearer neighbour counts for more, and neighbours' frequencies are raised to the power 0.75.
    """
    from scipy import sparse
    from scipy.sparse.linalg import svds

    numbers: dict[str, int] = {}
    ids = np.array([numbers.setdefault(word, len(numbers)) for sentence in sentences for word in sentence], int)
    sentence_of = np.repeat(np.arange(len(sentences)), [len(sentence) for sentence in sentences])
    counts = sparse.csr_array((len(numbers), len(numbers)))
    for gap in range(1, _WINDOW + 1):
        first = np.flatnonzero(sentence_of[gap:] == sentence_of[:-gap])
        weights = np.full(len(first), _WINDOW + 1.0 - gap)
        counts += sparse.csr_array((weights, (ids[first], ids[first + gap])), counts.shape)
    pairs = (counts + counts.T).tocoo()
    totals = pairs.sum(1)
    expected = totals[pairs.row] * totals[pairs.col] ** 0.75 / (totals**0.75).sum()
    pairs.data = np.log(pairs.data / expected).clip(min=0)
    if not pairs.count_nonzero():
        return [], np.empty((0, dim))
    if len(numbers) <= dim:
        axes, values, _ = np.linalg.svd(pairs.toarray())
    else:
        axes, values, _ = svds(pairs.tocsr(), dim, v0=_noise("", len(numbers), seed))
    return list(numbers), np.pad(axes * np.sqrt(values), ((0, 0), (0, dim - len(values))))
