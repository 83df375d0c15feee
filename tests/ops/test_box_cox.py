"""Special values and known results of the transforms."""

import itertools
import math

import pytest
import scipy.special
import torch
from helpers import assert_same_bits
from torch import tensor
from torch.testing import assert_close

from torch_ops import batch_box_cox, box_cox, inv_box_cox

pytestmark = pytest.mark.kernel

inf, nan = math.inf, math.nan
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.mark.parametrize(
    ("function", "x", "lambda1", "expected"),
    [
        (box_cox, 7.0, 3e-8, 1.9459102),
        (box_cox, 10.0, 39, 2.5641026e37),
        (box_cox, 2.0, 1e-7, 0.6931472),
        (box_cox, 0.0, -1, -999999.0),
        (inv_box_cox, 2.5641026e37, 39, 10.0),
        (inv_box_cox, -3.0, 0.4, 1e-6),
        (inv_box_cox, 3.0, -0.4, inf),
    ],
)
def test_known_results(function, x, lambda1, expected):
    assert_close(function(tensor(x), lambda1), tensor(expected), rtol=3e-7, atol=0)


def test_inverse_at_a_negative_lambda():
    y = tensor(0.6419753086419753, dtype=torch.float64)
    assert inv_box_cox(y, -1.5).item() == pytest.approx(9, rel=1e-14)


@both_dtypes
def test_special_values_without_the_clamp_are_scipy_bounds_dtype(dtype):
    pairs = itertools.product(
        [0.0, -0.0, -1.0, -1e-30, 1.0, inf, -inf, nan], [0, 0.5, -2, 1, 9, nan]
    )
    x, lambda1 = tensor(list(pairs), dtype=dtype).T
    assert_close(
        box_cox(x, lambda1, eps=None),
        tensor(scipy.special.boxcox(x.numpy(), lambda1.numpy())),
        equal_nan=True,
    )
    expected = tensor(scipy.special.boxcox1p(x.numpy(), lambda1.numpy())).where(
        ~lambda1.isnan(), nan
    )
    assert_close(box_cox(x, lambda1, 1, eps=None), expected, equal_nan=True)


@both_dtypes
def test_inverse_at_and_past_the_end_of_the_range(dtype):
    y = tensor([-2, -2.5, -1e30, -inf, inf, nan], dtype=dtype)
    for sign, lambda1, end, other in ((1, 0.5, 0.0, inf), (-1, -0.5, inf, 0.0)):
        expected = tensor([end, nan, nan, nan, other, nan], dtype=dtype)
        assert_close(inv_box_cox(sign * y, lambda1, eps=None), expected, equal_nan=True)
        expected = tensor([end, end, end, end, other, nan], dtype=dtype).clamp(min=0.25) - 2
        assert_close(inv_box_cox(sign * y, lambda1, 2, eps=0.25), expected, equal_nan=True)


@both_dtypes
def test_no_negative_base_passes_for_a_positive_one(dtype):
    info = torch.finfo(dtype)
    base = -torch.logspace(math.log2(info.eps) + 2, 100, 100_000, base=2, dtype=dtype)
    for lambda1 in (1.06, 0.3, -2, 30):
        assert inv_box_cox((base - 1) / lambda1, lambda1, eps=None).isnan().all()
        assert box_cox(base, lambda1, eps=None).isnan().all()


@pytest.mark.parametrize("function", [box_cox, inv_box_cox])
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("eps", [-1e-9, nan])
def test_bad_eps(function, device, eps):
    with pytest.raises(RuntimeError, match="box_cox: eps must be None or at least 0, got"):
        function(torch.ones(2, device=device), 1.0, eps=eps)


def test_an_infinite_eps_clamps_everything():
    assert box_cox(tensor([2.0, 3.0]), tensor([0.0, -2.0]), eps=inf).tolist() == [inf, 0.5]


def test_what_is_no_plain_tensor_is_refused():
    with pytest.raises(RuntimeError, match="lambda1 must have a real dtype, got None"):
        box_cox(torch.ones(2), None)
    with pytest.raises(RuntimeError, match="self must be a strided tensor"):
        box_cox(torch.ones(2).to_sparse(), 1)


def test_counts_give_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(box_cox(tensor([1, 4, 9]), 0.5), tensor([0.0, 2.0, 4.0]))
    finally:
        torch.set_default_dtype(torch.float32)


def test_batch_box_cox_takes_numbers():
    assert_close(batch_box_cox(tensor([[0.0, 3.0, 8.0]]), 0.5, 1), tensor([[0.0, 2.0, 4.0]]))


@both_dtypes
@pytest.mark.parametrize("function", [box_cox, inv_box_cox])
@pytest.mark.parametrize("width", [1, 3, 13, 32, 67, 1500])
def test_a_row_alone_has_the_bits_it_has_in_a_batch(dtype, function, width):
    x = (torch.randn(90, width, dtype=dtype) * 2).exp()
    # Neighbours that take the rare paths.
    x[::7, ::5], x[1::9, ::3], x[2::11] = 0, inf, 1e-38
    lambda1, shift = (
        torch.randn(width, dtype=dtype) * 3,
        torch.rand(width, dtype=dtype).round(decimals=1),
    )
    alone = torch.stack([function(row, lambda1, shift, eps=None) for row in x])
    assert_same_bits(function(x, lambda1, shift, eps=None), alone)


@pytest.mark.parametrize("eps", [None, 0.0, 1e-6])
def test_no_shift_is_a_shift_of_zero(eps):
    special = torch.tensor([0, -1, math.inf, math.nan, 1e-45, 3e38])
    x = torch.cat([torch.randn(9999).mul(20).exp(), special])
    k = torch.randn_like(x)
    assert_same_bits(box_cox(x, k, eps=eps), box_cox(x, k, 0.0, eps=eps))
