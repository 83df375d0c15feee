"""The sums from which a fit takes its steps, against mpmath's derivatives."""

import math

import exact
import mpmath
import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.kernel


def exact_sums(column, offset, slope, shift, lambda1, is_two_sided):
    rows = []
    for x in column:
        s = (x - offset) * slope
        if is_two_sided and math.isfinite(s):
            c, power = mpmath.sign(s) * mpmath.log1p(abs(s)), mpmath.mpf(lambda1) - 2 * (s < 0)
        elif not is_two_sided and 0 < s + shift < math.inf:
            c, power = exact.log_of_sum(s, shift), lambda1
        else:
            continue
        y, y1, y2 = mpmath.diffs(lambda k, c=c: exact.box_cox(mpmath.exp(c), k), power, 2)
        rows.append([1, c, y, y1, y2, y * y, y * y1, y * y2 + y1 * y1])
    return [float(sum(terms)) for terms in zip(*rows, strict=True)]


@pytest.mark.parametrize("is_two_sided", [False, True])
def test_moments(is_two_sided):
    x = torch.randn(40, 5).exp() - is_two_sided * torch.arange(5)
    x[3], x[4, 1], x[5, 1], x[6, 3] = math.nan, -7, math.inf, 1e30
    shift = [1] * 5 if is_two_sided else [0, 0.5, 0, 1, 3]
    probes = [[0, 0, -1, 0.5, 0], [1, 2, 0.5, 1, 0.25], shift, [0, 1e-9, 0.4, -1.7, 6]]
    probes = torch.tensor([*probes, [is_two_sided] * 5], dtype=torch.float64)
    sums = torch.ops.myops._fit_sums(x, probes)
    columns = zip(x.T.tolist(), *probes.tolist(), strict=True)
    expected = torch.tensor([exact_sums(*column) for column in columns], dtype=torch.float64).T
    precise = [0, 1, 2, 3, 5, 6]  # the others hold y2, which only sizes the step
    assert_close(sums[precise], expected[precise], rtol=1e-12, atol=0)
    assert_close(sums, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("width", [700, 768])
def test_a_column_has_the_same_sums_in_a_wide_table(width):
    x, probes = torch.rand(9, width) + 1, torch.rand(5, width, dtype=torch.float64)
    probes[4] = 0
    columns = torch.tensor([0, 255, 256, 511, width - 1])
    few = torch.ops.myops._fit_sums(x[:, columns], probes[:, columns])
    assert_close(torch.ops.myops._fit_sums(x, probes)[:, columns], few, rtol=1e-13, atol=1e-15)
