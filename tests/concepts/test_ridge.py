import pytest
import torch
from torch.testing import assert_close

from mia.concepts import concepts_for
from mia.concepts.scorers import fit_ridge
from mia.concepts.texts import word_shares
from tests.concepts.test_tables import TRAIN, assert_sees_the_truth, made


def slow_ridge(x, y, penalty):
    """By the normal equations, with an intercept that is not penalised."""
    x = torch.cat([x, torch.ones(len(x), 1)], 1).double()
    return torch.linalg.solve(
        x.T @ x + penalty * torch.diag(torch.tensor([1.0] * (x.shape[1] - 1) + [0])), x.T @ y.double()
    ).float()


@pytest.mark.parametrize(("rows", "width"), [(30, 5), (8, 12)])
def test_held_out_estimates_equal_refitting_without_each_row(monkeypatch, rows, width):
    monkeypatch.setattr("mia.concepts.scorers.PENALTIES", (0.5,))
    torch.manual_seed(rows)
    x, y = torch.randn(rows, width) + 2, torch.randn(rows, 3)
    fit, penalty = fit_ridge(x, y), 0.5 * (x - x.mean(0)).square().sum() / width
    assert_close(torch.cat([fit.weight, fit.bias[None]]), slow_ridge(x, y, penalty), atol=1e-4, rtol=0)
    for row in range(rows):
        others = torch.arange(rows) != row
        weights = slow_ridge(x[others], y[others], penalty)
        assert_close(fit.held_out[row], x[row] @ weights[:-1] + weights[-1], atol=1e-4, rtol=0)


def test_noise_is_shrunk_and_a_clean_map_is_not():
    torch.manual_seed(0)
    x, weight = torch.randn(200, 20), torch.randn(20, 4)
    assert_close(fit_ridge(x, x @ weight).weight, weight, atol=0.03, rtol=0)
    assert fit_ridge(x, torch.randn(200, 4)).weight.abs().max() < 0.03


def test_word_shares():
    assert word_shares([[["a", "dog", "a"], ["a", "cat"]], [["cat"]]], ["a", "cat"]).tolist() == [[1, 0.5], [0, 1]]


def test_no_photo_is_told_its_own_caption(tmp_path):
    concepts = concepts_for(made(tmp_path), source="ridge")
    assert_sees_the_truth(concepts)
    assert [concepts.scored(row)[f"name{row}"] for row in TRAIN] == pytest.approx([0] * 12, abs=1e-3)
