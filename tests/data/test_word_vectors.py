import itertools
import random
import sys

import numpy as np
import pytest

from mia.data.word_vectors import counted_vectors, word_vectors
from mia.errors import InputError


@pytest.fixture
def from_file(tmp_path):
    def read(words, text="tennis 1 2\nball 3 6\nt-shirt 5 5\nshirt 0 0", seed=0):
        (tmp_path / "vectors.txt").write_text(text)
        return word_vectors(words, source=tmp_path / "vectors.txt", sentences=[], dim=99, seed=seed)

    return read


def test_a_file_keeps_its_width_and_a_phrase_is_the_mean_of_its_parts(from_file, caplog):
    vectors = from_file(["ball", "tennis ball", "t-shirt", "tennis_racket"])
    np.testing.assert_array_equal(vectors, np.float32([[3, 6], [2, 4], [5, 5], [1, 2]]), strict=True)
    assert not caplog.text


def test_an_unknown_word_depends_on_itself_and_the_seed(from_file, caplog):
    zebra, _, yak = from_file(["zebra", "ball", "yak"]).tolist()
    assert "2 of 3 words start at random: 'zebra', 'yak'" in caplog.text
    assert zebra != yak
    assert from_file(["ball", "zebra"])[1].tolist() == zebra != from_file(["ball", "zebra"], seed=1)[1].tolist()


def test_an_unknown_word_has_the_spread_of_the_others(from_file):
    assert from_file(["a", "zebra"], "a" + " 7 -7" * 1000)[1].std() == pytest.approx(7, rel=0.1)


def test_a_file_with_none_of_the_words_is_refused(from_file):
    with pytest.raises(InputError, match="no vector for any of the words, such as 'собака'"):
        from_file(["собака"])


@pytest.fixture
def without_gensim(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)


def test_counted_vectors_factor_the_mutual_information_of_a_slow_count():
    chance = random.Random(0)
    sentences = [chance.choices("abcdefghij", range(1, 11), k=chance.randrange(9)) for _ in range(60)]
    words, whole = counted_vectors(sentences, 12, 0)
    counts = np.zeros((10, 10))
    for sentence in sentences:
        for (here, word), (there, other) in itertools.permutations(enumerate(sentence), 2):
            counts[words.index(word), words.index(other)] += max(0, 6 - abs(here - there))
    chances = counts.sum(0) ** 0.75 / (counts.sum(0) ** 0.75).sum()
    information = np.log(np.maximum(counts / counts.sum(1, keepdims=True) / chances, 1))
    axes, values, _ = np.linalg.svd(information)
    for vectors, kept in ((whole, 10), (counted_vectors(sentences, 3, 0)[1], 3)):
        np.testing.assert_allclose(vectors @ vectors.T, (axes * values)[:, :kept] @ axes[:, :kept].T, atol=1e-8)


def test_without_gensim_words_of_one_topic_come_together_too(without_gensim, caplog):
    caplog.set_level("INFO", "mia")
    topics, chance = [["dog", "cat", "cow", "pig"], ["bus", "car", "van", "cab"]], random.Random(0)
    words, sentences = [*topics[0], *topics[1]], [chance.choices(topics[n % 2], k=6) for n in range(400)]
    vectors, again = (word_vectors(words, source=None, sentences=sentences, dim=4, seed=0) for _ in range(2))
    assert ((vectors @ vectors.T > 0) == np.kron(np.eye(2), np.ones((4, 4)))).all()
    assert np.array_equal(vectors, again)
    assert "gensim is not installed" in caplog.text


def test_without_gensim_words_with_no_neighbours_start_at_random(without_gensim):
    vectors = word_vectors(list("abcd"), source=None, sentences=[["a"], ["b"], ["c"], ["d"]], dim=2, seed=-1)
    assert len({tuple(row) for row in vectors.tolist()}) == 4


def test_training_brings_words_of_one_topic_together_and_repeats_exactly():
    pytest.importorskip("gensim")
    topics, chance = [["dog", "cat", "cow", "pig"], ["bus", "car", "van", "cab"]], random.Random(0)
    words, sentences = [*topics[0], *topics[1]], [chance.choices(topics[n % 2], k=6) for n in range(400)]
    vectors, again, other = (word_vectors(words, source=None, sentences=sentences, dim=8, seed=s) for s in (0, 0, 1))
    assert vectors.shape == (8, 8)
    assert ((vectors @ vectors.T > 0) == np.kron(np.eye(2), np.ones((4, 4)))).all()
    assert np.array_equal(vectors, again) and not np.array_equal(vectors, other)


def test_without_text_every_vector_is_random_and_about_one_long():
    vectors = word_vectors(["a", "b"], source=None, sentences=[[]], dim=900, seed=-1)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(2), atol=0.15)
