import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from mia.concepts import concepts_for
from mia.concepts.scorers import PENALTY, Logistic
from mia.concepts.table import ConceptTable
from tests.concepts.test_tables import TRAIN, assert_sees_the_truth, made


@pytest.mark.parametrize("with_vectors", [False, True])
def test_the_fit_is_where_the_gradient_vanishes(monkeypatch, request, with_vectors):
    torch.set_default_dtype(torch.float64)  # in float32 the line search stops early
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    monkeypatch.setattr("mia.concepts.scorers.STEPS", 200)
    torch.manual_seed(0)
    inputs, shares, vectors = normalize(torch.randn(40, 6) + 1), torch.rand(40, 3), torch.randn(3, 6)
    head = Logistic.fit(inputs, shares, vectors if with_vectors else None)
    centred, start = normalize(inputs - inputs.mean(0)), torch.zeros(3, 6)
    if with_vectors:
        start = torch.stack([vector / (centred @ vector).var(correction=0).sqrt() for vector in vectors])
    errors = head.logits(inputs).sigmoid() - shares
    assert_close(errors.sum(0), torch.zeros(3), atol=1e-3, rtol=0)
    assert_close(errors.T @ centred, 2 * PENALTY * (start - head.linear.weight), atol=1e-3, rtol=0)


def test_a_word_that_no_caption_holds_follows_its_text_vector():
    torch.manual_seed(0)
    inputs, vector = normalize(torch.randn(30, 8)), normalize(torch.randn(1, 8))
    head = Logistic.fit(inputs, torch.zeros(30, 1), vector)
    like, unlike = head.logits(torch.cat([vector, -vector]))
    assert like > unlike + 2


def test_no_photo_is_told_its_own_caption(tmp_path):
    concepts = concepts_for(made(tmp_path), source="logistic")
    assert_sees_the_truth(concepts)
    assert max(concepts.scored(row)[f"name{row}"] for row in TRAIN) < 0.01
    assert ConceptTable.open(concepts.folder).source.digest == concepts.source.digest
