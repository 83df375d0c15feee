"""The transforms, and their first derivatives, against mpmath."""

import exact
import pytest
import torch
from accuracy_inputs import INPUTS, inv_box_cox_inputs, unclamped

import torch_ops

pytestmark = pytest.mark.kernel

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
COUNT = 700


@both_dtypes
@pytest.mark.parametrize("name", ["box_cox", "yeo_johnson", "inv_yeo_johnson"])
def test_within_4_ulp(dtype, name):
    for case, arguments in INPUTS[name](dtype, COUNT).items():
        error, at = exact.worst_ulp(unclamped(name)(*arguments), getattr(exact, name), *arguments)
        assert error <= 4, (case, at)


@both_dtypes
@pytest.mark.parametrize("shift", [0.0, 1.0, -3.5, 1000.0])
def test_inv_box_cox_is_within_4_ulp(dtype, shift):
    for name, (y, lambda1) in inv_box_cox_inputs(dtype, COUNT).items():
        arguments = y, lambda1, torch.tensor(shift)
        result = torch_ops.inv_box_cox(*arguments, eps=None)
        error, at = exact.worst_ulp(
            result, exact.inv_box_cox, *arguments, at_least=0 if shift == 1 else abs(shift)
        )
        assert error <= 4, (name, at)


@both_dtypes
@pytest.mark.parametrize("eps", [1.0, 0.5, 1e-6])
def test_the_clamp_sees_the_exact_sum(dtype, eps):
    shift = torch.tensor(eps, dtype=dtype)
    x = shift * torch.tensor([-1e-3, -1e-9, -1e-20, 0, 1e-20, 1e-9, 1e-3], dtype=dtype)[:, None]
    lambda1 = torch.tensor([0, 1.5, -7], dtype=dtype)
    result = torch_ops.box_cox(x, lambda1[:1], shift, eps=eps)
    assert exact.worst_ulp(result, exact.box_cox, x, lambda1[:1], shift, shift)[0] <= 4
    result = torch_ops.box_cox(x.expand(-1, 3), lambda1, shift, eps=eps)
    assert exact.worst_ulp(result, exact.box_cox, x, lambda1, shift, shift)[0] <= 4


@both_dtypes
@pytest.mark.parametrize("name", INPUTS)
def test_first_derivatives(dtype, name):
    # 1e-5 relative in float32, and as many ULP in float64.
    allowed = 1e-5 / torch.finfo(torch.float32).eps
    for case, arguments in INPUTS[name](dtype, 300).items():
        leaves = [t.requires_grad_() for t in arguments[:2]]
        result = unclamped(name)(*arguments)
        grads = torch.autograd.grad(result, leaves, torch.ones_like(result))
        keep = result.isfinite() & (result.abs() >= torch.finfo(dtype).tiny)
        kept = [t.detach()[keep] for t in arguments]
        partials = getattr(exact, f"{name}_partials")
        for index, grad in enumerate(grads):
            error, at = exact.worst_ulp(grad[keep], lambda *a, i=index, f=partials: f(*a)[i], *kept)
            assert error <= allowed, (case, index, at)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("function", [torch_ops.box_cox, torch_ops.inv_box_cox])
def test_every_16_bit_value_is_computed_in_float32_and_rounded_once(dtype, function):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    expected = function(x.float(), 0.3001, 1.0001).to(dtype)
    torch.testing.assert_close(
        function(x, 0.3001, 1.0001), expected, rtol=0, atol=0, equal_nan=True
    )
