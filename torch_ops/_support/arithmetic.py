"""Accurate pieces for the portable definitions.

They use neither float64, which MPS lacks, nor expm1 and log1p, which Inductor and ONNX turn into
forms that cancel.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def finite_or_zero(x: Tensor) -> Tensor:
    return torch.where(x.abs() < math.inf, x, 0.0)


def exact_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum and its error."""
    total = a + b
    from_b = total - a
    return total, finite_or_zero((a - (total - from_b)) + (b - from_b))


def exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded product and its error, by Dekker's method."""

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        scaled = x * (2.0**27 + 1 if x.dtype == torch.float64 else 2.0**12 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a1, a2), (b1, b2), product = halves(a), halves(b), a * b
    return product, finite_or_zero(a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2)


def series(x: Tensor, coefficient: Callable[[int], float], radius: float) -> Tensor:
    """The sum of coefficient(k) x^k, to the precision of x where |x| <= radius."""
    tolerance, last = torch.finfo(x.dtype).eps / 4, 1
    while abs(coefficient(last + 1)) * radius ** (last + 1) > tolerance:
        last += 1
    total = x * coefficient(last)
    for k in range(last - 1, 0, -1):
        total = (total + coefficient(k)) * x
    return total + coefficient(0)


def expm1_ratio(z: Tensor) -> Tensor:
    """(e^z - 1) / z where |z| <= 1/2."""
    return series(z, lambda k: 1 / math.factorial(k + 1), 0.5)
