"""Generated programs under Inductor, beside eager mode."""

import pytest
from programs import assert_compiles_to_the_same


@pytest.mark.parametrize("seed", range(100, 600))
def test_a_generated_program(seed):
    assert_compiles_to_the_same(seed, "inductor")
