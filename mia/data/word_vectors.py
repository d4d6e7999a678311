"""Word vectors to start an embedding from: trained on the data set's own text, or from GloVe's or word2vec's files.

The large files hold millions of words, so each format yields raw entries and only the wanted ones are parsed.
"""

import codecs
import gzip
import importlib.util
import io
import math
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from mia.errors import InputError, a_few, log
from mia.files import StrPath

# A small corpus needs many passes, and a large one few. A larger one is thinned, so that training starts soon.
_WORDS_TO_TRAIN_ON = 3_000_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
_WINDOW = 5

MAX_LINE_CHARACTERS = 1 << 20
MAX_WIDTH = 1 << 15

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*([0-9]{1,12})[ \t]+([0-9]{1,12})[ \t\r]*\n")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_NUMBER = re.compile(r"[-+]?(([0-9]++\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive; unpack it and give one of its files",
    b"\xba\x16\x4f\x2f": "a fastText model; give its .vec file",
    b"\x80": "a pickle, which could run code. If gensim saved it and you trust it, save it as text: import gensim; "
    "saved = gensim.utils.SaveLoad.load({path!r}); getattr(saved, 'wv', saved).save_word2vec_format('vectors.txt')",
}

# A word, its numbers in some form that NumPy converts, and its line or position.
_Entry = tuple[str, Any, str]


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
        log.info("gensim is not installed, so word vectors come from counts of neighbouring words, not word2vec")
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


def read_vectors(path: StrPath, words: Collection[str]) -> tuple[dict[str, np.ndarray], int]:
    """The vectors of those `words` that the file has, and their width. `Paris` stands in for a missing `paris`."""
    exact: dict[str, np.ndarray] = {}
    other_case: dict[str, np.ndarray] = {}
    wanted = {word.lower() for word in words}
    try:
        with Path(path).open("rb") as packed:
            file = gzip.GzipFile(fileobj=packed) if packed.peek(2).startswith(b"\x1f\x8b") else packed
            width, entries = _entries(file, path)
            for word, numbers, place in tqdm(entries, "Reading word vectors", unit=" words", delay=2, disable=None):
                if word.lower() in wanted and word not in exact:
                    exact[word] = _as_vector(numbers, width, f"{path}, {place}, word {word!r}")
                    other_case.setdefault(word.lower(), exact[word])
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
    return {word: exact.get(word, other_case[word.lower()]) for word in words if word.lower() in other_case}, width


def _entries(file: Any, path: StrPath) -> tuple[int, Iterator[_Entry]]:
    """The width, from word2vec's first line, which also counts the words, or else from GloVe's first vector."""
    start = file.read(1 << 12)
    for mark, what in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{path}: this is {what.format(path=str(path))}")
    file.seek(0)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if (header := _HEADER.match(start)) and _is_binary(start[header.end() :], width := int(header[2])):
        file.seek(header.end())
        entries = _binary_entries(file, int(header[1]), width, path)
    else:
        lines = _lines(io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "replace"), path)
        if (first := next(lines, None)) is None:
            raise InputError(f"{path}: the file is empty")
        if header := _HEADER.fullmatch(first[1].encode() + b"\n"):
            entries = _text_entries(lines, int(header[1]), width := int(header[2]), path)
        else:
            width = len(list(takewhile(_NUMBER.fullmatch, first[1].split()[:0:-1])))
            entries = _text_entries(chain([first], lines), 0, width, path)
    if not 0 < width <= MAX_WIDTH:
        raise InputError(f"{path}: expected a word and 1 to {MAX_WIDTH:,} numbers on each line, found {width}")
    return width, entries


def _is_binary(body: bytes, width: int) -> bool:
    first_vector = body.partition(b" ")[2][: 4 * width].partition(b"\n")[0]
    return bool(_CONTROL_BYTES.search(body)) or not re.fullmatch(rb"[-+0-9.eE \t\r]*", first_vector)


def _as_vector(numbers: Any, width: int, place: str) -> np.ndarray:
    with suppress(ValueError), np.errstate(over="ignore"):
        vector = np.array(numbers.split() if isinstance(numbers, str) else numbers, dtype=np.float32)
        if vector.shape == (width,) and np.isfinite(vector).all():
            return vector
    raise InputError(f"{place}: expected {width} finite numbers")


def _lines(text: IO[str], path: StrPath) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number}: a line may hold at most {MAX_LINE_CHARACTERS:,} characters")
        if line := line.replace("\t", " ").strip(" \n\x1a"):
            yield number, line


def _text_entries(lines: Iterator[tuple[int, str]], count: int, width: int, path: StrPath) -> Iterator[_Entry]:
    seen = 0
    for number, line in lines:
        seen += 1
        word, _, numbers = line.partition(" ")
        if numbers.count(" ") != width - 1:
            # GloVe's largest file has words with spaces in them, such as ". . .".
            if len(fields := [field for field in line.split(" ") if field]) <= width:
                raise InputError(f"{path}, line {number}: expected {width} numbers, found {len(fields) - 1}")
            word, numbers = " ".join(fields[:-width]), " ".join(fields[-width:])
        yield word, numbers, f"line {number}"
    if seen < count:
        raise InputError(f"{path}: is cut short: it has {seen} of the {count} words that its first line counts")


def _binary_entries(file: IO[bytes], count: int, width: int, path: StrPath) -> Iterator[_Entry]:
    buffer, start = b"", 0
    for number in range(1, count + 1):
        while (space := buffer.find(b" ", start)) < 0 or space + 1 + 4 * width > len(buffer):
            if len(buffer) - start > MAX_LINE_CHARACTERS or not (chunk := file.read(1 << 20)):
                raise InputError(f"{path}: the file is cut short or damaged at word {number} of {count}")
            buffer, start = buffer[start:] + chunk, 0
        word = buffer[start:space].lstrip(b"\n").decode(errors="replace")
        yield word, np.frombuffer(buffer, "<f4", width, space + 1), f"entry {number}"
        start = space + 1 + 4 * width
