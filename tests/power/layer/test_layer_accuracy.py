"""Fitted layers against mpmath, in the kernel and in the portable definition."""

import math

import mpmath
import pytest
import references
import torch
from torch.testing import assert_close

import torch_ops
from torch_ops.nn import BoxCox, YeoJohnson

pytestmark = [
    pytest.mark.filterwarnings("ignore:column .* merges"),
    pytest.mark.parametrize("kind", [BoxCox, YeoJohnson]),
]


def ordinary_columns():
    z = torch.randn(500)
    columns = [z.exp(), 2e5 * (0.6 * z).exp(), z, 30 * z + 20 * z.exp(), -z.exp(), 5e4 + 2e4 * z]
    return torch.stack([*columns, (3 * z.exp()).round(), 50 + 10 * z, torch.rand(500)], 1)


def hard_columns(size=1e30):
    z = torch.randn(500)
    columns = [4e7 + 1e3 * z, (2021 - z.exp()).round(), -73.97 + 0.04 * z, size * z.exp()]
    return torch.stack([*columns, 1e-14 * (z / 2).exp(), z.exp() / size, (5 * z).exp(), z > 2], 1)


def around(data):
    """Some of the rows, and values up to many ranges beyond them."""
    low, high = data.amin(0), data.amax(0)
    steps = torch.tensor([0.01, 0.1, 0.3, 1, 5, 1000])[:, None] * (high - low)
    return torch.cat([data[:20], low - steps, high + steps, -data[:3]])


def exact(layer, x, direction=0):
    state = [t.detach().double() for t in layer._scaler()._tensors()]
    with mpmath.workprec(600):  # The plain formula cancels to hundreds of bits on a narrow column.
        return references.layer(
            x.double(), *state, *layer._fields()[len(state) :], direction, None, None
        )


def worst_error(result, expected):
    return ((result - expected).abs() / expected.abs().clamp(min=1)).max()


@pytest.mark.kernel
def test_ordinary_columns_are_within_a_millionth(kind):
    data = ordinary_columns()
    layer, x = kind(9).fit(data), torch.cat([data[:150], *data.aminmax(dim=0, keepdim=True)])
    assert worst_error(layer(x), exact(layer, x)) < 1e-6


@pytest.mark.kernel
@pytest.mark.parametrize("training", [0, 0.3, -0.3])
def test_hard_columns_and_the_tails(kind, training):
    data = torch.cat([ordinary_columns(), hard_columns()], 1)
    layer, x = kind(data.shape[1]).fit(data), around(data)
    layer.lambda1.data += training
    assert worst_error(layer(x), exact(layer, x)) < 1e-5


@pytest.mark.kernel
def test_the_inverse_in_the_middle_and_in_the_tails(kind):
    data = ordinary_columns()
    layer = kind(9).fit(data)
    y = torch.tensor([-40, -12, -6, -3, -1, 0, 0.5, 2, 4, 7, 15, 40])[:, None].repeat(1, 9)
    expected = exact(layer, y, direction=1)
    error = (layer.inverse(y) - expected).abs() / expected.abs().maximum(data.std(0))
    assert error.max() < 1e-5


class BothWays(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, y):
        return self.layer(x), self.layer.inverse(y)


@pytest.mark.parametrize("lambda1", [None, 0, 1e-6])
def test_a_lowered_layer_agrees_with_the_kernel(kind, lambda1):
    data = torch.cat([ordinary_columns(), hard_columns(1e15)], 1)
    bounds = None if lambda1 is None else (lambda1, lambda1)
    model = BothWays(kind(data.shape[1], nan=0).fit(data, bounds=bounds))
    x = torch.cat([around(data), data[:1] * math.nan])
    y = torch.linspace(-9, 9, 11)[:, None].repeat(1, data.shape[1])
    program = torch.export.export(model, (x, y))
    lowered = program.run_decompositions(torch_ops.decomposition_table()).module()

    def outcome(module):
        leaves = x.clone().requires_grad_(), module.layer.lambda1
        output, raw = module(leaves[0], y)
        by_x, by_lambda = torch.autograd.grad(output.sum(), leaves)
        (raw_by_lambda,) = torch.autograd.grad((raw / size).sum(), leaves[1])
        return output, raw / size, by_x * spread, by_lambda, raw_by_lambda

    spread = data.double().std(0).float()
    size = model.layer.inverse(y).detach().abs().maximum(spread)
    results, expected = outcome(lowered), outcome(model)
    assert_close(results[:2], expected[:2], rtol=1e-5, atol=1e-5)
    assert_close(results[2:], expected[2:], rtol=1e-3, atol=1e-4)
