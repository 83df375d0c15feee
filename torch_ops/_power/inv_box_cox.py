"""The inverse of the Box-Cox transform."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .._ops.box_cox import DEFAULT_EPS, call, fake
from .._registry.arithmetic import (
    expm1,
    finite_or_zero,
    limit_of_power,
    only_where,
    series,
    two_product,
    two_sum,
)
from .._registry.curves import at_element_dtype, register_backward, register_curve
from .._registry.numbers import Parameter, Real
from .._registry.packets import publish

_INVERSE = torch.ops.myops.inv_box_cox


def inv_box_cox(
    self: Tensor,
    lambda1: Parameter,
    lambda2: Parameter | None = None,
    *,
    eps: Real | None = DEFAULT_EPS,
) -> Tensor:
    """Undo `box_cox`, for instance to turn a model's prediction back into the data's units.

    The result is `max((1 + lambda1 * self) ** (1 / lambda1), eps) - lambda2`, with `exp(self)` for
    the power where `lambda1` is 0. A value with `1 + lambda1 * self <= 0` lies outside the range of
    `box_cox`. It gives `eps - lambda2` if `lambda1` is positive, and infinity if it is negative.

    Args:
        self: The transformed values, of any shape and real dtype.
        lambda1: The exponent. It is a number, or a tensor or NumPy array that broadcasts to the
            shape of `self`.
        lambda2: The shift, given in the same way. None means no shift.
        eps: The least value of the power. None turns the clamp off, as in SciPy, so that a value
            outside the range gives NaN.

    Returns:
        A tensor with the shape and dtype of `self`. Integers give the default floating dtype.

    Raises:
        RuntimeError: If an argument is complex, a lambda does not broadcast to `self`, the tensors
            are on different devices, or `eps` is negative.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.inv_box_cox(torch.tensor([0.0, 1.0, 4.0]), 0.5, 1)
        tensor([0.0000, 1.2500, 8.0000])
    """
    return call(inv_box_cox, _INVERSE, self, lambda1, lambda2, eps)


class _Power:
    """The power t = (1 + lambda1 y)^(1 / lambda1).

    Attributes:
        is_regular: Where y is finite and inside the range of `box_cox`. The formulas hold there,
            and elsewhere the results are their limits.
        base: 1 + lambda1 y, rounded once. Like `log` and `t`, it holds only where y is regular.
        log: log(t).
        t: The power.
        edge_log: log(t) where y is not regular, which is an infinity or NaN.
        is_past_end: Where 1 + lambda1 y <= 0.
    """

    def __init__(self, y: Tensor, lambda1: Tensor, eps: float | None) -> None:
        # The base cancels near the end of the range, so it is worked out in twice the precision.
        is_finite = y.abs() < math.inf
        product, product_error = two_product(lambda1, only_where(is_finite, y, 0.0))
        base, error = two_sum(y.new_full((), 1.0, dtype=y.dtype), product)
        base, error = two_sum(base, finite_or_zero(error) + product_error)
        self.is_regular = is_finite & (base > 0)

        # At or past the end of the range, and at an infinite y, log(t) is infinite with y's sign.
        is_outside = (base < 0) | (lambda1 * y == -math.inf)
        self.is_past_end = is_outside | (base == 0)
        is_undefined = y.isnan() | base.isnan()
        if eps is None:
            is_undefined = is_undefined | is_outside
        infinity = torch.where(y < 0, -math.inf, y.new_full((), math.inf, dtype=y.dtype))
        self.edge_log = torch.where(is_undefined, math.nan, infinity)

        y, product = only_where(self.is_regular, y, 0.0), only_where(self.is_regular, product, 0.0)
        self.base = only_where(self.is_regular, base, 1.0)
        is_near = product.abs() < 0.25

        # For a small product p, log(1 + p) / lambda1 is the series y (1 - p / 2 + p^2 / 3 - ...).
        near_y, p = only_where(is_near, y, 0.0), only_where(is_near, product, 0.0)
        near_log = near_y + near_y * p * series(p, lambda k: (-1) ** (k + 1) / (k + 2), 0.25)

        # Elsewhere the power is taken directly, and corrected for the base's rounding error. Where
        # lambda1 y has overflowed, its two factors are raised to the power one by one.
        divisor, is_huge = only_where(~is_near, lambda1, 1.0), product == math.inf
        first = torch.where(is_huge, y.abs(), self.base)
        second = only_where(is_huge, lambda1.abs(), 1.0)
        correction = only_where(self.is_regular, finite_or_zero(error), 0.0) / self.base / divisor
        far_log = (first.log() + second.log()) / divisor + correction
        far_t = first.pow(1 / divisor) * second.pow(1 / divisor) * correction.exp()

        self.log = torch.where(is_near, near_log, far_log)
        self.t = torch.where(is_near, near_log.exp(), far_t)

    def with_limits(self) -> Tensor:
        """The power for every y, regular or not."""
        return torch.where(self.is_regular, self.t, self.edge_log.exp())


def _definition(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None = None, eps: float | None = DEFAULT_EPS
) -> Tensor:
    y, lambda1 = at_element_dtype(self, lambda1)
    power = _Power(y, lambda1, eps)
    t = power.with_limits()
    if lambda2 is None:
        return t if eps is None else torch.where(t < eps, eps, t)

    # With the usual shift of 1, t - shift cancels where t is near 1, and expm1 keeps the digits.
    _, shift = at_element_dtype(y, lambda2)
    is_near_one = power.is_regular & (power.log.abs() < 0.5)
    near_one = (1 - shift) + expm1(only_where(is_near_one, power.log, 0.0))
    result = torch.where(is_near_one, near_one, t - shift)
    if eps is None:
        return result
    result = torch.where(result < eps - shift, eps - shift, result)
    # The infinity past the end of the range has no gradient, not even by the shift.
    return torch.where(power.is_past_end & (result == math.inf), math.inf, result)


def _partial_by_self(power: _Power, lambda1: Tensor) -> Tensor:
    """t / base, where y is regular."""
    # Where t or the base has left the dtype's range, the quotient is t^(1 - lambda1).
    fits = (power.t > 0) & power.t.isfinite() & power.base.isfinite()
    quotient = only_where(fits, power.t, 1.0) / only_where(fits, power.base, 1.0)
    return torch.where(fits, quotient, only_where(~fits, (1 - lambda1) * power.log, 0.0).exp())


def _partial_by_lambda(power: _Power, lambda1: Tensor, by_self: Tensor) -> Tensor:
    """-t (z - 1 + e^-z) / lambda1^2, with z = lambda1 log(t), where y is regular."""
    t, z, radius = power.t, lambda1 * power.log, 1.0
    is_near = z.abs() < radius
    terms = series(only_where(is_near, -z, 0.0), lambda k: 1 / math.factorial(k + 2), radius)
    near = t * (power.log.square() * terms)

    # The term t e^-z is the derivative by self. If that overflows, it outweighs the other term.
    divisor = only_where(~is_near, lambda1, 1.0)
    far = torch.where(by_self == math.inf, by_self, t * (z - 1) + by_self) / divisor / divisor
    return torch.where(t == 0, 0.0, -torch.where(is_near, near, far))


def _partials(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None, eps: float | None, mask: Sequence[bool]
) -> list[Tensor | None]:
    y, lambda1 = at_element_dtype(self, lambda1)
    power = _Power(y, lambda1, eps)

    def completed(regular: Tensor, limit: Tensor) -> Tensor:
        slope = torch.where(power.is_regular, regular, limit)
        if eps is None:
            return slope
        return torch.where(power.is_past_end | (power.with_limits() < eps), 0.0, slope)

    partials: list[Tensor | None] = [None, None, None]
    if mask[0] or mask[1]:
        lambda1_if_regular = only_where(power.is_regular, lambda1, 0.0)
        by_self = _partial_by_self(power, lambda1_if_regular)
    if mask[0]:
        partials[0] = completed(by_self, limit_of_power(power.edge_log, 1 - lambda1))
    if mask[1]:
        by_lambda = _partial_by_lambda(power, lambda1_if_regular, by_self)
        partials[1] = completed(by_lambda, -power.edge_log.exp())
    if mask[2]:
        is_infinite = power.is_past_end & (lambda1 < 0) & (eps is not None)
        partials[2] = is_infinite.to(y.dtype) - 1
    return partials


register_curve(torch.ops.myops.inv_box_cox.default, partial(fake, "inv_box_cox"), _definition)
register_backward(torch.ops.myops._inv_box_cox_backward.default, _partials)
publish(_INVERSE, inv_box_cox)
