"""The sums from which a fit takes its steps, against mpmath's derivatives."""

import math

import exact
import mpmath
import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.kernel


def exact_sums(column, lambda1, shift, center):
    rows = []
    for x in column:
        if shift is None and math.isfinite(x):
            negative = x < 0 or center < 0
            c = (-1 if negative else 1) * mpmath.log1p(abs(x)) - center
            power = mpmath.mpf(lambda1) - 2 * negative
        elif shift is not None and 0 < x + shift < math.inf:
            c, power = exact.log_of_sum(x, shift) - center, lambda1
        else:
            continue
        y, y1, y2 = mpmath.diffs(lambda k, c=c: exact.box_cox(mpmath.exp(c), k), power, 2)
        rows.append([1, c, y, y1, y2, y * y, y * y1, y * y2 + y1 * y1])
    return [float(sum(terms)) for terms in zip(*rows, strict=True)]


@pytest.mark.parametrize("shift", [[0, 0.5, 0, 1, 3], None])
def test_moments(shift):
    x = torch.randn(40, 5).exp() * torch.tensor([1, 1, 1 if shift else -1, 1, 1])
    x[3], x[4, 1], x[5, 1], x[6, 3] = math.nan, -7, math.inf, 1e30
    lambda1, center = [0, 1e-9, 0.4, -1.7, 6], [0.1, 0, -0.3, 1, 1.5]
    tensors = [t and torch.tensor(t, dtype=torch.float64) for t in (lambda1, shift, center)]
    sums = torch.ops.myops._moments(x, *tensors)
    columns = zip(x.T.tolist(), lambda1, shift or [None] * 5, center, strict=True)
    expected = torch.tensor([exact_sums(*column) for column in columns], dtype=torch.float64).T
    precise = [0, 1, 2, 3, 5, 6]  # the others hold y2, which only sizes the step
    assert_close(sums[precise], expected[precise], rtol=1e-12, atol=0)
    assert_close(sums, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("width", [700, 768])
def test_a_column_has_the_same_sums_in_a_wide_table(width):
    x, parameters = torch.rand(9, width), torch.rand(3, width, dtype=torch.float64)
    columns = torch.tensor([0, 255, 256, 511, width - 1])
    few = torch.ops.myops._moments(x[:, columns], *parameters[:, columns])
    assert_close(torch.ops.myops._moments(x, *parameters)[:, columns], few, rtol=1e-13, atol=1e-15)
