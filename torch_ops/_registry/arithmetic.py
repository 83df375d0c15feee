"""Accurate building blocks for the operators' definitions in torch operations.

They need no float64, which MPS lacks, and no expm1 or log1p, which ONNX turns into forms that
cancel. They stay right where a compiler contracts a product and a sum into one operation.

A lowered program and a higher derivative both run autograd through these operations. So every
formula must have the right derivative as well as the right value; see `only_where`.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._compat import known
from .checks import are_equal


def only_where(taken: Tensor, x: Tensor, otherwise: float) -> Tensor:
    """An input for one branch of a `torch.where`: `x` where it is taken, and harmless elsewhere.

    Autograd sends a gradient of 0 through the branch that is not taken. If that branch is infinite
    or NaN there, the 0 becomes NaN and spoils the gradient of the branch that is taken. Passing
    each input of the branch through this function prevents that.
    """
    return torch.where(taken, x, otherwise)


def finite_or_zero(x: Tensor) -> Tensor:
    """Replace each infinity and NaN by 0."""
    return torch.where(x.abs() < math.inf, x, 0.0)


def sign_where(negative: Tensor, dtype: torch.dtype) -> Tensor:
    """-1 where the mask holds, and 1 elsewhere."""
    return 1 - 2 * negative.to(dtype)


def two_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum, and the error for which `a + b = sum + error` holds exactly.

    The error is NaN if the sum is not finite.
    """
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded product, and the error for which `a * b = product + error` holds exactly.

    This is Dekker's method: each factor is split into two halves, whose products are exact. Near
    overflow the factors cannot be split, and the error is given as 0.
    """
    splitter = 2.0**27 if a.dtype == torch.float64 else 2.0**12
    greatest, plain = torch.finfo(a.dtype).max / 2, a * b
    can_split = (a.abs() < greatest / splitter) & (b.abs() < greatest / splitter)
    can_split = can_split & (plain.abs() < greatest)

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        scaled = x * splitter + x
        high = scaled - (scaled - x)
        return high, x - high

    a1, a2 = halves(only_where(can_split, a, 0.0))
    b1, b2 = halves(only_where(can_split, b, 0.0))
    high, middle = a1 * b1, a1 * b2 + a2 * b1
    product = high + middle
    product, error = two_sum(product, (high - product + middle) + a2 * b2)
    return torch.where(can_split, product, plain), error


def series(x: Tensor, coefficient: Callable[[int], float], radius: float) -> Tensor:
    """The sum of coefficient(k) x^k, to the precision of x where |x| <= radius."""
    tolerance, last = torch.finfo(x.dtype).eps / 4, 1
    while abs(coefficient(last + 1)) * radius ** (last + 1) > tolerance:
        last += 1
    total = x * coefficient(last)
    for k in range(last - 1, 0, -1):
        total = (total + coefficient(k)) * x
    return total + coefficient(0)


def expm1(z: Tensor) -> Tensor:
    """e^z - 1, as tanh(z / 2) (e^z + 1), which does not cancel near 0."""
    return (z * 0.5).tanh() * (z.exp() + 1)


def limit_of_power(log: Tensor, exponent: Tensor) -> Tensor:
    """t^exponent, given that log(t) is infinite or NaN. It is a constant to autograd."""
    return torch.where((exponent == 0) & ~log.isnan(), 1.0, (exponent * log).exp()).detach()


# The functions below avoid views. On a device that functionalizes, such as XLA, a definition runs
# after torch has removed all views, and may not make new ones.


def spread(x: Tensor, like: Tensor) -> Tensor:
    """`x.expand_as(like)`, with no view."""
    return x if are_equal(x.shape, like.shape) else x * torch.ones_like(like, dtype=x.dtype)


def summed_to(x: Tensor, like: Tensor) -> Tensor:
    """`x.sum_to_size(like.shape)` in the dtype of `like`, with no view."""
    added = x.ndim - like.ndim
    kept = [
        added + i
        for i, n in enumerate(like.shape)
        if known(n == 1) and not known(x.shape[added + i] == 1)
    ]
    x = x.sum(kept, keepdim=True) if kept else x
    return (x.sum(list(range(added))) if added else x).to(like.dtype)
