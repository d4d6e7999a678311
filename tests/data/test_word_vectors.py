import random

import numpy as np
import pytest

from mia.data.word_vectors import word_vectors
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


def test_training_brings_words_of_one_topic_together_and_repeats_exactly():
    topics, chance = [["dog", "cat", "cow", "pig"], ["bus", "car", "van", "cab"]], random.Random(0)
    words, sentences = [*topics[0], *topics[1]], [chance.choices(topics[n % 2], k=6) for n in range(400)]
    vectors, again, other = (word_vectors(words, source=None, sentences=sentences, dim=8, seed=s) for s in (0, 0, 1))
    assert vectors.shape == (8, 8)
    assert ((vectors @ vectors.T > 0) == np.kron(np.eye(2), np.ones((4, 4)))).all()
    assert np.array_equal(vectors, again) and not np.array_equal(vectors, other)


def test_without_text_every_vector_is_random_and_about_one_long():
    vectors = word_vectors(["a", "b"], source=None, sentences=[[]], dim=900, seed=-1)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(2), atol=0.15)
