"""gensim is the other side: it writes the binary files and the pickles, and reads the real file."""

import gzip
import pickle

import numpy as np
import pytest

from mia.data.word_vectors import read_vectors
from mia.errors import InputError

gensim = pytest.importorskip("gensim.models")

VECTORS = {"the": [0.5, -1.25, 2], "café": [1, 2, 3], "狗": [0, 0.25, -8]}
TEXT = "".join(f"{word} {' '.join(map(str, numbers))}\n" for word, numbers in VECTORS.items())


def read(path, words=(*VECTORS, "absent")):
    vectors, width = read_vectors(path, words)
    assert {len(vector) for vector in vectors.values()} == {width}
    return {word: vector.tolist() for word, vector in vectors.items()}


@pytest.fixture
def keyed():
    keyed = gensim.KeyedVectors(3)
    keyed.add_vectors(list(VECTORS), list(VECTORS.values()))
    return keyed


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        f"\ufeff3 3\n{TEXT}\n".replace("\n", " \r\n"),
        TEXT.replace(" ", "\t").encode("utf-16"),
        f"3 3\n{TEXT}".encode("utf-16"),
        gzip.compress(TEXT.encode(), mtime=0),
        f". . . 7 7 7\n{TEXT}the end 9 9 9\nthe 8 8 8",
    ],
    ids=["GloVe", "word2vec from Windows", "tabs", "UTF-16", "gzip", "words with blanks, and a repeat"],
)
def test_text(saved, content):
    assert read(saved(content)) == VECTORS


@pytest.mark.parametrize("name", ["a.txt", "a.bin", "a.bin.gz"])
def test_word2vec_files(keyed, tmp_path, name):
    keyed.save_word2vec_format(str(tmp_path / name), binary="bin" in name)
    assert read(tmp_path / name) == VECTORS


@pytest.mark.parametrize("whole_model", [False, True])
def test_the_advice_for_gensims_pickles_works(keyed, tmp_path, monkeypatch, whole_model):
    monkeypatch.chdir(tmp_path)
    model = gensim.Word2Vec([list(VECTORS)], vector_size=3, min_count=1)
    model.wv[list(VECTORS)] = keyed.vectors
    (model if whole_model else keyed).save("a.model")
    with pytest.raises(InputError, match="this is a pickle") as refusal:
        read("a.model")
    exec(str(refusal.value).partition("save it as text: ")[2], {})
    assert read("vectors.txt") == VECTORS


def test_a_binary_file_longer_than_the_buffer(tmp_path):
    keyed, words = gensim.KeyedVectors(300), [f"word{number}" for number in range(2000)]
    keyed.add_vectors(words, np.random.default_rng(0).normal(size=(2000, 300)))
    keyed.save_word2vec_format(str(tmp_path / "a.bin"), binary=True)
    assert read(tmp_path / "a.bin", words) == dict(zip(words, keyed.vectors.tolist(), strict=True))


def test_another_letter_case_stands_in_only_for_a_missing_word(saved):
    assert read(saved("Paris 1\nDog 2\ndog 3\nPARIS 4"), ["paris", "dog"]) == {"paris": [1], "dog": [3]}


def test_a_pickle_is_never_run(saved, capsys):
    class Greeting:
        def __reduce__(self):
            return print, ("it ran",)

    with pytest.raises(InputError, match="this is a pickle"):
        read(saved(pickle.dumps(Greeting())))
    assert not capsys.readouterr().out


def test_a_binary_file_cut_anywhere_is_refused(keyed, saved):
    path = saved("")
    keyed.save_word2vec_format(str(path), binary=True)
    whole = path.read_bytes()
    for length in range(4, len(whole) - 1):
        with pytest.raises(InputError, match=r"file\.txt"):
            read_vectors(saved(whole[:length]), VECTORS)


FAULTS = {
    "the file is empty": "",
    "line 4: expected 3 numbers, found 2": f"{TEXT}other 1 2",
    "line 2, word 'the': expected 2 finite numbers": "a 1 2\nthe nan 2",
    "3 of the 5 words": f"5 3\n{TEXT}",
    "numbers on each line, found 0": "the\ncafé",
    "line 1: a line may hold at most 1,048,576": "a" * (2**20 + 1),
    "zip archive": b"PK\x03\x04",
    "cannot be read": gzip.compress(TEXT.encode(), mtime=0)[:-12],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(saved, message):
    with pytest.raises(InputError, match=rf"file\.txt.*{message}"):
        read_vectors(saved(FAULTS[message]), VECTORS)


def test_the_real_glove_file(shared_data):
    path = shared_data / "formats/glove.6B.50d.cut.txt"
    keyed = gensim.KeyedVectors.load_word2vec_format(str(path), no_header=True)
    assert len(keyed) == 8453
    assert read(path, keyed.index_to_key) == dict(zip(keyed.index_to_key, keyed.vectors.tolist(), strict=True))
