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
        if 0 < x + shift < math.inf:
            c = exact.log_of_sum(x, shift) - center
            y, y1, y2 = mpmath.diffs(lambda k, c=c: exact.box_cox(mpmath.exp(c), k), lambda1, 2)
            rows.append([1, c, y, y1, y2, y * y, y * y1, y * y2 + y1 * y1])
    return [float(sum(terms)) for terms in zip(*rows, strict=True)]


def test_box_cox_moments():
    x = torch.randn(40, 5).exp()
    x[3], x[4, 0], x[5, 1] = math.nan, -7, math.inf
    parameters = [[0, 1e-9, 0.4, -1.7, 6], [0, 0.5, 0, 1, 3], [0.1, 0, -0.3, 1, 1.5]]
    sums = torch.ops.myops._box_cox_moments(x, *torch.tensor(parameters, dtype=torch.float64))
    expected = [exact_sums(*column) for column in zip(x.T.tolist(), *parameters, strict=True)]
    expected = torch.tensor(expected, dtype=torch.float64).T
    precise = [0, 1, 2, 3, 5, 6]  # the others hold y2, which only sizes the step
    assert_close(sums[precise], expected[precise], rtol=1e-12, atol=0)
    assert_close(sums, expected, rtol=1e-4, atol=0)
