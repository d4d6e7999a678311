"""Word vectors to start an embedding from: a file's, or word2vec's trained on the data set's own text."""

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
    """Skip-gram (Mikolov et al. 2013), in one thread: with more, the result depends on their timing."""
    from gensim.models import Word2Vec

    if not (length := sum(map(len, sentences))):
        return {}
    sentences = sentences[:: math.ceil(length * _FEWEST_EPOCHS / _WORDS_TO_TRAIN_ON)]
    length = max(1, sum(map(len, sentences)))
    epochs = min(max(_WORDS_TO_TRAIN_ON // length, _FEWEST_EPOCHS), _MOST_EPOCHS)
    log.info("Training word vectors on %d words of text", length)
    corpus = [list(sentence) for sentence in sentences]
    model = Word2Vec(corpus, vector_size=dim, sg=1, min_count=1, epochs=epochs, workers=1, seed=seed % 2**32)
    # Skip-gram's vectors share a large common part, which tells no word from another.
    vectors = model.wv.vectors - model.wv.vectors.mean(0)
    return dict(zip(model.wv.index_to_key, vectors, strict=True))
