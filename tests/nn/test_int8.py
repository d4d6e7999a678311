import pytest
import torch
from torch.testing import assert_close

from mia.nn import products


@pytest.fixture(params=["this processor's kernel", "float32"])
def linear(request, monkeypatch):
    if request.param == "float32":
        monkeypatch.setattr(products, "has_onednn", lambda: False)
    return products.Int8Linear


def test_numbers_that_need_no_rounding_come_out_exact_even_at_the_extremes(linear):
    weight = torch.tensor([[63.0, 63, 63, 0], [-126, -126, 2, 4], [0, 0, 0, 0]])
    rows = torch.tensor([[255.0, 255, 255, 0], [-10, 500, -8, 0], [7, 7, 7, 7]])
    expected = torch.tensor([[48196.0, -63748, 3], [30367, -61754, 3], [1324, -1720, 3]])
    assert_close(linear(weight, torch.tensor([1.0, 2, 3]))(rows), expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_error_is_no_more_than_half_a_step_of_each_number(linear, seed):
    torch.manual_seed(seed)
    count, width, outputs = torch.randint(2, 70, (3,)).tolist()
    rows = torch.randn(count, width) * torch.logspace(-2, 2, count)[:, None]
    weight, bias = torch.randn(outputs, width), torch.randn(outputs)
    row_error = (rows.amax(1) - rows.amin(1))[:, None] / 510
    weight_error = weight.abs().amax(1) / 126
    bound = row_error * weight.abs().sum(1) + (rows.abs() + row_error).sum(1, keepdim=True) * weight_error
    assert ((linear(weight, bias)(rows) - (rows @ weight.T + bias)).abs() <= bound + 1e-5).all()
