"""Box-Cox and its inverse in a few torch operations, for plain and for dual numbers.

Near a power of 0 they use a series, since there the closed form's derivative cancels. A branch that
is not taken gets a harmless argument, because autograd would turn its infinities into NaN.
"""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from ..._registry.arithmetic import series
from .dual import Number, at_most, value_of, where, within

# A series replaces exp(z) - 1 for |z| below the first, and log(1 + w) for |w| below the second.
_EXP_RADIUS, _LOG_RADIUS = 0.25, 0.05


def greatest_exponent(number: Number) -> float:
    """A little less than where `exp` overflows in this number's dtype."""
    return math.log(torch.finfo(number.dtype).max) - 1e-3


def log_of_sum(s: Number, shift: Tensor | float) -> Number:
    """`log(s + shift)`, which keeps the digits of a small `s`."""
    t = s + shift
    plain_s, plain_t = value_of(s), value_of(t)
    rounding_error = plain_s - (plain_t - shift)
    return t.log() + rounding_error / plain_t


def exp_less(z: Number, shift: Tensor | float) -> Number:
    """`exp(z) - shift`, which keeps the digits of a small `z`. An overflow has no gradient."""
    near = within(z, _EXP_RADIUS)
    near_one = near * _expm1_over_z(near) + (1 - shift)
    far = at_most(z, greatest_exponent(z)).exp() - shift
    far = where(value_of(z) > greatest_exponent(z), math.inf, far)
    return where(value_of(z).abs() < _EXP_RADIUS, near_one, far)


def box_cox(s: Number, power: Number, shift: Tensor | float) -> Number:
    """`((s + shift) ** power - 1) / power`"""
    u = log_of_sum(s, shift)
    z = u * power
    near = u * _expm1_over_z(within(z, _EXP_RADIUS))
    # The far branch is taken only for |power| > 1e-6, so replacing a smaller one changes nothing.
    divisor = where(value_of(power).abs() < 1e-6, 1.0, power)
    far = (at_most(z, greatest_exponent(z)).exp() - 1) / divisor
    return where(value_of(z).abs() < _EXP_RADIUS, near, far)


def inv_box_cox(f: Number, power: Number, shift: Tensor | float) -> Number:
    """The `s` whose Box-Cox is `f`. Past the end of the range it is `-shift` or infinite."""
    w = within(f * power, torch.finfo(f.dtype).max)
    is_near, is_past_end = value_of(w).abs() < _LOG_RADIUS, value_of(w) <= -1
    is_far = ~(is_near | is_past_end)
    near = f * _series(within(w, _LOG_RADIUS), _LOG_RADIUS, lambda k: (-1) ** k / (k + 1))
    far = log_of_sum(where(is_far, w, 0.0), 1.0) / where(is_far, power, 1.0)
    log = where(is_past_end, -math.inf, where(is_near, near, far))
    return where(is_past_end & (value_of(f) > 0), math.inf, exp_less(log, shift))


def _expm1_over_z(z: Number) -> Number:
    return _series(z, _EXP_RADIUS, lambda k: 1 / math.factorial(k + 1))


def _series(x: Number, radius: float, coefficient: Callable[[int], float]) -> Number:
    return series(cast(Tensor, x), coefficient, radius)
