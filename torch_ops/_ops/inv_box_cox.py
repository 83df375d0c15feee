"""The inverse of the Box-Cox transform."""

import math
from functools import partial

import torch
from torch import Tensor

from .._support.arithmetic import expm1, finite_or_zero, series, two_product, two_sum
from .._support.curves import at_compute_dtype, register_curve
from .box_cox import DEFAULT_EPS, call, check_eps

_OP = torch.ops.myops.inv_box_cox.default


def inv_box_cox(
    self: Tensor,
    lambda1: Tensor | float,
    lambda2: Tensor | float | None = None,
    *,
    eps: float | None = DEFAULT_EPS,
) -> Tensor:
    """Undo `box_cox`: `max((1 + lambda1 * self) ** (1 / lambda1), eps) - lambda2`.

    Where `1 + lambda1 * self <= 0` the result is the end of the range: `eps - lambda2` for a
    positive `lambda1` and infinity for a negative one. With `eps=None` it is NaN past the end.
    """
    return call(inv_box_cox, _OP, self, lambda1, lambda2, eps)


class _Power:
    """t = (1 + lambda1 y)^(1 / lambda1) and its logarithm."""

    def __init__(self, y: Tensor, lambda1: Tensor, eps: float | None) -> None:
        product, product_error = two_product(lambda1, y)
        product = torch.where(lambda1 == 0, 0.0, product)
        base, error = two_sum(y.new_full((), 1.0, dtype=y.dtype), product)
        base, error = two_sum(base, finite_or_zero(error) + product_error)
        self.base = torch.where(base < 0, math.nan if eps is None else 0.0, base)
        error = finite_or_zero(error / self.base) / lambda1

        # Where lambda1 y overflows, its factors are raised to the power one by one.
        huge, power = (product == math.inf) & (y.abs() < math.inf), 1 / lambda1
        first = torch.where(huge, y.abs(), self.base)
        second = torch.where(huge, lambda1.abs(), 1.0)
        near = product.abs() < 0.25
        near_log = y + finite_or_zero(
            y * product * series(product, lambda k: (-1) ** (k + 1) / (k + 2), 0.25)
        )
        self.log = torch.where(near, near_log, (first.log() + second.log()) / lambda1 + error)
        self.t = torch.where(
            near, near_log.exp(), first.pow(power) * second.pow(power) * error.exp()
        )


def _definition(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None = None, eps: float | None = DEFAULT_EPS
) -> Tensor:
    y, lambda1 = at_compute_dtype(self, lambda1)
    power = _Power(y, lambda1, eps)
    if lambda2 is None:
        return power.t if eps is None else power.t.clamp(min=eps)
    shift = lambda2.to(y.dtype)
    near_one = (1 - shift) + expm1(power.log)
    result = torch.where(power.log.abs() < 0.5, near_one, power.t - shift)
    return result if eps is None else torch.where(result < eps - shift, eps - shift, result)


def _partials(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    y, lambda1 = at_compute_dtype(self, lambda1)
    power = _Power(y, lambda1, eps)
    t, v = power.t, power.log
    z = torch.where(lambda1 == 0, 0.0, lambda1 * v)
    ordinary = (t > 0) & t.isfinite() & power.base.isfinite()
    by_y = torch.where(
        ordinary,
        t / power.base,
        torch.where((lambda1 == 1) & ~v.isnan(), 1.0, ((1 - lambda1) * v).exp()),
    )
    near = t * (v.square() * series(-z, lambda k: 1 / math.factorial(k + 2), 1))
    far = torch.where(by_y == math.inf, by_y, t * (z - 1) + by_y) / lambda1 / lambda1
    by_lambda = torch.where(t == 0, 0.0, -torch.where(z.abs() < 1, near, far))
    if eps is None:
        return by_y, by_lambda, -torch.ones_like(t)
    past_end = power.base == 0
    flat = past_end | (t < eps)
    by_shift = torch.where(past_end & (lambda1 < 0), 0.0, -torch.ones_like(t))
    return torch.where(flat, 0.0, by_y), torch.where(flat, 0.0, by_lambda), by_shift


register_curve(
    "inv_box_cox", _definition, _partials, check_keywords=partial(check_eps, "inv_box_cox")
)
