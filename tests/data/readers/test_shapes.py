"""JSON of any shape is read or refused, and never ends in another exception."""

import contextlib
import random

import pytest

from mia.data import readers
from mia.errors import InputError

NAMES = "id image image_id caption question answer question_id split train test images annotations data columns index"
NAMES = [*NAMES.split(), "0", "1", "a.jpg", "value", "from", "tags", "filename", "filepath", "x", "predictions"]
ROUNDS = 300
LEAVES = [None, True, 0, 1, 1.5, "", "a.jpg", "a dog", "train", "human", "gpt", "['a']"]


def anything(chance, depth):
    kind = chance.random()
    if depth == 0 or kind < 0.3:
        return chance.choice(LEAVES)
    if kind < 0.55:
        return [anything(chance, depth - 1) for _ in range(chance.randrange(3))]
    return {name: anything(chance, depth - 1) for name in chance.sample(NAMES, chance.randrange(5))}


@pytest.mark.parametrize(
    "read", ["captions", "questions", "answers", "predictions", "splits", "scored_concepts", "text_groups"]
)
def test_any_shape_is_read_or_refused(saved, read):
    chance, accepted = random.Random(read), 0
    for _ in range(ROUNDS):
        with contextlib.suppress(InputError):
            getattr(readers, f"read_{read}")(saved(anything(chance, 4), "file.json"))
            accepted += 1
    assert 0 < accepted < ROUNDS
