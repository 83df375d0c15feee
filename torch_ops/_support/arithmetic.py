"""Accurate pieces for the portable definitions.

They need no float64, which MPS lacks, and no expm1 or log1p, which ONNX turns into forms that
cancel. They stay right where a compiler contracts a product and a sum into one operation.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._compat import known


def finite_or_zero(x: Tensor) -> Tensor:
    return torch.where(x.abs() < math.inf, x, 0.0)


def sign_where(negative: Tensor, dtype: torch.dtype) -> Tensor:
    """-1 where the mask holds, and 1 elsewhere."""
    return 1 - 2 * negative.to(dtype)


def two_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum and its error, which is NaN if the sum is not finite."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded product and its error, by Dekker's method. Every product in it is exact."""

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        scaled = x * (2.0**27 if x.dtype == torch.float64 else 2.0**12) + x
        high = scaled - (scaled - x)
        return high, x - high

    (a1, a2), (b1, b2) = halves(a), halves(b)
    high, middle = a1 * b1, a1 * b2 + a2 * b1
    product = high + middle
    product, error = two_sum(product, (high - product + middle) + a2 * b2)
    return torch.where(product.abs() < math.inf, product, a * b), finite_or_zero(error)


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
    """e^z - 1, in a form that does not cancel."""
    return (z * 0.5).tanh() * (z.exp() + 1)


# A device that functionalizes, as XLA does, has no views at the level where a definition runs.


def is_same_shape(a: Tensor, b: Tensor) -> bool:
    return a.ndim == b.ndim and all(known(m == n) for m, n in zip(a.shape, b.shape, strict=True))


def spread(x: Tensor, like: Tensor) -> Tensor:
    """`x.expand_as(like)`, with no view."""
    return x if is_same_shape(x, like) else x * torch.ones_like(like, dtype=x.dtype)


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
