"""The search for lambda on 100,000 random columns. tests/power/fit has the quick part."""

import pytest
from searches import worst_error

# Rows and columns for each seed. The fit starts from a sample at 32,768 rows.
SIZES = [(8, 1000), (30, 1500), (200, 1400), (1000, 750), (5000, 250), (32_767, 40), (40_000, 60)]


@pytest.mark.parametrize("seed", range(100, 120))
@pytest.mark.parametrize(("rows", "columns"), SIZES)
def test_the_search_agrees_with_a_bisection(seed, rows, columns):
    assert worst_error(seed, rows, columns) <= 1e-5
