"""Autograd through a lowered program gives the gradients of the kernels."""

import itertools
import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import torch_ops

LAMBDAS = [0.0, 1e-30, 1e-6, -1e-6, 1e-3, 0.1, -0.3, 0.5, 1.0, 2.0, 2 - 1e-6, -2.0, 3.5]
SIZES = [0.0, 1e-9, 1e-3, 0.2, 0.9, 1.0, 1.001, 1.7, 6.0, 30.0]
VALUES = [*SIZES, *(-size for size in SIZES[1:])]

for_each_transform = pytest.mark.parametrize(
    ("function", "has_shift"),
    [
        (torch_ops.box_cox, False),
        (torch_ops.box_cox, True),
        (torch_ops.inv_box_cox, False),
        (torch_ops.inv_box_cox, True),
        (torch_ops.yeo_johnson, False),
        (torch_ops.inv_yeo_johnson, False),
    ],
)


def lowered(function, arguments):
    class Model(torch.nn.Module):
        def forward(self, *arguments):
            return function(*arguments)

    program = torch.export.export(Model(), tuple(arguments))
    return program.run_decompositions(torch_ops.decomposition_table()).module()


def gradients(function, arguments, grad):
    leaves = [t.detach().requires_grad_() for t in arguments]
    return torch.autograd.grad(function(*leaves), leaves, grad)


@for_each_transform
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_by_every_argument(function, has_shift, dtype, rtol):
    # These include clamped values, and values past the end of an inverse's range.
    cases = itertools.product(VALUES, LAMBDAS, *[[0.0, 1.0, 0.3]] * has_shift)
    arguments = [column.clone() for column in tensor(list(cases), dtype=dtype).T]
    grad = torch.ones_like(arguments[0])
    results = gradients(lowered(function, arguments), arguments, grad)
    assert_close(results, gradients(function, arguments, grad), rtol=rtol, atol=1e-30)


@for_each_transform
def test_a_masked_value_stays_out_of_the_gradients(function, has_shift):
    x = tensor([0.3, math.nan, math.inf, -math.inf])[:, None].repeat(1, 3)
    arguments = [x, tensor([0.0, 0.5, -1.0]), *[torch.ones(3)] * has_shift]
    grad = x.isfinite().float()
    results = gradients(lowered(function, arguments), arguments, grad)
    assert_close(results, gradients(function, arguments, grad), rtol=1e-5, atol=0)


@pytest.mark.parametrize("lambda1", [0.0, 1e-6])
def test_lambda_near_zero_on_a_transposed_table(lambda1):
    x = (torch.rand(3, 50) * 9 + 1).T
    arguments = x, torch.full((3,), lambda1)
    _, result = gradients(lowered(torch_ops.box_cox, arguments), arguments, torch.ones(50, 3))
    log = x.double().log()
    assert_close(result, (log**2 / 2 + lambda1 * log**3 / 3).sum(0).float(), rtol=1e-6, atol=0)
