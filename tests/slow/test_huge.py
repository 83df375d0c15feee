"""Past 2^31 elements. This takes about 13 GB."""

import pytest
import torch

import torch_ops

ROWS, WIDTH = 2**21 + 3, 1025


@pytest.fixture(scope="module")
def x():
    """Every row is a slice of the one before, so a wrapped offset finds other values."""
    values = (torch.rand(ROWS + WIDTH) + 0.5).bfloat16()
    return torch_ops.broadcast_to(values.unfold(0, WIDTH, 1)[:ROWS], [ROWS, WIDTH])


def assert_by_parts(function, x):
    result = function(x)
    assert result.numel() > 2**31
    for rows in (slice(0, 50), slice(2**31 // WIDTH - 50, 2**31 // WIDTH + 50), slice(-50, None)):
        assert torch.equal(result[rows], function(x[rows].clone()))


def test_broadcast_to(x):
    assert torch.equal(x[1:, 0], x[:-1, 1])
    result = torch_ops.broadcast_to(torch.tensor([[1], [2], [3]], dtype=torch.uint8), [3, 2**30])
    assert result.amin(1).tolist() == result.amax(1).tolist() == [1, 2, 3]


PER_COLUMN = torch.linspace(0, 1, WIDTH).bfloat16()
FUNCTIONS = {
    "box_cox": lambda x: torch_ops.box_cox(x, PER_COLUMN, 1),
    "box_cox, flat": lambda x: torch_ops.box_cox(x, 0.3),
    "box_cox, transposed": lambda x: torch_ops.box_cox(x.T, x[:, 0]).T,
    "inv_box_cox": lambda x: torch_ops.inv_box_cox(x, PER_COLUMN),
    "yeo_johnson": lambda x: torch_ops.yeo_johnson(x, PER_COLUMN),
    "layer": torch_ops.nn.BoxCox(WIDTH, learnable=False).fit(torch.rand(99, WIDTH) + 0.5),
    "lerp": lambda x: torch_ops.lerp(x, x[:, :1], PER_COLUMN),
    "lerp, flat": lambda x: torch_ops.lerp(x, x.new_zeros(()), 0.25),
    "lerp_": lambda x: torch_ops.lerp_(torch.zeros_like(x), x, 0.25),
    "foreach_lerp_": lambda x: torch_ops.foreach_lerp_([y := torch.zeros_like(x)], [x], 0.25) or y,
    "select by row": lambda x: torch_ops.select(x[:, 0] > 1, x, PER_COLUMN),
    "select": lambda x: torch_ops.select(x > 1, x, 0.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementwise(name, x):
    assert_by_parts(FUNCTIONS[name], x)


def test_stochastic_rounding_does_not_repeat_after_2_to_the_32():
    result = torch.ones(2**32 + 2**20, dtype=torch.bfloat16)
    torch_ops.lerp_(result, torch.tensor(1 + 2**-7), 0.5, stochastic=True)
    first, last = result[: 2**20] > 1, result[2**32 :] > 1
    assert last.float().mean() == pytest.approx(0.5, abs=0.002)
    assert (first == last).float().mean() == pytest.approx(0.5, abs=0.002)


def test_backward(x):
    leaves = [x.detach().requires_grad_(), torch.zeros(WIDTH, requires_grad=True)]
    result = torch_ops.box_cox(*leaves)
    by_x, by_lambda = torch.autograd.grad(result, leaves, x.new_ones(()).expand_as(x))
    torch.testing.assert_close(by_x[-50:], x[-50:].reciprocal())
    expected = (x[:, -1].double().log().square() / 2).sum()
    assert by_lambda[-1].item() == pytest.approx(expected.item(), rel=1e-6)
