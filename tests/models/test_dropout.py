import pytest
import torch

from models.fast.dropout import Dropout


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_masks_have_the_rate_keep_the_mean_and_are_independent(rate):
    torch.manual_seed(0)
    first, second = (Dropout(rate)(torch.ones(2000, 128)) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.005)


def test_one_unit_is_dropped_at_the_rate_over_many_steps():
    torch.manual_seed(0)
    dropout = Dropout(0.25)
    assert sum(dropout(torch.ones(4))[2].item() == 0 for _ in range(4000)) == pytest.approx(1000, abs=100)


def test_evaluation_drops_nothing():
    x, residual = torch.randn(2, 10)
    assert torch.equal(Dropout(0.5).eval()(x, residual), x + residual)


def test_a_residual_and_both_gradients_are_those_of_a_mask_and_a_sum():
    x, residual, gradient = (torch.randn(50, 8, requires_grad=True) for _ in range(3))
    torch.manual_seed(0)
    mask = Dropout(0.3)(torch.ones(50, 8))
    torch.manual_seed(0)
    results = Dropout(0.3)(x, residual), residual + x * mask
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, (x, residual), gradient)] for y in results))
