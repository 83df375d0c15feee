"""Special values of Yeo-Johnson and its inverse."""

import math

import pytest
import scipy.stats
import torch
from helpers import assert_same_bits
from torch import func, tensor
from torch.autograd import grad
from torch.testing import assert_close

from torch_ops import inv_yeo_johnson, yeo_johnson

pytestmark = pytest.mark.kernel

inf = math.inf


@pytest.mark.parametrize("lambda1", [-3, -0.5, 0, 1e-9, 1, 2, 2.5])
def test_equals_scipy_and_comes_back(lambda1):
    x = torch.randn(300, dtype=torch.float64) * 3
    y = yeo_johnson(x, lambda1)
    assert_close(y, tensor(scipy.stats.yeojohnson(x.numpy(), lambda1)), rtol=1e-13, atol=0)
    assert_close(inv_yeo_johnson(y, lambda1), x)


@pytest.mark.parametrize("function", [yeo_johnson, inv_yeo_johnson])
@pytest.mark.parametrize("lambda1", [-1.0, 0.0, 0.7, 2.0])
def test_zero_keeps_its_sign_and_has_slope_one(function, lambda1):
    x = tensor([0.0, -0.0], requires_grad=True)
    assert_same_bits(function(x, lambda1).detach(), x.detach())
    assert grad(function(x, lambda1).sum(), x)[0].tolist() == [1, 1]
    curvature = func.grad(func.grad(function))(tensor(0.0), lambda1)
    assert curvature.item() == pytest.approx((lambda1 - 1) * (1 if function is yeo_johnson else -1))


@pytest.mark.parametrize("create_graph", [False, True])
def test_past_the_end_of_the_range(create_graph):
    y = tensor([2.0, 3, inf, -2, -3, -inf], requires_grad=True)
    lambda1 = tensor([-0.5] * 3 + [2.5] * 3, requires_grad=True)
    x = inv_yeo_johnson(y, lambda1)
    assert x.tolist() == [inf] * 3 + [-inf] * 3
    for gradient in grad(x.square().sum(), [y, lambda1], create_graph=create_graph):
        assert gradient.tolist() == [0] * 6
    assert yeo_johnson(x, lambda1).tolist() == [2] * 3 + [-2] * 3
