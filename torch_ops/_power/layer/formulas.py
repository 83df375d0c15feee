"""Box-Cox and its inverse in few torch operations, in terms of u = log t.

A layer's output needs a small error beside 1 and not in its last bit, so these are a fifth as long
as the operators' own definitions. Near a power of 0 they use a series, since there the closed
form's derivative cancels. A branch that is not taken gets a harmless argument, because autograd
would turn its infinities into NaN.
"""

import math

import torch
from torch import Tensor

from ..._registry.arithmetic import series


def greatest_exponent(tensor: Tensor) -> float:
    """A little less than where `exp` overflows in this tensor's dtype."""
    return math.log(torch.finfo(tensor.dtype).max) - 1e-3


def clamped(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """`x.clamp(low, high)` with the whole gradient at the ends, where torch 2.16 halves it."""
    inside = x.clamp(low, high)
    return torch.where(inside == x, x, inside)


def log_of_sum(s: Tensor, shift: Tensor | float) -> Tensor:
    """`log(s + shift)`, which keeps the digits of a small `s`."""
    t = s + shift
    rounding_error = s - (t - shift)
    return t.log().addcdiv(rounding_error, t)


def exprel(z: Tensor) -> Tensor:
    """`(exp(z) - 1) / z`, as `tanh(z / 2) / z * (exp(z) + 1)`."""
    square = z * z
    # Below this, two terms of the quotient's series are exact.
    is_near = square < math.sqrt(60 * torch.finfo(z.dtype).eps)
    far = z.masked_fill(is_near, 1)
    near = torch.rsub(square, 0.5, alpha=1 / 24)
    return torch.where(is_near, near, (far * 0.5).tanh() / far) * (z.exp() + 1)


def quick_exprel(z: Tensor) -> Tensor:
    """`exprel` in a third of the operations, for eager code that autograd does not follow."""
    return (z.expm1() / z).masked_fill(z == 0, 1)


def exprel_slope(z: Tensor, value: Tensor) -> Tensor:
    """The derivative of `exprel`, given its value at `z`."""
    radius = 0.1
    is_near = z.abs() < radius
    near = series(z.clamp(-radius, radius), lambda k: (k + 1) / math.factorial(k + 2), radius)
    return torch.where(is_near, near, (z.exp() - value) / z.masked_fill(is_near, 1))


def exp_less(z: Tensor, shift: Tensor | float) -> Tensor:
    """`exp(z) - shift`, which keeps the digits of a small `z`. An overflow has no gradient."""
    near = z.clamp(-1, 1)
    far = z.clamp(max=greatest_exponent(z)).exp() - shift
    far = far.masked_fill(z > greatest_exponent(z), math.inf)
    return torch.where(z.abs() < 1, near * exprel(near) + (1 - shift), far)


def log_of_power(f: Tensor, power: Tensor) -> Tensor:
    """The `u` for which `u * exprel(power * u)` is `f`. It is infinite where there is none."""
    radius, greatest = 0.05, torch.finfo(f.dtype).max
    w = (f * power).clamp(-greatest, greatest)
    is_near, is_past_end = w.abs() < radius, w <= -1
    is_special = is_near | is_past_end
    near = f * series(w.clamp(-radius, radius), lambda k: (-1) ** k / (k + 1), radius)
    far = log_of_sum(w.masked_fill(is_special, 0), 1.0) / torch.where(is_special, 1.0, power)
    log = torch.where(is_near, near, far)
    return log.masked_fill(is_past_end, -math.inf).masked_fill(is_past_end & (f > 0), math.inf)
